"""Two functions that compile quickly and have the same signature, so that only a result tells them apart."""

import ctypes
import logging
from unittest import mock

import numpy as np

from ontrain.kernels.jit.compiler import Variant, subroutine
from ontrain.kernels.jit.instructions import Int, Ints, Words
from ontrain.kernels.machine import building, loading
from ontrain.kernels.target import host

COMPILED, LOADED = ([2, 4, 6], False), ([2, 4, 6], True)


@subroutine
def double(words, count):
    for n in range(count):
        words[n] *= 2


@subroutine
def negate(words, count):
    for n in range(count):
        words[n] = -words[n]


def run(routine, kind=np.int64, target=None):
    """What it makes of 1, 2, 3, and whether it came from the cache."""
    variant = Variant.of(routine, ({np.int64: Words, np.int32: Ints}[kind], Int), target or host())
    with mock.patch.object(building, "build", wraps=building.build) as build:
        ((entry, code),) = loading.machine_code([variant]).items()
    words = np.array([1, 2, 3], kind)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(loading.load(entry.symbol, code))(words.ctypes.data, 3)
    return words.tolist(), not build.called


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
