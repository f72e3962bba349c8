"""An `Emitter` that runs each call as it is made, where a step's records them."""

import ctypes
import functools
import math
import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ontrain.kernels.arguments import Arguments, Work
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.products import fetch_weights_early
from ontrain.kernels.calls.views import FLOAT32, FLOAT64, INT64, Buffer, Kind, View
from ontrain.kernels.control import CONTROL_SIZE
from ontrain.kernels.jit import runtime
from ontrain.kernels.jit.compiler import Kernel, compile_function, subroutine
from ontrain.kernels.jit.instructions import Int
from ontrain.kernels.jit.simd import at, words_at
from ontrain.kernels.jit.system import call, flush_denormals, restore_mode
from ontrain.kernels.runner import EVERY_MICRO_BATCH
from ontrain.kernels.target import LINE, OVERREAD_BYTES, host

_WORK_WORDS = Work.words
_LINE_BYTES = LINE * FLOAT32.itemsize


@subroutine
def run_part(kernel: int, arguments: int, work: int, part: int) -> None:
    """Call a kernel as a step would. The first three are addresses, and `work` has a row for each part."""
    mode = flush_denormals()
    call(kernel, words_at(arguments), at(words_at(work), part * _WORK_WORDS))
    restore_mode(mode)


@functools.cache
def _entry(function: Any) -> Callable[[int, int, int, int], None]:
    """ctypes releases the GIL for the call."""
    compiled = compile_function(function, [Int] * 4, host())
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(compiled.address)


class EagerEmitter(Emitter):
    """All of a batch is one invocation. `in_parallel` is as `run_part`, but takes the number of parts and runs all."""

    def __init__(self, in_parallel: Any) -> None:
        self.target, self.samples, self.batch, self.threads = host(), 1, 1, runtime.default_threads()
        self._in_parallel = in_parallel
        # Memory goes with its last view, so one band of im2col's patches does not outlive the next.
        self._memory: weakref.WeakKeyDictionary[Buffer, np.ndarray] = weakref.WeakKeyDictionary()

    def call(
        self,
        kernel: Kernel,
        arguments: Arguments,
        parts: int = 1,
        *,
        flops: int = 0,
        cadence: int = EVERY_MICRO_BATCH,
        overwrites: Sequence[Buffer] = (),
    ) -> None:
        fetch_weights_early([arguments])
        shares = [Work(count=1, first=0, part=part, parts=parts, done=0, teams=1) for part in range(parts)]
        row = np.array(arguments.encode(self._address), INT64)
        work = np.array([share.encode(self._address) for share in shares], INT64)
        job = kernel.compiled(arguments.statics(), self.target).address, row.ctypes.data, work.ctypes.data
        if parts > 1 and runtime.pool_is_usable():
            runtime.start_pool()
            if runtime.call_in_pool(parts, _entry(self._in_parallel), *job, parts):
                return
        for part in range(parts):  # where the pool is busy or lost, the same parts in turn give the same result
            _entry(run_part)(*job, part)

    def scratch(self, shape: Sequence[int], per_sample: bool = False, dtype: np.dtype = FLOAT32) -> View:
        size = math.prod(shape) * dtype.itemsize
        block = np.empty(_LINE_BYTES + size + OVERREAD_BYTES, np.uint8)
        return self._view_of(block[-block.ctypes.data % _LINE_BYTES :][:size].view(dtype).reshape(shape))

    def lasting(self, shape: Sequence[int]) -> View:
        return self.scratch(shape)

    def constant(self, values: np.ndarray) -> View:
        copy = self.scratch(values.shape, dtype=INT64 if values.dtype == INT64 else FLOAT32)
        self.array(copy)[...] = values
        return copy

    @functools.cached_property
    def control(self) -> View:
        block = self.scratch((CONTROL_SIZE,), dtype=FLOAT64)
        self.array(block).fill(0)
        return block

    def operand(self, array: np.ndarray) -> View:
        """A caller's array, which kernels read where it lies if they safely can, and otherwise from a copy."""
        last_byte = array.ctypes.data + array.nbytes - 1
        can_be_overread = last_byte % mmap.PAGESIZE + OVERREAD_BYTES < mmap.PAGESIZE  # the next page may not be mapped
        in_place = array.flags.c_contiguous and array.flags.aligned and can_be_overread
        return self._view_of(array) if in_place else self.constant(array)

    def array(self, view: View) -> np.ndarray:
        """The whole tensor that a view is of."""
        return self._memory[view.buffer]

    def _view_of(self, array: np.ndarray) -> View:
        buffer = Buffer("array", Kind.ACTIVATION, array.size, array.dtype)
        self._memory[buffer] = array
        return View.of(buffer, array.shape)

    def _address(self, view: View) -> int:
        return self.array(view).ctypes.data + view.byte_offset
