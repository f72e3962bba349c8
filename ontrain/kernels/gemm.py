"""The matrix product C = A B that serves dense layers and convolutions, forward and backward.

A is read where it lies, at the sum of a row's offset and a column's. Each of those walks up to three nested axes,
so A can be a transposed matrix, or the im2col patch matrix of an image that is never written out. B is repacked
one cache-sized block at a time, which costs less than keeping a packed copy of weights that change every step.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, Hint, In, LateStatic, Out, WordsOut, Work
from ontrain.kernels.epilogue import Epilogue, reads_addend
from ontrain.kernels.jit.compiler import inline, kernel, subroutine
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    at_hand,
    ceil_div,
    clip,
    either,
    fma,
    inside,
    load,
    prefetch,
    prefetch_to_write,
    present,
    settled,
    share,
    splat,
    store,
    store_first,
    vectors,
    words,
    zero_vector,
)
from ontrain.kernels.packing import BATCH, ROWS, SPARE_ROWS, Walk, list_offsets, locate, pack, walk_length
from ontrain.kernels.target import LINE

_FRACTION = 16  # bits after the point in a prefetch's position
MOST_ROWS, MOST_VECTORS, MOST_SUMS = 16, 4, 32  # of a tile
ROW_BLOCK = 240  # rows whose offsets are worked out at once: a multiple of every tile's height


class Product(Arguments):
    """C's columns are adjacent. In B, either the columns or the innermost depth axis should be.

    The bias is laid out as one row of C is, batches included.
    """

    a: In
    b: In
    c: Out
    batch: Walk
    rows: Walk
    depth: Walk
    columns: int
    b_column_stride: int
    then: Epilogue
    packed: Out  # [parts, depth_block + SPARE_ROWS, column_block]; None reads B in place, at one stride of depth
    offsets: WordsOut  # for each part, 2 x (depth_block + ROW_BLOCK) words
    depth_block: int
    column_block: int  # a multiple of the tile's width
    split: int  # what the parts share out: BATCH, ROWS or COLUMNS
    ahead: Hint = None  # memory to fetch at an even pace during the arithmetic, which then hides its latency
    ahead_bytes: int = 0
    tile_rows: LateStatic
    tile_vectors: LateStatic


@subroutine
def store_edge(c: Any, c_rows: Any, tile: Any, rows: int, columns: int, width: int) -> None:
    for r in range(rows):
        for j in range(0, columns, LANES):
            store_first(c, c_rows[r] + j, tile[(r * width + j) // LANES], columns - j)


@inline
def _add_products(p: Any, sums: Any, a_column: Any, a_at: Any, b: Any) -> None:
    b_row = vectors(MOST_VECTORS)
    for v in range(p.tile_vectors):
        b_row[v] = load(b, v * LANES)
    for r in range(p.tile_rows):
        cell = splat(a_column[a_at[r]])
        for v in range(p.tile_vectors):
            sums[r * p.tile_vectors + v] = settled(fma(cell, b_row[v], sums[r * p.tile_vectors + v]))


@subroutine
def multiply_block(p: Any, a: Any, b: Any, c: Any, block: Any, offsets: Any, stream: Any) -> None:
    """Register tiles over one block: a band of rows at a time, so that A is read once and C is written in order."""
    rows, depth, columns, b_stride, b_panel, c_start, opens, closes, adds = block
    a_rows, c_rows, a_depth_end = offsets, at(offsets, ROW_BLOCK), at(offsets, 2 * ROW_BLOCK + depth)
    then, width = p.then, p.tile_vectors * LANES
    addend, adds = either(then.addend, c, opens), adds or not opens
    has_bias, has_gate, clamps = opens and present(then.bias), closes and present(then.gate), closes and then.clamps
    sums, edge, a_at, c_at = vectors(MOST_SUMS), vectors(MOST_SUMS), words(MOST_ROWS), words(MOST_ROWS)
    fetched, pace = stream[0], -(-2 * stream[1] >> _FRACTION)  # with `ceil_div`, the inner loop spills more
    next_band = c_rows[min(p.tile_rows, rows - 1)] - c_rows[0]
    for i in range(0, rows, p.tile_rows):
        for r in range(p.tile_rows):  # a short tile repeats its last row, which stores the same values again
            row = min(i + r, rows - 1)
            a_at[r], c_at[r] = a_rows[row], c_rows[row] + c_start
        panel = b
        for j in range(0, columns, width):
            for v in range(p.tile_vectors):
                start = load(either(at(then.bias, c_start + j + v * LANES), zero_vector(), has_bias), 0)
                for r in range(p.tile_rows):
                    sums[r * p.tile_vectors + v] = start
            for r in range(p.tile_rows):
                for v in range(0, width, LINE):
                    prefetch_to_write(c, c_at[r] + j + v + next_band)
            if has_gate:
                for r in range(p.tile_rows):
                    for v in range(0, width, LINE):
                        prefetch(then.gate, c_at[r] + j + v + next_band)
            source, ahead = panel, at(p.ahead, fetched >> _FRACTION)
            fetched += depth * stream[1]
            if depth % 2:
                _add_products(p, sums, at(a, a_depth_end[-depth]), a_at, source)
                source = at(source, b_stride)
            stride, further = at_hand(b_stride), at_hand(pace)
            for k in range(depth % 2 - depth, 0, 2):  # counting up to zero frees a register
                _add_products(p, sums, at(a, a_depth_end[k]), a_at, source)
                _add_products(p, sums, at(a, a_depth_end[k + 1]), a_at, at(source, stride))
                prefetch(ahead, 0)
                source, ahead = at(source, 2 * stride), at(ahead, further)
            panel = at(panel, b_panel)
            if adds:
                for r in range(p.tile_rows):
                    for v in range(p.tile_vectors):
                        sums[r * p.tile_vectors + v] += load(addend, c_at[r] + j + v * LANES)
            if clamps:
                for n in range(p.tile_rows * p.tile_vectors):
                    sums[n] = clip(sums[n], then.low, then.high)
            if has_gate:
                for r in range(p.tile_rows):
                    for v in range(p.tile_vectors):
                        n = r * p.tile_vectors + v
                        sums[n] = inside(load(then.gate, c_at[r] + j + v * LANES), then.low, then.high, sums[n])
            if j + width <= columns:
                for r in range(p.tile_rows):
                    for v in range(p.tile_vectors):
                        store(c, c_at[r] + j + v * LANES, sums[r * p.tile_vectors + v])
            else:
                for n in range(p.tile_rows * p.tile_vectors):
                    edge[n] = sums[n]
                store_edge(at(c, c_start + j), at(c_rows, i), edge, min(p.tile_rows, rows - i), columns - j, width)
    stream[0] = fetched


@kernel
def product(p: Product, work: Work) -> None:
    """Assumes that no size is 0, and a tile within MOST_ROWS, MOST_VECTORS and MOST_SUMS.

    C may lie where its addend does, and where its gate does if the depth is one block.
    """
    width = p.tile_vectors * LANES
    batches, rows, depth = (
        walk_length(p.batch, work.count),
        walk_length(p.rows, work.count),
        walk_length(p.depth, work.count),
    )
    batch_start, batch_stop, row_start, row_stop, column_start, column_stop = 0, batches, 0, rows, 0, p.columns
    if p.split == BATCH:
        batch_start, batch_stop = share(batches, work.part, work.parts, 1)
    elif p.split == ROWS:
        row_start, row_stop = share(rows, work.part, work.parts, p.tile_rows)
    else:
        column_start, column_stop = share(p.columns, work.part, work.parts, width)
    offsets = at(p.offsets, work.part * 2 * (p.depth_block + ROW_BLOCK))
    a_depth = at(offsets, 2 * ROW_BLOCK)
    b_depth = at(a_depth, p.depth_block)
    packed = at(p.packed, work.part * (p.depth_block + SPARE_ROWS) * p.column_block)
    adds = reads_addend(p.then, work)
    stream = words(2)  # how far the prefetch has come, and its bytes for each cell of depth
    tiles = ceil_div(row_stop - row_start, p.tile_rows) * ceil_div(column_stop - column_start, width)
    length = (p.ahead_bytes << _FRACTION) // work.parts
    stream[0] = work.part * length
    stream[1] = min(length // max((batch_stop - batch_start) * tiles * depth, 1), 2 * LINE << _FRACTION)
    # Many small products share their offsets, which would otherwise cost a good part of each.
    listed = depth <= p.depth_block and row_stop - row_start <= ROW_BLOCK
    for item in range(batch_start, batch_stop):
        outer, middle, inner = locate(p.batch.sizes, item)
        a_start = outer * p.batch.a[0] + middle * p.batch.a[1] + inner * p.batch.a[2]
        b_start = outer * p.batch.b[0] + middle * p.batch.b[1] + inner * p.batch.b[2]
        c_start = outer * p.batch.c[0] + middle * p.batch.c[1] + inner * p.batch.c[2]
        lists = item == batch_start or not listed
        for k in range(0, depth, p.depth_block):
            deep = min(p.depth_block, depth - k)
            if lists:
                list_offsets(a_depth, p.depth.sizes, p.depth.a, k, deep)
                list_offsets(b_depth, p.depth.sizes, p.depth.b, k, deep if present(p.packed) else 1)
            for j in range(column_start, column_stop, p.column_block):
                wide = min(p.column_block, column_stop - j)
                b = at(p.b, b_start + j * p.b_column_stride)
                if present(p.packed):
                    pack(packed, b, b_depth, deep, wide, p.b_column_stride, width)
                    b, b_stride, b_panel = packed, width, (deep + SPARE_ROWS) * width
                else:
                    b, b_stride, b_panel = at(b, b_depth[0]), p.depth.b[2], width
                for i in range(row_start, row_stop, ROW_BLOCK):
                    high = min(ROW_BLOCK, row_stop - i)
                    if lists:
                        list_offsets(offsets, p.rows.sizes, p.rows.a, i, high)
                        list_offsets(at(offsets, ROW_BLOCK), p.rows.sizes, p.rows.c, i, high)
                    block = (high, deep, wide, b_stride, b_panel, c_start + j, k == 0, k + deep == depth, adds)
                    multiply_block(p, at(p.a, a_start), b, p.c, block, offsets, stream)
