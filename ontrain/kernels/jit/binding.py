"""How one loop serves every target, and can be imported without Numba.

A loop names things that only a target and a compiler can supply: `LANES`, `load`, its own helpers. Each of those is a
`Deferred`, a recipe that takes a target. Numba reads the names in a function as constants, so it is given a copy of
the loop in which they stand for what their recipes made. A helper's recipe binds the helper in turn.
"""

import dis
import functools
import zlib
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any

from ontrain.kernels.target import Target


class Deferred:
    """A value that exists only inside compiled code, once for each target."""

    def __init__(self, recipe: Callable[[Target], Any]) -> None:
        self.value_for = functools.cache(recipe)


def deferred(recipe: Callable[[Target], Any]) -> Any:
    """A `Deferred`, which a type checker lets a loop use as the value that it stands for."""
    return Deferred(recipe)


def bound(function: Callable[..., Any], target: Target) -> Callable[..., Any]:
    """A copy of `function` for Numba, with a value for each `Deferred` that it names."""

    def value(item: Any) -> Any:
        return item.value_for(target) if isinstance(item, Deferred) else item

    code, scope = function.__code__, function.__globals__
    values = {name: value(scope[name]) for name in ("__name__", *_globals_read(code)) if name in scope}
    cells = tuple(CellType(value(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(code, values, None, function.__defaults__, cells)
    # The linker knows a function by this name, and must not take another target's for it.
    copy.__qualname__ = f"{function.__qualname__}_{zlib.crc32(repr(target).encode()):08x}"
    return copy


def _globals_read(code: CodeType) -> Iterator[str]:
    for operation in dis.get_instructions(code):
        if operation.opname == "LOAD_GLOBAL":
            yield operation.argval
        elif isinstance(operation.argval, CodeType):
            yield from _globals_read(operation.argval)
