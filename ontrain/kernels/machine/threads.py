"""This process's pool of threads. They are the system's own, which Python does not know of, and never take the GIL."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from ontrain.kernels.machine import loading, pool
from ontrain.kernels.machine.cores import LARGEST_POOL
from ontrain.kernels.target import host

_WORD = ctypes.sizeof(ctypes.c_int64)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _python(name: str, result: Any, *parameters: Any) -> Any:
    """A function of Python's own portable layer over threads and locks."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@functools.cache
def yield_address() -> int:
    """The C function that offers this core to another thread."""
    return _address(ctypes.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield)  # type: ignore[attr-defined]


class _Pool:
    def __init__(self) -> None:
        self.lock, self.threads = threading.Lock(), 1
        # Never freed, because its threads outlast the interpreter. A schedule has two words for each.
        slots = LARGEST_POOL * pool.SLOT_WORDS
        allocate = _python("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
        memory = allocate(slots + 2 * LARGEST_POOL + pool.SLOT_WORDS, _WORD)
        self.address = memory + -memory % (pool.SLOT_WORDS * _WORD)
        self.words: Any = memoryview((ctypes.c_int64 * slots).from_address(self.address)).cast("B").cast("q")
        self.words[pool.WAIT] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        self.words[pool.WAKE] = _address(ctypes.pythonapi.PyThread_release_lock)
        self.words[pool.YIELD], self.words[pool.SCHEDULE] = yield_address(), self.address + slots * _WORD

    def grow(self, threads: int) -> None:
        """If the system refuses a thread, the caller does that one's share."""
        (serve,) = loading.addresses([pool.server(host())])
        start = _python("PyThread_start_new_thread", ctypes.c_ulong, ctypes.c_void_p, ctypes.c_void_p)
        for number in range(self.threads, threads):
            slot, semaphore = number * pool.SLOT_WORDS, _python("PyThread_allocate_lock", ctypes.c_void_p)()
            _python("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(semaphore, 1)
            self.words[slot + pool.OWNER], self.words[slot + pool.NUMBER] = self.address, number
            self.words[slot + pool.SEMAPHORE], self.threads = semaphore, number + 1
            start(serve, self.address + slot * _WORD)


_pool = _Pool()


def _start_afresh() -> None:
    """A forked child has none of the threads. Its pool stays where it was, since bound steps have that address."""
    _pool.lock, _pool.threads = threading.Lock(), 1
    ctypes.memset(_pool.address + pool.SLOT_WORDS * _WORD, 0, (LARGEST_POOL - 1) * pool.SLOT_WORDS * _WORD)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def pool_address() -> int:
    return _pool.address


def call_in_pool(threads: int, function: Callable[..., Any], *arguments: Any) -> bool:
    """Call a function whose `prange` is to take `threads`. False, with nothing done, if another has the pool."""
    lock = _pool.lock
    if not lock.acquire(blocking=False):
        return False
    try:
        if threads > _pool.threads:
            _pool.grow(threads)
        _pool.words[pool.WIDTH] = threads
        function(*arguments)
        return True
    finally:
        lock.release()
