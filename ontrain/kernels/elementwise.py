"""One loop nest for all elementwise arithmetic, with broadcasting and reduction, and one for transposing.

A stride of 0 in an operand broadcasts it; a stride of 0 in the result reduces along that axis, in the same pass.
"""

import math
from typing import Any

from ontrain.kernels import formulas
from ontrain.kernels.arguments import MOST_AXES, Arguments, In, LateStatic, Out, PerAxis, Static, Work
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
    opaque,
    prefetch,
    present,
    share,
    splat,
    store,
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
    broadcasts: LateStatic  # a bit for each operand that has one value in a row
    mode: LateStatic
    maximum: LateStatic = False  # take the largest of the values and the addend, not their sum


_evaluate = chosen_formula(lambda name: lambda a, b, c, alpha: formulas.evaluate(name, (a, b, c), alpha), 4)
_larger = formula(lambda a, b: lanes.where((b > a) | (b != b), b, a))
_only_nan = formula(lambda a: lanes.where(a != a, a, 0))  # which `lane_max` may pass over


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
def _value(m: Any, a: Any, b: Any, c: Any, j: int) -> Any:
    first = splat(a[0]) if m.broadcasts & 1 else load(a, j)
    second = splat(b[0]) if m.broadcasts & 2 else load(b, j)
    return _evaluate(m, first, second, splat(c[0]) if m.broadcasts & 4 else load(c, j), m.alpha)


@inline
def _gathered(m: Any, total: Any, value: Any) -> Any:
    return _larger(total, value) if m.maximum else total + value


@inline
def _finish(m: Any, value: Any, result: Any, position: int, lanes: int) -> None:
    (y, addend, adds, gate), then = result, m.then
    if adds:
        value = _gathered(m, load(addend, position), value)
    if then.clamps:
        value = clip(value, then.low, then.high)
    elif present(then.gate):
        value = inside(load(gate, position), then.low, then.high, value)
    store_first(y, position, value, lanes)


@inline
def _each(m: Any, operands: Any, strides: Any, result: Any, rows: int, columns: int) -> None:
    """Whole vectors with no epilogue have a loop of their own, with no branch in it."""
    (a, b, c), y = operands, result[0]
    plain = 0 if result[2] or m.then.clamps or present(m.then.gate) else columns - columns % LANES
    for i in range(rows):
        for j in range(0, plain, LANES):
            store(y, i * strides[3] + j, _value(m, a, b, c, j))
        for j in range(plain, columns, LANES):
            _finish(m, _value(m, a, b, c, j), result, i * strides[3] + j, columns - j)
        a, b, c = at(a, strides[0]), at(b, strides[1]), at(c, strides[2])


@inline
def _down_rows(m: Any, operands: Any, strides: Any, result: Any, rows: int, columns: int) -> None:
    (y, addend, adds, _), neutral = result, splat(-math.inf if m.maximum else 0.0)
    for i in range(0, rows, _ROW_GROUP):
        for j in range(0, columns, LANES):
            a, b, c = at(operands[0], i * strides[0]), at(operands[1], i * strides[1]), at(operands[2], i * strides[2])
            total, other = neutral, neutral  # two sums, so that an add need not wait for the last
            for _ in range(min(_ROW_GROUP, rows - i)):
                prefetch(a, _ROW_GROUP * strides[0] + j)
                total, other = other, _gathered(m, total, _value(m, a, b, c, j))
                # Left to itself, LLVM gives each row a pointer of its own, and spills them.
                a, b, c = opaque(at(a, strides[0])), at(b, strides[1]), at(c, strides[2])
            total = _gathered(m, total, other)
            store_first(y, j, _gathered(m, load(addend, j), total) if adds else total, columns - j)
        addend, adds = y, True


@inline
def _along_rows(m: Any, operands: Any, strides: Any, result: Any, rows: int, columns: int) -> None:
    (a, b, c), (y, addend, adds, _) = operands, result
    neutral, last = -math.inf if m.maximum else 0.0, (columns - 1) // LANES * LANES
    for i in range(rows):
        total = first_lanes(_value(m, a, b, c, last), columns - last, neutral)
        for j in range(0, last, LANES):
            total = _gathered(m, total, _value(m, a, b, c, j))
        total = splat(lane_max(total) + lane_sum(_only_nan(total)) if m.maximum else lane_sum(total))
        y[i * strides[3]] = first_lane(_gathered(m, total, addend[i * strides[3]]) if adds else total)
        a, b, c = at(a, strides[0]), at(b, strides[1]), at(c, strides[2])
        if strides[3] == 0:
            addend, adds = y, True


@kernel
def elementwise(m: Map, work: Work) -> None:
    """Assumes column strides of 1, or of 0 where `broadcasts` says so, and that `mode` names the inner axis along
    which y's stride is 0. With no reduction, y may lie where any tensor does that has the same strides.
    """
    nest, then, sizes = m.nest, m.then, words(MOST_AXES)
    start, planes = _own_share(nest, work, sizes, LINE)
    row = nest.rank - 2
    rows, columns, strides = sizes[row], sizes[row + 1], (nest.a[row], nest.b[row], nest.c[row], nest.y[row])
    for plane in range(planes):
        a_at, b_at, c_at, y_at, revisits = _locate(nest, sizes, start, plane)
        operands, y = (at(m.a, a_at), at(m.b, b_at), at(m.c, c_at)), at(m.y, y_at)
        addend, adds = either(y, at(then.addend, y_at), revisits), revisits or reads_addend(then, work)
        result = y, addend, adds, at(then.gate, y_at)
        if m.mode == EACH:
            _each(m, operands, strides, result, rows, columns)
        elif m.mode == DOWN_ROWS:
            _down_rows(m, operands, strides, result, rows, columns)
        else:
            _along_rows(m, operands, strides, result, rows, columns)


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
