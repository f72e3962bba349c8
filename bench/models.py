"""The benchmark's models, with seeded random weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ontrain.formats.builder import ModelBuilder

_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
# An int8 result's scale and zero point, by its activation or else its operator.
_SCALES = {
    "QUANTIZE": (1 / 127, 0),
    "NONE": (12 / 127, 0),
    "RELU6": (6 / 255, -128),
    "MEAN": (6 / 255, -128),
    "SOFTMAX": (1 / 256, -128),
}


class Net(ModelBuilder):
    """A builder that makes up weights, and remembers each tensor's shape."""

    def __init__(self) -> None:
        super().__init__()
        self.random = np.random.default_rng(0)
        self.shapes: dict[int, tuple[int, ...]] = {}

    def start(self, *shape: int) -> int:
        x = self.input((1, *shape))
        self.shapes[x] = (1, *shape)
        return x

    def apply(self, kind: str, inputs: list, shape: tuple[int, ...], **options: object) -> int:
        y = self.op(kind, inputs, shape, **options)
        self.shapes[y] = shape
        return y

    def weights(self, shape: tuple[int, ...], units: int, activation: str) -> list[np.ndarray]:
        spread = ((1 if activation == "NONE" else 2) * units / np.prod(shape)) ** 0.5
        return [self.random.normal(0, spread, shape), self.random.normal(0, 0.01, units)]

    def conv(
        self, x: int, filters: int, taps: int = 1, stride: int = 1, activation: str = "RELU", padding: str = "SAME"
    ) -> int:
        """No filters: depthwise."""
        _, height, width, channels = self.shapes[x]
        lost = taps - 1 if padding == "VALID" else 0
        shape = (1, math.ceil((height - lost) / stride), math.ceil((width - lost) / stride), filters or channels)
        weights = self.weights((filters or 1, taps, taps, channels), shape[3], activation)
        options = {"stride_h": stride, "stride_w": stride, "padding": padding, "fused_activation_function": activation}
        return self.apply("CONV_2D" if filters else "DEPTHWISE_CONV_2D", [x, *weights], shape, **options)

    def dense(self, x: int, units: int, activation: str = "NONE") -> int:
        weights = self.weights((units, self.shapes[x][1]), units, activation)
        return self.apply("FULLY_CONNECTED", [x, *weights], (1, units), fused_activation_function=activation)

    def join(self, kind: str, a: int, b: int, activation: str = "NONE") -> int:
        return self.apply(kind, [a, b], self.shapes[a], fused_activation_function=activation)

    def mean(self, x: int) -> int:
        return self.apply("MEAN", [x, np.array([1, 2], np.int32)], (1, self.shapes[x][3]))

    def classifier(self, x: int, classes: int) -> bytes:
        return self.build(self.apply("SOFTMAX", [self.dense(x, classes)], (1, classes)))


class Int8Net(Net):
    """It computes in int8 between a float input and output, with a scale for each filter, as a converter's files do."""

    def __init__(self) -> None:
        super().__init__()
        self._scales: dict[int, tuple[float, int]] = {}  # with the zero points

    def start(self, *shape: int) -> int:
        return self.apply("QUANTIZE", [super().start(*shape)], (1, *shape))

    def apply(self, kind: str, inputs: list, shape: tuple[int, ...], **options: object) -> int:
        x, *weights = inputs
        if kind in _CHANNEL_AXES:
            inputs = [x, *self._rounded(*weights, _CHANNEL_AXES[kind], self._scales[x][0])]
        scale = _SCALES.get(options.get("fused_activation_function", kind), _SCALES["NONE"])
        y = super().apply(kind, inputs, shape, dtype="int8", quantization=scale, **options)
        self._scales[y] = scale
        return y

    def _rounded(self, kernel: np.ndarray, bias: np.ndarray, axis: int, input_scale: float) -> list[int]:
        steps = np.abs(kernel).max(tuple(n for n in range(kernel.ndim) if n != axis), keepdims=True) / 127
        bias_steps = input_scale * steps.ravel()
        return [
            self.constant(np.rint(kernel / steps).astype(np.int8), quantization=(steps.ravel(), 0, axis)),
            self.constant(np.rint(bias / bias_steps).astype(np.int32), quantization=(bias_steps, 0, 0)),
        ]

    def build(self, outputs: int, format: str = "tflite") -> bytes:
        return super().build(self.op("DEQUANTIZE", [outputs], self.shapes[outputs]), format)


def mobilenet_v2(classes: int = 1000) -> bytes:
    return _mobilenet_v2(Net(), classes)


def mobilenet_v2_int8() -> bytes:
    return _mobilenet_v2(Int8Net(), 1000)


def _mobilenet_v2(net: Net, classes: int) -> bytes:
    x = net.conv(net.start(224, 224, 3), 32, 3, 2, "RELU6")
    for expansion, channels, repeats, first_stride in _MOBILENET_STAGES:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = net.conv(x, net.shapes[x][3] * expansion, activation="RELU6") if expansion > 1 else x
            y = net.conv(net.conv(wide, 0, 3, stride, "RELU6"), channels, activation="NONE")
            x = net.join("ADD", x, y) if net.shapes[x] == net.shapes[y] else y
    return net.classifier(net.mean(net.conv(x, 1280, activation="RELU6")), classes)


def resnet8() -> bytes:
    net = Net()
    x = net.conv(net.start(32, 32, 3), 16, 3)
    for channels, stride in ((16, 1), (32, 2), (64, 2)):
        y = net.conv(net.conv(x, channels, 3, stride), channels, 3, activation="NONE")
        x = net.join("ADD", x if stride == 1 else net.conv(x, channels, 1, stride, "NONE"), y, "RELU")
    return net.classifier(net.mean(x), 10)


def small_cnn() -> bytes:
    net = Net()
    x = net.conv(net.conv(net.start(28, 28, 1), 16, 3, padding="VALID"), 32, 3, padding="VALID")
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2, "padding": "VALID"}
    x = net.apply("MAX_POOL_2D", [x], (1, 12, 12, 32), **window)
    return net.classifier(
        net.dense(net.apply("RESHAPE", [x, np.array([-1, 4608], np.int32)], (1, 4608)), 64, "RELU"), 10
    )


def autoencoder() -> bytes:
    net = Net()
    x = net.start(640)
    for units in (128, 128, 128, 128, 8, 128, 128, 128, 128):
        x = net.dense(x, units, "RELU")
    return net.build(net.dense(x, 640))


def two_inputs() -> bytes:
    net = Net()
    left, right = net.start(10), net.start(10)
    return net.build(net.dense(net.join("SUB", net.dense(left, 10), net.dense(right, 10)), 10))


@dataclass(frozen=True)
class Workload:
    title: str
    build: Callable[[], bytes]
    batch: int
    loss: str


WORKLOADS = {
    "mobilenet_v2": Workload("MobileNetV2, batch 10", mobilenet_v2, 10, "categorical_crossentropy"),
    "mobilenet_v2_single": Workload("MobileNetV2, batch 1", mobilenet_v2, 1, "categorical_crossentropy"),
    "resnet8": Workload("ResNet-8, batch 32", resnet8, 32, "categorical_crossentropy"),
    "small_cnn": Workload("Small CNN, batch 32", small_cnn, 32, "categorical_crossentropy"),
    "autoencoder": Workload("Autoencoder, batch 64", autoencoder, 64, "mean_squared_error"),
    "two_inputs": Workload("Two-input dense, batch 20", two_inputs, 20, "mean_squared_error"),
}
