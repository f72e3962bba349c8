"""The table in which each operator enters itself, and questions about any kind of operator."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ontrain.graph import Operator
from ontrain.ops.facts import Trait
from ontrain.ops.op import Op

_Family = TypeVar("_Family", bound=type[Op])


class Unsupported(Op):
    """An operator that cannot run. A file that is cut before it is still exported, so its facts count."""

    cause = ""  # for the error, where there is more to say than its name


# The files that most models need. The others would cost every process 1.5 MiB, so they wait until one is missed.
_USUAL = "activations arithmetic conversions convolution dense depthwise padding pooling reductions reshape softmax"


@functools.cache
def _usual_kinds() -> frozenset[str]:
    modules = {importlib.import_module(f"{__package__}.{name}").__name__ for name in _USUAL.split()}
    return frozenset(kind for kind, op in RUNNABLE.copy().items() if type(op).__module__ in modules)


@functools.cache
def _all_runnable() -> dict[str, Op]:
    """Each family registers itself on import, so a new file needs no entry anywhere."""
    for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    return RUNNABLE


class _Ops(Mapping[str, Op]):
    """Those that run."""

    def __getitem__(self, kind: str) -> Op:
        return (RUNNABLE if kind in _usual_kinds() else _all_runnable())[kind]

    def __iter__(self) -> Iterator[str]:
        return iter(_all_runnable())

    def __len__(self) -> int:
        return len(_all_runnable())


OPS = _Ops()
RUNNABLE: dict[str, Op] = {}  # of the files that have been imported so far
_UNSUPPORTED: dict[str, Op] = {}  # apart, so that one can be made to run by adding a file
_UNKNOWN = Unsupported()


def register(*kinds: str, **facts: Any) -> Callable[[_Family], _Family]:
    """Enter a class for these kinds. `facts` replace its own, for a family whose members differ in a few."""

    def enter(family: _Family) -> _Family:
        table = _UNSUPPORTED if issubclass(family, Unsupported) else RUNNABLE
        if unknown := [name for name in facts if not hasattr(family, name)]:
            raise TypeError(f"{family.__name__} has no fact {unknown[0]!r}")
        for kind in kinds:
            if kind in table:
                raise ValueError(f"{kind} is registered twice")
            table[kind] = family()
            vars(table[kind]).update(facts)
        return family

    return enter


def integer_forms(kinds: str, int8: tuple[int, str], int16: tuple[int, str] | None = None, **scales: Any) -> None:
    """Let an export of a float file give these kinds, apart by spaces, codes to compute on.

    Each type has the operator's version for it, and the release that first ran that. `scales` replace facts of theirs.
    """
    for op in map(RUNNABLE.__getitem__, kinds.split()):
        op.scales = replace(op.scales, **scales)
        for dtype, form in (("int16", int16), ("int8", int8)):
            op.versions = op.versions.with_type(dtype, *form) if form else op.versions


def op_of(kind: str) -> Op:
    """For any kind at all: one that nothing is known of has every default."""
    return OPS.get(kind) or _UNSUPPORTED.get(kind, _UNKNOWN)


def has(operator: Operator, traits: Trait) -> bool:
    """Whether it has any of these traits."""
    return bool(op_of(operator.kind).traits & traits)


def having(traits: Trait) -> Callable[[Operator], bool]:
    """For a walk that goes through the operators with any of these traits."""
    return lambda operator: has(operator, traits)
