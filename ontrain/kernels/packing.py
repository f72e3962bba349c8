"""What the matrix products share: walking an operand along nested axes, and packing a block of the right-hand one."""

from typing import Any

from ontrain.kernels.arguments import Arguments, PerAxis
from ontrain.kernels.jit.compiler import inline, subroutine
from ontrain.kernels.jit.simd import LANES, at, load, load_columns, store

SPARE_ROWS = 3  # after each packed panel: they take what a transpose of four rows overshoots
BATCH, ROWS, COLUMNS = range(3)  # what the parts of a call can share out


class Walk(Arguments):
    """An index made of three nested axes, and the strides that each takes in A, B and C."""

    sizes: PerAxis
    a: PerAxis
    b: PerAxis
    c: PerAxis
    per_sample: bool  # the outer axis repeats for each invocation in the micro-batch


@subroutine
def walk_length(walk: Any, count: int) -> int:
    return walk.sizes[0] * walk.sizes[1] * walk.sizes[2] * (count if walk.per_sample else 1)


@inline
def locate(sizes: Any, index: int) -> tuple[int, int, int]:
    if index < sizes[2]:  # divisions are a good part of a tiny product
        return 0, 0, index
    line, inner = divmod(index, sizes[2])
    outer, middle = divmod(line, sizes[1])
    return outer, middle, inner


@subroutine
def list_offsets(offsets: Any, sizes: Any, strides: Any, start: int, count: int) -> None:
    """The offsets of `count` positions of a walk, from `start` on."""
    middle_size, inner_size, inner_stride = sizes[1], sizes[2], strides[2]
    outer, middle, inner = locate(sizes, start)
    done = 0
    while done < count:
        run = min(inner_size - inner, count - done)
        offset = outer * strides[0] + middle * strides[1] + inner * inner_stride
        for n in range(run):
            offsets[done + n] = offset + n * inner_stride
        done, inner, middle = done + run, 0, middle + 1
        if middle == middle_size:
            outer, middle = outer + 1, 0


@subroutine
def pack(packed: Any, b: Any, offsets: Any, depth: int, columns: int, column_stride: int, width: int) -> None:
    """Lay a block of B out as panels of [depth + SPARE_ROWS, width]."""
    panel = (depth + SPARE_ROWS) * width
    if column_stride == 1:
        for k in range(depth):
            source, out = at(b, offsets[k]), at(packed, k * width)
            for j in range(0, columns, width):
                for v in range(0, width, LANES):
                    store(out, v, load(source, j + v))
                out = at(out, panel)
        return
    for j in range(0, columns, LANES):
        source, out = at(b, j * column_stride), at(packed, j // width * panel + j % width)
        k = 0
        while k < depth:
            offset = offsets[k]
            first, second, third, fourth = load_columns(at(source, offset), column_stride, columns - j)
            store(out, k * width, first)
            store(out, (k + 1) * width, second)
            store(out, (k + 2) * width, third)
            store(out, (k + 3) * width, fourth)
            if k + 3 < depth and offsets[k + 3] == offset + 3 and offsets[k + 1] == offset + 1:
                k += 4
            else:
                k += 1
