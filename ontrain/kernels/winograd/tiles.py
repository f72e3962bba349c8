"""Winograd's 3 x 3 convolution: a tile becomes a spectrum, and each cell of the spectra is one matrix product.

Tiles of 2 x 2 outputs need 4/9 of the multiplications, and those of 4 x 4 a quarter. A few tiles at a time go
through all three stages, so their spectra never leave the cache.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, In, Out, Static, Work
from ontrain.kernels.epilogue import Epilogue, reads_addend
from ontrain.kernels.gemm import MOST_SUMS, MOST_VECTORS
from ontrain.kernels.jit.compiler import inline, kernel, subroutine
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    clip,
    either,
    fma,
    inside,
    load,
    pointers,
    prefetch,
    present,
    settled,
    share,
    splat,
    store,
    store_first,
    vectors,
)
from ontrain.kernels.winograd.filters import Spectra
from ontrain.kernels.winograd.toom_cook import MOST_CELLS, MOST_POINTS, TAPS, line_transform

_output_line = line_transform("output")


class Image(Arguments):
    """[images, height, width, channels]. The first tile starts `top` and `left` cells outside it."""

    height: int
    width: int
    channels: int
    top: int
    left: int


class Tiles(Arguments):
    images: int
    down: int
    across: int
    group: int  # how many are taken at a time
    zeros: In  # MOST_POINTS pixels of the widest image


@inline
def _locate(tiles: Any, tile: int) -> tuple[int, int, int]:
    band, across = divmod(tile, tiles.across)
    image, down = divmod(band, tiles.down)
    return image, down, across


@inline
def _next(tiles: Any, image: int, down: int, across: int) -> tuple[int, int, int]:
    if across + 1 < tiles.across:
        return image, down, across + 1
    return (image, down + 1, 0) if down + 1 < tiles.down else (image + 1, 0, 0)


def _spreader(name: str, overlap: int) -> Any:
    transform = line_transform(name)

    @subroutine
    def spread(w: Any, x: Any, shape: Any, spectra: Any, layout: Any, first: int, count: int) -> None:
        """The spectra of `count` tiles, one in each row."""
        size, points, channels = w.formula + overlap, w.formula + TAPS - 1, shape.channels
        rows, line, half = pointers(MOST_POINTS), vectors(MOST_POINTS), vectors(MOST_CELLS)
        image, down, across = _locate(w.tiles, first)
        for tile in range(count):
            top, left = down * w.formula - shape.top, across * w.formula - shape.left
            corner = at(x, ((image * shape.height + top) * shape.width + left) * channels)
            for i in range(size):
                within = (top + i >= 0) & (top + i < shape.height)
                rows[i] = either(at(corner, i * shape.width * channels), w.tiles.zeros, within)
            for c in range(0, channels, LANES):
                for j in range(size):
                    if 0 <= left + j < shape.width:
                        for i in range(size):
                            line[i] = load(rows[i], j * channels + c)
                        done = transform(w, line[0], line[1], line[2], line[3], line[4], line[5])
                        for i in range(points):
                            half[MOST_POINTS * i + j] = done[i]
                    else:
                        for i in range(points):
                            half[MOST_POINTS * i + j] = splat(0)
                out = at(spectra, tile * layout.row_stride + c)
                for i in range(points):
                    h = at(half, MOST_POINTS * i)
                    done = transform(w, h[0], h[1], h[2], h[3], h[4], h[5])
                    for j in range(points):
                        store(out, j * layout.cell_stride, done[j])
                    out = at(out, points * layout.cell_stride)
            image, down, across = _next(w.tiles, image, down, across)

    return spread


_spread_input, _spread_gradient = _spreader("input", TAPS - 1), _spreader("output_back", 0)


@subroutine
def _collect(w: Any, spectra: Any, first: int, count: int, adds: bool) -> None:
    """From `count` spectra to their tiles of y."""
    shape, then, stride, points = w.y_shape, w.then, w.y_spectra.cell_stride, w.formula + TAPS - 1
    line, half, channels = vectors(MOST_POINTS), vectors(MOST_CELLS), shape.channels
    image, down, across = _locate(w.tiles, first)
    for tile in range(count):
        top, left = down * w.formula, across * w.formula
        corner = ((image * shape.height + top) * shape.width + left) * channels
        for c in range(0, channels, LANES):
            source = at(spectra, tile * w.y_spectra.row_stride + c)
            for j in range(points):
                for i in range(points):
                    line[i] = load(source, i * points * stride)
                done, source = _output_line(w, line[0], line[1], line[2], line[3], line[4], line[5]), at(source, stride)
                for i in range(w.formula):
                    half[MOST_POINTS * i + j] = done[i]
            bias = load(then.bias, c) if present(then.bias) else splat(0)
            for i in range(min(w.formula, shape.height - top)):
                h, position = at(half, MOST_POINTS * i), corner + i * shape.width * channels + c
                done = _output_line(w, h[0], h[1], h[2], h[3], h[4], h[5])
                for j in range(w.formula):
                    if left + j < shape.width:
                        value, cell = done[j] + bias, position + j * channels
                        if adds:
                            value += load(then.addend, cell)
                        if then.clamps:
                            value = clip(value, then.low, then.high)
                        if present(then.gate):
                            value = inside(load(then.gate, cell), then.low, then.high, value)
                        store_first(w.y, cell, value, channels - c)
        image, down, across = _next(w.tiles, image, down, across)


def _register_tile(thirds: int) -> Any:
    """With even strides and no epilogue, it starts sooner than the general product's: these depths are short."""

    @inline
    def multiply(w: Any, a: Any, b: Any, c: Any, strides: Any, depth: int, adds: bool) -> None:
        a_row, a_depth, b_depth, b_ahead, c_row = strides
        rows, sums, b_row = w.tile_rows * thirds // 3, vectors(MOST_SUMS), vectors(MOST_VECTORS)
        for r in range(rows):
            for v in range(w.tile_vectors):
                sums[r * w.tile_vectors + v] = splat(0)
        for _ in range(depth):
            prefetch(b, b_ahead)
            for v in range(w.tile_vectors):
                b_row[v] = load(b, v * LANES)
            for r in range(rows):
                cell = splat(a[r * a_row])
                for v in range(w.tile_vectors):
                    sums[r * w.tile_vectors + v] = settled(fma(cell, b_row[v], sums[r * w.tile_vectors + v]))
            a, b = at(a, a_depth), at(b, b_depth)
        if adds:
            for r in range(rows):
                for v in range(w.tile_vectors):
                    sums[r * w.tile_vectors + v] += load(c, r * c_row + v * LANES)
        for r in range(rows):
            for v in range(w.tile_vectors):
                store(c, r * c_row + v * LANES, sums[r * w.tile_vectors + v])

    return multiply


