"""The addresses through which this process enters the runner. Each compiles, or loads, when it is first asked for."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from ontrain.kernels.jit import runtime
from ontrain.kernels.jit.compiler import Compiled, compile_function
from ontrain.kernels.jit.instructions import Int, Words
from ontrain.kernels.step import runner
from ontrain.kernels.target import host


@functools.cache
def _compiled(function: Callable[..., None], second: Any) -> Compiled:
    return compile_function(function, (Words, second), host())


def thread_address() -> int:
    return _compiled(runner.run_thread, Words).address


def launcher_address() -> int:
    runtime.start_pool()
    return _compiled(runner.launch_threads, Int).address


@functools.cache
def yield_address() -> int:
    """The C function that offers this core to another thread."""
    function = ctypes.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def serial_entry() -> Callable[[int, int], None]:
    """(address of a chain of stages, samples). ctypes releases the GIL for the call."""
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(_compiled(runner.run_stages, Int).address)
