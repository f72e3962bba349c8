"""Batch norm over groups of invocations. Each way it is two passes: sums down the channels, then one map.

Tensors are dense rows of channels. A micro-batch starts with a group, and only its last group may be short. The small
tables between the passes have rows of `width` cells, which is the channels rounded up to whole vectors.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, In, LateStatic, Out, Work
from ontrain.kernels.jit.compiler import inline, kernel
from ontrain.kernels.jit.lanes import at_least, sqrt
from ontrain.kernels.jit.simd import LANES, at, ceil_div, clip, fma, formula, load, share, splat, store, store_first

MEAN, SCALE, SHIFT, SLOPE, INVERSE, SQUARES = range(6)  # the rows of a group's table
TABLE_ROWS = 6
_ROWS_AT_ONCE = 32  # in registers, which also keeps a long float32 sum accurate
_inverse_root = formula(lambda x: 1 / sqrt(x))
_not_negative = formula(lambda x: at_least(x, 0))


class Groups(Arguments):
    rows: int  # in one invocation
    channels: int
    width: int
    size: int  # invocations


@inline
def _rows_of(g: Any, group: int, work: Any) -> int:
    return g.rows * min(g.size, work.count - group * g.size)


class ChannelSums(Arguments):
    """The sums of u and of u * (x - centre), where u is dy in backward, and else x - centre."""

    x: In
    dy: In = None
    tables: In = None  # backward centres on their means; forward on a group's first row, against cancellation
    sums: Out  # [groups, parts, 2, width]
    groups: Groups
    is_backward: LateStatic


@kernel
def channel_sums(s: ChannelSums, work: Work) -> None:
    """Assumes room in `sums` for each part."""
    g, channels = s.groups, s.groups.channels
    for group in range(ceil_div(work.count, g.size)):
        first = group * g.size * g.rows * channels
        x, dy, sums = at(s.x, first), at(s.dy, first), at(s.sums, (group * work.parts + work.part) * 2 * g.width)
        centres = at(s.tables, (group * TABLE_ROWS + MEAN) * g.width) if s.is_backward else x
        for j in range(0, 2 * g.width, LANES):
            store(sums, j, splat(0))
        start, stop = share(_rows_of(g, group, work), work.part, work.parts, 1)
        for block in range(start, stop, _ROWS_AT_ONCE):
            for j in range(0, channels, LANES):
                centre, total, products = load(centres, j), splat(0), splat(0)
                for row in range(block, min(block + _ROWS_AT_ONCE, stop)):
                    centred = load(x, row * channels + j) - centre
                    u = load(dy, row * channels + j) if s.is_backward else centred
                    total, products = total + u, fma(u, centred, products)
                store(sums, j, load(sums, j) + total)
                store(sums, g.width + j, load(sums, g.width + j) + products)


@inline
def _of_all_parts(sums: Any, group: int, parts: int, width: int, j: int) -> tuple[Any, Any]:
    total, products = splat(0), splat(0)
    for part in range(group * parts, (group + 1) * parts):
        total, products = total + load(sums, 2 * part * width + j), products + load(sums, (2 * part + 1) * width + j)
    return total, products


class Normalizing(Arguments):
    x: In
    sums: In
    parts: int  # that made the sums
    gamma: In
    beta: In
    tables: Out  # [groups, TABLE_ROWS, width]
    epsilon: float
    groups: Groups


@kernel
def tabulate_forward(n: Normalizing, work: Work) -> None:
    """Assumes one part, after `channel_sums`."""
    g, width = n.groups, n.groups.width
    for group in range(ceil_div(work.count, g.size)):
        table, rows = at(n.tables, group * TABLE_ROWS * width), splat(_rows_of(g, group, work))
        for j in range(0, g.channels, LANES):
            total, products = _of_all_parts(n.sums, group, n.parts, width, j)
            squares = _not_negative(products - total * total / rows)
            inverse = _inverse_root(squares / rows + n.epsilon)
            store(table, MEAN * width + j, load(n.x, group * g.size * g.rows * g.channels + j) + total / rows)
            store(table, SCALE * width + j, load(n.gamma, j) * inverse)
            store(table, SHIFT * width + j, load(n.beta, j))
            store(table, INVERSE * width + j, inverse)
            store(table, SQUARES * width + j, squares)


class Differentiating(Arguments):
    sums: In
    parts: int
    forward: In  # the tables that forward made
    tables: Out
    results: Out  # [6, width]: the gradients of gamma and beta; a sum of means, and its count; the same for variances
    groups: Groups


@kernel
def tabulate_backward(d: Differentiating, work: Work) -> None:
    """Assumes one part, after `channel_sums`."""
    g, width = d.groups, d.groups.width
    for j in range(0, 6 * width, LANES):
        store(d.results, j, splat(0))
    for group in range(ceil_div(work.count, g.size)):
        old, table = at(d.forward, group * TABLE_ROWS * width), at(d.tables, group * TABLE_ROWS * width)
        rows = splat(_rows_of(g, group, work))
        for j in range(0, g.channels, LANES):
            total, products = _of_all_parts(d.sums, group, d.parts, width, j)
            mean, scale = load(old, MEAN * width + j), load(old, SCALE * width + j)
            inverse, squares = load(old, INVERSE * width + j), load(old, SQUARES * width + j)
            store(table, MEAN * width + j, mean)
            store(table, SCALE * width + j, scale)
            store(table, SHIFT * width + j, scale * total / rows * -1)
            store(table, SLOPE * width + j, scale * (products * inverse) * inverse / rows * -1)
            terms = (products * inverse, total, mean * rows, rows, squares, rows - 1)
            for row in range(6):
                store(d.results, row * width + j, load(d.results, row * width + j) + terms[row])


class ChannelMap(Arguments):
    """Forward, y = (x - mean) * scale + shift, clamped. Backward, y = dy * scale + (x - mean) * slope + shift."""

    x: In
    dy: In = None
    tables: In
    y: Out
    low: float = 0.0
    high: float = 0.0
    groups: Groups
    is_backward: LateStatic
    clamps: LateStatic = False


@kernel
def channel_map(m: ChannelMap, work: Work) -> None:
    """Assumes nothing of where y lies: it may be x, or dy."""
    g, channels, width = m.groups, m.groups.channels, m.groups.width
    for group in range(ceil_div(work.count, g.size)):
        first, table = group * g.size * g.rows * channels, at(m.tables, group * TABLE_ROWS * width)
        x, dy, y = at(m.x, first), at(m.dy, first), at(m.y, first)
        start, stop = share(_rows_of(g, group, work), work.part, work.parts, 1)
        for block in range(start, stop, _ROWS_AT_ONCE):
            for j in range(0, channels, LANES):
                mean, scale = load(table, MEAN * width + j), load(table, SCALE * width + j)
                shift, slope = load(table, SHIFT * width + j), load(table, SLOPE * width + j)
                for row in range(block, min(block + _ROWS_AT_ONCE, stop)):
                    cell = row * channels + j
                    if m.is_backward:
                        value = fma(load(dy, cell), scale, fma(load(x, cell) - mean, slope, shift))
                    else:
                        value = fma(load(x, cell) - mean, scale, shift)
                    store_first(y, cell, clip(value, m.low, m.high) if m.clamps else value, channels - j)
