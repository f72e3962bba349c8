"""A depthwise convolution's passes.

x is [images, height, width, channels], and w is [1, taps_y, taps_x, channels * multiplier].
"""

import math
from typing import Any

from ontrain._arithmetic import ceil_div, round_up
from ontrain.kernels.calls.coding import Coded
from ontrain.kernels.calls.dense import bias_gradient
from ontrain.kernels.calls.elementwise import copy
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import Destination, View
from ontrain.kernels.depthwise_tiles import Depthwise, depthwise
from ontrain.kernels.epilogue import Epilogue
from ontrain.kernels.target import LINE
from ontrain.kernels.window import Window

LARGEST_STRIDE = 256  # the input gradient's tile is at least one stride wide
_PER_CYCLE = 4  # multiply-adds, for choosing how many threads share a call


def _changed(window: Any, **changes: int) -> Window:
    return window.replaced(**changes)


def _tile_pixels(width: int, spread: int = 1) -> int:
    """A width that halves from layer to layer should keep its tile, because each tile is compiled on its own."""
    sizes = [size for size in (7, 8, 4) if size % spread == 0] or [round_up(4, spread)]
    exact = [size for size in sizes if size > 4 and width % size == 0]
    return exact[0] if exact else min(sizes, key=lambda size: ceil_div(width, size) * (size + 2))


def _cost(window: Window) -> int:
    """Multiply-adds for one invocation."""
    return window.images * window.out_height * window.out_width * window.channels * window.taps_y * window.taps_x


def _arguments(x: View, w: View, result: Destination | None, window: Window, spread: tuple[int, int]) -> Depthwise:
    pixels, phase = _tile_pixels(window.out_width, spread[1]), -window.left % spread[1]
    span = ((pixels - 1) * window.stride_x + (window.taps_x - 1) * window.dilation_x + phase) // spread[1] + 1
    last_tile = (window.out_width - 1) // pixels * pixels
    first, last = ((column * window.stride_x - window.left - phase) // spread[1] for column in (0, last_tile))
    # As few kinds of margin as can be, since each is compiled: that of the usual padding, or else the whole tile.
    margin = ceil_div((window.taps_x - 1) * window.dilation_x // 2, spread[1])
    whole = window.out_width % pixels == 0
    margin = margin if whole and max(-first, last + span - window.width) <= margin else span
    return Depthwise(
        x=x,
        w=w,
        y=result and result.view,
        window=window,
        tap_stride=w.strides[2],
        spread_y=spread[0],
        tap_period=spread[0] // math.gcd(spread[0], window.dilation_y),
        then=result.epilogue() if result else Epilogue(),
        pixels=pixels,
        taps_x=window.taps_x,
        stride_x=window.stride_x,
        dilation_x=window.dilation_x,
        spread_x=spread[1],
        phase=phase,
        whole=whole,
        inner_first=margin,
        inner_stop=span - margin,
    )


def correlate(layer: Emitter, x: View, w: View, result: Destination, window: Window) -> None:
    cost = _cost(window)
    layer.call(
        depthwise,
        _arguments(x, w, result, window, (1, 1)),
        layer.parts(cost * layer.samples / _PER_CYCLE),
        flops=2 * cost,
    )


def correlate_codes(
    layer: Emitter, x: View, w: View, result: Destination, window: Window, forms: tuple[Coded, Coded]
) -> None:
    """`forms` are those of x and of the result. If x holds codes, its grid starts at zero."""
    source, made = forms
    step = source.grid.scale if source.per_word else 1.0
    arguments = _arguments(x, w, result, window, (1, 1)).replaced(
        factor=step / made.grid.scale if made.per_word else step,
        bias_factor=1 / step,
        rounding=made.rounding(result.clamp),
        x_per_word=source.per_word or 1,
        y_per_word=made.per_word or 1,
        rounds=made.per_word > 0,
    )
    cost = _cost(window)
    layer.call(depthwise, arguments, layer.parts(cost * layer.samples / _PER_CYCLE), flops=2 * cost)


def correlate_back(
    layer: Emitter, dy: View, filters: View, result: Destination | None, w: Window, x: View | None = None
) -> tuple[View, View] | None:
    """The input's gradient, if it has a destination. Given `x`, also shares of the filters' gradient and of the bias's.

    The shares lie along a first axis, and are to be summed.
    """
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
    arguments = _arguments(dy, filters[:, ::-1, ::-1], result, backward, (w.stride_y, w.stride_x))
    cost = _cost(w) * ((result is not None) + (x is not None))
    parts, shares = layer.parts(cost * layer.samples / _PER_CYCLE), None
    if x is not None:
        sums = layer.scratch((parts, w.taps_y * w.taps_x + 1, round_up(w.channels, LINE)))
        arguments = arguments.replaced(source=x, sums=sums, padded_channels=sums.shape[2], learns=True)
        shares = sums[:, -2::-1, : w.channels], sums[:, -1:, : w.channels]
    layer.call(depthwise, arguments, parts, flops=2 * cost, overwrites=result.spent_gate(dy, filters) if result else ())
    return shares


def _widened(layer: Emitter, x: View, channels: int) -> View:
    """The input with each channel repeated by the depth multiplier."""
    if channels == x.shape[3]:
        return x
    repeated = layer.scratch((*x.shape, channels // x.shape[3]), per_sample=bool(x.sample_stride))
    copy(layer, x.reshape(*x.shape, 1), repeated)
    return repeated


def forward(layer: Emitter, x: View, w: View, result: Destination, window: Window) -> None:
    correlate(layer, _widened(layer, x, w.shape[3]), w, result, _changed(window, channels=w.shape[3]))


def input_gradient(layer: Emitter, dy: View, w: View, result: Destination, window: Window) -> None:
    backward(layer, None, w, dy, window, dx=result)


def weight_gradient(layer: Emitter, x: View, dy: View, result: Destination, window: Window) -> None:
    backward(layer, x, layer.scratch(result.view.shape), dy, window, dw=result)  # only dx would read the filters


def backward(
    layer: Emitter,
    x: View | None,
    w: View,
    dy: View,
    window: Window,
    *,
    dx: Destination | None = None,
    dw: Destination | None = None,
    dbias: Destination | None = None,
) -> None:
    """The gradients that have a destination, in one pass. Only `dw` needs `x`."""
    channels, wide = w.shape[3], dx
    if dx and (multiplier := channels // dx.view.shape[3]) > 1:
        wide = Destination(layer.scratch((*dx.view.shape, multiplier), per_sample=bool(dy.sample_stride)))
    x = _widened(layer, x, channels) if x and dw else None
    shares = correlate_back(layer, dy, w, wide, _changed(window, channels=channels), x) if dx or x else None
    if dx and wide and wide is not dx:
        copy(layer, wide.view, dx.at(dx.view.reshape(*dx.view.shape, 1)))
    if shares:
        for total, share in zip((dw, dbias), shares, strict=True):
            if total:
                copy(layer, share, total.at(total.view.reshape(-1, channels)))
    elif dbias:
        bias_gradient(layer, dy, dbias)
