"""Picking rows of x[groups, blocks, rows, width] by indices[groups, picks], into y[groups, blocks, picks, width]."""

from typing import Any

from ontrain.kernels.arguments import Arguments, DoublesOut, In, InOut, IntsIn, Out, Work
from ontrain.kernels.jit.compiler import inline, kernel
from ontrain.kernels.jit.simd import LANES, at, ceil_div, load, share, splat, store_first
from ontrain.kernels.step.control import BAD_DATA


class Lookup(Arguments):
    """The sizes are those of one invocation. A stride of 0 means that all invocations share that tensor."""

    indices: IntsIn
    groups: int
    blocks: int
    rows: int
    picks: int
    width: int
    x_stride: int
    index_stride: int


@inline
def _starts(p: Any, block: int) -> tuple[int, int]:
    """Where the rows and the indices of a block start; blocks are numbered through all invocations and groups."""
    sample, within = divmod(block, p.groups * p.blocks)
    return sample * p.x_stride + within * p.rows * p.width, sample * p.index_stride + within // p.blocks * p.picks


class Gather(Arguments):
    x: In
    y: Out
    lookup: Lookup
    control: DoublesOut


@kernel
def gather(g: Gather, work: Work) -> None:
    """An index that is out of range is reported, and gives zeros.

    Assumes dense tensors, and a `y` that overlaps neither of the others.
    """
    p, width = g.lookup, g.lookup.width
    start, stop = share(work.count * p.groups * p.blocks * p.picks, work.part, work.parts, 1)
    for block in range(start // p.picks, ceil_div(stop, p.picks)):
        x_at, index_at = _starts(p, block)
        first = block * p.picks
        for pick in range(max(start - first, 0), min(stop - first, p.picks)):
            index, y = p.indices[index_at + pick], at(g.y, (first + pick) * width)
            if 0 <= index < p.rows:
                x = at(g.x, x_at + index * width)
                for j in range(0, width, LANES):
                    store_first(y, j, load(x, j), width - j)
            else:
                g.control[BAD_DATA] = 1
                for j in range(0, width, LANES):
                    store_first(y, j, splat(0), width - j)


class Scatter(Arguments):
    dy: In
    dx: InOut
    lookup: Lookup


@kernel
def scatter(s: Scatter, work: Work) -> None:
    """dx[index] += dy. Each row belongs to one part, so its sum has the same order on any number of threads.

    Assumes dense tensors, and that `dx` holds the gradient so far. An index that is out of range is skipped.
    """
    p, width = s.lookup, s.lookup.width
    first_row, stop_row = share(p.rows, work.part, work.parts, 1)
    for block in range(work.count * p.groups * p.blocks):
        x_at, index_at = _starts(p, block)
        for pick in range(p.picks):
            index = p.indices[index_at + pick]
            if first_row <= index < stop_row:
                dx, dy = at(s.dx, x_at + index * width), at(s.dy, (block * p.picks + pick) * width)
                for j in range(0, width, LANES):
                    store_first(dx, j, load(dx, j) + load(dy, j), width - j)
