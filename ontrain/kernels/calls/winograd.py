"""The three passes of a plain 3 x 3 convolution, by Winograd's method. The tensors are laid out as in `patches`.

Forward takes tiles of 2 x 2. There each output is computed from its own nine cells alone, and those of a flat region
come out equal, so zeros stay zeros and ties stay ties. Larger tiles would turn both into noise, and so open ReLU
gates and move pooling winners. The gradients decide nothing, and take tiles of 4 x 4.
"""

from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div, round_up
from ontrain.kernels.calls.elementwise import copy
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import even_block
from ontrain.kernels.calls.products import Tile, choose_tile, least_cycles, tile_cycles
from ontrain.kernels.calls.views import Destination, View
from ontrain.kernels.jit.compiler import Kernel
from ontrain.kernels.target import LINE, Target
from ontrain.kernels.window import Window
from ontrain.kernels.winograd.filters import FilterTransform, Spectra, collect_filters, spread_filters
from ontrain.kernels.winograd.tiles import Image, Tiles, WinogradFilters, WinogradPass, winograd, winograd_filters
from ontrain.kernels.winograd.toom_cook import MOST_POINTS, TAPS

FORWARD_SIDE, BACKWARD_SIDE = 2, 4  # outputs along a side of a tile
GROUP = 48  # tiles: enough to outweigh reading the filters again, or adding to their sums
_TRANSFORM_CYCLES = 2.2  # for one vector of one cell of a spectrum
_FEWEST_CHANNELS = 8
_CLEARLY_QUICKER = 0.85
_MANY = 240  # rows: a multiple of every register tile's height


def _cells(side: int) -> int:
    return (side + TAPS - 1) ** 2


def _cycles(target: Target, tiles: int, channels: int, filters: int, side: int) -> float:
    ins, outs = ceil_div(channels, target.lanes), ceil_div(filters, target.lanes)
    products = (channels + 4) * tile_cycles(target, tiles, filters, choose_tile(target, _MANY, filters))
    return _cells(side) * (products + _TRANSFORM_CYCLES * (tiles * (ins + outs) + 2 * channels * outs))


def pays_off(target: Target, w: Window, filters: int, samples: int, side: int) -> bool:
    if (w.taps_y, w.taps_x, w.stride_y, w.stride_x, w.dilation_y, w.dilation_x) != (TAPS, TAPS, 1, 1, 1, 1):
        return False
    tiles = samples * w.images * ceil_div(w.out_height, side) * ceil_div(w.out_width, side)
    rows = samples * w.images * w.out_height * w.out_width
    direct = TAPS * TAPS * w.channels * least_cycles(target, rows, filters)
    is_wide = min(w.channels, filters) >= _FEWEST_CHANNELS
    return is_wide and _cycles(target, tiles, w.channels, filters, side) < _CLEARLY_QUICKER * direct


