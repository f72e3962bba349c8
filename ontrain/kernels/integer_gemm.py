"""A frozen quantized layer as its runtime computes it: round the input to codes, multiply those, round the result.

`jit/codes.py` says how codes lie in a word.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, In, LateStatic, Out, Static, WordsIn, Work
from ontrain.kernels.gemm import MOST_ROWS, MOST_SUMS, MOST_VECTORS, ROW_BLOCK, store_edge
from ontrain.kernels.jit.codes import ROUNDER, add_code_products, spread_word, store_codes, sums_as_floats
from ontrain.kernels.jit.compiler import inline, kernel, subroutine
from ontrain.kernels.jit.simd import (
    LANES,
    address_of,
    at,
    clip,
    either,
    fma,
    ints_at,
    load,
    prefetch,
    prefetch_to_write,
    present,
    settled,
    share,
    store,
    vectors,
    words,
    zero_vector,
)
from ontrain.kernels.packing import Walk, list_offsets, walk_length
from ontrain.kernels.rounding import Rounding, as_code
from ontrain.kernels.target import LINE

_AHEAD = 512  # floats


class Coding(Arguments):
    """From x [images, height, runs, run] to y [images, lines, line_words], with a border of the code for zero."""

    x: In
    y: Out
    images: int
    height: int
    runs: int  # one for each pixel, or one for the line if a pixel fills its words
    run: int
    run_words: int
    lines: int
    line_words: int  # with room for a last vector's overshoot
    top: int
    left_words: int
    border: int  # a word of zeros' codes
    inverse_scale: float
    rounding: Rounding
    per_word: Static


@kernel
def to_codes(p: Coding, work: Work) -> None:
    """The spare codes in a pixel's last word are arbitrary, but within the range. Parts share out the lines."""
    start, stop = share(p.images * work.count * p.lines, work.part, work.parts, 1)
    for line in range(start, stop):
        image, row = divmod(line, p.lines)
        y, first, last = ints_at(address_of(at(p.y, line * p.line_words))), 0, 0
        if p.top <= row < p.top + p.height:
            x = at(p.x, (image * p.height + row - p.top) * p.runs * p.run)
            first = last = p.left_words
            for _ in range(p.runs):
                word = last
                for n in range(0, p.run, LANES):
                    prefetch(x, n + _AHEAD)
                    store_codes(y, word, as_code(p.rounding, fma(load(x, n), p.inverse_scale, ROUNDER)), p.per_word)
                    word += LANES // p.per_word
                x, last = at(x, p.run), last + p.run_words
        for n in range(first):
            y[n] = p.border
        for n in range(last, p.line_words):
            y[n] = p.border


class IntegerProduct(Arguments):
    """c[rows, columns] = the sums over depth of a's codes times b's, scaled and rounded to the result's grid."""

    a: In
    b: In  # [panels, 1 + depth, the tile's width]; the sums start from a panel's first row
    c: Out
    rows: Walk
    depth: int  # in words
    depth_offsets: WordsIn  # in a
    columns: int
    column_block: int  # a multiple of the tile's width
    by_columns: bool  # the parts share out those, and not the rows
    factors: In  # for each column, from a sum to steps of the result
    bias: In
    scale: float
    inverse_scale: float
    rounding: Rounding
    per_word: Static
    result_per_word: Static  # above 1, c gets steps from zero and not real values; the columns are then whole vectors
    tile_rows: LateStatic
    tile_vectors: LateStatic


@inline
def _add_products(p: Any, sums: Any, a_column: Any, a_at: Any, b: Any) -> None:
    b_row = vectors(MOST_VECTORS)
    for v in range(p.tile_vectors):
        b_row[v] = load(b, v * LANES)
    for r in range(p.tile_rows):
        word = spread_word(a_column, a_at[r])
        for v in range(p.tile_vectors):
            n = r * p.tile_vectors + v
            sums[n] = settled(add_code_products(sums[n], word, b_row[v], p.per_word))


@subroutine
def _multiply_block(p: Any, a_rows: Any, c_rows: Any, rows: int, column_start: int, column_stop: int) -> None:
    width, depth_end = p.tile_vectors * LANES, at(p.depth_offsets, p.depth)
    sums, edge, a_at, c_at = vectors(MOST_SUMS), vectors(MOST_SUMS), words(MOST_ROWS), words(MOST_ROWS)
    for i in range(0, rows, p.tile_rows):
        for r in range(p.tile_rows):  # a short tile repeats its last row, which stores the same values again
            row = min(i + r, rows - 1)
            a_at[r], c_at[r] = a_rows[row], c_rows[row]
        b = at(p.b, column_start * (1 + p.depth))
        for j in range(column_start, column_stop, width):
            for v in range(p.tile_vectors):
                for r in range(p.tile_rows):
                    sums[r * p.tile_vectors + v] = load(b, v * LANES)
            if p.result_per_word == 1:
                for r in range(p.tile_rows):
                    for v in range(0, width, LINE):
                        prefetch_to_write(p.c, c_at[r] + j + v + p.tile_rows * p.columns)
            b = at(b, width)
            for k in range(-p.depth, 0):
                _add_products(p, sums, at(p.a, depth_end[k]), a_at, b)
                b = at(b, width)
            for v in range(p.tile_vectors):
                factor = load(p.factors, j + v * LANES)
                bias = load(either(at(p.bias, j + v * LANES), zero_vector(), present(p.bias)), 0) * p.inverse_scale
                for r in range(p.tile_rows):
                    n = r * p.tile_vectors + v
                    steps = fma(sums_as_floats(sums[n], p.per_word), factor, bias)
                    sums[n] = clip(steps, p.rounding.low, p.rounding.high) + ROUNDER
                    if p.result_per_word == 1:
                        sums[n] = (sums[n] - ROUNDER) * p.scale
            if p.result_per_word > 1:
                for v in range(p.tile_vectors):
                    if j + v * LANES < p.columns:
                        for r in range(p.tile_rows):
                            word = c_at[r] + (j + v * LANES) // p.result_per_word
                            store_codes(p.c, word, sums[r * p.tile_vectors + v], p.result_per_word)
            elif j + width <= p.columns:
                for r in range(p.tile_rows):
                    for v in range(p.tile_vectors):
                        store(p.c, c_at[r] + j + v * LANES, sums[r * p.tile_vectors + v])
            else:
                for n in range(p.tile_rows * p.tile_vectors):
                    edge[n] = sums[n]
                store_edge(at(p.c, j), at(c_rows, i), edge, min(p.tile_rows, rows - i), p.columns - j, width)


@kernel
def integer_product(p: IntegerProduct, work: Work) -> None:
    """Assumes a tile within `gemm`'s limits, and that no sum outgrows 32 bits."""
    rows, column_start, column_stop = walk_length(p.rows, work.count), 0, p.columns
    row_start, row_stop = 0, rows
    if p.by_columns:
        column_start, column_stop = share(p.columns, work.part, work.parts, p.tile_vectors * LANES)
    else:
        row_start, row_stop = share(rows, work.part, work.parts, p.tile_rows)
    a_rows, c_rows = words(ROW_BLOCK), words(ROW_BLOCK)
    for j in range(column_start, column_stop, p.column_block):
        for i in range(row_start, row_stop, ROW_BLOCK):
            high = min(ROW_BLOCK, row_stop - i)
            list_offsets(a_rows, p.rows.sizes, p.rows.a, i, high)
            list_offsets(c_rows, p.rows.sizes, p.rows.c, i, high)
            _multiply_block(p, a_rows, c_rows, high, j, min(j + p.column_block, column_stop))
