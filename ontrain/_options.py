"""Checks of the arguments that users pass, each ending in an OptionError that names the argument."""

import math
import numbers
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from ontrain._text import close_matches
from ontrain.errors import OptionError

T = TypeVar("T")

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def number(
    name: str,
    value: Any,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = math.inf,
    below: float = math.inf,
) -> float:
    """`value` as a finite float within the bounds."""
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_real and above < value < below and at_least <= value <= at_most:
        return float(value)
    bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    wanted = " and ".join(f"{word} {bound:g}" for word, bound in bounds.items() if math.isfinite(bound))
    raise OptionError(f"{name} must be a finite number{', ' + wanted if wanted else ''}, not {value!r}")


def integer(name: str, value: Any, at_least: int = 1) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= at_least:
        return int(value)
    raise OptionError(f"{name} must be a whole number, at least {at_least}, not {value!r}")


def flag(name: str, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise OptionError(f"{name} must be True or False, not {value!r}")


def byte_count(name: str, value: Any) -> int:
    """Bytes, from a count or from text such as "80MiB" or "1.5 GB"."""
    if not isinstance(value, str):
        return int(number(name, value, at_least=1))
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*((?:[kmgt]i?)?)b?\s*", value.lower())
    if match is None:
        raise OptionError(f'{name} must be a number of bytes or a size such as "80MiB", not {value!r}')
    return int(number(name, float(match[1]) * _UNITS[match[2]], at_least=1))


def look_up(what: str, name: str, table: Mapping[str, T]) -> T:
    """The entry called `name`, whatever its case and whether its words are joined by "_", "-" or nothing."""
    for key, entry in table.items():
        if _plain(key) == _plain(name):
            return entry
    close = close_matches(name.lower(), table, 1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise OptionError(f"unknown {what} {name!r}{hint}; choose from {', '.join(table)}")


def settle(spec: object, **values: Any) -> None:
    """Store checked values in a frozen dataclass, from its __post_init__."""
    for name, value in values.items():
        object.__setattr__(spec, name, value)


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
