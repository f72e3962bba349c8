"""How a kernel makes codes of its results."""

from typing import Any

from ontrain.kernels.arguments import Arguments
from ontrain.kernels.jit.codes import ROUNDER, within
from ontrain.kernels.jit.compiler import inline
from ontrain.kernels.jit.simd import splat


class Rounding(Arguments):
    low: float = 0.0  # in steps from zero
    high: float = 0.0
    shift: float = 0.0  # from ROUNDER plus those steps, to what `store_codes` takes


@inline
def as_code(rounding: Any, raised: Any) -> Any:
    """`raised` is a number of steps plus ROUNDER."""
    return within(raised, splat(rounding.low) + ROUNDER, splat(rounding.high) + ROUNDER) + rounding.shift
