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
from ontrain.ops.layer import Layer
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


def _correlate(
    layer: Layer, x: View, w: View, target: Destination, window: Window, tap_step: int, spread: tuple[int, int]
) -> None:
    arguments = Depthwise(
        x=x,
        w=w,
        y=target.view,
        window=window,
        tap_step=tap_step,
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

    def _operands(self, layer: Layer) -> tuple[View, Window]:
        """The input with each channel repeated by the depth multiplier, and the window over that."""
        x, channels = layer.input(X), layer.node.shape(W)[3]
        if channels > x.shape[3]:
            repeated = layer.scratch((*x.shape, channels // x.shape[3]), per_sample=bool(x.sample_step))
            copy(layer, x.reshape(*x.shape, 1), repeated)
            x = repeated
        return x, _changed(self.window(layer.node), channels=channels)

    def forward(self, layer: Layer) -> None:
        x, window = self._operands(layer)
        _correlate(layer, x, layer.input(W), layer.result(BIAS), window, window.channels, (1, 1))

    def backward(self, layer: Layer) -> None:
        if layer.wants(W) or layer.wants(BIAS):
            self._weight_gradients(layer)
        if layer.wants(X):
            self._input_gradient(layer)

    def _weight_gradients(self, layer: Layer) -> None:
        dy = layer.output_gradient()
        if not layer.wants(W):
            return bias_gradient(layer, BIAS, dy)
        x, w = self._operands(layer)
        sums = layer.scratch((w.taps_y * w.taps_x + 1, -(-w.channels // LINE) * LINE))
        arguments = DepthwiseWeights(
            x=x,
            dy=dy,
            sums=sums,
            padded_channels=sums.shape[1],
            window=w,
            pixels=_tile_pixels(w.out_width),
            taps_x=w.taps_x,
            stride_x=w.stride_x,
            dilation_x=w.dilation_x,
        )
        layer.call(depthwise_weights, arguments, layer.parts(_cost(w) * layer.samples / 4), flops=2 * _cost(w))
        for slot, rows in ((W, slice(0, -1)), (BIAS, slice(-1, None))):
            if layer.wants(slot):
                target = layer.gradient(slot)
                copy(layer, sums[rows, : w.channels], target.at(target.view.reshape(-1, w.channels)))

    def _input_gradient(self, layer: Layer) -> None:
        w, filters, dy, target = self.window(layer.node), layer.input(W), layer.output_gradient(), layer.gradient(X)
        channels, shape = filters.shape[3], target.view.shape
        backward = _changed(
            w,
            height=w.out_height,
            width=w.out_width,
            channels=channels,
            out_height=w.height,
            out_width=w.width,
            stride_y=1,
            stride_x=1,
            top=(w.taps_y - 1) * w.dilation_y - w.top,
            left=(w.taps_x - 1) * w.dilation_x - w.left,
        )
        wide = target
        if channels > w.channels:
            wide = Destination(layer.scratch((*shape, channels // w.channels), per_sample=bool(dy.sample_step)))
        _correlate(layer, dy, filters[0, -1, -1], wide, backward, -channels, (w.stride_y, w.stride_x))
        if wide is not target:
            copy(layer, wide.view, target.at(target.view.reshape(*shape, 1)))
