"""The two gradients of a plain 3 x 3 convolution, by Winograd's method.

Forward never uses it: its rounding would turn exact zeros and ties into noise, and so open ReLU gates and move
pooling winners. The gradients decide nothing, and are as exact as any float32 sum.
"""

from collections.abc import Iterator

from ontrain.kernels.target import L2_BYTES, LANES
from ontrain.kernels.window import Window
from ontrain.kernels.winograd import MATRICES, OUTPUTS, POINTS, TAPS, Tiling, Transform, transform_tiles
from ontrain.ops.layer import Emitter
from ontrain.ops.products import multiply
from ontrain.ops.views import Destination, View
from ontrain.ops.walks import axis, sample_axis

_CELLS = POINTS * POINTS
_TRANSFORM_CYCLES, _PRODUCT_CYCLES = 150, 700  # for a vector of one tile, and to start one small product
_MOST_BANDS = 32


def _tiles(size: int) -> int:
    return -(-size // OUTPUTS)


def pays_off(w: Window, filters: int, samples: int) -> bool:
    if (w.taps_y, w.taps_x, w.stride_y, w.stride_x, w.dilation_y, w.dilation_x) != (TAPS, TAPS, 1, 1, 1, 1):
        return False
    ins, outs = -(-w.channels // LANES), -(-filters // LANES)
    tiles = samples * w.images * _tiles(w.out_height) * _tiles(w.out_width)
    products = _CELLS * (tiles * (w.channels + 8) * outs * 0.6 + _PRODUCT_CYCLES)
    cycles = products + _TRANSFORM_CYCLES * (tiles * (ins + outs) + filters * ins)
    return cycles < 0.8 * samples * w.images * w.out_height * w.out_width * TAPS * TAPS * w.channels * outs * 0.6


def _in_image(view: View, top: int, left: int) -> Tiling:
    (_, height, width, _), (image, row, column, _) = view.shape, view.steps
    steps = {"image_step": image, "tile_step": 0, "row_step": row, "column_step": column}
    return Tiling(height=height, width=width, stride=OUTPUTS, top=top, left=left, **steps)


def _apart(view: View) -> Tiling:
    """For [images, tiles, rows, columns, channels]."""
    steps = dict(zip(("image_step", "tile_step", "row_step", "column_step"), view.steps, strict=False))
    return Tiling(height=view.shape[2], width=view.shape[3], stride=0, top=0, left=0, **steps)


def _transform(
    layer: Emitter, name: str, x: View, target: Destination, tilings: tuple[Tiling, Tiling], tiles: tuple[int, int]
) -> None:
    size_out, size_in = MATRICES[name].shape
    arguments = Transform(
        x=x,
        y=target.view,
        source=tilings[0],
        target=tilings[1],
        images=x.shape[0],
        per_sample=bool(x.sample_step),
        tiles_y=tiles[0],
        tiles_x=tiles[1],
        channels=x.shape[-1],
        then=target.epilogue(),
        formula=name,
        size_in=size_in,
        size_out=size_out,
    )
    vectors = x.shape[0] * tiles[0] * tiles[1] * x.shape[-1] / LANES * (layer.samples if x.sample_step else 1)
    layer.call(transform_tiles, arguments, layer.parts(vectors * _TRANSFORM_CYCLES))


def _bands(layer: Emitter, image: View, channels: int) -> Iterator[tuple[int, tuple[int, int]]]:
    """The first row of each band, and its tiles down and across. Both sides of its products stay in L2."""
    down, across = _tiles(image.shape[1]), _tiles(image.shape[2])
    line = 4 * _CELLS * channels * across * image.shape[0] * layer.samples
    most = max(L2_BYTES * layer.threads * 2 // (3 * line), 1, down // _MOST_BANDS)
    lines = -(-down // -(-down // most))
    for first in range(0, down, lines):
        yield first * OUTPUTS, (min(lines, down - first), across)


def _spectra(layer: Emitter, like: View, tiles: tuple[int, int], channels: int) -> View:
    shape = (like.shape[0], tiles[0] * tiles[1], POINTS, POINTS, channels)
    return layer.scratch(shape, per_sample=bool(like.sample_step))


def _transformed(layer: Emitter, name: str, image: View, top: int, left: int, tiles: tuple[int, int]) -> View:
    spectra = _spectra(layer, image, tiles, image.shape[3])
    _transform(layer, name, image, Destination(spectra), (_in_image(image, top, left), _apart(spectra)), tiles)
    return spectra


def filter_gradient(layer: Emitter, x: View, dy: View, target: Destination, w: Window) -> None:
    filters, channels = dy.shape[3], x.shape[3]
    sums = Destination(layer.scratch((1, filters, POINTS, POINTS, channels)))
    for first, tiles in _bands(layer, dy, filters + channels):
        a = _transformed(layer, "output_back", dy, -first, 0, tiles)
        b = _transformed(layer, "input", x, w.top - first, w.left, tiles)
        multiply(
            layer,
            a,
            b,
            sums,
            batch=[axis(_CELLS, filters, channels, channels)],
            rows=[axis(filters, a=1, c=_CELLS * channels)],
            depth=[sample_axis(a, b), axis(a.shape[0] * a.shape[1], a.steps[1], b.steps[1])],
            columns=axis(channels, b=1, c=1),
        )
        sums = sums.again()
    _transform(layer, "filter_back", sums.view, target, (_apart(sums.view), _apart(target.view[None])), (filters, 1))


def convolve_back(layer: Emitter, dy: View, weights: View, target: Destination, w: Window) -> None:
    """A convolution of dy with the taps reversed."""
    filters, channels, reversed_taps = dy.shape[3], weights.shape[3], weights[None, :, ::-1, ::-1]
    b = layer.scratch((1, filters, POINTS, POINTS, channels))
    _transform(layer, "filter", reversed_taps, Destination(b), (_apart(reversed_taps), _apart(b)), (filters, 1))
    for first, tiles in _bands(layer, target.view, filters + channels):
        a = _transformed(layer, "input", dy, TAPS - 1 - w.top - first, TAPS - 1 - w.left, tiles)
        c = _spectra(layer, dy, tiles, channels)
        multiply(
            layer,
            a,
            b,
            Destination(c),
            batch=[axis(_CELLS, filters, channels, channels)],
            rows=[sample_axis(a=a, c=c), axis(a.shape[0] * a.shape[1], a=a.steps[1], c=c.steps[1])],
            depth=[axis(filters, 1, _CELLS * channels)],
            columns=axis(channels, b=1, c=1),
        )
        _transform(layer, "output", c, target, (_apart(c), _in_image(target.view, -first, 0)), tiles)
