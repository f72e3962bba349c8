"""A trainer's weights, gradients and optimizer state as arrays by name, and copying the caller's into them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ontrain.errors import OptionError


def assign(
    views: Mapping[str, np.ndarray], given: Any, what: str, *, complete: bool = False, finite: bool = True
) -> None:
    """Write `given` into the views of the same names: all of it, or after an OptionError none."""
    for name, array in fitting(views, given, what, complete=complete, finite=finite).items():
        views[name][...] = array


def fitting(
    views: Mapping[str, np.ndarray], given: Any, what: str, *, complete: bool = False, finite: bool = True
) -> dict[str, np.ndarray]:
    """`given` in the types of the views, or an OptionError if any of it does not fit them."""
    if not isinstance(given, Mapping):
        raise OptionError(f"expected a dict of {what} arrays by name, not {type(given).__name__}")
    if complete and (missing := [name for name in views if name not in given]):
        raise OptionError(f"the {what} for {missing[0]!r} is missing")
    checked = {}
    for name, value in given.items():
        if name not in views:
            known = list(views)
            raise OptionError(f"there is no {what} {name!r}; the names are {known[:6]}{' ...' * (len(known) > 6)}")
        try:
            array = np.asarray(value)
        except (ValueError, TypeError) as problem:
            raise OptionError(f"the {what} {name!r} is not an array ({problem})") from None
        if array.dtype.kind not in "biuf":
            raise OptionError(f"the {what} {name!r} must hold real numbers, not {array.dtype}")
        if array.shape != views[name].shape:
            raise OptionError(f"the {what} {name!r} is shaped {views[name].shape}, not {array.shape}")
        with np.errstate(over="ignore"):
            checked[name] = array.astype(views[name].dtype, copy=False)
        if array.dtype.kind in "iu" and not np.array_equal(checked[name], array):
            raise OptionError(f"the {what} {name!r} is {checked[name].dtype}, which would round these integers")
        if finite and not np.isfinite(checked[name]).all():
            raise OptionError(f"the {what} {name!r} holds values that are not finite")
    return checked


def flatten(groups: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {f"{group}/{name}": value for group, members in groups.items() for name, value in members.items()}
