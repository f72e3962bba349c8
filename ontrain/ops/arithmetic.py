"""Elementwise arithmetic on two or more operands."""

import functools

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.common.elementwise import Elementwise
from ontrain.ops.facts import (
    BYTES,
    CODES,
    FLOATS,
    INDICES,
    Fused,
    Implied,
    RangeRule,
    Result,
    Scales,
    Trait,
    Types,
    Usage,
    Versions,
    Weights,
)
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, known
from ontrain.ops.registry import integer_forms, register

_NUMBERS = FLOATS | CODES | INDICES


def _multiplies_int16(use: Usage) -> bool:
    return use.types[0] == "int16" and not use.options.get("pot_scale_int16", True)


def _enlarges_codes(use: Usage) -> bool:
    first, second, result = use.scales
    return all(map(len, use.scales)) and float(first[0]) * float(second[0]) >= result[0] > 0


class _Arithmetic(Elementwise):
    activation = Fused.ONLY_CLAMPS
    may_outgrow = True


@register("ADD")
class Addition(_Arithmetic):
    types = Types(_NUMBERS, Result.INHERITED, only_as_codes=BYTES)
    weights = Weights(operand_role="offset", carries_bias=True)
    scales = Scales(implied_relu=Implied.IN_UINT8, symmetric_int16=True, shifts_int16=True)
    versions = Versions("1.5.0 1.14.0 2.4.0", {"int8": 2}, {3: _multiplies_int16})
    traits = Trait.KEEPS_SIGNS | Trait.CARRIES_VARIANCE


@register("SUB")
class Subtraction(_Arithmetic):
    types = Types(_NUMBERS, Result.INHERITED, only_as_codes=CODES)
    weights = Weights(operand_role="offset")
    scales = Scales(symmetric_int16=True, shifts_int16=True)
    versions = Versions("1.6.0 1.14.0 2.3.0 2.4.0 2.4.0", {"int8": 2}, {5: _multiplies_int16})


@register("MUL")
class Multiplication(_Arithmetic):
    types = Types(_NUMBERS | {"uint32"}, other_results={"int16": BYTES}, only_as_codes=BYTES)
    weights = Weights(operand_role="scale")
    scales = Scales(symmetric_int16=True)
    versions = Versions("1.5.0 1.14.0 1.15.0 2.3.0", {"int8": 2, "int16": 4}, {3: _enlarges_codes})
    traits = Trait.KEEPS_SIGNS


@register("DIV")
class Division(_Arithmetic):
    types = Types(FLOATS | CODES | {"int32"}, Result.INHERITED)
    weights = Weights(operand_role="scale")
    versions = Versions("1.6.0 2.3.0", features={2: lambda use: use.rank > 4})
    traits = Trait.KEEPS_SIGNS | Trait.STEEP_AT_ZERO
    divisor_slot = 1

    def row(self, node: Node) -> str:
        return "DIV" if node.output().dtype == "float32" else "TRUNCATED_DIV"


@register("FLOOR_DIV")
class FloorDivision(Elementwise):
    types = Types({"float32", "int8", "int16", "int32"}, Result.INHERITED)
    may_outgrow = True
    divisor_slot = 1


@register("FLOOR_MOD")
class Remainder(Elementwise):
    types = Types({"float32", "int8", "int16", "int32", "int64"}, Result.INHERITED)
    divisor_slot = 1


@register("POW")
class Power(Elementwise):
    types = Types({"float32", "int32"}, Result.INHERITED)
    traits = Trait.NEEDS_POSITIVES
    may_outgrow = True


@register("SQUARED_DIFFERENCE")
class SquaredDifference(Elementwise):
    types = Types(FLOATS | {"int8", "int32"}, Result.INHERITED, only_as_codes=CODES)
    may_outgrow = True


class _Bound(Elementwise):
    types = Types(_NUMBERS, Result.INHERITED)
    scales = Scales(RangeRule.SHARED)
    options_table = "MaximumMinimumOptions"
    traits = Trait.CLAMPS | Trait.KEEPS_PROBABILITIES | Trait.KEEPS_SIGNS


@register("MAXIMUM")
class Maximum(_Bound):
    traits = _Bound.traits | Trait.CARRIES_VARIANCE

    def exact_extremes(self, low: int, high: int) -> tuple[int, int]:
        return 0, high


@register("MINIMUM")
class Minimum(_Bound):
    def exact_extremes(self, low: int, high: int) -> tuple[int, int]:
        return low, 0


@register("ADD_N")
class AddN(Op):
    operands = (1, 4096)
    types = Types({"float32", "int32"}, Result.INHERITED)

    def shapes(self, node: Node) -> list[Shape]:
        if len(shapes := set(map(node.shape, range(len(node.operator.inputs))))) > 1:
            raise node.malformed(f"its inputs must have one shape, but have {sorted(map(list, shapes))}")
        node.same_type(*node.slots)
        return [node.shape(0)]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return (values := known(node)) and [np.sum(values, axis=0)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        return [functools.reduce(lambda a, b: add("ADD", a, b, dtype=node.output().dtype), node.operator.inputs)]


integer_forms("ADD", (2, "1.14.0"), (3, "2.4.0"))
integer_forms("SUB", (2, "1.14.0"), (5, "2.4.0"))
integer_forms("MAXIMUM MINIMUM", (2, "1.14.0"), (4, "2.3.0"))
integer_forms("SQUARED_DIFFERENCE", (2, "2.5.0"))
