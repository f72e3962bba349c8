"""The decorators that mark loops, every Numba flag, and `Variant`, which names a loop's machine code."""

import functools
import pkgutil
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

from ontrain.kernels.arguments import Arguments, Row, Statics, Work
from ontrain.kernels.jit.binding import Deferred, bound, deferred
from ontrain.kernels.target import Target

# No fast-math: NaN and infinity keep their meaning, and kernels ask for each fused multiply-add themselves.
_FLAGS = {"error_model": "numpy", "fastmath": False, "boundscheck": False, "debug": False}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # Python enters through `machine/codegen.py`'s


def _numba() -> Any:
    import numba

    return numba


class Routine(Deferred):
    """A function whose value for a target is Numba's dispatcher."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        self.function, self.is_parallel = function, options.get("parallel", False)
        self.name, self.path = function.__name__, f"{function.__module__}:{function.__name__}"
        flags = {**_FLAGS, **_NO_WRAPPERS, **options, "_nrt": False}
        super().__init__(lambda target: _numba().njit(**flags)(bound(function, target)))


def njit(**options: bool) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with this project's flags, put off until the target is known."""
    return lambda function: Routine(function, **options)


inline = njit(forceinline=True)  # a helper that is compiled into the kernels that call it
subroutine = njit()  # a helper that is large enough to stay a call, or a function that is entered from outside
prange = deferred(lambda _: _numba().prange)


class Variant(NamedTuple):
    """A routine as a C function that returns nothing. A parameter is a `Row`, or a kind of `instructions`.

    A parallel routine takes the address of a pool of threads before its own parameters.
    """

    routine: Routine
    parameters: tuple[Any, ...]
    target: Target

    @classmethod
    def of(cls, routine: Routine, parameters: tuple[Any, ...], target: Target) -> "Variant":
        return cls(routine, parameters, target.without_caches())


class Kernel(Routine):
    """A serial loop `function(arguments, work)` over one part of a call's work, which the runner can call.

    Its `path`, the statics of its arguments and a target are plain data, and name one variant in any process.
    """

    @functools.cached_property
    def takes(self) -> type[Arguments]:
        return next(iter(typing.get_type_hints(self.function).values()))

    def variant(self, statics: Statics, target: Target) -> Variant:
        return Variant.of(self, (Row(self.takes, statics), Row(Work)), target)


def kernel(function: Callable[[Any, Work], None]) -> Kernel:
    """Mark a loop at the top level of a module as a kernel. Its first annotation names its `Arguments`."""
    return Kernel(function)


@functools.cache
def find_kernel(path: str) -> Kernel:
    return pkgutil.resolve_name(path)
