"""A part of a picture of bytes, resized, mirrored and turned into real values.

The filter is a triangle, widened by the factor of reduction so that it does not alias. It reaches past the part's
edges, and is cut off at the picture's. Each line of the result is blended from rows, and then from columns.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from ontrain.kernels.arguments import Arguments, Double, In, Out, Row, WordsOut
from ontrain.kernels.jit.compiler import Variant, inline, subroutine
from ontrain.kernels.jit.simd import at, fma, load, splat, store
from ontrain.kernels.machine import loading
from ontrain.kernels.target import OVERREAD_BYTES, Target, host

BytesIn = Annotated[Any, "in", "uint8"]

LEVELS = 256
_ALPHA = 3  # its place among four channels


class Crop(Arguments):
    pixels: BytesIn  # [rows, columns, channels]
    table: In  # [channels, LEVELS]
    y: Out
    rows: int
    columns: int
    channels: int
    height: int
    width: int
    pixel_stride: int  # of y, as is the next
    channel_stride: int
    left: Double
    top: Double
    share: Double
    mirrored: bool
    by_alpha: bool  # weigh colours by their opacity, so that hidden ones do not bleed
    most_taps: int
    spans: WordsOut  # scratch from here on: the first tap and the number of taps, for each column of y
    weights: Out  # [width + 1, most_taps]; the last are those of the current line
    blend: Out  # [columns, channels]
    line: Out  # [width, channels]


@inline
def _taps(weights: Any, start: float, share: float, size: int, cell: int, cells: int) -> tuple[int, int]:
    """Write the weights for one of `cells`. Returns the first tap and their number."""
    scale = share * size / cells
    centre, reach = start * size + (cell + 0.5) * scale, max(scale, 1.0)
    first = min(max(int(centre - reach + 0.5), 0), size - 1)
    count, total = min(int(centre + reach + 0.5), size) - first, 0.0
    for n in range(count):
        weights[n] = max(1 - abs(first + n + 0.5 - centre) / reach, 0.0)
        total += weights[n]
    for n in range(count):
        weights[n] /= total
    return first, count


@inline
def _blend_rows(c: Crop, row: int) -> None:
    blend, cells, weights = c.blend, c.columns * c.channels, at(c.weights, c.width * c.most_taps)
    first, count = _taps(weights, c.top, c.share, c.rows, row, c.height)
    for j in range(cells):
        blend[j] = 0
    for n in range(count):
        source, weight = at(c.pixels, (first + n) * cells), weights[n]
        if c.by_alpha:
            for j in range(0, cells, _ALPHA + 1):
                opacity = weight * np.float32(source[j + _ALPHA])
                for channel in range(_ALPHA):
                    blend[j + channel] += opacity * np.float32(source[j + channel])
                blend[j + _ALPHA] += opacity
        else:
            for j in range(cells):
                blend[j] += weight * np.float32(source[j])


@inline
def _blend_columns(c: Crop) -> None:
    """A pixel is the first lanes of a vector. The others are overwritten by the next pixel."""
    blend, line, spans, channels = c.blend, c.line, c.spans, c.channels
    for column in range(c.width):
        first, weights, total = spans[2 * column], at(c.weights, column * c.most_taps), splat(0)
        for n in range(spans[2 * column + 1]):
            total = fma(load(blend, (first + n) * channels), weights[n], total)
        store(line, column * channels, total)
    if c.by_alpha:
        for j in range(0, c.width * channels, channels):
            if line[j + _ALPHA] > 0:
                for channel in range(_ALPHA):
                    line[j + channel] /= line[j + _ALPHA]


@subroutine
def _crop(c: Crop) -> None:
    """Assumes a part within the picture, at most four channels, and a vector's room after `blend` and `line`."""
    width, channels, stride = c.width, c.channels, c.pixel_stride
    for column in range(width):
        cell = width - 1 - column if c.mirrored else column
        first, count = _taps(at(c.weights, column * c.most_taps), c.left, c.share, c.columns, cell, width)
        c.spans[2 * column], c.spans[2 * column + 1] = first, count
    for row in range(c.height):
        _blend_rows(c, row)
        _blend_columns(c)
        for channel in range(channels):
            line, table = at(c.line, channel), at(c.table, channel * LEVELS)
            y = at(c.y, row * width * stride + channel * c.channel_stride)
            for column in range(width):
                y[column * stride] = table[min(int(line[column * channels] + np.float32(0.5)), LEVELS - 1)]


def crop_variant(target: Target) -> Variant:
    return Variant.of(_crop, (Row(Crop),), target)


@functools.cache
def compiled_crop() -> Callable[[Any], None]:
    return loading.c_function(crop_variant(host()), ctypes.c_void_p)


def crop(
    pixels: np.ndarray, table: np.ndarray, y: np.ndarray, left: float, top: float, share: float, mirrored: bool
) -> None:
    """Fill `y` with the part of `pixels` that begins at these shares of its sides, by way of `table[channel, byte]`.

    Both are indexed (row, column, channel). `y` is float32, and has no gaps but for those between its channels.
    """
    pixels, table = np.ascontiguousarray(pixels, np.uint8), np.ascontiguousarray(table, np.float32)
    (rows, columns, channels), (height, width, _) = pixels.shape, y.shape
    is_interleaved = y.flags.c_contiguous
    assert pixels.size and y.dtype == np.float32 and (is_interleaved or y.transpose(2, 0, 1).flags.c_contiguous)
    assert table.shape == (y.shape[2], LEVELS) and channels == y.shape[2] <= _ALPHA + 1
    assert share > 0 and min(left, top) >= 0 and max(left, top) + share < 1 + 1e-9
    most_taps = 2 * max(rows // height, columns // width) + 4
    margin = OVERREAD_BYTES // y.itemsize
    arguments = Crop(
        pixels=pixels,
        table=table,
        y=y,
        rows=rows,
        columns=columns,
        channels=channels,
        height=height,
        width=width,
        pixel_stride=channels if is_interleaved else 1,
        channel_stride=1 if is_interleaved else height * width,
        left=left,
        top=top,
        share=share,
        mirrored=mirrored,
        by_alpha=channels > _ALPHA and (share < 1 or pixels.shape != y.shape),
        most_taps=most_taps,
        spans=np.empty(2 * width, np.int64),
        weights=np.empty((width + 1) * most_taps, np.float32),
        blend=np.zeros(columns * channels + margin, np.float32),
        line=np.empty(width * channels + margin, np.float32),
    )
    compiled_crop()((ctypes.c_int64 * Crop.words)(*arguments.encode(lambda array: array.ctypes.data)))
