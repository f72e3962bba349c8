"""Handles: how kernels reach arrays that the caller owns, although a planned step holds no address.

A handle is three int64 words, which are set before each run: the ADDRESS of a dense array, or 0 for none; the TYPE of
its elements; and their SPAN, the number of a tensor's cells that each stands for. A class number spans a row, and a
sample's weight all of that sample. Nothing past the end of such an array may be read.
"""

from typing import Any

from ontrain.kernels.jit.compiler import inline
from ontrain.kernels.jit.simd import floats_at, ints_at, words_at

ADDRESS, TYPE, SPAN = range(3)
HANDLE_WORDS = 3
OF_FLOAT32, OF_INT32, OF_INT64 = range(3)


@inline
def floats_of(handle: Any) -> Any:
    """For an array that is known to be float32."""
    return floats_at(handle[ADDRESS])


@inline
def element(handle: Any, index: int) -> float:
    """Of an array of any type, as float64."""
    if handle[TYPE] == OF_INT32:
        return float(ints_at(handle[ADDRESS])[index])
    if handle[TYPE] == OF_INT64:
        return float(words_at(handle[ADDRESS])[index])
    return floats_of(handle)[index]
