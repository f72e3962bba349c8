"""Elementwise arithmetic, copies and reductions over any views, as calls of the one loop nest."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ontrain._arithmetic import round_up
from ontrain.errors import UnsupportedModelError
from ontrain.kernels.arguments import MOST_AXES
from ontrain.kernels.calls.axes import Axis, merged
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import Buffer, Destination, View
from ontrain.kernels.elementwise import ALONG_ROWS, DOWN_ROWS, EACH, Map, Nest, Transpose, elementwise, transpose
from ontrain.kernels.step.runner import EVERY_MICRO_BATCH

_EVEN_ENOUGH = 0.9  # the share of the threads' time that is work: beyond it, the outer axis wins


def compute(
    layer: Emitter,
    formula: str,
    operands: Sequence[View],
    result: Destination | View,
    alpha: float = 0.0,
    *,
    maximum: bool = False,
    cadence: int = EVERY_MICRO_BATCH,
) -> None:
    """result = formula(*operands), with NumPy's broadcasting.

    Where the result is smaller than the operands, or has no sample stride while they do, the results are summed into
    it; with `maximum`, the largest is taken. Cells that a result reaches twice through a stride of 0 are summed too.
    """
    if isinstance(result, View):
        result = Destination(result)
    result = bias_first(layer, result)
    views = [result.view, *operands]
    axes = _axes(views, layer.samples)
    cells = math.prod(axis.length(layer.samples) for axis in axes)
    if not cells:
        return
    reduces = any(axis.strides[0] == 0 for axis in axes)
    if reduces and (result.gate or result.clamp):
        compute(layer, formula, operands, replace(result, gate=None, clamp=None), alpha, maximum=maximum)
        return compute(layer, "COPY", [result.view], Destination(result.view, clamp=result.clamp, gate=result.gate))
    then, parts = result.epilogue(), layer.parts(cells / 2)
    plain_copy = formula == "COPY" and not (reduces or result.gate or result.clamp)
    if plain_copy and (crossed := _crossed(axes)):
        nest, parts = _nest(layer, crossed, parts)
        return layer.call(transpose, Transpose(a=operands[0], y=result.view, nest=nest, then=then), parts)
    axes = _arranged(layer, axes, len(views))
    nest, parts = _nest(layer, axes, parts)
    mode = ALONG_ROWS if axes[-1].strides[0] == 0 else DOWN_ROWS if reduces else EACH
    given = dict(zip("abc", operands, strict=False))
    arguments = Map(
        **given,
        y=result.view,
        nest=nest,
        alpha=alpha,
        then=then,
        formula=formula,
        broadcasts=sum(1 << n for n, stride in enumerate(axes[-1].strides[1:]) if not stride),
        mode=mode,
        maximum=maximum,
    )
    overwrites = [] if reduces else _overwritable(result, operands, layer.samples)
    layer.call(elementwise, arguments, parts, flops=cells // layer.samples, cadence=cadence, overwrites=overwrites)


def copy(layer: Emitter, source: View, result: Destination | View) -> None:
    compute(layer, "COPY", [source], result)


def bias_first(layer: Emitter, result: Destination) -> Destination:
    """For a kernel that cannot add the bias along the last axis: the result starts as the bias, and is added to."""
    if result.bias is None:
        return result
    copy(layer, result.bias.reshape(-1), Destination(result.view, addend=result.addend, fresh=result.fresh))
    return result.again()


def fill(layer: Emitter, result: Destination | View, value: float = 0.0, cadence: int = EVERY_MICRO_BATCH) -> None:
    compute(layer, "FILL", [], result, value, cadence=cadence)


def pad(layer: Emitter, source: View, result: View, before: Sequence[int], filler: View | None = None) -> None:
    """Copy `source` into `result` from `before` on, and fill only the border."""
    inner: tuple[slice, ...] = ()
    for start, size in zip(before, source.shape, strict=True):
        for border in (result[(*inner, slice(0, start))], result[(*inner, slice(start + size, None))]):
            if border.size and filler is None:
                fill(layer, border)
            elif border.size and filler is not None:
                copy(layer, filler, border)
        inner += (slice(start, start + size),)
    copy(layer, source, result[inner])


def _axes(views: Sequence[View], samples: int) -> list[Axis]:
    axes = []
    if any(sample_strides := tuple(view.sample_stride for view in views)):
        axes.append(Axis(1, sample_strides, True))
    for back in range(max(len(view.shape) for view in views), 0, -1):
        sizes = [view.shape[-back] if back <= len(view.shape) else 1 for view in views]
        strides = tuple(0 if size == 1 else view.strides[-back] for view, size in zip(views, sizes, strict=True))
        assert len(set(sizes) - {1}) <= 1, "the views do not broadcast"
        axes.append(Axis(max(sizes) if all(sizes) else 0, strides))
    return merged(axes, samples)


def _crossed(axes: list[Axis]) -> list[Axis] | None:
    """The order for the transposing kernel, if the source and the result are dense along different axes."""
    rows = [axis for axis in axes if axis.strides[1] == 1 and axis.strides[0] != 1]
    columns = [axis for axis in axes if axis.strides[0] == 1 and axis.strides[1] not in (0, 1)]
    if not rows or not columns:
        return None
    return [*(axis for axis in axes if axis is not rows[0] and axis is not columns[0]), rows[0], columns[0]]


def _arranged(layer: Emitter, axes: list[Axis], tensors: int) -> list[Axis]:
    """The order for the elementwise kernel: vectors run along the last axis, and a reduced one comes just before."""
    single, samples = Axis(1, (1,) * tensors), layer.samples
    vectorized = [axis for axis in axes if set(axis.strides) <= {0, 1} and 1 in axis.strides]
    columns = max(vectorized, key=lambda axis: axis.length(samples), default=single)
    others = [axis for axis in axes if axis is not columns]
    reduced = [axis for axis in others if axis.strides[0] == 0]
    if reduced and columns.strides[0]:
        rows = max(reduced, key=lambda axis: axis.length(samples))
    else:
        rows = max(reversed(others), key=lambda axis: min(axis.length(samples), layer.target.lanes), default=single)
    return [*(axis for axis in others if axis is not rows), rows, columns]


def _nest(layer: Emitter, axes: list[Axis], parts: int) -> tuple[Nest, int]:
    if len(axes) > MOST_AXES:
        raise UnsupportedModelError(f"it walks {len(axes)} axes that do not merge; the limit is {MOST_AXES}")

    def evenness(position: int) -> float:
        length = axes[position].length(layer.samples) // (4 * layer.target.lanes if position == len(axes) - 1 else 1)
        return min(length / round_up(length, parts), _EVEN_ENOUGH) if length else 0.0

    free = [position for position, axis in enumerate(axes) if axis.strides[0]]
    y, a, b, c = [*zip(*(axis.strides for axis in axes), strict=True), (), (), ()][:4]
    nest = Nest(
        rank=len(axes),
        sizes=[axis.size for axis in axes],
        sample_axis=next((position for position, axis in enumerate(axes) if axis.per_sample), -1),
        split_axis=max(free, key=evenness, default=0),
        a=a,
        b=b,
        c=c,
        y=y,
    )
    return nest, parts if free else 1


def _overwritable(result: Destination, operands: Sequence[View], samples: int) -> list[Buffer]:
    """The buffers that are read cell for cell as the whole of the result's is written."""
    y = result.view
    if y.offset or y.size * (samples if y.sample_stride else 1) != y.buffer.size:
        return []
    read = [view.buffer for view in operands] + [b for b in (result.addend, result.gate and result.gate[0]) if b]
    unlike = [view.buffer for view in operands if replace(view, buffer=y.buffer) != y]
    return [
        buffer for buffer in read if buffer not in unlike and (buffer.size, buffer.dtype) == (y.buffer.size, y.dtype)
    ]
