"""Entering compiled code: the thread pool, and what makes it safe inside an application."""

import ctypes
import functools
import math
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core import config

from ontrain._container_limits import cpu_quota
from ontrain.errors import OptionError
from ontrain.kernels import runner
from ontrain.kernels.jit.cache import cache_folder
from ontrain.kernels.jit.compiler import compile_function
from ontrain.kernels.target import LANES

_WORDS = types.CPointer(types.int64)


class _Pool:
    lock = threading.Lock()  # the workqueue layer aborts if two threads enter it
    lost = False  # after a fork, where GNU OpenMP would kill the child

    @classmethod
    def forked(cls) -> None:
        cls.lock = threading.Lock()
        try:
            numba.threading_layer()
        except ValueError:
            return  # it was never started
        cls.lost = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Pool.forked)


def pool_is_usable() -> bool:
    return not _Pool.lost


def most_threads() -> int:
    return int(config.NUMBA_NUM_THREADS)


@functools.cache
def default_threads() -> int:
    """Numba's count, which knows the affinity mask, lowered to a container's CPU quota, which it does not know."""
    return max(math.ceil(min(most_threads(), cpu_quota())), 1)


@functools.cache
def _compiled(function: Callable[..., None], second: Any) -> Any:
    return compile_function(function, _WORDS, second)


def thread_address() -> int:
    return _compiled(runner.run_thread, _WORDS).address


def _start_pool() -> None:
    try:
        numba.get_num_threads()
    except ValueError as problem:
        reason = " ".join(str(problem).split())
        raise OptionError(f"check NUMBA_THREADING_LAYER and NUMBA_NUM_THREADS: {reason}") from problem


def launcher_address() -> int:
    _start_pool()  # without it, a cached launcher cannot find its symbols
    return _compiled(runner.launch_threads, types.int64).address


@functools.cache
def yield_address() -> int:
    """The C function that offers this core to another thread."""
    function = ctypes.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield  # type: ignore[attr-defined]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def serial_entry() -> Callable[[int, int], None]:
    """(address of a chain of stages, samples). ctypes releases the GIL for the call."""
    address = _compiled(runner.run_stages, types.int64).address
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)


def run_in_pool(chain: int, samples: int, threads: int) -> bool:
    """Run a chain whose stages launch threads. False, with nothing done, if the pool cannot be had."""
    if _Pool.lost or not _Pool.lock.acquire(blocking=False):
        return False
    try:
        previous = numba.get_num_threads()
        if previous == threads:
            serial_entry()(chain, samples)
            return True
        numba.set_num_threads(threads)
        try:
            serial_entry()(chain, samples)
        finally:
            numba.set_num_threads(previous)
        return True
    finally:
        _Pool.lock.release()


def call_in_pool(threads: int, function: Callable[..., Any], *arguments: Any) -> bool:
    """Call a function whose `prange` is to take `threads`. False, with nothing done, if the pool cannot be had."""
    if _Pool.lost or not _Pool.lock.acquire(blocking=False):
        return False
    try:
        previous = numba.get_num_threads()
        numba.set_num_threads(threads)
        try:
            function(*arguments)
        finally:
            numba.set_num_threads(previous)
        return True
    finally:
        _Pool.lock.release()


def describe() -> dict[str, Any]:
    """The settings that kernels run with in this process."""
    _start_pool()
    folder = cache_folder()
    return {
        "lanes": LANES,
        "threads": default_threads(),
        "threading_layer": numba.threading_layer(),
        "cache_folder": folder and str(folder),
    }
