"""A sparse matrix applied along one axis: resizing, and with the transposed matrix, its gradient."""

from ontrain.kernels.arguments import Arguments, In, Out, WordsIn, Work
from ontrain.kernels.epilogue import Epilogue, reads_addend
from ontrain.kernels.jit.compiler import kernel
from ontrain.kernels.jit.simd import LANES, at, fma, inside, load, present, share, splat, store_first


class Resample(Arguments):
    """y[block, row] = the sum of weights[n] * x[block, sources[n]] over n from starts[row] to starts[row + 1].

    Each row is `width` adjacent cells. The epilogue takes an addend and a gate.
    """

    x: In
    y: Out
    starts: WordsIn
    sources: WordsIn
    weights: In
    blocks: int  # in one invocation
    x_rows: int
    y_rows: int
    width: int
    then: Epilogue


@kernel
def resample(r: Resample, work: Work) -> None:
    """Assumes at least one row of y, y_rows + 1 `starts` that never fall, and `sources` below x_rows."""
    then, width = r.then, r.width
    adds = reads_addend(then, work)
    start, stop = share(work.count * r.blocks * r.y_rows, work.part, work.parts, 1)
    block, row = divmod(start, r.y_rows)
    for position in range(start * width, stop * width, width):
        x, first, last = at(r.x, block * r.x_rows * width), r.starts[row], r.starts[row + 1]
        for j in range(0, width, LANES):
            total = load(then.addend, position + j) if adds else splat(0)
            for n in range(first, last):
                total = fma(load(x, r.sources[n] * width + j), r.weights[n], total)
            if present(then.gate):
                total = inside(load(then.gate, position + j), then.low, then.high, total)
            store_first(r.y, position + j, total, width - j)
        row += 1
        if row == r.y_rows:
            block, row = block + 1, 0
