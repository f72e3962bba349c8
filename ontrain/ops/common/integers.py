"""Integer arithmetic that float32 would get wrong, spelled with operators that are each exact or reported."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ontrain.ops.node import Node
from ontrain.ops.op import Add
from ontrain.ops.registry import op_of

NARROW = ("int8", "uint8", "int16", "uint16")
_MOST_FACTORS = 24  # a base of 2 or more is then past what is exact, and for 0, 1 and -1 only the parity counts
# For folding. A result wraps around, as it does in a runtime.
EXACT: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "TRUNCATED_DIV": lambda a, b: (a - np.fmod(a, b)) // b,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "POW": np.power,
    "SQUARE": np.square,
    "SQUARED_DIFFERENCE": lambda a, b: np.square(a - b),
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "NEG": np.negative,
    "ABS": np.abs,
    "TRUNCATE": np.asarray,
    "COPY": np.asarray,
    "SELECT_V2": np.where,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
}


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


def check_constants(node: Node) -> None:
    """A divisor or an exponent at which a runtime stops."""
    if len(node.slots) == 2 and is_integer(node.input(1).dtype) and (values := node.input(1).data) is not None:
        if op_of(node.kind).divisor_slot == 1 and not values.all():
            raise node.malformed("it divides integers by 0")
        if node.kind == "POW" and (values < 0).any():
            raise node.malformed("it raises integers to a negative power")


def spelled(node: Node, add: Add) -> int | None:
    """The result of an elementwise operator that makes integers, or None if its own kernel is right."""
    dtype, inputs = node.output().dtype, node.operator.inputs
    if node.kind == "CAST":
        source = node.input(0).dtype
        if source == "bool" or np.can_cast(source, dtype) or dtype in ("int32", "int64"):
            return None
        return wrapped(add, add("CAST", *inputs, dtype="int64"), dtype)
    if dtype in NARROW and node.kind in ("ADD", "SUB", "MUL", "NEG", "ABS"):
        return wrapped(add, add(node.kind, *(widened(add, number) for number in inputs), dtype="int64"), dtype)
    if node.kind not in ("FLOOR_MOD", "POW"):
        return None
    operands = [widened(add, number) for number in inputs]
    result = _remainder(add, *operands) if node.kind == "FLOOR_MOD" else _power(add, node.input(1).data, *operands)
    return add("IDENTITY", result, dtype=dtype)


def widened(add: Add, number: int) -> int:
    return add("IDENTITY", number, dtype="int64")


def wrapped(add: Add, number: int, dtype: str) -> int:
    """An int64 tensor in a narrower type, which keeps its low bits."""
    wide, limits = partial(add, dtype="int64"), np.iinfo(dtype)
    low, count = np.array(limits.min, np.int64), np.array(limits.max - limits.min + 1, np.int64)
    turns = wide("FLOOR_DIV", wide("SUB", number, low), count)
    return add("IDENTITY", wide("SUB", number, wide("MUL", turns, count)), dtype=dtype)


def _remainder(add: Add, dividend: int, divisor: int | np.ndarray) -> int:
    wide = partial(add, dtype="int64")
    return wide("SUB", dividend, wide("MUL", wide("FLOOR_DIV", dividend, divisor), divisor))


def _power(add: Add, known: np.ndarray | None, base: int, exponent: int) -> int:
    """By multiplying, since the float kernel goes through a logarithm."""
    wide, whole = partial(add, dtype="int64"), partial(np.array, dtype=np.int64)
    capped = wide("MINIMUM", exponent, wide("ADD", _remainder(add, exponent, whole(2)), whole(_MOST_FACTORS)))
    factors = _MOST_FACTORS + 1 if known is None else min(int(known.max(initial=1)), _MOST_FACTORS + 1)
    result: Any = whole(1)
    for factor in range(factors):
        result = wide(
            "MUL", result, wide("SELECT_V2", add("LESS", whole(factor), capped, dtype="bool"), base, whole(1))
        )
    return result
