"""Sounds with a class each, for a model that takes a waveform or features of one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ontrain._hashing import sha256
from ontrain._options import flag, integer
from ontrain.data.dataset import Dataset
from ontrain.data.groups import numbered_groups
from ontrain.data.pictures import pillow
from ontrain.data.readers.folders import files_in, part_folders
from ontrain.data.readers.opening import FilePath, reading
from ontrain.data.readers.sounds import SUFFIXES, listed_parts, sound_dataset, speaker_of
from ontrain.data.sound.features import Features
from ontrain.errors import DataError, OptionError
from ontrain.formats.packed import task_metadata
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.tasks.classes import Classes, check_arguments, numbered_for
from ontrain.tasks.fine_tuning.heads import with_head
from ontrain.tasks.fine_tuning.task import HELD_PARTS, Options, Task, part

_USUAL_RATE = 16_000


def read_audio(
    folder: FilePath,
    model: Model,
    *,
    classes: Classes = "model",
    features: str | None = None,
    sample_rate: int | None = None,
    vary: bool = False,
) -> Dataset:
    """A folder with a subfolder of WAV, FLAC or OGG files for each class, as `model` takes them.

    `classes` is as for `read_images`. `features` is "waveform", "micro", "logmel" or "mfcc", with any settings, as in
    "logmel:window=25,step=10". `sample_rate` is the model's. With `vary`, training shifts, scales and adds noise.
    """
    check_arguments(model, classes)
    taken = _features_for(model, features, sample_rate)
    with reading(folder):
        return numbered_for(sound_dataset(Path(folder), model.inputs[0], taken, flag("vary", vary)), model, classes)


def _features_for(model: Model, features: str | None, rate: int | None) -> Features:
    model.network.check_static()
    if len(model.inputs) != 1:
        raise DataError(f"a sound fills one input, but the model has {len(model.inputs)}")
    if rate is None:
        rate = task_metadata.sample_rate(model.source.metadata()) or _USUAL_RATE
    if not 1000 <= integer("sample_rate", rate) <= 384_000 or not isinstance(features, str | None):
        raise OptionError(f"sample_rate is from 1,000 to 384,000 and features a text, not {rate} and {features!r}")
    return Features.of(model.inputs[0], features, rate)


@dataclass(frozen=True, eq=False, kw_only=True)
class SoundTask(Task):
    features: Features

    name, kinship = "sounds", "of the same speaker, or the same sound"

    @classmethod
    def fits(cls, model: Model, path: Path) -> bool:
        takes_colours = any(len(port.shape) == 3 and 3 in port.shape[::2] for port in model.inputs)
        return path.is_dir() and not takes_colours and any(files_in(path, SUFFIXES))

    @classmethod
    def read(cls, model: Model, path: Path, options: Options) -> Task:
        options.refuse_all_but(cls.name, "features", "sample_rate")
        features = _features_for(model, options.features, options.sample_rate)
        options.say(f"the model takes {features.samples:,} samples at {features.rate:,} Hz, as {features}")
        parts = {name: sound_dataset(folder, model.inputs[0], features) for name, folder in part_folders(path).items()}
        model, data = with_head(model, parts["train"], options)
        if features.kind == "waveform" and options.new_head is not False:
            model = model.described(lambda metadata: task_metadata.describe_sound(metadata, features.rate))
        held = {name: numbered_for(parts[name], model, data.classes or ()) for name in HELD_PARTS if name in parts}
        if len(set(listed := listed_parts(path, data.names or ()))) > 1 and "train" in listed:
            held = {name: part(data, np.flatnonzero(listed == name)) for name in set(listed.tolist())}
            data = held["train"]
        keys = (speaker_of(name) or sha256(data.x[n].tobytes()).digest() for n, name in enumerate(data.names or ()))
        return cls(model, data, held.get("validation"), held.get("test"), numbered_groups(keys), features=features)

    def variation(self, bears_mirrors: bool) -> tuple[Any, str]:
        return True, "shifts, gain and background noise"

    def input_meaning(self, port: Port) -> str:
        sound = f"{self.features.samples:,} samples of mono sound at {self.features.rate:,} Hz, from -1 to 1"
        return sound if self.features.kind == "waveform" else f"the features {self.features} of {sound}"

    def picture(self, data: Dataset, mistake: dict[str, Any]) -> Any:
        """A spectrogram, with time from the left and low tones at the bottom."""
        cells = data.x[mistake["sample"]].reshape(self.features.shape)
        if self.features.kind == "waveform":
            frames = np.resize(cells, (max(len(cells) // 256, 1), 256))
            cells = np.log(np.abs(np.fft.rfft(frames * np.hanning(256))) + 1e-3)
        levels = (cells - cells.min()) * 255 / (np.ptp(cells) or 1)
        return pillow().fromarray(levels.T[::-1].astype(np.uint8)).resize((192, 96))
