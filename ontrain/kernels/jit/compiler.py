"""The decorators that mark loops, and every Numba flag. A loop compiles when a variant of it is first needed."""

import functools
import logging
import os
import pkgutil
import threading
import typing
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ontrain.kernels.arguments import Arguments, Row, Statics, Work
from ontrain.kernels.jit import cache
from ontrain.kernels.jit.binding import Deferred, bound, deferred
from ontrain.kernels.target import Target

_log = logging.getLogger("ontrain")

# No fast-math: NaN and infinity keep their meaning, and kernels ask for each fused multiply-add themselves.
_FLAGS = {"error_model": "numpy", "fastmath": False, "boundscheck": False}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # only compiled code calls a helper

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that another thread is inside
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _numba() -> Any:
    import numba

    return numba


class _Routine(Deferred):
    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        self.function = function
        self.flags = {**_FLAGS, **options, "_nrt": options.get("parallel", False)}  # only `prange` allocates
        super().__init__(lambda target: _numba().njit(**self.flags, **_NO_WRAPPERS)(bound(function, target)))


def njit(**options: bool) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with this project's flags, put off until the target is known."""
    return lambda function: _Routine(function, **options)


inline = njit(forceinline=True)  # a helper that is compiled into the kernels that call it
subroutine = njit()  # a helper that is large enough to stay a call
prange = deferred(lambda _: _numba().prange)


class Compiled(NamedTuple):
    """A C function that returns nothing."""

    address: int
    was_cached: bool


def compile_function(function: Any, parameters: Sequence[Any], target: Target) -> Compiled:
    """A plain or `njit` function, from the cache if it is there. A parameter is a `Row` or a kind of `instructions`."""
    routine = function if isinstance(function, _Routine) else _Routine(function)
    target = target.without_caches()
    with _lock:
        from ontrain.kernels.jit import lowering, numba_private

        numba_private.check_enabled()
        signature = [lowering.numba_type(kind, target) for kind in parameters]
        entry = cache.Entry(routine.function, [kind.name for kind in signature], target)
        code = entry.load(numba_private.from_bytes)
        was_cached = code is not None
        if not was_cached:
            _announce()
            code = numba_private.compile_c_function(bound(routine.function, target), signature, routine.flags)
            entry.save(numba_private.to_bytes(code))
        return Compiled(numba_private.address_of(code), was_cached)


@functools.cache
def _announce() -> None:
    _log.info("compiling the kernels that this model needs; they are kept, so that later runs start at once")


class Kernel:
    """A serial loop `function(arguments, work)` over one part of a call's work, which the runner can call.

    Its `path`, the statics of its arguments and a target are plain data, and name one variant in any process.
    """

    def __init__(self, function: Callable[[Any, Work], None]) -> None:
        self.function, self.name, self.path = function, function.__name__, f"{function.__module__}:{function.__name__}"
        self.takes: type[Arguments] = next(iter(typing.get_type_hints(function).values()))
        self._variants: dict[tuple[Statics, Target], Compiled] = {}

    def compiled(self, statics: Statics, target: Target) -> Compiled:
        if (statics, target) not in self._variants:
            variant = compile_function(self.function, (Row(self.takes, statics), Row(Work)), target)
            self._variants.setdefault((statics, target), variant)
        return self._variants[statics, target]


def kernel(function: Callable[[Any, Work], None]) -> Kernel:
    """Mark a loop at the top level of a module as a kernel. Its first annotation names its `Arguments`."""
    return Kernel(function)


@functools.cache
def find_kernel(path: str) -> Kernel:
    return pkgutil.resolve_name(path)
