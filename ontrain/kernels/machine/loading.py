"""The addresses of variants in this process. An address stays good for the life of the process."""

import ctypes
import functools
import itertools
import os
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.machine.cache import Code, Entry

_CLOSE_ON_EXEC = 1

_addresses: dict[Variant, int] = {}
_copies = itertools.count(1)
_seconds_compiling = 0.0

_lock = threading.RLock()


def _renew_lock() -> None:
    """The thread that holds it is not in a forked child, which compiles for itself what was not yet kept."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def addresses(variants: Sequence[Variant]) -> list[int]:
    """Those that the cache lacks are compiled side by side, so ask for many at once."""
    if missing := [variant for variant in dict.fromkeys(variants) if variant not in _addresses]:
        with _lock:
            for entry, code in machine_code(variant for variant in missing if variant not in _addresses).items():
                _addresses[entry.variant] = load(entry.symbol, code)
    return [_addresses[variant] for variant in variants]


def c_function(variant: Variant, *parameters: Any) -> Any:
    """ctypes releases the GIL for a call."""
    return ctypes.CFUNCTYPE(None, *parameters)(*addresses([variant]))


def machine_code(variants: Iterable[Variant], root: str | None = None) -> dict[Entry, Code]:
    """For any target. What had to be compiled is then in the cache, which `root` can move."""
    global _seconds_compiling
    with _lock:
        entries = (Entry(variant, root) for variant in dict.fromkeys(variants))
        found = {entry: entry.load() for entry in entries}
        codes = {entry: code for entry, code in found.items() if code}
        if len(codes) == len(found) and all(code.library for code in codes.values()):
            return codes
        from ontrain.kernels.machine import building

        began = time.perf_counter()
        try:
            for entry, code in codes.items():
                if not code.library and (code := building.linked(entry, code)).library:
                    codes[entry] = code
                    entry.save(code)
            lacking = [entry for entry in found if entry not in codes]
            return codes | dict(zip(lacking, building.build(lacking) if lacking else [], strict=True))
        finally:
            _seconds_compiling += time.perf_counter() - began


def clock_without_compiling() -> float:
    """Seconds, on a clock that stands still while kernels compile."""
    return time.perf_counter() - _seconds_compiling


def load(symbol: str, code: Code) -> int:
    """The address of a new copy of the code."""
    if code.library:
        try:
            return ctypes.cast(_mapped(code.library)[symbol], ctypes.c_void_p).value or 0
        except (OSError, AttributeError) as problem:
            from ontrain.kernels.machine import building

            building.say_that_llvm_loads(f"the system refuses to load them as libraries ({problem})")
    from ontrain.kernels.machine import unlinked

    return unlinked.address_in(code.object_file, symbol)


def _mapped(library: bytes) -> ctypes.CDLL:
    """From a copy in memory: the cache may forbid execution, and a file that is overwritten would end the process."""
    descriptor = _c_library().memfd_create(b"ontrain", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(descriptor, "wb") as file:
        file.write(library)
        file.flush()
        # The system knows a library by its path, and descriptors are used again, so each path is spelled differently.
        spelling = f"{next(_copies):b}".replace("1", "./").replace("0", "/")
        return ctypes.CDLL(f"/proc/self/fd/{spelling}{descriptor}")


@functools.cache
def _c_library() -> ctypes.CDLL:
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)  # kernels call it, and an application that embeds Python may hide it
    return ctypes.CDLL(None, use_errno=True)
