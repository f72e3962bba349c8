"""CONV_2D: x[images, height, width, channels] with w[filters, taps_y, taps_x, channels / groups]."""

from collections.abc import Collection

from ontrain.graph import Shape
from ontrain.kernels.calls import convolution
from ontrain.kernels.window import Window
from ontrain.ops.dense import BIAS, W, X, bias_gradient, check_bias
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.registry import Op, register
from ontrain.ops.windows import output_shape, window_of


class Filtering(Op):
    """What the convolutions share."""

    operands = (2, 3)
    fuses_clamp = True

    def window(self, node: Node) -> Window:
        return window_of(node, node.shape(X, rank=4), *node.shape(W, rank=4)[1:3])

    def shared_slots(self, node: Node) -> Collection[int]:
        return W, BIAS

    def keeps_samples_apart(self, node: Node) -> bool:
        return True


@register("CONV_2D")
class Conv2D(Filtering):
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
