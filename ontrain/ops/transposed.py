"""TRANSPOSE_CONV, with w[channels out, taps_y, taps_x, channels in]: the input's gradient of a convolution.

That convolution runs from this operator's output to its input, so the same three products serve with roles swapped.
"""

import struct
from collections.abc import Collection

import numpy as np

from ontrain.graph import ABSENT, Shape
from ontrain.kernels.calls.patches import convolve, convolve_back, filter_gradient
from ontrain.kernels.calls.views import View
from ontrain.kernels.window import Window, output_shape
from ontrain.ops.common.products import Choose, ProductLayer, bias_gradient, check_bias
from ontrain.ops.common.windows import SAME, VALID, patch_rows, window_of
from ontrain.ops.facts import FLOATS, Fused, Implied, Scales, Types, Versions, Weights
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Add
from ontrain.ops.registry import integer_forms, register

SIZE, W, X, BIAS = range(4)
_LARGEST_STRIDE = 64  # each pair of phases of the two strides is a call of its own


def _swapped(filters: View) -> View:
    return filters.transpose(3, 1, 2, 0)


def _check_geometry(node: Node, x: Shape, w: Shape, y: Shape) -> None:
    """The convolution from y must lead back to x."""
    if x[3] != w[3]:
        raise node.malformed(f"its filter {list(w)} does not fit its input {list(x)}")
    if min(y) < 1 or y[3] != w[0] or output_shape(window := window_of(node, y, *w[1:3]), w[3]) != x:
        raise node.malformed(f"its filter {list(w)} cannot take its input {list(x)} to an output of {list(y)}")
    if max(window.stride_y, window.stride_x) > _LARGEST_STRIDE:
        raise node.unsupported(f"its stride is above {_LARGEST_STRIDE}")


class _Transposed(ProductLayer):
    kernel_rank = 4

    def _window(self, node: Node) -> Window:
        """From the output's own shape, since a fixed batch may have been narrowed to one sample."""
        return window_of(node, node.output().shape, *node.shape(self.weights.kernel)[1:3])

    def keeps_samples_apart(self, node: Node) -> bool:
        return True

    def factors(self, node: Node, kernel: np.ndarray) -> np.ndarray | None:
        return kernel.reshape(1, len(kernel), -1)

    def rows(self, node: Node, x: np.ndarray, factors: Shape, choose: Choose) -> np.ndarray:
        return patch_rows(node, self._window(node), x, 1, choose, backwards=True)


@register("TRANSPOSE_CONV")
class TransposeConv(_Transposed):
    operands = (3, 4)
    types = Types(
        kernel_types={"float32": FLOATS | {"int8"}, "uint8": {"uint8"}, "int8": {"int8"}, "int16": {"int8"}},
    )
    weights = Weights({W: "kernel", BIAS: "bias"}, input=X)
    scales = Scales(implied_relu=Implied.ALWAYS, symmetric_int16=True)  # it long had no fused activation
    versions = Versions(
        "1.9.0 2.2.0 2.3.0 2.13.0 2.15.0",
        features={
            3: lambda use: list(use.inputs[BIAS:]) not in ([], [ABSENT]),
            4: lambda use: use.options.get("fused_activation_function"),
        },
    )
    activation = Fused.ONLY_CLAMPS
    fuses_clamp = True
    limits = f"Any window; strides up to {_LARGEST_STRIDE}. The filter must not depend on the sample"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(W, X, BIAS)
        y = tuple(node.vector(SIZE, 4))
        _check_geometry(node, node.shape(X, rank=4), node.shape(W, rank=4), y)
        check_bias(node, BIAS, y[3])
        return [y]

    def differentiable(self, node: Node) -> Collection[int]:
        return node.slots[1:]

    def shared_slots(self, node: Node) -> Collection[int]:
        return W, BIAS

    def forward(self, layer: Layer) -> None:
        convolve_back(layer, layer.input(X), _swapped(layer.input(W)), layer.result(BIAS), self._window(layer.node))

    def backward(self, layer: Layer) -> None:
        window, dy = self._window(layer.node), layer.output_gradient()
        bias_gradient(layer, BIAS, dy)
        if layer.wants(W):
            target = layer.gradient(W)
            filter_gradient(layer, dy, layer.input(X), target.at(_swapped(target.view)), window)
        if layer.wants(X):
            convolve(layer, dy, _swapped(layer.input(W)), layer.gradient(X), window)


@register("Convolution2DTransposeBias")
class MediaPipeTransposeConv(_Transposed):
    """The inputs are x, the filter and the bias; the options are three int32: padding, stride_w and stride_h."""

    operands = (3, 3)
    types = Types(kernel_types={"float32": {"float32"}})
    weights = Weights({1: "kernel", 2: "bias"})
    limits = "MediaPipe's custom operator; as TRANSPOSE_CONV"

    def _options(self, node: Node) -> dict[str, int]:
        if len(stored := node.option("custom", b"")) < 12:
            raise node.malformed(f"its options have {len(stored)} bytes, but must hold three 32-bit integers")
        padding, stride_w, stride_h = struct.unpack_from("<3i", stored)
        if padding not in (1, 2):
            raise node.malformed(f"its padding is {padding}, which is neither SAME (1) nor VALID (2)")
        return {"padding": SAME if padding == 1 else VALID, "stride_w": stride_w, "stride_h": stride_h}

    def _window(self, node: Node) -> Window:
        return super()._window(node.with_options(self._options(node)))

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0, 1, 2)
        x, w, recorded = node.shape(0, rank=4), node.shape(1, rank=4), node.output().shape
        check_bias(node, 2, w[0])
        node, sizes = node.with_options(self._options(node)), []
        for axis, name in ((1, "stride_h"), (2, "stride_w")):
            stride, taps = node.positive(name), w[axis]
            if node.option("padding") == SAME:
                smallest, usual = stride * (x[axis] - 1) + 1, min((x[axis] - 1) % stride, taps - 1)
            else:
                smallest, usual = stride * (x[axis] - 1) + taps, 0
            # Several sizes fit. LiteRT keeps the one that the file records; MediaPipe works out the usual one.
            fits = len(recorded) == 4 and smallest <= recorded[axis] < smallest + stride
            sizes.append(recorded[axis] if fits else smallest + usual)
        _check_geometry(node, x, w, y := (x[0], *sizes, w[0]))
        return [y]

    def shared_slots(self, node: Node) -> Collection[int]:
        return 1, 2

    def expand(self, node: Node, add: Add) -> list[int] | None:
        x, w, bias = node.operator.inputs
        size = np.array(node.output().shape, np.int32)
        return [add("TRANSPOSE_CONV", size, w, x, bias, dtype="float32", **self._options(node))]


integer_forms("TRANSPOSE_CONV", (2, "2.2.0"), (2, "2.2.0"))
