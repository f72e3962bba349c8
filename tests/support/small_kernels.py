"""Two functions that compile quickly and have the same signature, so that only a result tells them apart."""

import numpy as np
from numba import types

from ontrain.kernels.jit.compiler import compile_function


def double(words, count):
    for n in range(count):
        words[n] *= 2


def negate(words, count):
    for n in range(count):
        words[n] = -words[n]


def run(function, kind=np.int64):
    """What it makes of 1, 2, 3, and whether it came from the cache."""
    compiled = compile_function(function, types.CPointer(getattr(types, kind.__name__)), types.int64)
    words = np.array([1, 2, 3], kind)
    compiled.ctypes(words.ctypes.data_as(compiled.ctypes.argtypes[0]), 3)
    return words.tolist(), bool(compiled.cache_hits)
