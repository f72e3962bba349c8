"""Running a pass on NumPy arrays. Its table is written once for each set of shapes and options."""

import ctypes
import functools
import math
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import FLOAT32, Destination, Range, Shape, View
from ontrain.kernels.eager.table import ALIGNMENT, Table, TableWriter
from ontrain.kernels.jit.compiler import Routine, Variant, subroutine
from ontrain.kernels.jit.instructions import Int
from ontrain.kernels.jit.simd import at, words, words_at
from ontrain.kernels.jit.system import call, flush_denormals, restore_mode
from ontrain.kernels.machine import cores, loading, threads
from ontrain.kernels.step.runner import (
    ARGUMENTS,
    BUSY_TEAMS,
    CALL_WORDS,
    COUNT,
    DONE,
    FIRST,
    KERNEL,
    PART,
    PART_COUNT,
    PARTS,
    WORK_WORDS,
)
from ontrain.kernels.target import OVERREAD_BYTES, host
from ontrain.kernels.window import Window

Driver = Callable[[Emitter, View, View, Destination, Window], None]  # makes a pass's calls, from its two operands

_TABLES_KEPT = 256


@subroutine
def parts_of(table: int, number: int) -> int:
    return words_at(table)[number * CALL_WORDS + PARTS]


@subroutine
def run_part(table: int, number: int, part: int) -> None:
    """Call a kernel for one part of a call's work, as a step would."""
    row, work = at(words_at(table), number * CALL_WORDS), words(WORK_WORDS)
    work[COUNT], work[FIRST], work[DONE], work[BUSY_TEAMS] = 1, 0, 0, 1
    work[PART], work[PART_COUNT] = part, row[PARTS]
    mode = flush_denormals()
    call(row[KERNEL], words_at(row[ARGUMENTS]), work)
    restore_mode(mode)


@subroutine
def _in_turn(table: int, calls: int) -> None:
    for number in range(calls):
        for part in range(parts_of(table, number)):
            run_part(table, number, part)


def run(
    in_parallel: Routine,
    driver: Driver,
    operands: tuple[np.ndarray, np.ndarray],
    shape: Shape,
    window: Window,
    bias: np.ndarray | None = None,
    clamp: Range | None = None,
) -> np.ndarray:
    """A new array of `shape`, from the calls that `driver` makes. `in_parallel` is `_in_turn`, with a `prange`."""
    result, given = _new_array(shape), operands if bias is None else (*operands, bias)
    shapes = shape, *(array.shape for array in given)
    table = _table(driver, shapes, tuple(vars(window).items()), clamp, cores.default_threads())
    scratch, arrays = _new_array((table.scratch_bytes,), np.uint8), [*map(_readable, (*given, *table.constants))]
    bound = table.bound(scratch, [result, *arrays])
    job = bound.ctypes.data, table.calls
    width = table.most_parts
    if width == 1 or not threads.call_in_pool(width, _entry(in_parallel), threads.pool_address(), *job):
        _entry(_in_turn)(*job)  # where the pool is busy, the same parts give the same result
    return result


@functools.lru_cache(_TABLES_KEPT)
def _table(driver: Driver, shapes: tuple[Shape, ...], window: Any, clamp: Range | None, width: int) -> Table:
    writer = TableWriter(host(), width)
    result, first, second, *bias = map(writer.given, shapes)
    driver(writer, first, second, Destination(result, bias[0] if bias else None, clamp=clamp), Window(**dict(window)))
    return writer.finish()


@functools.cache
def _entry(routine: Routine) -> Callable[..., None]:
    return loading.c_function(Variant.of(routine, (Int, Int), host()), *[ctypes.c_int64] * (2 + routine.is_parallel))


def _new_array(shape: Shape, dtype: Any = FLOAT32) -> np.ndarray:
    """It starts on a cache line, and has room for a kernel to read past its end."""
    block = np.empty(ALIGNMENT + math.prod(shape) * np.dtype(dtype).itemsize + OVERREAD_BYTES, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % ALIGNMENT)


def _readable(array: np.ndarray) -> np.ndarray:
    """The array itself if kernels can read it where it lies, and otherwise a copy."""
    last_byte = array.ctypes.data + array.nbytes - 1
    can_be_overread = last_byte % mmap.PAGESIZE + OVERREAD_BYTES < mmap.PAGESIZE  # the next page may not be mapped
    if array.flags.c_contiguous and array.flags.aligned and can_be_overread:
        return array
    copy = _new_array(array.shape, array.dtype)
    copy[...] = array
    return copy
