"""DEPTHWISE_CONV_2D: x[images, height, width, channels] with w[1, taps_y, taps_x, channels * multiplier]."""

import math
from dataclasses import replace
from typing import Any

from ontrain.graph import Shape
from ontrain.kernels.depthwise import Depthwise, DepthwiseWeights, depthwise, depthwise_weights
from ontrain.kernels.target import LINE
from ontrain.kernels.window import Window
from ontrain.ops.convolution import Filtering
from ontrain.ops.dense import BIAS, W, X, bias_gradient, check_bias
from ontrain.ops.layer import Emitter, Layer
from ontrain.ops.loops import copy
from ontrain.ops.node import Node
from ontrain.ops.registry import register
from ontrain.ops.views import Destination, View
from ontrain.ops.windows import output_shape

_LARGEST_STRIDE = 256  # the input gradient's tile is at least one stride wide


def _changed(window: Any, **changes: int) -> Window:
    return replace(window, **changes)


def _tile_pixels(width: int, spread: int = 1) -> int:
    sizes = [size for size in (8, 7, 4) if size % spread == 0] or [spread * -(-4 // spread)]
    return min(sizes, key=lambda size: -(-width // size) * (size + 2))


def _cost(window: Window, spread: int = 1) -> int:
    """Multiply-adds for one invocation."""
    return math.prod(output_shape(window, window.channels)) * window.taps_y * window.taps_x // spread


def correlate(
    layer: Emitter, x: View, w: View, target: Destination, window: Window, spread: tuple[int, int] = (1, 1)
) -> None:
    arguments = Depthwise(
        x=x,
        w=w,
        y=target.view,
        window=window,
        tap_step=w.steps[2],
        spread_y=spread[0],
        tap_period=spread[0] // math.gcd(spread[0], window.dilation_y),
        then=target.epilogue(),
        pixels=_tile_pixels(window.out_width, spread[1]),
        taps_x=window.taps_x,
        stride_x=window.stride_x,
        dilation_x=window.dilation_x,
        spread_x=spread[1],
        phase=-window.left % spread[1],
    )
    cost = _cost(window, math.prod(spread))
    layer.call(depthwise, arguments, layer.parts(cost * layer.samples / 4), flops=2 * cost)


def correlate_back(layer: Emitter, dy: View, filters: View, target: Destination, w: Window) -> None:
    backward = _changed(
        w,
        height=w.out_height,
        width=w.out_width,
        out_height=w.height,
        out_width=w.width,
        stride_y=1,
        stride_x=1,
        top=(w.taps_y - 1) * w.dilation_y - w.top,
        left=(w.taps_x - 1) * w.dilation_x - w.left,
    )
    correlate(layer, dy, filters[:, ::-1, ::-1], target, backward, (w.stride_y, w.stride_x))


def weight_sums(layer: Emitter, x: View, dy: View, w: Window) -> View:
    """[parts, taps + 1, channels and some padding]: shares of the weights' gradient, then of the bias's."""
    parts = layer.parts(_cost(w) * layer.samples / 4)
    sums = layer.scratch((parts, w.taps_y * w.taps_x + 1, -(-w.channels // LINE) * LINE))
    arguments = DepthwiseWeights(
        x=x,
        dy=dy,
        sums=sums,
        padded_channels=sums.shape[2],
        window=w,
        pixels=_tile_pixels(w.out_width),
        taps_x=w.taps_x,
        stride_x=w.stride_x,
        dilation_x=w.dilation_x,
    )
    layer.call(depthwise_weights, arguments, parts, flops=2 * _cost(w))
    return sums


@register("DEPTHWISE_CONV_2D")
class DepthwiseConv2D(Filtering):
    limits = f"Any window, dilation and depth multiplier; strides up to {_LARGEST_STRIDE}"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(X, W, BIAS)
        window, (one, _, _, channels) = self.window(node), node.shape(W)
        if one != 1 or not window.channels or channels % window.channels:
            raise node.malformed(f"its filter {list(node.shape(W))} does not fit its input {list(node.shape(X))}")
        if window.stride_x > _LARGEST_STRIDE:
            raise node.unsupported(f"its stride is {window.stride_x}, and the limit is {_LARGEST_STRIDE}")
        check_bias(node, BIAS, channels)
        return [output_shape(window, channels)]

    def _wide_window(self, node: Node) -> Window:
        return _changed(self.window(node), channels=node.shape(W)[3])

    def _wide_input(self, layer: Layer) -> View:
        """The input with each channel repeated by the depth multiplier."""
        x, channels = layer.input(X), layer.node.shape(W)[3]
        if channels == x.shape[3]:
            return x
        repeated = layer.scratch((*x.shape, channels // x.shape[3]), per_sample=bool(x.sample_step))
        copy(layer, x.reshape(*x.shape, 1), repeated)
        return repeated

    def forward(self, layer: Layer) -> None:
        correlate(layer, self._wide_input(layer), layer.input(W), layer.result(BIAS), self._wide_window(layer.node))

    def backward(self, layer: Layer) -> None:
        window, dy = self._wide_window(layer.node), layer.output_gradient()
        if layer.wants(W):
            sums = weight_sums(layer, self._wide_input(layer), dy, window)
            for slot, rows in ((W, slice(0, -1)), (BIAS, slice(-1, None))):
                if layer.wants(slot):
                    target = layer.gradient(slot)
                    copy(layer, sums[:, rows, : window.channels], target.at(target.view.reshape(-1, window.channels)))
        else:
            bias_gradient(layer, BIAS, dy)
        if not layer.wants(X):
            return
        target = layer.gradient(X)
        if (multiplier := window.channels // target.view.shape[3]) == 1:
            return correlate_back(layer, dy, layer.input(W), target, window)
        wide = layer.scratch((*target.view.shape, multiplier), per_sample=bool(dy.sample_step))
        correlate_back(layer, dy, layer.input(W), Destination(wide), window)
        copy(layer, wide, target.at(target.view.reshape(*target.view.shape, 1)))
