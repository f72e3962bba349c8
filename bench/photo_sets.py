"""Small folders of pictures that are unlike ImageNet's, for `bench.grid`.

    python -m bench.photo_sets fashion /usr/share/datasets/fashion-mnist FOLDER
    python -m bench.photo_sets spectrograms CLIPS FOLDER

CLIPS has `train` and `test` folders, with a subfolder of WAV files for each class. FOLDER gets the same two.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

import ontrain

PER_CLASS = {"train": 40, "test": 100}
Classes = Iterator[tuple[str, np.ndarray]]  # each one's name and pictures


def fashion(source: Path, part: str) -> Classes:
    prefix = "t10k" if part == "test" else part
    images, labels = (ontrain.read_array(source / f"{prefix}-{n}-ubyte.gz") for n in ("images-idx3", "labels-idx1"))
    for label in np.unique(labels):
        yield str(label), images[labels == label]


def spectrograms(source: Path, part: str) -> Classes:
    for folder in sorted((source / part).iterdir()):
        yield folder.name, np.array([_spectrogram(soundfile.read(path)[0]) for path in sorted(folder.glob("*.wav"))])


def _spectrogram(wave: np.ndarray) -> np.ndarray:
    """The loudest 70 dB of 64 frames, which span the clip."""
    starts = np.linspace(0, len(wave) - 128, 64).astype(int)
    power = np.abs(np.fft.rfft(wave[starts[:, None] + np.arange(128)] * np.hanning(128)))[:, :0:-1].T ** 2
    return ((10 * np.log10(power / power.max() + 1e-12) / 70 + 1).clip(0, 1) * 255).astype(np.uint8)


def main() -> None:
    kinds = {"fashion": fashion, "spectrograms": spectrograms}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="which pictures are drawn")
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    for part, count in PER_CLASS.items():
        for name, pictures in kinds[args.kind](args.source, part):
            (folder := args.folder / part / name).mkdir(parents=True)
            for number in rng.permutation(len(pictures))[:count]:
                Image.fromarray(pictures[number]).save(folder / f"{number}.png")


if __name__ == "__main__":
    main()
