"""The matrix product C = A B for an A that is full of zeros, as a ReLU's result and its gradient are.

A row of C is held in registers while the nonzero cells of a row of A each add one row of B. That takes a load for
every multiply-add, so the block of B is small enough to stay in L1. A word of bits lists the nonzero cells.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, Hint, In, LateStatic, Out, Work
from ontrain.kernels.epilogue import Epilogue, reads_addend
from ontrain.kernels.jit.binding import deferred
from ontrain.kernels.jit.bitmasks import bits_at, lowest_bit, nonzero_bits, push_nonzero
from ontrain.kernels.jit.compiler import inline, kernel, subroutine
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    ceil_div,
    clip,
    floats,
    fma,
    inside,
    load,
    load_columns,
    opaque,
    prefetch,
    prefetch_to_write,
    present,
    share,
    splat,
    store,
    store_first,
    vectors,
    words,
)
from ontrain.kernels.packing import ROWS, SPARE_ROWS, Walk, list_offsets, pack, walk_length
from ontrain.kernels.target import LINE

MOST_DEPTH = 64  # the bits of a word
_LANE_BITS = 32
MOST_ROWS = 256
MOST_VECTORS = 12
_SOON = 6  # rows: how far ahead A and C are fetched
_OFFSETS = 2 * (MOST_ROWS + MOST_DEPTH)
_FINISHED = deferred(lambda target: LINE * MOST_VECTORS * target.lanes)
_STRIP = deferred(lambda target: (MOST_DEPTH + 2) * target.lanes)


class SparseProduct(Arguments):
    """Along the inner axis of the depth, A's cells are adjacent; or with `transposed`, along that of the rows.

    C's columns are adjacent. Or else its rows are, and then the epilogue may hold only an addend.
    """

    a: In
    b: In
    c: Out
    rows: Walk
    depth: Walk
    columns: int
    b_column_stride: int
    c_column_stride: int
    transposed: bool
    then: Epilogue
    scratch: Out  # for each part, depth_block + SPARE_ROWS + row_block rows of a tile
    depth_block: int
    row_block: int  # a multiple of LINE
    split: int  # ROWS or COLUMNS
    ahead: Hint = None  # as in Product
    ahead_bytes: int = 0
    tile_vectors: LateStatic


@inline
def _row_bits(row: Any) -> int:
    bits = 0
    for k in range(0, MOST_DEPTH, LANES):
        bits |= nonzero_bits(load(row, k)) << k
    return bits


@subroutine
def _gather_strip(strip: Any, a: Any, offsets: Any, depth: int) -> None:
    """Copy LANES rows of a transposed A side by side. After them come each row's low 32 bits, then its high ones."""
    for half in range(2):
        bits = splat(0)
        for k in range(min(depth, _LANE_BITS * half + _LANE_BITS) - 1, _LANE_BITS * half - 1, -1):
            cells = load(a, offsets[k])
            prefetch(a, offsets[k] + 2 * LINE)
            store(strip, k * LANES, cells)
            bits = push_nonzero(bits, cells)
        store(strip, (MOST_DEPTH + half) * LANES, bits)


@subroutine
def _store_edge(c: Any, sums: Any, columns: int) -> None:
    for j in range(0, columns, LANES):
        store_first(c, j, load(sums, j), columns - j)


@subroutine
def _store_transposed(c: Any, addend: Any, adds: bool, stride: int, sums: Any, shape: Any) -> None:
    rows, columns, width = shape
    if rows == LINE and columns % 4 == 0 and adds:  # the usual case, with no checks inside
        for j in range(0, columns, 4):
            for i in range(0, LINE, LANES):
                four = load_columns(at(sums, i * width + j), width, LANES)
                for n in range(4):
                    store(c, (j + n) * stride + i, four[n] + load(addend, (j + n) * stride + i))
        return
    for j in range(0, columns, 4):
        for i in range(0, rows, LANES):
            four = load_columns(at(sums, i * width + j), width, LANES)
            for n in range(4):
                if j + n < columns:
                    cell = (j + n) * stride + i
                    store_first(c, cell, four[n] + load(addend, cell) if adds else four[n], rows - i)


