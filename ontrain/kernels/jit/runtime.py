"""Numba's thread pool, and what makes it safe inside an application. Counting threads does not load Numba."""

import functools
import math
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from ontrain._container_limits import cpu_quota
from ontrain.errors import OptionError
from ontrain.kernels.jit.cache import cache_folder
from ontrain.kernels.target import host


class _Pool:
    lock = threading.Lock()  # the workqueue layer aborts if two threads enter it
    lost = False  # after a fork, where GNU OpenMP would kill the child

    @classmethod
    def forked(cls) -> None:
        cls.lock = threading.Lock()
        try:
            sys.modules["numba"].threading_layer()
        except (KeyError, AttributeError, ValueError):
            return  # it was never started
        cls.lost = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Pool.forked)


def pool_is_usable() -> bool:
    return not _Pool.lost


def most_threads() -> int:
    """The size of the pool, which is fixed once Numba is imported. Until then, what Numba would make it."""
    if hasattr(numba := sys.modules.get("numba"), "threading_layer"):
        return int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[union-attr]
    try:
        return int(os.environ["NUMBA_NUM_THREADS"])
    except (KeyError, ValueError):
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def default_threads() -> int:
    """Numba's count, which knows the affinity mask, lowered to a container's CPU quota, which it does not know."""
    return max(math.ceil(min(most_threads(), cpu_quota())), 1)


def start_pool() -> None:
    """Before a `prange` is loaded from the cache, which could not find its symbols otherwise."""
    import numba

    try:
        numba.get_num_threads()
    except ValueError as problem:
        reason = " ".join(str(problem).split())
        raise OptionError(f"check NUMBA_THREADING_LAYER and NUMBA_NUM_THREADS: {reason}") from problem


def call_in_pool(threads: int, function: Callable[..., Any], *arguments: Any) -> bool:
    """Call a function whose `prange` is to take `threads`. False, with nothing done, if the pool cannot be had."""
    import numba

    if _Pool.lost or not _Pool.lock.acquire(blocking=False):
        return False
    try:
        previous = numba.get_num_threads()
        if previous == threads:
            function(*arguments)
            return True
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # the mask may have shrunk since planning
        try:
            function(*arguments)
        finally:
            numba.set_num_threads(previous)
        return True
    finally:
        _Pool.lock.release()


def describe() -> dict[str, Any]:
    """The settings that kernels run with in this process."""
    import numba

    start_pool()
    folder = cache_folder(host())
    return {
        "lanes": host().lanes,
        "threads": default_threads(),
        "threading_layer": numba.threading_layer(),
        "cache_folder": folder and str(folder),
    }
