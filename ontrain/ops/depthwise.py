"""DEPTHWISE_CONV_2D: x[images, height, width, channels] with w[1, taps_y, taps_x, channels * multiplier]."""

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls import depthwise
from ontrain.kernels.window import output_shape
from ontrain.ops.common.products import BIAS, W, X, check_bias
from ontrain.ops.convolution import KERNEL_TYPES, Filtering
from ontrain.ops.facts import Implied, Scales, Types, Versions, Weights
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.registry import register


@register("DEPTHWISE_CONV_2D")
class DepthwiseConv2D(Filtering):
    types = Types(
        kernel_types={"float32": {"float32", "int8"}, **KERNEL_TYPES},
        unfit_biases={("int16", "int8", "int32"), ("int16", "int4", "int32")},
    )
    weights = Weights({W: "kernel", BIAS: "bias"}, channel_axis=-1)
    scales = Scales(implied_relu=Implied.BETWEEN_LAYERS, symmetric_int16=True)
    versions = Versions(
        "1.5.0 1.12.0 1.14.0 2.2.0 2.3.0 2.3.0",
        {"int8": 3, "int16": 5},
        {4: lambda use: use.is_hybrid, 6: lambda use: use.is_hybrid_per_channel},
    )
    mixes_channels = False
    limits = f"Any window, dilation and depth multiplier; strides up to {depthwise.LARGEST_STRIDE}"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(X, W, BIAS)
        window, (one, _, _, channels) = self.window(node), node.shape(W)
        if one != 1 or not window.channels or channels % window.channels:
            raise node.malformed(f"its filter {list(node.shape(W))} does not fit its input {list(node.shape(X))}")
        if window.stride_x > depthwise.LARGEST_STRIDE:
            raise node.unsupported(f"its stride is {window.stride_x}, and the limit is {depthwise.LARGEST_STRIDE}")
        check_bias(node, BIAS, channels)
        return [output_shape(window, channels)]

    def forward(self, layer: Layer) -> None:
        depthwise.forward(layer, layer.input(X), layer.input(W), layer.result(BIAS), self.window(layer.node))

    def backward(self, layer: Layer) -> None:
        dx, dw, dbias = (layer.gradient(slot) if layer.wants(slot) else None for slot in (X, W, BIAS))
        x, w, dy = layer.input(X) if dw else None, layer.input(W), layer.output_gradient()
        depthwise.backward(layer, x, w, dy, self.window(layer.node), dx=dx, dw=dw, dbias=dbias)

    def filters(self, node: Node, slot: int, kernel: np.ndarray) -> np.ndarray:
        return kernel.reshape(-1, kernel.shape[-1], 1).swapaxes(0, 1)

    def factors(self, node: Node, kernel: np.ndarray) -> np.ndarray | None:
        channels = node.shape(X)[-1]
        return kernel.reshape(-1, channels, kernel.shape[3] // channels).transpose(1, 2, 0)
