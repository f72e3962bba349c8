"""Changing the type of values, or the grid that they lie on."""

from ontrain.graph.quantization import BIAS_TYPES
from ontrain.ops.common.elementwise import Elementwise
from ontrain.ops.facts import ALL_TYPES, BYTES, CODES, FLOATS, RangeRule, Result, Scales, Trait, Types, Versions
from ontrain.ops.node import Node
from ontrain.ops.registry import Unsupported, register


@register("CAST")
class Cast(Elementwise):
    scales = Scales(RangeRule.ALL_FIXED)
    traits = Trait.KEEPS_PROBABILITIES | Trait.CARRIES_PIXELS
    may_outgrow = True
    limits = "A narrower integer keeps the low bits. No gradient passes through an integer"

    def row(self, node: Node) -> str:
        dtype = node.output().dtype
        return "NOT_ZERO" if dtype == "bool" else "COPY" if dtype.startswith("float") else "TRUNCATE"

    def check_types(self, node: Node) -> None:
        """Any type may become any other."""


@register("QUANTIZE")
class Quantize(Unsupported):
    """It never runs: between real values it is an IDENTITY, as DEQUANTIZE is."""

    types = Types(
        result=Result.CONVERTED,
        other_results={
            **dict.fromkeys(FLOATS, FLOATS | CODES | {"int4"}),
            **dict.fromkeys(BYTES, CODES | {"int4", "int32"}),
            **dict.fromkeys(("int16", "int32"), frozenset({"int4", "int8", "int16", "int32"})),
        },
    )
    scales = Scales(RangeRule.SHARED)
    traits = Trait.CONVERTS | Trait.CARRIES_PIXELS | Trait.CARRIES_VARIANCE


@register("DEQUANTIZE")
class Dequantize(Unsupported):
    types = Types(
        ALL_TYPES.difference(BIAS_TYPES),
        Result.CONVERTED,
        other_results=dict.fromkeys(CODES | {"float16", "int4", *BIAS_TYPES}, FLOATS),
        only_as_codes=CODES,
    )
    versions = Versions(
        "1.13.1 1.14.0 1.15.0 2.2.0 2.7.0 2.18.0",
        {"int8": 2, "int16": 3, "float16": 3, "int4": 6},
        {5: lambda use: len(use.scales[0]) > 1},
    )
    traits = Trait.CONVERTS | Trait.CARRIES_VARIANCE


@register("DENSIFY")
class Densify(Unsupported):
    """Nor does this: the reader has made its operand dense."""

    traits = Trait.CONVERTS


@register("ROUND_TO_GRID")
class RoundToGrid(Elementwise):
    internal = True
