import json
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

from ontrain.cli import main
from ontrain.formats.builder import ModelBuilder

COLOURS = {"blue": (30, 30, 220), "green": (30, 220, 30), "red": (220, 30, 30)}


@dataclass
class Ending:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def command(capsys):
    """Runs a command line in this process."""

    def command(line, *more):
        status = main([*line.split(), *more])
        return Ending(status, *capsys.readouterr())

    return command


def classifier(shape, classes, quantized=False, name="scores"):
    """A dense layer and a softmax. If quantized, it is int8 and takes values from -1 to 1."""
    builder = ModelBuilder()
    kernel = np.random.default_rng(0).integers(-20, 21, (classes, np.prod(shape)), np.int8)

    def codes(*quantization):
        return {"dtype": "int8", "quantization": quantization} if quantized else {}

    x = builder.input((1, *shape), "x", **codes(1 / 128, 0))
    weights = [kernel / 256, np.zeros(classes)]
    if quantized:
        bias = np.zeros(classes, np.int32)
        weights = [
            builder.constant(kernel, quantization=(1 / 256, 0)),
            builder.constant(bias, quantization=(2**-15, 0)),
        ]
    logits = builder.op("FULLY_CONNECTED", [x, *weights], (1, classes), **codes(1 / 64, 0))
    return builder.build(builder.op("SOFTMAX", [logits], (1, classes), name=name, **codes(1 / 256, -128)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder: model.tflite with x.npy, y.npy and table.csv; photo.tflite and int8.tflite with photos/."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    y = np.arange(60) % 3
    x = (np.eye(4)[y] * 0.7 + rng.uniform(-0.2, 0.2, (60, 4))).astype(np.float32)
    np.save("x", x)
    np.save("y", y)
    rows = [";".join([*map(str, row), "abc"[number]]).replace(".", ",") for row, number in zip(x, y, strict=True)]
    (tmp_path / "table.csv").write_text("Measurements\np;q;r;s;kind\n" + "\n".join(rows))
    (tmp_path / "model.tflite").write_bytes(classifier((4,), 3))
    (tmp_path / "odd_name.tflite").write_bytes(classifier((4,), 3, name="\x1b[2Jwiped"))
    (tmp_path / "photo.tflite").write_bytes(classifier((2, 2, 3), 5))
    (tmp_path / "int8.tflite").write_bytes(classifier((2, 2, 3), 5, quantized=True))
    for name, colour in COLOURS.items():
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(6):
            pixels = (colour + rng.integers(-30, 30, (9, 7, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{number}.png")
    return tmp_path
