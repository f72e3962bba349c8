"""Depthwise convolution and its gradients.

A tile is a few adjacent pixels by one vector of channels, and channels are the inner loop, so memory is read in
order. The taps along a line are static: the loops over them unroll, and neighbouring pixels share their loads.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, In, Out, Static, Work, present
from ontrain.kernels.compiler import inline, kernel, subroutine
from ontrain.kernels.epilogue import Epilogue
from ontrain.kernels.simd import (
    at,
    clip,
    either,
    fma,
    inside,
    load,
    prefetch,
    share,
    splat,
    store,
    store_first,
    vectors,
    zero_vector,
)
from ontrain.kernels.target import LANES, LINE
from ontrain.kernels.window import Window

_AHEAD = 1024  # floats


class Depthwise(Arguments):
    """y = x correlated with w [taps_y, taps_x, channels], where x counts as having `spread - 1` zeros between cells.

    With the taps reversed and the stride as the spread, that is the input gradient; the zeros are never multiplied.
    """

    x: In
    w: In
    y: Out
    window: Window
    tap_step: int  # from one tap to the next in w: channels, or its negative to reverse them
    spread_y: int
    tap_period: int  # of the rows of taps, every `tap_period`-th meets cells of x
    then: Epilogue
    pixels: Static  # in a tile: a multiple of spread_x
    taps_x: Static
    stride_x: Static
    dilation_x: Static
    spread_x: Static
    phase: Static  # -left % spread_x


@subroutine
def _taps_inside(w: Any, line: int, spread: int) -> tuple[int, int, int]:
    """The first row of taps that meets a line of x, how many do, and that line."""
    first, count, source = 0, 0, 0
    for tap in range(w.taps_y - 1, -1, -1):
        position = line * w.stride_y + tap * w.dilation_y - w.top
        if 0 <= position < w.height * spread and (spread == 1 or position % spread == 0):
            first, count, source = tap, count + 1, position
    return first, count, source // spread


@inline
def _cell(line: Any, column: int, first: int, stop: int, channels: int) -> Any:
    return load(either(at(line, column * channels), zero_vector(), (first <= column) & (column < stop)), 0)


@inline
def _fetch(tile: Any, c: int, pixels: int) -> None:
    """A tile's pixels are adjacent, so each step through its channels can fetch an even share of it, in order.

    The processor's own prefetcher does not follow the tile's strided loads.
    """
    for n in range(0, pixels * LANES, LINE):
        prefetch(tile, c * pixels + n + _AHEAD)


@subroutine
def _store_edge(y: Any, tile: Any, pixels: int, channels: int, lanes: int) -> None:
    for p in range(pixels):
        store_first(y, p * channels, tile[p], lanes)


@kernel
def depthwise(d: Depthwise, work: Work) -> None:
    w, then, channels = d.window, d.then, d.window.channels
    line_step = d.tap_period * w.dilation_y // d.spread_y * w.width * channels
    sums, edge = vectors(d.pixels), vectors(d.pixels)
    start, stop = share(w.images * work.count * w.out_height, work.part, work.parts, 1)
    for line in range(start, stop):
        image, row = divmod(line, w.out_height)
        first_tap, tap_rows, source = _taps_inside(w, row, d.spread_y)
        for column in range(0, w.out_width, d.pixels):
            left = (column * d.stride_x - w.left - d.phase) // d.spread_x
            pixels, position = min(d.pixels, w.out_width - column), (line * w.out_width + column) * channels
            corner = at(d.x, ((image * w.height + source) * w.width + left) * channels)
            newest = at(corner, (tap_rows - 1) * line_step)
            for c in range(0, channels, LANES):
                _fetch(at(d.y, position), c, d.pixels)
                if present(then.gate):
                    _fetch(at(then.gate, position), c, d.pixels)
                for n in range(min(w.stride_y, tap_rows)):
                    _fetch(at(newest, -n * line_step), c, d.pixels * d.stride_x // d.spread_x)
                bias = load(then.bias, c) if present(then.bias) else splat(0)
                for p in range(d.pixels):
                    sums[p] = bias
                x, taps = at(corner, c), at(d.w, first_tap * d.taps_x * d.tap_step + c)
                for _ in range(tap_rows):
                    for t in range(d.taps_x):
                        weight = load(taps, t * d.tap_step)
                        for p in range(d.pixels):
                            reach = p * d.stride_x + t * d.dilation_x + d.phase
                            if reach % d.spread_x == 0:
                                cell = _cell(x, reach // d.spread_x, -left, w.width - left, channels)
                                sums[p] = fma(cell, weight, sums[p])
                    x, taps = at(x, line_step), at(taps, d.tap_period * d.taps_x * d.tap_step)
                if present(then.addend):
                    for p in range(d.pixels):
                        sums[p] += _cell(at(then.addend, position + c), p, 0, pixels, channels)
                if then.clamps:
                    for p in range(d.pixels):
                        sums[p] = clip(sums[p], then.low, then.high)
                if present(then.gate):
                    for p in range(d.pixels):
                        gate = _cell(at(then.gate, position + c), p, 0, pixels, channels)
                        sums[p] = inside(gate, then.low, then.high, sums[p])
                if pixels == d.pixels and c + LANES <= channels:
                    for p in range(d.pixels):
                        store(d.y, position + c + p * channels, sums[p])
                else:
                    for p in range(d.pixels):
                        edge[p] = sums[p]
                    _store_edge(at(d.y, position + c), edge, pixels, channels, channels - c)


class DepthwiseWeights(Arguments):
    """Each part writes its lines' share of the gradients of the weights and of the bias to `sums`.

    `sums` is [parts, taps_y * taps_x + 1, padded_channels]: the bias comes last, and rows are whole cache lines.
    """

    x: In
    dy: In
    sums: Out
    padded_channels: int
    window: Window
    pixels: Static
    taps_x: Static
    stride_x: Static
    dilation_x: Static


@kernel
def depthwise_weights(d: DepthwiseWeights, work: Work) -> None:
    w, channels, padded = d.window, d.window.channels, d.padded_channels
    size = (w.taps_y * d.taps_x + 1) * padded
    own, dy = at(d.sums, work.part * size), vectors(d.pixels)
    for c in range(0, size, LANES):
        store(own, c, splat(0))
    bias = at(own, size - padded)
    start, stop = share(w.images * work.count * w.out_height, work.part, work.parts, 1)
    for line in range(start, stop):
        image, row = divmod(line, w.out_height)
        first_tap, tap_rows, source = _taps_inside(w, row, 1)
        for column in range(0, w.out_width, d.pixels):
            # A short last tile must not read past the cells that its own pixels reach: 0 * infinity is NaN.
            left, pixels = column * d.stride_x - w.left, min(d.pixels, w.out_width - column)
            reach = min(w.width - left, (pixels - 1) * d.stride_x + (d.taps_x - 1) * d.dilation_x + 1)
            corner = at(d.x, ((image * w.height + source) * w.width + left) * channels)
            gradients = at(d.dy, (line * w.out_width + column) * channels)
            for c in range(0, channels, LANES):
                _fetch(gradients, c, d.pixels)
                for n in range(max(tap_rows - w.stride_y, 0), tap_rows):
                    _fetch(at(corner, n * w.dilation_y * w.width * channels), c, d.pixels * d.stride_x)
                total = splat(0)
                for p in range(d.pixels):
                    dy[p] = _cell(at(gradients, c), p, 0, pixels, channels)
                    total += dy[p]
                store(bias, c, load(bias, c) + total)
                x, sums = at(corner, c), at(own, first_tap * d.taps_x * padded + c)
                for _ in range(tap_rows):
                    for t in range(d.taps_x):
                        total = load(sums, t * padded)
                        for p in range(d.pixels):
                            cell = _cell(x, p * d.stride_x + t * d.dilation_x, -left, reach, channels)
                            total = fma(cell, dy[p], total)
                        store(sums, t * padded, total)
                    x, sums = at(x, w.dilation_y * w.width * channels), at(sums, d.taps_x * padded)
