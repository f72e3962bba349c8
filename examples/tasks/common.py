"""Small models with random weights, which stand in for published ones, and the way in which each example runs."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ontrain
from ontrain.formats.builder import ModelBuilder


class Net(ModelBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.random = np.random.default_rng(0)

    def shape(self, x: int) -> list[int]:
        return list(self.main.tensors[x].shape)

    def conv(self, x: int, filters: int, taps: int = 3, stride: int = 1, activation: str = "RELU") -> int:
        _, rows, columns, channels = self.shape(x)
        kernel = self.random.normal(0, (2 / channels) ** 0.5 / taps, (filters, taps, taps, channels))
        shape, options = (
            (1, -(-rows // stride), -(-columns // stride), filters),
            {"stride_h": stride, "stride_w": stride},
        )
        return self.op(
            "CONV_2D",
            [x, kernel, self.random.normal(0, 0.01, filters)],
            shape,
            fused_activation_function=activation,
            **options,
        )

    def dense(self, x: int, units: int, activation: str = "NONE") -> int:
        *others, inputs = self.shape(x)
        operands = [x, self.random.normal(0, inputs**-0.5, (units, inputs)), self.random.normal(0, 0.01, units)]
        return self.op(
            "FULLY_CONNECTED", operands, (*others, units), keep_num_dims=True, fused_activation_function=activation
        )

    def reshape(self, x: int, *shape: int, dtype: str = "float32") -> int:
        return self.op("RESHAPE", [x, np.array(shape, np.int32)], shape, dtype=dtype)

    def classifier(self, features: int, classes: int = 5) -> bytes:
        shape = self.shape(features)
        pooled = self.op("MEAN", [features, np.arange(1, len(shape) - 1, dtype=np.int32)], (1, shape[-1]))
        return self.build(self.op("SOFTMAX", [self.dense(pooled, classes)], (1, classes)))


def scene(seed: int) -> tuple[np.ndarray, list[tuple[str, int, int, int, int]]]:
    """A photo of 32 x 32 pixels with a red and a green patch, and their left, top, right and bottom."""
    random = np.random.default_rng(seed)
    pixels, boxes = random.integers(0, 90, (32, 32, 3), np.uint8), []
    for channel, half in zip((1, 0), random.permutation(2), strict=True):
        width, height = random.integers(8, 13, 2).tolist()
        left, top = int(random.integers(0, 33 - width)), int(16 * half + random.integers(0, 17 - height))
        pixels[top : top + height, left : left + width, channel] += 160
        boxes.append((("red", "green")[channel], left, top, left + width, top + height))
    return pixels, boxes


def run(model: bytes, write_data: Callable[[Path], None], **options: object) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).mkdir()
        write_data(data)
        print(ontrain.fine_tune(model, data, Path(folder, "mine.tflite"), **options).summary())  # type: ignore[arg-type]