def _spectra(target: Target, side: int, rows: int, columns: int, tile: Tile) -> Spectra:
    """With room for whole register tiles. Strides are odd numbers of lines, to spread over the cache's sets."""
    lines = ceil_div(round_up(columns, tile[1] * target.lanes), LINE)
    row_stride = LINE * (lines | 1 if lines > 4 else lines)
    cell_stride = LINE * ((rows + tile[0] - 1) * row_stride // LINE | 1)
    return Spectra(row_stride=row_stride, cell_stride=cell_stride, size=_cells(side) * cell_stride)


def _image(view: View, top: int = 0, left: int = 0) -> Image:
    return Image(height=view.shape[1], width=view.shape[2], channels=view.shape[3], top=top, left=left)


def _transform_filters(
    layer: Emitter, kernel: Kernel, x: View, result: Destination, filters: View, **fields: Any
) -> None:
    """`filters` is whichever of the two is not the spectra."""
    (rows, _, _, columns), (row_stride, down_stride, across_stride, _) = filters.shape, filters.strides
    fields |= {"row_stride": row_stride, "down_stride": down_stride, "across_stride": across_stride}
    arguments = FilterTransform(x=x, y=result.view, rows=rows, columns=columns, then=result.epilogue(), **fields)
    cycles = _cells(arguments.formula) * _TRANSFORM_CYCLES * rows * columns / layer.target.lanes
    layer.call(kernel, arguments, layer.parts(cycles))


def _shared_fields(layer: Emitter, x: View, y: View, side: int, tile: Tile) -> tuple[dict[str, Any], int, int]:
    """What both passes over the tiles take, then their parts and their flops."""
    (images, height, width, filters), channels = y.shape, x.shape[3]
    down, across = ceil_div(height, side), ceil_div(width, side)
    count = images * down * across * (layer.samples if x.sample_stride else 1)
    parts = min(layer.parts(_cycles(layer.target, count, channels, filters, side)), ceil_div(count, tile[0]))
    group = even_block(ceil_div(count, parts), GROUP, tile[0])
    zeros = layer.constant(np.zeros(MOST_POINTS * max(channels, filters), np.float32))
    x_spectra, y_spectra = (_spectra(layer.target, side, group, columns, tile) for columns in (channels, filters))
    fields = {
        "x": x,
        "y_shape": _image(y),
        "tiles": Tiles(images=images, down=down, across=across, group=group, zeros=zeros),
        "scratch": layer.scratch((parts, x_spectra.size + y_spectra.size)),
        "x_spectra": x_spectra,
        "y_spectra": y_spectra,
        "formula": side,
        "tile_rows": tile[0],
        "tile_vectors": tile[1],
    }
    return fields, parts, 2 * images * down * across * _cells(side) * channels * filters


def _convolve(layer: Emitter, x: View, filters: View, result: Destination, side: int, top: int, left: int) -> None:
    """`filters` is [x's channels, TAPS, TAPS, the result's channels]."""
    rows, columns = filters.shape[::3]
    tile = choose_tile(layer.target, _MANY, columns)
    layout = _spectra(layer.target, side, rows, columns, (1, tile[1]))
    spectra = layer.scratch((layout.size,))
    _transform_filters(layer, spread_filters, filters, Destination(spectra), filters, spectra=layout, formula=side)
    fields, parts, flops = _shared_fields(layer, x, result.view, side, tile)
    fields |= {"y": result.view, "x_shape": _image(x, top, left), "filters": spectra, "filter_spectra": layout}
    layer.call(winograd, WinogradPass(**fields, then=result.epilogue()), parts, flops=flops)


def convolve(layer: Emitter, x: View, weights: View, result: Destination, w: Window) -> None:
    filters = layer.scratch((weights.shape[3], TAPS, TAPS, weights.shape[0]))
    copy(layer, weights.transpose(3, 1, 2, 0), filters)
    _convolve(layer, x, filters, result, FORWARD_SIDE, w.top, w.left)


def convolve_back(layer: Emitter, dy: View, weights: View, result: Destination, w: Window) -> None:
    """A convolution of dy with the taps reversed."""
    _convolve(layer, dy, weights[:, ::-1, ::-1], result, BACKWARD_SIDE, TAPS - 1 - w.top, TAPS - 1 - w.left)


def filter_gradient(layer: Emitter, x: View, dy: View, result: Destination, w: Window) -> None:
    tile = choose_tile(layer.target, _MANY, w.channels)
    fields, parts, flops = _shared_fields(layer, x, dy, BACKWARD_SIDE, tile)
    layout = _spectra(layer.target, BACKWARD_SIDE, dy.shape[3], w.channels, tile)
    sums = layer.scratch((parts, layout.size))
    fields |= {"dy": dy, "x_shape": _image(x, w.top, w.left), "sums": sums, "filter_spectra": layout}
    layer.call(winograd_filters, WinogradFilters(**fields), parts, flops=flops)
    _transform_filters(
        layer, collect_filters, sums, result, result.view, spectra=layout, shares=parts, formula=BACKWARD_SIDE
    )
