"""Turning Python loops into machine code, with every Numba flag stated in one place."""

import functools
import logging
import os
import threading
import typing
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core import config, event
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

from ontrain.errors import OptionError
from ontrain.kernels.arguments import Arguments, Row, Work
from ontrain.kernels.jit import cache
from ontrain.kernels.target import Target

_log = logging.getLogger("ontrain")

# No fast-math: NaN and infinity keep their meaning, and kernels ask for each fused multiply-add themselves.
_FLAGS: dict[str, Any] = {"error_model": "numpy", "fastmath": False, "boundscheck": False, "_nrt": False}
_INNER = {**_FLAGS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that another thread is inside
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into the kernels that call it."""
    return numba.njit(**_INNER, forceinline=True)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A helper that is large enough to stay a call."""
    return numba.njit(**_INNER)(function)


prange = numba.prange


def njit(**options: Any) -> Any:
    return numba.njit(**{**_INNER, "_nrt": True}, **options)


def threaded(function: Callable[..., Any]) -> Any:
    """A function whose `prange` spreads over Numba's threads."""
    return numba.njit(**{**_INNER, "_nrt": True}, parallel=True)(function)


@functools.cache
def _announce() -> None:
    _log.info("compiling the kernels that this model needs; they are kept, so that later runs start at once")


class _Announcer(event.Listener):
    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


def compile_function(function: Callable[..., Any], *parameters: Any) -> Any:
    """`function` as a C function that returns nothing, from the cache if it is there."""
    if config.DISABLE_JIT:
        raise OptionError("NUMBA_DISABLE_JIT is set, but ontrain's kernels exist only as compiled code: unset it")
    with _lock, global_compiler_lock, event.install_listener("numba:run_pass", _Announcer()):
        compiled: Any = CFunc(function, (parameters, types.void), locals={}, options=dict(_FLAGS))
        compiled._cache = cache.Entry(function, parameters)
        compiled.compile()
        return compiled


class Kernel:
    """A loop `function(arguments, work)` that the runner can call. Each variant compiles when it is first needed."""

    def __init__(self, function: Callable[[Any, Work], None]) -> None:
        self.function = function
        self.name = function.__name__
        self._holder = next(iter(typing.get_type_hints(function).values()))
        self._variants: dict[Any, Any] = {}

    def compiled(self, arguments: Arguments, target: Target) -> Any:
        assert type(arguments) is self._holder
        statics = arguments.statics()
        if statics not in self._variants:
            variant = compile_function(self.function, Row(self._holder, statics), Row(Work))
            self._variants.setdefault(statics, variant)
        return self._variants[statics]


kernel = Kernel
