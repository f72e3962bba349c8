"""What a loop in a table of calls needs: its two marks, and copies from or to the row of the present iteration."""

from ontrain.kernels.arguments import Arguments, In, Out, Work
from ontrain.kernels.jit.compiler import kernel
from ontrain.kernels.jit.simd import LANES, at, load, store_first


class Mark(Arguments):
    iterations: int  # the runner reads this word


@kernel
def mark(m: Mark, work: Work) -> None:
    """Assumes the cadence OPENS_LOOP or CLOSES_LOOP, under which it is never called."""


class RowCopy(Arguments):
    x: In
    y: Out
    addend: In = None  # if given, it is y
    size: int
    x_sample: int  # the strides from one invocation to the next, and from one iteration to the next
    y_sample: int
    x_iteration: int
    y_iteration: int
    adds: bool


@kernel
def copy_row(c: RowCopy, work: Work) -> None:
    """Assumes one part, and dense rows."""
    for n in range(work.count):
        x = at(c.x, n * c.x_sample + work.iteration * c.x_iteration)
        y = at(c.y, n * c.y_sample + work.iteration * c.y_iteration)
        for j in range(0, c.size, LANES):
            store_first(y, j, load(x, j) + load(y, j) if c.adds else load(x, j), c.size - j)
