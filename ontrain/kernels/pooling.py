"""Max and average pooling. Padding never wins a maximum, and is left out of an average."""

import math

from ontrain.kernels.arguments import Arguments, In, Out, Static, Work
from ontrain.kernels.epilogue import Epilogue
from ontrain.kernels.jit import lanes
from ontrain.kernels.jit.compiler import inline, kernel
from ontrain.kernels.jit.simd import LANES, at, clip, formula, inside, load, present, share, splat, store_first
from ontrain.kernels.window import Window

# Strictly greater, so that a tie goes to the first cell; a NaN always wins, so that it is not hidden.
_if_greater = formula(lambda x, best, chosen, otherwise: lanes.where((x > best) | (x != x), chosen, otherwise))
_if_equal = formula(lambda a, b, value: lanes.where(a == b, value, 0))


class Pool(Arguments):
    x: In
    y: Out
    winners: Out  # for a maximum, optional and shaped like y: the number of the tap that won
    window: Window
    low: float
    high: float
    maximum: Static


@inline
def _span(cell: int, stride: int, padding: int, taps: int, size: int) -> tuple[int, int, int]:
    """Where a window starts, and the range of its taps that lie inside."""
    start = cell * stride - padding
    return start, max(-start, 0), min(taps, size - start)


@kernel
def pool(p: Pool, work: Work) -> None:
    """Assumes dense images, no dilation, and that every window holds a cell of the image."""
    w, channels = p.window, p.window.channels
    start, stop = share(w.images * work.count * w.out_height, work.part, work.parts, 1)
    for line in range(start, stop):
        image, row = divmod(line, w.out_height)
        top, first_y, stop_y = _span(row, w.stride_y, w.top, w.taps_y, w.height)
        for column in range(w.out_width):
            left, first_x, stop_x = _span(column, w.stride_x, w.left, w.taps_x, w.width)
            corner = at(p.x, ((image * w.height + top) * w.width + left) * channels)
            position = (line * w.out_width + column) * channels
            for c in range(0, channels, LANES):
                result, winner = splat(-math.inf if p.maximum else 0.0), splat(first_y * w.taps_x + first_x)
                for down in range(first_y, stop_y):
                    tap = splat(down * w.taps_x + first_x)
                    for across in range(first_x, stop_x):
                        x = load(corner, (down * w.width + across) * channels + c)
                        if p.maximum:
                            result, winner = _if_greater(x, result, x, result), _if_greater(x, result, tap, winner)
                            tap += 1
                        else:
                            result += x
                if not p.maximum:
                    result /= (stop_y - first_y) * (stop_x - first_x)
                elif present(p.winners):
                    store_first(p.winners, position + c, winner, channels - c)
                store_first(p.y, position + c, clip(result, p.low, p.high), channels - c)


class PoolGradient(Arguments):
    dy: In
    winners: In
    dx: Out
    window: Window
    then: Epilogue
    maximum: Static


@kernel
def pool_gradient(p: PoolGradient, work: Work) -> None:
    """Assumes what `pool` does, and for a maximum the winners that it wrote.

    Each input cell gathers from the windows that cover it, so it is written once.
    """
    w, then, channels = p.window, p.then, p.window.channels
    start, stop = share(w.images * work.count * w.height, work.part, work.parts, 1)
    for line in range(start, stop):
        image, y = divmod(line, w.height)
        first_row = max((y + w.top - w.taps_y) // w.stride_y + 1, 0)
        stop_row = min((y + w.top) // w.stride_y + 1, w.out_height)
        first_column = stop_column = 0
        for x in range(w.width):
            while stop_column < w.out_width and stop_column * w.stride_x <= x + w.left:
                stop_column += 1
            while first_column < stop_column and first_column * w.stride_x + w.taps_x <= x + w.left:
                first_column += 1
            position = (line * w.width + x) * channels
            for c in range(0, channels, LANES):
                total = load(then.addend, position + c) if present(then.addend) else splat(0)
                for row in range(first_row, stop_row):
                    top, first_y, stop_y = _span(row, w.stride_y, w.top, w.taps_y, w.height)
                    for column in range(first_column, stop_column):
                        left, first_x, stop_x = _span(column, w.stride_x, w.left, w.taps_x, w.width)
                        cell = ((image * w.out_height + row) * w.out_width + column) * channels + c
                        if p.maximum:
                            total += _if_equal(load(p.winners, cell), (y - top) * w.taps_x + x - left, load(p.dy, cell))
                        else:
                            total += load(p.dy, cell) / ((stop_y - first_y) * (stop_x - first_x))
                if present(then.gate):
                    total = inside(load(then.gate, position + c), then.low, then.high, total)
                store_first(p.dx, position + c, total, channels - c)


@kernel
def tiled_pool_gradient(p: PoolGradient, work: Work) -> None:
    """Assumes maxima over windows that tile the image exactly, so that each input cell has just one window."""
    w, then, channels = p.window, p.then, p.window.channels
    start, stop = share(w.images * work.count * w.out_height, work.part, work.parts, 1)
    for line in range(start, stop):
        for down in range(w.taps_y):
            position = (line * w.taps_y + down) * w.width * channels
            for cell in range(line * w.out_width * channels, (line + 1) * w.out_width * channels, channels):
                for across in range(w.taps_x):
                    tap = splat(down * w.taps_x + across)
                    for c in range(0, channels, LANES):
                        total = _if_equal(load(p.winners, cell + c), tap, load(p.dy, cell + c))
                        if present(then.addend):
                            total += load(then.addend, position + c)
                        if present(then.gate):
                            total = inside(load(then.gate, position + c), then.low, then.high, total)
                        store_first(p.dx, position + c, total, channels - c)
                    position += channels
