"""python -m examples.tasks.sounds: a model with its spectrogram inside learns to tell three tones."""

from pathlib import Path

import numpy as np
import soundfile

from examples.tasks.common import Net, run


def model() -> bytes:
    net = Net()
    frames = net.reshape(net.input((2048,)), 32, 1, 64)
    spectra = net.op("RFFT2D", [frames, np.array([1, 64], np.int32)], (32, 1, 33), dtype="complex64")
    sizes = net.op("COMPLEX_ABS", [net.reshape(spectra, 1, 32, 33, dtype="complex64")], (1, 32, 33))
    return net.classifier(net.dense(net.op("SQRT", [sizes], (1, 32, 33)), 16, "RELU"))


def write_data(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, pitch in (("low", 400), ("middle", 1200), ("high", 3000)):
        (folder / name).mkdir()
        for number in range(12):
            rate, suffix = (8000, 16000, 44100)[number % 3], ("wav", "flac", "ogg", "wav")[number % 4]
            times = np.arange(rate * random.uniform(0.08, 0.3)) / rate
            tone = 0.3 * np.sin(2 * np.pi * pitch * random.uniform(0.9, 1.1) * times)
            soundfile.write(folder / name / f"{number}.{suffix}", np.tile(tone[:, None], 1 + number % 2), rate)


if __name__ == "__main__":
    run(model(), write_data)
