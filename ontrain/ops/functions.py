"""Elementwise functions of one operand."""

from ontrain.ops.common.elementwise import Elementwise
from ontrain.ops.facts import BYTES, CODES, FLOATS, Result, Trait, Types
from ontrain.ops.registry import integer_forms, register


@register("ABS")
class Absolute(Elementwise):
    types = Types(FLOATS | {"int8", "int16", "int32"}, only_as_codes=BYTES)


@register("NEG")
class Negative(Elementwise):
    types = Types(FLOATS | {"int8", "int16", "int32", "int64"}, Result.INHERITED)


@register("SIGN")
class Sign(Elementwise):
    types = Types({"float32", "float64", "int32"})
    traits = Trait.JUMPS


@register("CEIL", "FLOOR", "ROUND")
class Rounding(Elementwise):
    types = Types(FLOATS, Result.INHERITED)
    traits = Trait.JUMPS


@register("SQUARE")
class Square(Elementwise):
    types = Types(FLOATS)
    may_outgrow = True


@register("SIN", "COS")
class Wave(Elementwise):
    types = Types(FLOATS)
    limits = "To float32's precision for angles of up to about 100,000"


@register("SWISH", "GATED_SWISH")
class Swish(Elementwise):
    """x * logistic(x), and that times another tensor, as `passes/fuse.py` joins them."""

    internal = True


@register("EXP")
class Exponential(Elementwise):
    types = Types(FLOATS | {"int8", "int16"}, Result.INHERITED, only_as_codes=CODES)


@register("LOG", "RSQRT")
class OfPositives(Elementwise):
    types = Types(FLOATS | {"int8", "int16"}, only_as_codes=CODES)
    traits = Trait.NEEDS_POSITIVES | Trait.STEEP_AT_ZERO


@register("SQRT")
class Root(OfPositives):
    traits = Trait.NEEDS_POSITIVES | Trait.CARRIES_VARIANCE
    fuses_clamp = False  # its gradient divides by its result


integer_forms("ABS", (2, "2.4.0"), (3, "2.5.0"))
integer_forms("RSQRT", (2, "2.5.0"))
integer_forms("EXP", (2, "2.12.0"), (2, "2.12.0"))