_whole_tile, _short_tile = _register_tile(3), _register_tile(2)


@subroutine
def _multiply_cells(w: Any, operands: Any, layouts: Any, sizes: Any, a_strides: Any, adds: bool) -> None:
    """C = A B for each cell. The last register tiles overshoot into the padding."""
    (a, b, c), (a_layout, b_layout, c_layout), (rows, depth, columns) = operands, layouts, sizes
    strides = (a_strides[0], a_strides[1], b_layout.row_stride, b_layout.cell_stride, c_layout.row_stride)
    short = w.tile_rows * 2 // 3
    for _ in range((w.formula + TAPS - 1) ** 2):
        for j in range(0, columns, w.tile_vectors * LANES):
            i = 0
            while i < rows:
                band, out = at(a, i * a_strides[0]), at(c, i * c_layout.row_stride + j)
                if rows - i <= short or w.tile_rows < rows - i <= 2 * short:
                    _short_tile(w, band, at(b, j), out, strides, depth, adds)
                    i += short
                else:
                    _whole_tile(w, band, at(b, j), out, strides, depth, adds)
                    i += w.tile_rows
        a, b, c = at(a, a_layout.cell_stride), at(b, b_layout.cell_stride), at(c, c_layout.cell_stride)


@inline
def _own_spectra(w: Any, work: Any) -> tuple[Any, Any]:
    """Where this part keeps the spectra of x, and those of y."""
    own = at(w.scratch, work.part * (w.x_spectra.size + w.y_spectra.size))
    return own, at(own, w.x_spectra.size)


class WinogradPass(Arguments):
    """The filters' spectra are [x's channels, y's channels]."""

    x: In
    y: Out
    x_shape: Image
    y_shape: Image
    tiles: Tiles
    filters: In
    scratch: Out
    x_spectra: Spectra
    y_spectra: Spectra
    filter_spectra: Spectra
    then: Epilogue
    formula: Static
    tile_rows: Static
    tile_vectors: Static


@kernel
def winograd(w: WinogradPass, work: Work) -> None:
    """Assumes dense images, tiles that cover y, and spectra with room for a group in whole register tiles."""
    tiles, adds = w.tiles, reads_addend(w.then, work)
    (a, c), layouts = _own_spectra(w, work), (w.x_spectra, w.filter_spectra, w.y_spectra)
    start, stop = share(tiles.images * work.count * tiles.down * tiles.across, work.part, work.parts, 1)
    for first in range(start, stop, tiles.group):
        count = min(tiles.group, stop - first)
        _spread_input(w, w.x, w.x_shape, a, w.x_spectra, first, count)
        sizes = count, w.x_shape.channels, w.y_shape.channels
        _multiply_cells(w, (a, w.filters, c), layouts, sizes, (w.x_spectra.row_stride, 1), False)
        _collect(w, c, first, count, adds)


class WinogradFilters(Arguments):
    """Each part sums the spectra of the filters' gradient over its tiles, as [dy's channels, x's channels]."""

    x: In
    dy: In
    x_shape: Image
    y_shape: Image
    tiles: Tiles
    sums: Out
    scratch: Out
    x_spectra: Spectra
    y_spectra: Spectra
    filter_spectra: Spectra
    formula: Static
    tile_rows: Static
    tile_vectors: Static


@kernel
def winograd_filters(w: WinogradFilters, work: Work) -> None:
    """Assumes what `winograd` does, with dy for y. The sums are overwritten."""
    tiles, layouts = w.tiles, (w.y_spectra, w.x_spectra, w.filter_spectra)
    (b, a), c = _own_spectra(w, work), at(w.sums, work.part * w.filter_spectra.size)
    start, stop = share(tiles.images * work.count * tiles.down * tiles.across, work.part, work.parts, 1)
    for first in range(start, max(stop, start + 1), tiles.group):  # a part with no tiles still writes its zeros
        count = min(tiles.group, stop - first)
        _spread_gradient(w, w.dy, w.y_shape, a, w.y_spectra, first, count)
        _spread_input(w, w.x, w.x_shape, b, w.x_spectra, first, count)
        sizes = w.y_shape.channels, count, w.x_shape.channels
        _multiply_cells(w, (a, b, c), layouts, sizes, (1, w.y_spectra.row_stride), first > start)
