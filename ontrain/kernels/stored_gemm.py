"""Products and lookups with a frozen matrix that stays in its file as int8 codes. A block at a time becomes floats.

The matrix is [units, features], with features a multiple of RUN. Its scales are [features / block, units], with blocks
a multiple of RUN too. Nothing past its end is read.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, DoublesOut, In, IntsIn, LateStatic, Out, Work
from ontrain.kernels.epilogue import reads_addend
from ontrain.kernels.gemm import ROW_BLOCK, Product, multiply_block
from ontrain.kernels.jit.codes import load_signed_bytes, signed_byte
from ontrain.kernels.jit.compiler import inline, kernel, subroutine
from ontrain.kernels.jit.simd import LANES, at, load, load_columns, prefetch, share, splat, store, words
from ontrain.kernels.packing import SPARE_ROWS, list_offsets, walk_length
from ontrain.kernels.step.control import BAD_DATA

RUN = 16  # codes: four words, and the widest vector
_IN_A_WORD = 4


class Matrix(Arguments):
    scales: In
    units: int
    features: int
    block: int


class StoredProduct(Product):
    """B is the matrix, or with `transposes` its transpose. There is no batch, and the parts share out the columns."""

    matrix: Matrix
    transposes: LateStatic


@inline
def _widen_transposed(p: Any, packed: Any, k: int, deep: int, j: int, wide: int) -> None:
    m, width, stride = p.matrix, p.tile_vectors * LANES, p.matrix.features // _IN_A_WORD
    for column in range(0, wide, LANES):
        out = at(packed, column // width * (deep + SPARE_ROWS) * width + column % width)
        codes = at(p.b, (j + column) * stride)
        scales, left = at(m.scales, k // m.block * m.units + j + column), m.block - k % m.block
        for first in range(0, deep, RUN):
            for line in range(LANES // 4):  # the next rows, at the pace at which these are read
                prefetch(codes, LANES * stride + (k + first) // _IN_A_WORD * LANES + line * RUN)
            scale, four = load(scales, 0), load_columns(at(codes, (k + first) // _IN_A_WORD), stride, wide - column)
            for word in range(4):
                row = at(out, (first + _IN_A_WORD * word) * width)
                store(row, 0, signed_byte(four[word], 0) * scale)
                store(row, width, signed_byte(four[word], 1) * scale)
                store(row, 2 * width, signed_byte(four[word], 2) * scale)
                store(row, 3 * width, signed_byte(four[word], 3) * scale)
            left -= RUN
            if not left:
                scales, left = at(scales, m.units), m.block


@inline
def _widen_rows(p: Any, packed: Any, k: int, deep: int, j: int, wide: int) -> None:
    m, width = p.matrix, p.tile_vectors * LANES
    panel, first_block, first_left = (deep + SPARE_ROWS) * width, j // m.block, m.block - j % m.block
    for row in range(deep):
        codes, scales = (
            at(p.b, ((k + row) * m.features + j) // _IN_A_WORD),
            at(m.scales, first_block * m.units + k + row),
        )
        out, left = at(packed, row * width), first_left
        for column in range(0, wide, width):
            prefetch(codes, (8 * m.features + column) // _IN_A_WORD)
            for v in range(0, width, LANES):
                if column + v < wide:
                    store(out, v, load_signed_bytes(at(codes, (column + v) // _IN_A_WORD)) * splat(scales[0]))
                    left -= LANES
                    if not left:
                        scales, left = at(scales, m.units), m.block
            out = at(out, panel)


@subroutine
def _widen(p: Any, packed: Any, k: int, deep: int, j: int, wide: int) -> None:
    """Lay a block of B out as `pack` does."""
    if p.transposes:
        _widen_transposed(p, packed, k, deep, j, wide)
    else:
        _widen_rows(p, packed, k, deep, j, wide)


@kernel
def stored_product(p: StoredProduct, work: Work) -> None:
    """Assumes what `product` does, room to pack in, and a depth block that is a multiple of RUN."""
    width, rows, depth = p.tile_vectors * LANES, walk_length(p.rows, work.count), walk_length(p.depth, work.count)
    column_start, column_stop = share(p.columns, work.part, work.parts, width)
    offsets = at(p.offsets, work.part * 2 * (p.depth_block + ROW_BLOCK))
    packed = at(p.packed, work.part * (p.depth_block + SPARE_ROWS) * p.column_block)
    adds, stream = reads_addend(p.then, work), words(2)
    stream[0], stream[1] = 0, 0
    for k in range(0, depth, p.depth_block):
        deep = min(p.depth_block, depth - k)
        list_offsets(at(offsets, 2 * ROW_BLOCK), p.depth.sizes, p.depth.a, k, deep)
        for j in range(column_start, column_stop, p.column_block):
            wide = min(p.column_block, column_stop - j)
            _widen(p, packed, k, deep, j, wide)
            for i in range(0, rows, ROW_BLOCK):
                high = min(ROW_BLOCK, rows - i)
                list_offsets(offsets, p.rows.sizes, p.rows.a, i, high)
                list_offsets(at(offsets, ROW_BLOCK), p.rows.sizes, p.rows.c, i, high)
                block = (high, deep, wide, width, (deep + SPARE_ROWS) * width, j, k == 0, k + deep == depth, adds)
                multiply_block(p, p.a, packed, p.c, block, offsets, stream)


class StoredLookup(Arguments):
    codes: In
    matrix: Matrix
    indices: IntsIn
    picks: int  # in one invocation
    y: Out
    control: DoublesOut


@kernel
def stored_lookup(s: StoredLookup, work: Work) -> None:
    """Assumes dense indices and a dense y. An index that is out of range is reported, and gives the first row."""
    m = s.matrix
    start, stop = share(s.picks * work.count, work.part, work.parts, 1)
    for pick in range(start, stop):
        row = s.indices[pick]
        if not 0 <= row < m.units:
            s.control[BAD_DATA], row = 1, 0
        for j in range(0, m.features, LANES):
            codes = load_signed_bytes(at(s.codes, (row * m.features + j) // _IN_A_WORD))
            store(s.y, pick * m.features + j, codes * splat(m.scales[j // m.block * m.units + row]))
