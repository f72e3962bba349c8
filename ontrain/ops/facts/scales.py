"""An operator's quantization rule: what it demands of the scales and zero points around it."""

from collections.abc import Mapping
from dataclasses import field
from enum import Enum, auto

from ontrain._startup import frozen


class RangeRule(Enum):
    """Which ranges an export may move."""

    FREE = auto()
    SHARED = auto()  # its kernel copies or compares codes, so an operand that has the result's range must keep to it
    FIXED_RESULT = auto()
    ALL_FIXED = auto()  # it depends on scales that cannot be observed from outside, or its codes are the very values


class Implied(Enum):
    """Where a result's range that starts at 0 stands for a ReLU, which the converter dropped."""

    NEVER = auto()
    IN_UINT8 = auto()  # and only if some operand can be negative
    BETWEEN_LAYERS = auto()  # and anywhere in uint8
    ALWAYS = auto()


@frozen
class Scales:
    ranges: RangeRule = RangeRule.FREE
    implied_relu: Implied = Implied.NEVER
    # By type, the scale and zero point (None for any) that LiteRT demands of the result.
    results: Mapping[str, tuple[float, int | None]] = field(default_factory=dict)
    result_span: tuple[float, float] | None = None  # what a fixed result's codes cover, in a file that is made anew
    rescales: bool = False  # its ranges may be shared, but in a new file its result gets a finer one
    symmetric_int16: bool = False  # LiteRT refuses an int16 tensor with a zero point
    symmetric_kernel: bool = False  # and, except in uint8, a kernel with one
    checks_bias_scale: bool = False  # with one scale, it refuses a bias off the product's; in uint8 every layer does
    shifts_int16: bool = False  # with scales that are powers of two, it shifts one operand instead of multiplying
    signed_hybrid: bool = False  # where the result is float, symmetric weights marked uint8 are read as int8
