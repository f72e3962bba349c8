"""CONV_2D: x[images, height, width, channels] with w[filters, taps_y, taps_x, channels / groups]."""

from collections.abc import Collection

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls import convolution
from ontrain.kernels.window import Window, output_shape, reach
from ontrain.ops.common.products import BIAS, Choose, ProductLayer, W, X, bias_gradient, check_bias
from ontrain.ops.common.windows import patch_rows, window_of
from ontrain.ops.facts import FLOATS, Fused, Implied, Scales, Types, Versions, Weights
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.registry import register

KERNEL_TYPES = {"float16": {"float16"}, "uint8": {"uint8"}, "int8": {"int8", "int4"}, "int16": {"int8", "int4"}}


class Filtering(ProductLayer):
    """What the convolutions share."""

    operands = (2, 3)
    activation = Fused.ONLY_CLAMPS
    fuses_clamp = fuses_padding = can_be_front_end = True
    kernel_rank = 4

    def window(self, node: Node) -> Window:
        return window_of(node, node.shape(X, rank=4), *node.shape(W, rank=4)[1:3])

    def shared_slots(self, node: Node) -> Collection[int]:
        return W, BIAS

    def keeps_samples_apart(self, node: Node) -> bool:
        return True

    def rows(self, node: Node, x: np.ndarray, factors: Shape, choose: Choose) -> np.ndarray:
        return patch_rows(node, self.window(node), x, factors[0], choose)


@register("CONV_2D")
class Conv2D(Filtering):
    types = Types(kernel_types={"float32": FLOATS | {"int8", "int4"}, **KERNEL_TYPES})
    weights = Weights({W: "kernel", BIAS: "bias"})
    scales = Scales(
        implied_relu=Implied.BETWEEN_LAYERS, symmetric_int16=True, symmetric_kernel=True, signed_hybrid=True
    )
    versions = Versions(
        "1.5.0 1.14.0 1.14.0 2.3.0 2.4.0 2.9.0 2.11.0 2.15.0",
        {"int8": 3, "int16": 4},
        {
            2: lambda use: use.is_hybrid,
            5: lambda use: use.is_hybrid_per_channel,
            7: lambda use: use.types[1] == "int4",
            8: lambda use: use.names_bias_type,
        },
    )
    limits = "Any window, stride, dilation and number of groups. The filter must not depend on the sample"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(X, W, BIAS)
        window, (filters, _, _, channels) = self.window(node), node.shape(W)
        if not 0 < channels <= window.channels or window.channels % channels or filters % (window.channels // channels):
            raise node.malformed(f"its filter {list(node.shape(W))} does not fit its input {list(node.shape(X))}")
        check_bias(node, BIAS, filters)
        return [output_shape(window, filters)]

    def forward(self, layer: Layer) -> None:
        convolution.forward(layer, layer.input(X), layer.input(W), layer.result(BIAS), self.window(layer.node))

    def backward(self, layer: Layer) -> None:
        window, dy = self.window(layer.node), layer.output_gradient()
        bias_gradient(layer, BIAS, dy)
        if layer.wants(W):
            convolution.weight_gradient(layer, layer.input(X), dy, layer.gradient(W), window, layer.is_only_use(W))
        if layer.wants(X):
            convolution.input_gradient(layer, dy, layer.input(W), layer.gradient(X), window)

    def filters(self, node: Node, slot: int, kernel: np.ndarray) -> np.ndarray:
        return kernel.reshape(len(kernel), -1, kernel.shape[-1])

    def classes(self, node: Node, kernel: Shape, is_squashed: bool) -> int | None:
        is_ungrouped = len(kernel) == self.kernel_rank and node.shape(X)[-1:] == kernel[-1:]
        return kernel[0] if is_ungrouped and (is_squashed or kernel[1:3] == (1, 1)) else None

    def as_convolution(self, node: Node) -> Window | None:
        window = self.window(node)
        spans = reach(window.taps_y, window.dilation_y), reach(window.taps_x, window.dilation_x)
        has_small_border = spans[0] <= 2 * window.height + 1 and spans[1] <= 2 * window.width + 1
        return window if has_small_border and node.shape(W)[3] == window.channels else None

    def factors(self, node: Node, kernel: np.ndarray) -> np.ndarray | None:
        groups = node.shape(X)[-1] // kernel.shape[3]
        return kernel.reshape(groups, len(kernel) // groups, -1)
