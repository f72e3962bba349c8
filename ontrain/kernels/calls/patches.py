"""The three matrix products of a convolution, over its im2col patch matrix.

x is [images, height, width, channels], y is [images, out_height, out_width, filters], and w is
[filters, taps_y, taps_x, channels / groups] with any strides. Where patches are short, as over an image's three
colours, im2col writes them out for forward, a cache-sized band at a time. Longer ones would cost a fifth of the
arithmetic to copy, so the product reads them in place, from the input or from a copy with a border of zeros. So do
the gradients' products, but for short patches whose border would dwarf the image.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ontrain.kernels.calls.axes import Axis
from ontrain.kernels.calls.elementwise import copy, fill, pad
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import axis, sample_axis
from ontrain.kernels.calls.products import multiply
from ontrain.kernels.calls.views import FLOAT32, Destination, View
from ontrain.kernels.im2col import Patches, im2col
from ontrain.kernels.window import Window

_SHORT_PATCH = 32
_MOST_GROWTH = 4  # of an image's area by its border, where im2col could do without one
_MOST_BANDS = 64  # about: each is two calls to plan


class _Band(NamedTuple):
    """Some output lines, and their patches as [images, lines, out_width, taps_y, taps_x, channels]."""

    lines: slice
    patches: View


def _bordered(layer: Emitter, x: View, spans: Sequence[tuple[int, int]]) -> View:
    """Rows and columns of x in these ranges, which may reach outside it into zeros."""
    inside = x[(slice(None), *(slice(max(start, 0), max(stop, 0)) for start, stop in spans))]
    shape = (x.shape[0], *(stop - start for start, stop in spans), x.shape[3])
    if inside.shape == shape:
        return inside
    bordered = layer.scratch(shape, per_sample=bool(x.sample_stride))
    bordered.buffer.has_zeros = x.buffer.has_zeros
    pad(layer, inside, bordered, (0, *(max(-start, 0) for start, _ in spans), 0))
    return bordered


def _bands(layer: Emitter, x: View, w: Window) -> Iterator[_Band]:
    taps = (w.taps_y, w.taps_x, w.channels)
    if math.prod(taps) <= _SHORT_PATCH and w.taps_y * w.taps_x > 1:
        line = w.images * w.out_width * math.prod(taps) * layer.samples
        fitting = layer.target.l2_bytes * layer.threads // (4 * FLOAT32.itemsize * line)  # in a quarter of L2
        lines = min(max(fitting, 1, w.out_height // _MOST_BANDS), w.out_height)
        for first in range(0, w.out_height, lines):
            count = min(lines, w.out_height - first)
            patches = layer.scratch((w.images, count, w.out_width, *taps), per_sample=bool(x.sample_stride))
            arguments = Patches(x=x, patches=patches, window=w, first_line=first, lines=count)
            layer.call(im2col, arguments, layer.parts(count * line / 2))
            yield _Band(slice(first, first + count), patches)
    else:
        yield _Band(slice(None), _in_place(layer, x, w))


def _reach(w: Window) -> list[tuple[int, int]]:
    """The rows and the columns that the patches span."""
    bottom = (w.out_height - 1) * w.stride_y + (w.taps_y - 1) * w.dilation_y + 1 - w.top
    right = (w.out_width - 1) * w.stride_x + (w.taps_x - 1) * w.dilation_x + 1 - w.left
    return [(-w.top, bottom), (-w.left, right)]


def _in_place(layer: Emitter, x: View, w: Window) -> View:
    """All of the patches, as a view of the image."""
    x = _bordered(layer, x, _reach(w))
    image, down, across, _ = x.strides
    strides = (image, down * w.stride_y, across * w.stride_x, down * w.dilation_y, across * w.dilation_x, 1)
    shape = w.images, w.out_height, w.out_width, w.taps_y, w.taps_x, w.channels
    return View(x.buffer, shape, strides, x.offset, x.sample_stride)


def _axes(shape: Sequence[int], **strides: Sequence[int]) -> list[Axis]:
    return [axis(size, **{name: each[n] for name, each in strides.items()}) for n, size in enumerate(shape)]


def convolve(layer: Emitter, x: View, w: View, result: Destination, window: Window) -> None:
    groups = window.channels // w.shape[3]
    filters = w.shape[0] // groups
    for lines, patches in _bands(layer, x, window):
        y = result.view[:, lines]
        multiply(
            layer,
            patches,
            w,
            result.at(y),
            batch=[axis(groups, w.shape[3], filters * w.strides[0], filters)],
            rows=[sample_axis(a=patches, c=y), *_axes(y.shape[:3], a=patches.strides, c=y.strides)],
            depth=_axes(w.shape[1:], a=patches.strides[3:], b=w.strides[1:]),
            columns=axis(filters, b=w.strides[0], c=1),
        )


def filter_gradient(layer: Emitter, x: View, dy: View, result: Destination, window: Window) -> None:
    """Vectors run along the filters, which are adjacent in dy; the result is then laid out as the result is."""
    shape = result.view.shape
    groups = window.channels // shape[3]
    sums = Destination(layer.scratch((*shape[1:], shape[0])))
    is_vast = math.prod(stop - start for start, stop in _reach(window)) > _MOST_GROWTH * window.height * window.width
    for lines, patches in _bands(layer, x, window) if is_vast else [_Band(slice(None), _in_place(layer, x, window))]:
        band = dy[:, lines]
        multiply(
            layer,
            patches,
            band,
            sums,
            batch=[axis(groups, shape[3], shape[0] // groups, shape[0] // groups)],
            rows=_axes(shape[1:], a=patches.strides[3:], c=sums.view.strides),
            depth=[sample_axis(patches, band), *_axes(band.shape[:3], a=patches.strides, b=band.strides)],
            columns=axis(shape[0] // groups, b=1, c=1),
        )
        sums = sums.again()
    copy(layer, sums.view.transpose(3, 0, 1, 2), result)


class _Phase(NamedTuple):
    """Along one axis, the input cells that are `first` modulo the stride, and the taps that ever touch them.

    The n-th of those cells meets the t-th of those taps in output cell start + n - t * back.
    """

    cells: slice
    length: int
    taps: range
    start: int
    back: int

    @property
    def span(self) -> tuple[int, int]:
        return self.start - (len(self.taps) - 1) * self.back, self.start + self.length


def _phases(size: int, taps: int, stride: int, dilation: int, padding: int) -> list[_Phase]:
    period, phases = stride // math.gcd(stride, dilation), []
    for first in range(min(stride, size)):
        tap = next((t for t in range(min(period, taps)) if (first + padding - t * dilation) % stride == 0), taps)
        start, count = (first + padding - tap * dilation) // stride, len(range(first, size, stride))
        phases.append(
            _Phase(slice(first, None, stride), count, range(tap, taps, period), start, period * dilation // stride)
        )
    return phases


def convolve_back(layer: Emitter, dy: View, w: View, result: Destination, window: Window) -> None:
    """The input's gradient: a convolution of dy for each phase of the stride, so no zeros are multiplied."""
    groups = window.channels // w.shape[3]
    filters = w.shape[0] // groups
    downs = _phases(window.height, window.taps_y, window.stride_y, window.dilation_y, window.top)
    acrosses = _phases(window.width, window.taps_x, window.stride_x, window.dilation_x, window.left)
    spans = []
    for phases in (downs, acrosses):
        reached = [phase.span for phase in phases if phase.taps] or [(0, 1)]
        spans.append((min(start for start, _ in reached), max(stop for _, stop in reached)))
    dy = _bordered(layer, dy, spans)
    for down in downs:
        for across in acrosses:
            dx = result.view[:, down.cells, across.cells]
            if not (down.taps and across.taps):
                _finish_untouched(layer, result.at(dx))
                continue
            source = dy[:, down.start - spans[0][0] :, across.start - spans[1][0] :]
            taps = w[:, down.taps.start :: down.taps.step, across.taps.start :: across.taps.step]
            multiply(
                layer,
                source,
                taps,
                result.at(dx),
                batch=[axis(groups, filters, filters * w.strides[0], w.shape[3])],
                rows=[sample_axis(a=source, c=dx), *_axes(dx.shape[:3], a=source.strides, c=dx.strides)],
                depth=[
                    axis(len(down.taps), -down.back * dy.strides[1], taps.strides[1]),
                    axis(len(across.taps), -across.back * dy.strides[2], taps.strides[2]),
                    axis(filters, 1, w.strides[0]),
                ],
                columns=axis(w.shape[3], b=w.strides[3], c=1),
            )


def _finish_untouched(layer: Emitter, result: Destination) -> None:
    """Cells that no tap reaches still go through the epilogue."""
    if result.bias is not None:
        copy(layer, result.bias.reshape(-1), replace(result, bias=None))
    elif result.addend is not result.view.buffer or result.gate or result.fresh:
        fill(layer, result)
