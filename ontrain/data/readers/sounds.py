"""A folder of sounds, with a subfolder for each class."""

import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ontrain._extras import require
from ontrain.data.classes import numbered
from ontrain.data.dataset import Dataset
from ontrain.data.lazy import Randoms, Varying
from ontrain.data.readers.folders import by_class, files_in, part_named, subfolders, within
from ontrain.data.readers.spool import ragged
from ontrain.data.readers.text.records import text_of
from ontrain.data.sound.clips import clip_of, loudest
from ontrain.data.sound.features import Features
from ontrain.errors import DataError
from ontrain.graph import Port

_log = logging.getLogger("ontrain")

SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac"}
_NOISE_FOLDER = "_background_noise_"  # as Speech Commands has it
_QUIET_CLASS = re.compile("silen|quiet|noise|background|none|nothing", re.IGNORECASE)
_LONGEST_SECONDS, _SILENCE = 3600, 2**-15
_SPEAKER = re.compile(r"(.+)_nohash_")


def sound_dataset(folder: Path, port: Port, features: Features, varies: bool = False) -> Dataset:
    """Each sound is decoded once, and kept as no more than the clip that the model takes of it."""
    beside = [each for each in subfolders(folder) if each.name == _NOISE_FOLDER]
    paths, names = by_class(folder, SUFFIXES, "sounds", but=beside)
    if not beside and part_named(folder.name) == "train":
        beside = [each for each in subfolders(folder.parent) if each.name == _NOISE_FOLDER]
    length, is_kept = features.samples, []

    def decoded() -> Iterator[np.ndarray]:
        for path, name in zip(paths, names, strict=True):
            sound = loudest(_mono(path, features.rate), length)
            is_kept.append(np.ptp(sound) > _SILENCE or bool(_QUIET_CLASS.search(name)))
            if is_kept[-1]:
                yield sound

    sounds, noises = (
        ragged(decoded()),
        ragged(_mono(p, features.rate) for each in beside for p in files_in(each, SUFFIXES)),
    )
    if silent := [path for path, kept in zip(paths, is_kept, strict=True) if not kept]:
        if not sounds:
            raise DataError(f"every sound in {folder} is silent")
        _log.warning(f"silent sounds are left out: {len(silent)}, such as {', '.join(map(str, silent[:5]))}")

    def read(rows: np.ndarray, randoms: Randoms) -> np.ndarray:
        return features(
            np.array([clip_of(sounds[n], length, random, noises) for n, random in zip(rows, randoms, strict=True)])
        )

    rows = np.flatnonzero(is_kept).tolist()
    x = Varying((len(rows), *port.shape), read, varies)
    return Dataset(x, *numbered([names[row] for row in rows]), names=[within(folder, paths[row]) for row in rows])


def listed_parts(folder: Path, names: Sequence[str]) -> np.ndarray:
    """Each sound's part of the data, by Speech Commands' testing_list.txt and validation_list.txt."""
    lists = {each: part for each in sorted(folder.glob("*_list.txt")) if (part := part_named(each.stem))}
    listed = {line.strip(): part for each, part in lists.items() for line in text_of(each).splitlines()}
    return np.array([listed.get(name, "train") for name in names])


def speaker_of(name: str) -> str | None:
    """Where a file's name tells, in the way of Speech Commands."""
    found = _SPEAKER.match(Path(name).name)
    return found[1] if found else None


def _mono(path: Path, rate: int) -> np.ndarray:
    soundfile, soxr = (require(name, "audio", "reading sounds") for name in ("soundfile", "soxr"))
    blocks = []
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            own = file.samplerate
            if not 1000 <= own <= 10**6 or file.frames > _LONGEST_SECONDS * own:
                raise ValueError(f"it has {file.frames:,} samples at {own:,} Hz, and the limit is an hour")
            while len(block := file.read(1 << 16, "float32", always_2d=True)):  # a header may claim any length
                blocks.append(block.mean(1))
    except (OSError, ValueError, RuntimeError) as problem:
        raise DataError(f"cannot read the sound {path}: {getattr(problem, 'error_string', problem)}") from None
    if not blocks or not np.isfinite(sound := np.concatenate(blocks)).all():
        raise DataError(f"cannot read the sound {path}: it has no samples, or some that are not finite")
    sound = sound if own == rate else soxr.resample(sound, own, rate)
    return sound if len(sound) else np.zeros(1, np.float32)
