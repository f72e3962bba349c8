"""The one loop of depthwise convolution and its gradients.

A tile is a few adjacent pixels by one vector of channels, and channels are the inner loop, so memory is read in
order. The taps along a line are static: the loops over them unroll, and neighbouring pixels share their loads.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, In, LateStatic, Out, Static, Work
from ontrain.kernels.epilogue import Epilogue
from ontrain.kernels.jit.codes import ROUNDER, load_codes, store_codes
from ontrain.kernels.jit.compiler import inline, kernel, subroutine
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    clip,
    either,
    fma,
    inside,
    load,
    prefetch,
    present,
    share,
    splat,
    store,
    store_first,
    vectors,
    zero_vector,
)
from ontrain.kernels.rounding import Rounding, as_code
from ontrain.kernels.target import LINE
from ontrain.kernels.window import Window

_AHEAD = 1024  # floats
_BIAS_PIXELS = 8  # added up in registers at a time


class Depthwise(Arguments):
    """y = x correlated with w [taps_y, taps_x, channels], where x counts as having `spread - 1` zeros between cells.

    With the taps reversed and the stride as the spread, that is the input gradient; the zeros are never multiplied.
    With `learns`, the same pass meets x with `source`, the layer's input, for the gradients of the taps and the bias.
    Each part writes its share of those to `sums`: [parts, taps_y * taps_x + 1, padded_channels], the bias last.

    In a frozen quantized layer x may hold codes, which count from a real zero, and y may get them (`jit/codes.py`).
    The channels are then whole vectors, and the sums are multiplied by `factor`.
    """

    x: In
    w: In
    y: Out  # None if only the sums are wanted
    window: Window
    tap_stride: int  # from one tap to the next in w: channels, or its negative to reverse them
    spread_y: int
    tap_period: int  # of the rows of taps, every `tap_period`-th meets cells of x
    then: Epilogue
    source: In = None
    sums: Out = None
    padded_channels: int = 0  # whole cache lines
    factor: float = 1.0
    bias_factor: float = 1.0
    rounding: Rounding = Rounding()
    x_per_word: Static = 1
    y_per_word: Static = 1
    rounds: LateStatic = False  # y gets codes
    learns: LateStatic = False
    pixels: Static  # in a tile: a multiple of spread_x
    taps_x: Static
    stride_x: LateStatic
    dilation_x: LateStatic
    spread_x: LateStatic
    phase: LateStatic  # -left % spread_x
    whole: LateStatic  # no tile is cut short by the end of a line
    inner_first: LateStatic  # of the cells of x that a tile spans, these never lie outside the image
    inner_stop: LateStatic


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
def _cell(line: Any, column: int, first: int, stop: int, channels: int, known_inside: bool) -> Any:
    cell = at(line, column * channels)
    return load(cell if known_inside else either(cell, zero_vector(), (first <= column) & (column < stop)), 0)


@inline
def _cell_of_x(d: Any, line: Any, n: int, left: int) -> Any:
    cell, is_inside = at(line, n * (d.window.channels // d.x_per_word)), (-left <= n) & (n < d.window.width - left)
    return load_codes(
        cell if d.inner_first <= n < d.inner_stop else either(cell, zero_vector(), is_inside), d.x_per_word
    )


@inline
def _fetch(tile: Any, c: int, pixels: int) -> None:
    """A tile's pixels are adjacent, so each vector of its channels can fetch an even share of it, in order.

    The processor's own prefetcher does not follow the tile's strided loads.
    """
    for n in range(0, pixels * LANES, LINE):
        prefetch(tile, c * pixels + n + _AHEAD)


@subroutine
def _store_edge(y: Any, tile: Any, pixels: int, channels: int, lanes: int) -> None:
    for p in range(pixels):
        store_first(y, p * channels, tile[p], lanes)


@inline
def _correlate(d: Any, tile: Any, c: int) -> None:
    corner, left, position, pixels, first_tap, tap_rows, line_stride = tile
    then, channels, sums, edge = d.then, d.window.channels, vectors(d.pixels), vectors(d.pixels)
    bias = load(then.bias, c) if present(then.bias) else splat(0)
    for p in range(d.pixels):
        sums[p] = bias * d.bias_factor if d.x_per_word > 1 else bias
    x, taps, row = at(corner, c // d.x_per_word), at(d.w, first_tap * d.taps_x * d.tap_stride + c), vectors(d.taps_x)
    for _ in range(tap_rows):
        for t in range(d.taps_x):
            row[t] = load(taps, t * d.tap_stride)
        for p in range(d.pixels):
            for t in range(d.taps_x):
                reach = p * d.stride_x + t * d.dilation_x + d.phase
                if reach % d.spread_x == 0:
                    sums[p] = fma(_cell_of_x(d, x, reach // d.spread_x, left), row[t], sums[p])
        x, taps = at(x, line_stride), at(taps, d.tap_period * d.taps_x * d.tap_stride)
    if d.rounds:
        for p in range(d.pixels):
            if d.whole or p < pixels:
                code = as_code(d.rounding, fma(sums[p], d.factor, ROUNDER))
                store_codes(d.y, (position + c + p * channels) // d.y_per_word, code, d.y_per_word)
        return
    if d.x_per_word > 1:
        for p in range(d.pixels):
            sums[p] *= d.factor
    if present(then.addend):
        for p in range(d.pixels):
            sums[p] += _cell(at(then.addend, position + c), p, 0, pixels, channels, d.whole > 0)
    if then.clamps:
        for p in range(d.pixels):
            sums[p] = clip(sums[p], then.low, then.high)
    if present(then.gate):
        for p in range(d.pixels):
            gate = _cell(at(then.gate, position + c), p, 0, pixels, channels, d.whole > 0)
            sums[p] = inside(gate, then.low, then.high, sums[p])
    if (d.whole or pixels == d.pixels) and c + LANES <= channels:
        for p in range(d.pixels):
            store(d.y, position + c + p * channels, sums[p])
    else:
        for p in range(d.pixels):
            edge[p] = sums[p]
        _store_edge(at(d.y, position + c), edge, pixels, channels, channels - c)


@inline
def _learn(d: Any, own: Any, tile: Any, c: int) -> None:
    corner, left, position, pixels, first_tap, tap_rows, line_stride = tile
    channels, padded = d.window.channels, d.padded_channels
    source, totals = vectors(d.pixels), vectors(d.taps_x)
    for p in range(d.pixels):
        source[p] = _cell(at(d.source, position + c), p, 0, pixels, channels, d.whole > 0)
    x, sums = at(corner, c), at(own, first_tap * d.taps_x * padded + c)
    for _ in range(tap_rows):
        for t in range(d.taps_x):
            totals[t] = load(sums, t * padded)
        for p in range(d.pixels):
            for t in range(d.taps_x):
                reach = p * d.stride_x + t * d.dilation_x + d.phase
                if reach % d.spread_x == 0:
                    totals[t] = fma(_cell_of_x(d, x, reach // d.spread_x, left), source[p], totals[t])
        for t in range(d.taps_x):
            store(sums, t * padded, totals[t])
        x, sums = at(x, line_stride), at(sums, d.tap_period * d.taps_x * padded)


@subroutine
def _add_pixels(total: Any, x: Any, pixels: int, channels: int) -> None:
    for c in range(0, channels, LANES):
        even, odd = load(total, c), splat(0)
        for p in range(0, pixels - 1, 2):
            even, odd = even + load(x, p * channels + c), odd + load(x, (p + 1) * channels + c)
        store(total, c, even + odd + load(x, (pixels - 1) * channels + c) if pixels % 2 else even + odd)


@kernel
def depthwise(d: Depthwise, work: Work) -> None:
    """Assumes dense images, a stride or a spread on each axis but not both, and statics that agree with the window.

    y may lie where its addend, its gate or the source does. Parts share out the lines of y.
    """
    w, channels, x_words = d.window, d.window.channels, d.window.channels // d.x_per_word
    line_stride = d.tap_period * w.dilation_y // d.spread_y * w.width * x_words
    size = (w.taps_y * d.taps_x + 1) * d.padded_channels
    own = at(d.sums, work.part * size)
    for c in range(0, size, LANES):
        store(own, c, splat(0))
    start, stop = share(w.images * work.count * w.out_height, work.part, work.parts, 1)
    for line in range(start, stop):
        image, row = divmod(line, w.out_height)
        first_tap, tap_rows, source = _taps_inside(w, row, d.spread_y)
        for column in range(0, w.out_width, d.pixels):
            left = (column * d.stride_x - w.left - d.phase) // d.spread_x
            pixels, position = min(d.pixels, w.out_width - column), (line * w.out_width + column) * channels
            corner = at(d.x, ((image * w.height + source) * w.width + left) * x_words)
            tile = (corner, left, position, pixels, first_tap, tap_rows, line_stride)
            newest, beside = at(corner, (tap_rows - 1) * line_stride), d.source if d.learns else d.then.gate
            older = at(newest, -line_stride) if min(w.stride_y, tap_rows) > 1 else newest
            for c in range(0, channels, LANES):
                if d.x_per_word == 1:
                    _fetch(newest, c, d.pixels * d.stride_x // d.spread_x)
                    if d.stride_x > 1:
                        _fetch(older, c, d.pixels * d.stride_x)
                if present(beside):
                    _fetch(at(beside, position), c, d.pixels)
                if d.learns:  # first, because y may lie where the source does
                    _learn(d, own, tile, c)
                if not d.learns or present(d.y):
                    if not (d.rounds or present(d.then.gate)):  # with a gate, y usually takes its place
                        _fetch(at(d.y, position), c, d.pixels)
                    _correlate(d, tile, c)
        if d.learns:  # this line's share of x, which is still in the cache
            first, last = (line * w.height // w.out_height) * w.width, ((line + 1) * w.height // w.out_height) * w.width
            bias_sums = at(own, size - d.padded_channels)
            for pixel in range(first, last, _BIAS_PIXELS):
                _add_pixels(bias_sums, at(d.x, pixel * channels), min(_BIAS_PIXELS, last - pixel), channels)
