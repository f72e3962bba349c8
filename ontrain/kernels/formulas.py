"""Elementwise arithmetic: one row for each operator, with its value and its gradient for each operand.

A formula names what it reads: the operands `a`, `b` and `c`, the result `y`, the result's gradient `dy`, and a
number `alpha`. Only what a gradient names is kept for the backward pass. Truth values are 0 and 1.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from ontrain.kernels.jit.lanes import (
    at_least,
    at_most,
    clip,
    cos,
    exp,
    expm1,
    floor,
    log,
    logistic,
    normal_cdf,
    power,
    sign,
    sin,
    sqrt,
    tanh,
    truncate,
    where,
)

Formula = Callable[..., Any]
_TANH_GELU = 2 * math.sqrt(2 / math.pi)


def _same(dy: Any) -> Any:
    return dy


def _swish_slope(a: Any) -> Any:
    gate = logistic(a)
    return gate * (1 + a * (1 - gate))


def _tanh_gelu_gate(a: Any) -> Any:
    return logistic(_TANH_GELU * a * (1 + 0.044715 * a * a))


def _tanh_gelu_slope(a: Any) -> Any:
    gate = _tanh_gelu_gate(a)
    return gate + a * gate * (1 - gate) * _TANH_GELU * (1 + 3 * 0.044715 * a * a)


def _round_to_even(a: Any) -> Any:
    up = floor(a + 0.5)
    return where((up - a == 0.5) & (floor(up * 0.5) * 2 != up), up - 1, up)


def _round_to_grid(a: Any, b: Any, c: Any, alpha: Any) -> Any:
    """To the nearest of alpha + 1 even values from about -c to about b, of which 0 is one.

    A range with no width has yet to see any values, and lets them pass.
    """
    depth = at_least(c, 0)
    step = at_least((at_least(b, 0) + depth) / alpha, 1e-12)
    lowest = -floor(depth / step + 0.5)
    return where(b + c == 0, a, clip(floor(a / step + 0.5), lowest, lowest + alpha) * step)


def _truth(test: Callable[[Any, Any], Any]) -> tuple[Formula, None, None]:
    return lambda a, b: where(test(a, b), 1, 0), None, None


# None: no gradient flows to that operand. A tie in MAXIMUM or MINIMUM goes to the first operand.
# A root has no slope at 0, and passes on none: the distance of two equal points is at its least.
RULES: dict[str, tuple[Any, ...]] = {
    "ADD": (lambda a, b: a + b, _same, _same),
    "SUB": (lambda a, b: a - b, _same, lambda dy: -dy),
    "MUL": (lambda a, b: a * b, lambda dy, b: dy * b, lambda dy, a: dy * a),
    "DIV": (lambda a, b: a / b, lambda dy, b: dy / b, lambda dy, a, b: -(dy / b) * (a / b)),
    "POW": (
        lambda a, b: power(a, b),
        lambda dy, a, b: where((b == 0) | ((a == 0) & (b < 1)), 0, dy * b * power(a, b - 1)),
        lambda dy, a, b: where(a > 0, dy * power(a, b) * log(a), 0),
    ),
    "SQUARED_DIFFERENCE": (
        lambda a, b: (a - b) * (a - b),
        lambda dy, a, b: 2 * dy * (a - b),
        lambda dy, a, b: 2 * dy * (b - a),
    ),
    "MAXIMUM": (
        lambda a, b: at_least(a, b),
        lambda dy, a, b: where(a >= b, dy, 0),
        lambda dy, a, b: where(a < b, dy, 0),
    ),
    "MINIMUM": (
        lambda a, b: at_most(a, b),
        lambda dy, a, b: where(a <= b, dy, 0),
        lambda dy, a, b: where(a > b, dy, 0),
    ),
    "GATED_SWISH": (
        lambda a, b: a * logistic(a) * b,
        lambda dy, a, b: dy * b * _swish_slope(a),
        lambda dy, a: dy * a * logistic(a),
    ),
    "PRELU": (
        lambda a, b: where(a > 0, a, a * b),
        lambda dy, a, b: where(a > 0, dy, dy * b),
        lambda dy, a: dy * at_most(a, 0),
    ),
    "FLOOR_DIV": (lambda a, b: floor(a / b), None, None),
    "FLOOR_MOD": (lambda a, b: a - floor(a / b) * b, _same, lambda dy, a, b: -dy * floor(a / b)),
    "COPY": (lambda a: a, _same),
    "SCALE": (lambda a, alpha: a * alpha, lambda dy, alpha: dy * alpha),
    "NEG": (lambda a: -a, lambda dy: -dy),
    "ABS": (lambda a: abs(a), lambda dy, a: dy * sign(a)),
    "SQUARE": (lambda a: a * a, lambda dy, a: 2 * dy * a),
    "SQRT": (lambda a: sqrt(a), lambda dy, y: where(y == 0, 0, 0.5 * dy / y)),
    "RSQRT": (lambda a: 1 / sqrt(a), lambda dy, y: -0.5 * dy * y * y * y),
    "EXP": (lambda a: exp(a), lambda dy, y: dy * y),
    "LOG": (lambda a: log(a), lambda dy, a: dy / a),
    "SIN": (lambda a: sin(a), lambda dy, a: dy * cos(a)),
    "COS": (lambda a: cos(a), lambda dy, a: -dy * sin(a)),
    "LOGISTIC": (lambda a: logistic(a), lambda dy, y: dy * y * (1 - y)),
    "SWISH": (lambda a: a * logistic(a), lambda dy, a: dy * _swish_slope(a)),
    "TANH": (lambda a: tanh(a), lambda dy, y: dy * (1 - y * y)),
    "HARD_SWISH": (
        lambda a: a * clip(a * (1 / 6) + 0.5, 0, 1),
        lambda dy, a: where(a <= -3, 0, where(a < 3, dy * (a * (1 / 3) + 0.5), dy)),
    ),
    "LEAKY_RELU": (lambda a, alpha: where(a > 0, a, a * alpha), lambda dy, a, alpha: where(a > 0, dy, dy * alpha)),
    "ELU": (lambda a: where(a > 0, a, expm1(a)), lambda dy, y: where(y > 0, dy, dy * (y + 1))),
    "GELU": (
        lambda a: a * normal_cdf(a),
        lambda dy, a: dy * (normal_cdf(a) + a * exp(-0.5 * a * a) * (2 * math.pi) ** -0.5),
    ),
    "TANH_GELU": (lambda a: a * _tanh_gelu_gate(a), lambda dy, a: dy * _tanh_gelu_slope(a)),
    "FLOOR": (lambda a: floor(a), None),
    "CEIL": (lambda a: -floor(-a), None),
    "ROUND": (_round_to_even, None),
    "SIGN": (lambda a: sign(a), None),
    "TRUNCATE": (lambda a: truncate(a), None),
    "TRUNCATED_DIV": (lambda a, b: truncate(a / b), None, None),
    "NOT_ZERO": (lambda a: where(a != 0, 1, 0), None),
    "LOGICAL_NOT": (lambda a: 1 - a, None),
    "LOGICAL_AND": (lambda a, b: a * b, None, None),
    "LOGICAL_OR": (lambda a, b: at_least(a, b), None, None),
    "LESS": _truth(lambda a, b: a < b),
    "LESS_EQUAL": _truth(lambda a, b: a <= b),
    "GREATER": _truth(lambda a, b: a > b),
    "GREATER_EQUAL": _truth(lambda a, b: a >= b),
    "EQUAL": _truth(lambda a, b: a == b),
    "NOT_EQUAL": _truth(lambda a, b: a != b),
    "SELECT_V2": (
        lambda a, b, c: where(a != 0, b, c),
        None,
        lambda dy, a: where(a != 0, dy, 0),
        lambda dy, a: where(a != 0, 0, dy),
    ),
    "ROUND_TO_GRID": (_round_to_grid, _same, None, None),  # the gradient goes straight through
    "FILL": (lambda alpha: alpha,),
}


def formula_named(name: str) -> Formula:
    """`MUL` is that row's value, and `MUL:1` its gradient for operand 1."""
    row, _, operand = name.partition(":")
    return RULES[row][int(operand) + 1 if operand else 0]


@functools.cache
def operands_of(name: str) -> tuple[str, ...]:
    """The tensors that a formula reads, in the order in which the kernel takes them: three at most."""
    return tuple(parameter for parameter in inspect.signature(formula_named(name)).parameters if parameter != "alpha")


def evaluate(name: str, operands: Any, alpha: Any) -> Any:
    function, values = formula_named(name), dict(zip(operands_of(name), operands, strict=False))
    if "alpha" in inspect.signature(function).parameters:
        values["alpha"] = alpha
    result = function(**values)
    # A cell that the loss does not depend on may be infinite, as in the branch that a SELECT drops.
    return where(values["dy"] == 0, 0, result) if "dy" in values and len(operands_of(name)) > 1 else result


def passes_unchanged(name: str) -> bool:
    return formula_named(name) is _same
