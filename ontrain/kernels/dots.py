"""C = A B for a few rows of A, as dot products: B is read once, in the order it lies, and never packed."""

from typing import Any

from ontrain.kernels.arguments import Arguments, In, Out, Static, Work
from ontrain.kernels.epilogue import Epilogue
from ontrain.kernels.jit.compiler import inline, kernel
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    clip,
    first_lanes,
    fma,
    lane_sum,
    load,
    pointers,
    present,
    share,
    splat,
    store_first,
    vectors,
)

_LONGEST_SIDE, _MOST_SUMS = 8, 16  # of a tile


class Dots(Arguments):
    """A's rows and B's columns are runs of `depth` adjacent cells. C's columns are adjacent."""

    a: In
    b: In
    c: Out
    rows: int
    per_sample: bool  # the rows repeat for each invocation in the micro-batch
    depth: int
    columns: int
    a_stride: int
    b_stride: int
    c_stride: int
    then: Epilogue  # a bias and a clamp
    tile_rows: Static
    tile_columns: Static


@inline
def _add_products(p: Any, sums: Any, a: Any, b: Any, k: int, count: int) -> None:
    column = vectors(_LONGEST_SIDE)
    for j in range(p.tile_columns):
        column[j] = first_lanes(load(b[j], k), count, 0)
    for i in range(p.tile_rows):
        row = first_lanes(load(a[i], k), count, 0)
        for j in range(p.tile_columns):
            sums[i * p.tile_columns + j] = fma(row, column[j], sums[i * p.tile_columns + j])


@kernel
def dots(p: Dots, work: Work) -> None:
    """Assumes no addend and no gate, and a tile within _LONGEST_SIDE and _MOST_SUMS."""
    rows, whole, then = p.rows * (work.count if p.per_sample else 1), p.depth - p.depth % LANES, p.then
    a, b, sums, totals = pointers(_LONGEST_SIDE), pointers(_LONGEST_SIDE), vectors(_MOST_SUMS), vectors(_MOST_SUMS)
    start, stop = share(p.columns, work.part, work.parts, p.tile_columns)
    for column in range(start, stop, p.tile_columns):
        for j in range(p.tile_columns):  # a short tile repeats its last column, and its last row
            b[j] = at(p.b, min(column + j, stop - 1) * p.b_stride)
        for row in range(0, rows, p.tile_rows):
            for i in range(p.tile_rows):
                a[i] = at(p.a, min(row + i, rows - 1) * p.a_stride)
            for n in range(p.tile_rows * p.tile_columns):
                sums[n] = splat(0)
            for k in range(0, whole, LANES):
                _add_products(p, sums, a, b, k, LANES)
            _add_products(p, sums, a, b, whole, p.depth - whole)
            for n in range(p.tile_rows * p.tile_columns):
                totals[n] = sums[n]
            for i in range(min(p.tile_rows, rows - row)):
                for j in range(min(p.tile_columns, stop - column)):
                    value = splat(lane_sum(totals[i * p.tile_columns + j]))
                    if present(then.bias):
                        value += then.bias[column + j]
                    store_first(p.c, (row + i) * p.c_stride + column + j, clip(value, then.low, then.high), 1)
