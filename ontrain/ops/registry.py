"""The table in which each operator enters itself, and questions about any kind of operator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from ontrain.graph import Operator
from ontrain.ops.facts import Trait
from ontrain.ops.op import Op

_Family = TypeVar("_Family", bound=type[Op])


class Unsupported(Op):
    """An operator that cannot run. A file that is cut before it is still exported, so its facts count."""

    cause = ""  # for the error, where there is more to say than its name


OPS: dict[str, Op] = {}  # those that run
_UNSUPPORTED: dict[str, Op] = {}  # apart, so that one can be made to run by adding a file
_UNKNOWN = Unsupported()


def register(*kinds: str, **facts: Any) -> Callable[[_Family], _Family]:
    """Enter a class for these kinds. `facts` replace its own, for a family whose members differ in a few."""

    def enter(family: _Family) -> _Family:
        table = _UNSUPPORTED if issubclass(family, Unsupported) else OPS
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
    for op in map(OPS.__getitem__, kinds.split()):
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
