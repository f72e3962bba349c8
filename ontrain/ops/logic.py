"""Comparisons, logic, and choosing by a truth value."""

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.common.elementwise import Elementwise
from ontrain.ops.facts import ALL_TYPES, BYTES, CODES, FLOATS, INDICES, RangeRule, Result, Scales, Trait, Types
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, known
from ontrain.ops.registry import register

_CHOICE = Types(ALL_TYPES, Result.INHERITED, value_slots=(1, 2))


def _check_choice(node: Node) -> None:
    if node.input(0).dtype != "bool":
        raise node.malformed(f"its condition is {node.input(0).dtype}, not bool")
    node.same_type(1, 2)


class _Comparison(Elementwise):
    def exact_extremes(self, low: int, high: int) -> tuple[int, int]:
        return 0, 0


@register("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
class Ordering(_Comparison):
    types = Types(FLOATS | CODES | INDICES, Result.BOOL, only_as_codes=BYTES)
    traits = Trait.JUMPS


@register("EQUAL", "NOT_EQUAL")
class Equality(_Comparison):
    types = Types(FLOATS | CODES | INDICES | {"bool", "int4"}, Result.BOOL, only_as_codes=BYTES)


@register("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT")
class Logic(Elementwise):
    types = Types({"bool"})


@register("SELECT_V2")
class SelectV2(Elementwise):
    types = _CHOICE
    scales = Scales(RangeRule.SHARED)

    def check_types(self, node: Node) -> None:
        _check_choice(node)


@register("SELECT")
class Select(Op):
    operands = (3, 3)
    types = _CHOICE
    scales = Scales(RangeRule.SHARED)

    def _condition(self, node: Node) -> Shape:
        """A vector chooses along the first axis."""
        condition, rank = node.shape(0), len(node.shape(1))
        return condition + (1,) * (rank - 1) if len(condition) == 1 else condition

    def shapes(self, node: Node) -> list[Shape]:
        _check_choice(node)
        return [node.broadcast(self._condition(node), node.shape(1), node.shape(2))]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return (values := known(node)) and [np.where(values[0].reshape(self._condition(node)), *values[1:])]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        condition, *choices = node.operator.inputs
        condition = add("RESHAPE", condition, np.array(self._condition(node), np.int32), dtype="bool")
        return [add("SELECT_V2", condition, *choices, dtype=node.output().dtype)]
