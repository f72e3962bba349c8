"""CONV_2D: x[images, height, width, channels] with w[filters, taps_y, taps_x, channels / groups]."""

from collections.abc import Collection
from types import ModuleType

from ontrain.graph import Shape
from ontrain.kernels.window import Window
from ontrain.ops import patches, winograd
from ontrain.ops.dense import BIAS, W, X, bias_gradient, check_bias, dense_backward, dense_forward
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

    def _is_dense(self, node: Node) -> bool:
        """A 1 x 1 convolution over every cell is a dense layer, and needs no patches."""
        window = self.window(node)
        unmoved = node.shape(X)[:3] == node.output().shape[:3] and window.stride_y == window.stride_x == 1
        return unmoved and node.shape(W)[1:] == (1, 1, window.channels) and not (window.top or window.left)

    def _method(self, layer: Layer, side: int) -> ModuleType:
        window, (filters, _, _, channels) = self.window(layer.node), layer.node.shape(W)
        is_one_group = channels == window.channels
        return winograd if is_one_group and winograd.pays_off(window, filters, layer.samples, side) else patches

    def forward(self, layer: Layer) -> None:
        if self._is_dense(layer.node):
            return dense_forward(layer, *layer.node.shape(W)[::3])
        method = self._method(layer, winograd.FORWARD_SIDE)
        method.convolve(layer, layer.input(X), layer.input(W), layer.result(BIAS), self.window(layer.node))

    def backward(self, layer: Layer) -> None:
        if self._is_dense(layer.node):
            return dense_backward(layer, *layer.node.shape(W)[::3])
        window, dy = self.window(layer.node), layer.output_gradient()
        method = self._method(layer, winograd.BACKWARD_SIDE)
        bias_gradient(layer, BIAS, dy)
        if layer.wants(W):
            method.filter_gradient(layer, layer.input(X), dy, layer.gradient(W), window)
        if layer.wants(X):
            method.convolve_back(layer, dy, layer.input(W), layer.gradient(X), window)
