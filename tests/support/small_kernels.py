"""Two functions that compile quickly and have the same signature, so that only a result tells them apart."""

import ctypes

import numpy as np

from ontrain.kernels.jit.compiler import compile_function
from ontrain.kernels.jit.instructions import Int, Ints, Words
from ontrain.kernels.target import host


def double(words, count):
    for n in range(count):
        words[n] *= 2


def negate(words, count):
    for n in range(count):
        words[n] = -words[n]


def run(function, kind=np.int64, target=None):
    """What it makes of 1, 2, 3, and whether it came from the cache."""
    compiled = compile_function(function, ({np.int64: Words, np.int32: Ints}[kind], Int), target or host())
    words = np.array([1, 2, 3], kind)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(compiled.address)(words.ctypes.data, 3)
    return words.tolist(), compiled.was_cached
