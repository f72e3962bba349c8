"""What a kernel does to its results on their way to memory, so that no second pass is needed."""

import math
from typing import Any

from ontrain.kernels.arguments import Arguments, In
from ontrain.kernels.jit.compiler import inline
from ontrain.kernels.jit.simd import present


class Epilogue(Arguments):
    """In this order: add `bias` and `addend`; then clamp to low..high, or keep only where low < gate < high.

    `addend` and `gate` are laid out as the result is, and `addend` may be the result itself. With `fresh`, the
    addend is a running sum, which is not read in a step's first micro-batch.
    """

    bias: In = None
    addend: In = None
    fresh: bool = False
    gate: In = None
    clamps: bool = False
    low: float = -math.inf
    high: float = math.inf


@inline
def reads_addend(then: Any, work: Any) -> bool:
    return present(then.addend) and not (then.fresh and work.done == 0)
