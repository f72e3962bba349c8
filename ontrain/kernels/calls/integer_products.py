"""A convolution or a dense layer on codes: their form in a word, the tile, and the kernel packed once for both."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ontrain._arithmetic import ceil_div, round_up
from ontrain.kernels.calls.coding import Coded
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import even_block
from ontrain.kernels.calls.products import Tile, tile_cycles, usual_tiles
from ontrain.kernels.calls.views import INT32, INT64, Destination, View
from ontrain.kernels.integer_gemm import Coding, IntegerProduct, integer_product, to_codes
from ontrain.kernels.packing import Walk
from ontrain.kernels.target import Target
from ontrain.kernels.window import Window, reach

DEEPEST = 2**15  # so many products of two differences of bytes fit in 32 bits
_CELL_TYPES = {1: np.float32, 2: np.int16, 4: np.int8}  # by the codes in a word
_PAIR_TILES = ((6, 2), (8, 1))  # of 16 registers, the products of pairs take one
_ONE_ROW = (1, 4)


class CodedFilters(NamedTuple):
    codes: np.ndarray  # [filters, taps_y, taps_x, channels], or any shape of that order
    zero_points: np.ndarray  # one, or one for each filter
    scales: np.ndarray

    def per_word(self, target: Target) -> int:
        """How many of the input's codes a word is to hold."""
        fits_signed_bytes = self.codes.dtype == np.int8 and not self.zero_points.any()
        return min(target.codes_in_a_word, 4 if fits_signed_bytes else 2)


def convolve(
    layer: Emitter, x: View, filters: CodedFilters, result: Destination, window: Window, forms: tuple[Coded, Coded]
) -> None:
    """`forms` are those of x and of the result, which may have a bias and a clamp.

    x may hold codes only as the filters ask, and if the window has no border. The result may be bytes from zero up.
    """
    target, (source, made), columns = layer.target, forms, len(filters.codes)
    per_word, grid = filters.per_word(target), made.grid
    pixel_words, result_words = ceil_div(window.channels, per_word), columns // (made.per_word or 1)
    if source.per_word:
        a = x.reshape(window.images, window.height, -1)
    else:
        source = Coded(source.grid, per_word)
        a = _coded(layer, x, window, source)
    image_words, line_words, _ = a.strides
    taps = np.add.outer(
        np.arange(window.taps_y) * window.dilation_y * line_words,
        np.arange(window.taps_x) * window.dilation_x * pixel_words,
    )
    offsets = np.add.outer(taps, np.arange(pixel_words)).astype(INT64)
    pixels = window.images * window.out_height * window.out_width
    rows, depth = pixels * layer.samples, offsets.size
    tile_rows, tile_vectors = min(
        tiles_for(target, per_word), key=functools.partial(tile_cycles, target, rows, columns)
    )
    width = tile_vectors * target.lanes
    panels = ceil_div(columns, width)
    pack = functools.partial(_packed, filters, window.channels, per_word, width, source.zero)
    factors = np.broadcast_to(filters.scales.astype(np.float64) * source.grid.scale / grid.scale, columns)
    arguments = IntegerProduct(
        a=a,
        b=layer.made_once((id(filters.codes), *pack.args[2:]), (panels, 1 + depth, width), pack),
        c=result.view,
        rows=Walk(
            sizes=[window.images, window.out_height, window.out_width],
            a=[image_words, window.stride_y * line_words, window.stride_x * pixel_words],
            b=[],
            c=[window.out_height * window.out_width * result_words, window.out_width * result_words, result_words],
            per_sample=True,
        ),
        depth=depth,
        depth_offsets=layer.constant(offsets),
        columns=columns,
        column_block=width * even_block(panels, max(target.l2_bytes // 16 // (depth * width), 1)),
        by_columns=columns > rows and depth > rows,
        factors=layer.constant(factors),
        bias=result.bias,
        scale=grid.scale,
        inverse_scale=1 / grid.scale,
        rounding=made.rounding(result.clamp),
        per_word=per_word,
        result_per_word=made.per_word or 1,
        tile_rows=tile_rows,
        tile_vectors=tile_vectors,
    )
    parts = layer.parts(rows * columns * depth / (2 * target.lanes))
    layer.call(integer_product, arguments, parts, flops=2 * pixels * filters.codes.size)


def tiles_for(target: Target, per_word: int) -> Sequence[Tile]:
    return [*(_PAIR_TILES if per_word == 2 and target.registers == 16 else usual_tiles(target)), _ONE_ROW]


def _coded(layer: Emitter, x: View, w: Window, form: Coded) -> View:
    """[images, lines, words]: x with the border that the window reaches into."""
    per_word, pixel_words = form.per_word, ceil_div(w.channels, form.per_word)
    lines = max((w.out_height - 1) * w.stride_y + reach(w.taps_y, w.dilation_y), w.top + w.height)
    pixels = max((w.out_width - 1) * w.stride_x + reach(w.taps_x, w.dilation_x), w.left + w.width)
    line_words = pixels * pixel_words + layer.target.lanes // per_word
    runs = w.width if w.channels % per_word else 1
    y = layer.scratch((w.images, lines, line_words), per_sample=True)
    coding = Coding(
        x=x,
        y=y,
        images=w.images,
        height=w.height,
        runs=runs,
        run=w.width * w.channels // runs,
        run_words=w.width * pixel_words // runs,
        lines=lines,
        line_words=line_words,
        top=w.top,
        left_words=w.left * pixel_words,
        border=np.full(4, form.zero, np.uint8).view(INT32).item(),
        inverse_scale=1 / form.grid.scale,
        rounding=form.rounding(),
        per_word=per_word,
    )
    layer.call(to_codes, coding, layer.parts(2 * x.size * layer.samples / layer.target.lanes))
    return y


def _packed(filters: CodedFilters, channels: int, per_word: int, width: int, zero: int) -> np.ndarray:
    """`IntegerProduct.b`. Its sums start by taking away what the input's code for `zero` will add."""
    count = len(filters.codes)
    steps = filters.codes.reshape(count, -1, channels).astype(np.int16) - filters.zero_points[:, None, None].astype(
        "i2"
    )
    cells = np.zeros((round_up(count, width), steps.shape[1], round_up(channels, per_word)), _CELL_TYPES[per_word])
    cells[:count, :, :channels] = steps
    starts = np.zeros((len(cells), 1), INT32)
    starts[:count, 0] = -zero * steps.sum((1, 2), INT32)
    words = np.hstack([starts, cells.view(INT32).reshape(len(cells), -1)])
    return words.view(np.float32).reshape(-1, width, words.shape[1]).transpose(0, 2, 1)
