"""One loop nest for all elementwise arithmetic, with broadcasting and reduction, and one for transposing.

A stride of 0 in an operand broadcasts it; a stride of 0 in the result reduces along that axis, in the same pass.
"""

import math
from typing import Any

from ontrain.kernels import formulas
from ontrain.kernels.arguments import MOST_AXES, Arguments, In, Out, PerAxis, Static, Work
from ontrain.kernels.epilogue import Epilogue, reads_addend
from ontrain.kernels.jit import lanes
from ontrain.kernels.jit.compiler import inline, kernel, subroutine
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    chosen_formula,
    clip,
    either,
    first_lane,
    first_lanes,
    formula,
    inside,
    lane_max,
    lane_sum,
    load,
    load_columns,
    prefetch,
    present,
    share,
    splat,
    store_first,
    words,
)
from ontrain.kernels.target import LINE

EACH, DOWN_ROWS, ALONG_ROWS = range(3)  # which of the two innermost axes is reduced
_ROW_GROUP = 16  # rows summed in a register before the result is touched


class Nest(Arguments):
    """Loops over `rank` axes, at least two. The last two are the rows and columns of the inner loops."""

    rank: int
    sizes: PerAxis
    sample_axis: int  # this axis repeats for each invocation in the micro-batch; -1 for none
    split_axis: int  # the parts share out this axis, along which the result must not be reduced
    a: PerAxis  # the strides of each operand; along the columns, 0 or 1
    b: PerAxis
    c: PerAxis
    y: PerAxis


class Map(Arguments):
    """y = formula(a, b, c, alpha). A reduction takes an addend, but no clamp and no gate."""

    a: In = None
    b: In = None
    c: In = None
    y: Out
    nest: Nest
    alpha: float = 0.0
    then: Epilogue
    formula: Static
    mode: Static
    maximum: Static = False  # take the largest of the values and the addend, not their sum


_evaluate = chosen_formula(lambda name: lambda a, b, c, alpha: formulas.evaluate(name, (a, b, c), alpha), 4)
_larger = formula(lambda a, b: lanes.where((b > a) | (b != b), b, a))


@subroutine
def _own_share(nest: Any, work: Any, sizes: Any, grain: int) -> tuple[int, int]:
    """Fill in the sizes of this part's share. Returns where it starts, and how many times the inner loops run."""
    for axis in range(nest.rank):
        sizes[axis] = nest.sizes[axis] * (work.count if axis == nest.sample_axis else 1)
    start, stop = share(sizes[nest.split_axis], work.part, work.parts, grain if nest.split_axis == nest.rank - 1 else 1)
    sizes[nest.split_axis] = stop - start
    planes = 1
    for axis in range(nest.rank - 2):
        planes *= sizes[axis]
    return start, planes if stop > start else 0


@subroutine
def _locate(nest: Any, sizes: Any, start: int, plane: int) -> tuple[int, int, int, int, bool]:
    """Each operand's offset for one run of the inner loops, and whether an earlier run wrote the same results."""
    split = nest.split_axis
    a, b, c, y = start * nest.a[split], start * nest.b[split], start * nest.c[split], start * nest.y[split]
    revisits = False
    for axis in range(nest.rank - 3, -1, -1):
        index = plane
        if axis > 0:
            plane, index = divmod(plane, sizes[axis])
        a, b, c, y = (
            a + index * nest.a[axis],
            b + index * nest.b[axis],
            c + index * nest.c[axis],
            y + index * nest.y[axis],
        )
        revisits |= index > 0 and nest.y[axis] == 0
    return a, b, c, y, revisits


@inline
def _read(row: Any, column: int, stride: int) -> Any:
    return load(row, column) if stride else splat(row[0])


@kernel
def elementwise(m: Map, work: Work) -> None:
    """Assumes column strides of 0 or 1, and that `mode` names the inner axis along which y's stride is 0.

    With no reduction, y may lie where any tensor does that has the same strides.
    """
    nest, then, sizes = m.nest, m.then, words(MOST_AXES)
    start, planes = _own_share(nest, work, sizes, LINE)
    row, column = nest.rank - 2, nest.rank - 1
    rows, columns = sizes[row], sizes[column]
    a_row, b_row, c_row, y_row = nest.a[row], nest.b[row], nest.c[row], nest.y[row]
    a_stride, b_stride, c_stride = nest.a[column], nest.b[column], nest.c[column]
    neutral = -math.inf if m.maximum else 0.0
    for plane in range(planes):
        a_at, b_at, c_at, y_at, revisits = _locate(nest, sizes, start, plane)
        a, b, c, y = at(m.a, a_at), at(m.b, b_at), at(m.c, c_at), at(m.y, y_at)
        addend = either(y, at(then.addend, y_at), revisits)
        adds = revisits or reads_addend(then, work)
        for i in range(0, rows, _ROW_GROUP if m.mode == DOWN_ROWS else 1):
            total = splat(neutral)
            for j in range(0, columns, LANES):
                if m.mode != ALONG_ROWS:
                    total = load(addend, i * y_row + j) if adds else splat(neutral)
                for r in range(min(_ROW_GROUP, rows - i) if m.mode == DOWN_ROWS else 1):
                    if m.mode == DOWN_ROWS:
                        prefetch(a, (i + r + _ROW_GROUP) * a_row + j)
                    value = _evaluate(
                        m,
                        _read(at(a, (i + r) * a_row), j, a_stride),
                        _read(at(b, (i + r) * b_row), j, b_stride),
                        _read(at(c, (i + r) * c_row), j, c_stride),
                        m.alpha,
                    )
                    if m.mode == ALONG_ROWS:
                        value = first_lanes(value, columns - j, neutral)
                    total = _larger(total, value) if m.maximum else total + value
                if m.mode == EACH:
                    if then.clamps:
                        total = clip(total, then.low, then.high)
                    elif present(then.gate):
                        total = inside(load(then.gate, y_at + i * y_row + j), then.low, then.high, total)
                if m.mode != ALONG_ROWS:
                    store_first(y, i * y_row + j, total, columns - j)
            if m.mode == ALONG_ROWS:
                total = splat(lane_max(total) if m.maximum else lane_sum(total))
                if adds:
                    total = _larger(total, addend[i * y_row]) if m.maximum else total + addend[i * y_row]
                y[i * y_row] = first_lane(total)
            if m.mode != EACH and y_row == 0:
                addend, adds = y, True


class Transpose(Arguments):
    """y = a + addend, where a's rows are adjacent cells and y's columns are."""

    a: In
    y: Out
    nest: Nest
    then: Epilogue


@kernel
def transpose(t: Transpose, work: Work) -> None:
    """Assumes that nothing is reduced, and that the epilogue is only an addend, which may be y itself."""
    nest, then, sizes = t.nest, t.then, words(MOST_AXES)
    start, planes = _own_share(nest, work, sizes, LINE)
    rows, columns = sizes[nest.rank - 2], sizes[nest.rank - 1]
    a_stride, y_row = nest.a[nest.rank - 1], nest.y[nest.rank - 2]
    adds = reads_addend(then, work)
    for plane in range(planes):
        a_at, _, _, y_at, _ = _locate(nest, sizes, start, plane)
        for i in range(0, rows, 4):
            for j in range(0, columns, LANES):
                four = load_columns(at(t.a, a_at + j * a_stride + i), a_stride, columns - j)
                for r in range(4):
                    if i + r < rows:
                        position = y_at + (i + r) * y_row + j
                        store_first(
                            t.y, position, four[r] + load(then.addend, position) if adds else four[r], columns - j
                        )