@subroutine
def _multiply_block(p: Any, a: Any, b: Any, kept: Any, offsets: Any, block: Any, stream: Any) -> None:
    """One tile's width of some rows. Their sums wait in `kept` from one block of depth to the next."""
    rows, depth, columns, column, opens, closes, adds = block
    a_rows, c_rows, a_depth = offsets, at(offsets, MOST_ROWS), at(offsets, 2 * MOST_ROWS)
    then, width, within = p.then, p.tile_vectors * LANES, -1 if depth == MOST_DEPTH else (1 << depth) - 1
    sums, strip, finished, turned = vectors(MOST_VECTORS), floats(_STRIP), floats(_FINISHED), p.c_column_stride != 1
    ahead, pace, lines = at(p.ahead, stream[0]), stream[1], stream[2]
    first = at(a, a_depth[0])
    b_stride = opaque(width)  # on Zen 2, the loop is a tenth slower with LLVM's shifts and adds than with a multiply
    following, stride = 0 if p.transposed else _row_bits(at(first, a_rows[0])), LANES if p.transposed else 1
    for i in range(rows):
        soon = min(i + _SOON, rows - 1)
        if p.transposed:
            if i % LANES == 0:
                _gather_strip(strip, at(a, a_rows[i]), a_depth, depth)
            cells = at(strip, i % LANES)
            bits = bits_at(cells, MOST_DEPTH * LANES) | bits_at(cells, (MOST_DEPTH + 1) * LANES) << _LANE_BITS
        else:
            cells, bits = at(first, a_rows[i]), following & within
            following = _row_bits(at(first, a_rows[min(i + 1, rows - 1)]))
            for k in range(0, MOST_DEPTH, LINE):
                prefetch(first, a_rows[soon] + k)
        if closes and turned:
            for j in range(0, width, LINE):
                prefetch_to_write(p.c, c_rows[i - i % LINE] + LINE + (column + j + i % LINE) * p.c_column_stride)
        elif closes:
            for j in range(0, width, LINE):
                prefetch_to_write(p.c, c_rows[soon] + column + j)
            if present(then.gate):
                for j in range(0, width, LINE):
                    prefetch(then.gate, c_rows[soon] + column + j)
        for n in range(lines):
            prefetch(ahead, n * 4 * LINE)
        ahead, row = at(ahead, pace), at(kept, i * width)
        if not opens:
            for v in range(p.tile_vectors):
                sums[v] = load(row, v * LANES)
        elif present(then.bias):
            for v in range(p.tile_vectors):
                sums[v] = load(then.bias, column + v * LANES)
        else:
            for v in range(p.tile_vectors):
                sums[v] = splat(0)
        while bits:
            k = lowest_bit(bits)
            bits &= bits - 1
            cell, source = splat(cells[k * stride]), at(b, k * b_stride)
            for v in range(p.tile_vectors):
                sums[v] = fma(cell, load(source, v * LANES), sums[v])
        position = c_rows[i] + column
        if closes:
            if adds and not turned:
                for v in range(p.tile_vectors):
                    sums[v] += load(then.addend, position + v * LANES)
            if then.clamps:
                for v in range(p.tile_vectors):
                    sums[v] = clip(sums[v], then.low, then.high)
            if present(then.gate):
                for v in range(p.tile_vectors):
                    sums[v] = inside(load(then.gate, position + v * LANES), then.low, then.high, sums[v])
        whole = not turned and columns == width
        out = row if not closes else at(p.c, position) if whole else at(finished, i % LINE * width)
        for v in range(p.tile_vectors):
            store(out, v * LANES, sums[v])
        if closes and not whole:
            if not turned:
                _store_edge(at(p.c, position), out, columns)
            elif i % LINE == LINE - 1 or i == rows - 1:
                corner = c_rows[i - i % LINE] + column * p.c_column_stride
                c, addend = at(p.c, corner), at(then.addend, corner)
                _store_transposed(c, addend, adds, p.c_column_stride, finished, (i % LINE + 1, columns, width))
    stream[0] += rows * pace


@kernel
def sparse_product(p: SparseProduct, work: Work) -> None:
    """Assumes blocks within MOST_DEPTH and MOST_ROWS, and a tile within MOST_VECTORS.

    If A is transposed, its rows are adjacent in runs of whole vectors. C may lie where its addend or its gate does.
    """
    width, rows, depth = p.tile_vectors * LANES, walk_length(p.rows, work.count), walk_length(p.depth, work.count)
    row_start, row_stop, column_start, column_stop = 0, rows, 0, p.columns
    if p.split == ROWS:
        row_start, row_stop = share(rows, work.part, work.parts, LINE)
    else:
        column_start, column_stop = share(p.columns, work.part, work.parts, width)
    packed = at(p.scratch, work.part * (p.depth_block + SPARE_ROWS + p.row_block) * width)
    kept, offsets, stream = at(packed, (p.depth_block + SPARE_ROWS) * width), words(_OFFSETS), words(3)
    a_depth, b_depth = at(offsets, 2 * MOST_ROWS), at(offsets, 2 * MOST_ROWS + MOST_DEPTH)
    adds = reads_addend(p.then, work)
    run = depth if p.transposed else p.depth.sizes[2]  # a block stays within adjacent cells of A
    turns = (row_stop - row_start) * ceil_div(column_stop - column_start, width) * ceil_div(depth, p.depth_block)
    length = p.ahead_bytes // work.parts
    # How far the prefetch has come, its bytes for each row of a block, and those as lines.
    stream[0], stream[1] = work.part * length, min(ceil_div(length, max(turns, 1)), 32 * LINE)
    stream[2] = ceil_div(stream[1], 4 * LINE)
    for i in range(row_start, row_stop, p.row_block):
        high = min(p.row_block, row_stop - i)
        list_offsets(offsets, p.rows.sizes, p.rows.a, i, high)
        list_offsets(at(offsets, MOST_ROWS), p.rows.sizes, p.rows.c, i, high)
        for j in range(column_start, column_stop, width):
            wide, k = min(width, column_stop - j), 0
            while k < depth:
                deep = min(p.depth_block, run - k % run)
                list_offsets(a_depth, p.depth.sizes, p.depth.a, k, deep if p.transposed else 1)
                list_offsets(b_depth, p.depth.sizes, p.depth.b, k, deep)
                pack(packed, at(p.b, j * p.b_column_stride), b_depth, deep, wide, p.b_column_stride, width)
                block = (high, deep, wide, j, k == 0, k + deep == depth, adds)
                _multiply_block(p, p.a, packed, kept, offsets, block, stream)
                k += deep
