"""Dropout's mask. A draw is a hash of the seed, the step, the layer, the sample's place in the batch and the cell."""

from typing import Any

import numpy as np

from ontrain.kernels.arguments import Arguments, Out, WordsIn, Work
from ontrain.kernels.jit.compiler import inline, kernel
from ontrain.kernels.jit.simd import at, share
from ontrain.kernels.step.control import FIRST_INVOCATION, SEED, STEP

DRAWS = 1 << 16  # a hash gives four draws below this


@inline
def _hashed(key: Any, number: int) -> Any:
    """Steele, Lea and Flood's SplitMix64."""
    z = key + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


class Mask(Arguments):
    y: Out  # 0, or `kept`
    size: int
    layer: int
    dropped: int  # of the DRAWS
    kept: float
    clock: WordsIn


@kernel
def draw_mask(m: Mask, work: Work) -> None:
    """Assumes a dense y."""
    key = _hashed(_hashed(np.uint64(m.clock[SEED]), m.clock[STEP]), m.layer)
    start, stop = share(m.size, work.part, work.parts, 4)
    for n in range(work.count):
        own, y = _hashed(key, m.clock[FIRST_INVOCATION] + work.first + n), at(m.y, n * m.size)
        for j in range(start, stop, 4):
            bits = np.int64(_hashed(own, j))
            for cell in range(min(4, stop - j)):
                y[j + cell] = m.kept * ((bits >> 16 * cell) & (DRAWS - 1) >= m.dropped)
