"""Arithmetic that reads like NumPy and emits vector instructions.

A formula is a plain function of `Lanes`. Calling it while a kernel compiles writes its instructions into that
kernel; calling it on NumPy arrays computes it, which is how constants are folded.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[..., "Lanes"]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        operands = (self.value, self.like(other).value)
        return Lanes(self.builder, getattr(self.builder, instruction)(*(operands[::-1] if reflected else operands)))

    return apply


def _comparison(symbol: str) -> Callable[..., Any]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return Lanes(self.builder, compare(symbol, self.value, self.like(other).value))

    return apply


class Lanes:
    """A vector of floats, or of truth values, in the code being generated."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def like(self, other: Any) -> "Lanes":
        if isinstance(other, Lanes):
            return other
        return Lanes(self.builder, self.builder.floats([float(np.float32(other))] * self.builder.lanes))

    def call(self, name: str, *others: Any) -> "Lanes":
        builder, operands = self.builder, [self.value, *(self.like(other).value for other in others)]
        return Lanes(builder, builder.call_named(f"llvm.{name}.v{builder.lanes}f32", builder.floats, *operands))

    __add__, __radd__ = _arithmetic("fadd"), _arithmetic("fadd", True)
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", True)
    __mul__, __rmul__ = _arithmetic("fmul"), _arithmetic("fmul", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", True)
    __and__, __or__ = _arithmetic("and_"), _arithmetic("or_")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def __neg__(self) -> "Lanes":
        return Lanes(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self.call("fabs")


def _or_numpy(twin: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def apply(*operands: Any) -> Any:
            model = next((operand for operand in operands if isinstance(operand, Lanes)), None)
            return twin(*operands) if model is None else emit(*map(model.like, operands))

        return apply

    return decorate


@_or_numpy(np.where)
def where(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    return Lanes(condition.builder, condition.builder.select(condition.value, chosen.value, otherwise.value))


sqrt = _or_numpy(np.sqrt)(lambda x: x.call("sqrt"))
floor = _or_numpy(np.floor)(lambda x: x.call("floor"))
multiply_add = _or_numpy(lambda a, b, c: a * b + c)(lambda a, b, c: a.call("fmuladd", b, c))


def at_least(x: Any, low: Any) -> Any:
    """A NaN in `x` passes through, here and in `at_most`."""
    return where(low > x, low, x)


def at_most(x: Any, high: Any) -> Any:
    return where(high < x, high, x)


def clip(x: Any, low: Any, high: Any) -> Any:
    return at_most(at_least(x, low), high)


def inside(y: Any, low: Any, high: Any, gradient: Any) -> Any:
    """The gradient of `clip`, from its result `y`."""
    return where((y > low) & (y < high), gradient, 0)


def sign(x: Any) -> Any:
    return where(x > 0, 1, where(x < 0, -1, x))


def truncate(x: Any) -> Any:
    return where(x < 0, -floor(-x), floor(x))


def _polynomial(x: Any, coefficients: list[float]) -> Any:
    """The constant term comes first."""
    total: Any = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _integers(x: Lanes, value: int) -> Any:
    return x.builder.integers([value] * x.builder.lanes)


_FRACTION_BITS, _EXPONENT_BIAS = 23, 127  # of a float32
_LN2_HIGH = 355 / 512  # few enough bits that its product with an exponent is exact
_LN2_LOW = math.log(2) - _LN2_HIGH


@_or_numpy(np.exp)
def exp(x: Lanes) -> Lanes:
    """exp(r) * 2**n, with |r| <= ln(2) / 2."""
    builder, rounder = x.builder, 1.5 * 2**_FRACTION_BITS
    bounded = clip(x, -87.0, 89.0)
    shifted = multiply_add(bounded, 1 / math.log(2), rounder)  # its low bits now hold n
    n = shifted - rounder
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, bounded))
    # 2**(n - 1) and a doubled series, because 2**128 is no float although the result may be one.
    biased = builder.add(builder.bitcast(shifted.value, builder.integers), _integers(x, _EXPONENT_BIAS - 1))
    half_power = Lanes(builder, builder.bitcast(builder.shl(biased, _integers(x, _FRACTION_BITS)), builder.floats))
    return _polynomial(r, [2 / math.factorial(k) for k in range(8)]) * half_power


@_or_numpy(np.log)
def log(x: Lanes) -> Lanes:
    """n ln(2) + 2 artanh((m - 1) / (m + 1)), with x = m * 2**n and m between sqrt(1/2) and sqrt(2)."""
    builder, shift = x.builder, _integers(x, _FRACTION_BITS)
    bits = builder.bitcast(x.value, builder.integers)
    exponent = builder.ashr(builder.sub(bits, _integers(x, int(np.float32(0.5**0.5).view(np.int32)))), shift)
    m = Lanes(builder, builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), builder.floats))
    n = Lanes(builder, builder.sitofp(exponent, builder.floats))
    s = (m - 1) / (m + 1)
    result = multiply_add(
        n, _LN2_HIGH, multiply_add(n, _LN2_LOW, s * _polynomial(s * s, [2, 2 / 3, 2 / 5, 2 / 7, 2 / 9]))
    )
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, -math.inf, math.nan))


_PI_PARTS = (3.140625, 1015 / 2**20, math.pi - 3.140625 - 1015 / 2**20)  # the first two have few bits, as _LN2_HIGH


def _wave(x: Any, phase: float) -> Any:
    """sin(x + phase * pi), as that of what is left after whole half turns, which decide the sign."""
    turns = floor(multiply_add(x, 1 / math.pi, phase + 0.5))
    for part in _PI_PARTS:
        x = multiply_add(turns - phase, -part, x)
    x = clip(x, -2.0, 2.0)  # so that a huge angle gives nothing huge
    sine = x * _polynomial(x * x, [(-1) ** k / math.factorial(2 * k + 1) for k in range(7)])
    return where(floor(turns * 0.5) * 2 == turns, sine, -sine)


sin = _or_numpy(np.sin)(lambda x: _wave(x, 0.0))
cos = _or_numpy(np.cos)(lambda x: _wave(x, 0.5))


def expm1(x: Any) -> Any:
    return where(abs(x) < 0.25, x * _polynomial(x, [1 / math.factorial(k) for k in range(1, 8)]), exp(x) - 1)


def log1p(x: Any) -> Any:
    return where(abs(x) < 0.03, x * _polynomial(x, [1, -1 / 2, 1 / 3, -1 / 4, 1 / 5]), log(1 + x))


def logistic(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def softplus(x: Any) -> Any:
    return at_least(x, 0) + log1p(exp(-abs(x)))


def tanh(x: Any) -> Any:
    grown = expm1(2 * clip(x, -10, 10))
    return grown / (grown + 2)


def normal_cdf(x: Any) -> Any:
    """Through Abramowitz and Stegun's formula 7.1.26 for erf, which is within 1.5e-7."""
    t = 1 / multiply_add(abs(x), 0.3275911 / math.sqrt(2), 1)
    series = _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    tail = 0.5 * t * series * exp(-0.5 * x * x)
    return where(x < 0, tail, 1 - tail)


@_or_numpy(np.power)
def power(x: Lanes, y: Lanes) -> Lanes:
    magnitude = exp(y * log(abs(x)))
    signed = where(floor(y) != y, math.nan, where(floor(y * 0.5) * 2 == y, magnitude, -magnitude))
    return where(y == 0, 1, where(x < 0, signed, magnitude))
