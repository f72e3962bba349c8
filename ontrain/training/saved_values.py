"""Checks of what a checkpoint holds. Each fault is a ValueError or a KeyError, which the loader reports as damage."""

import functools
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def paired(
    views: Mapping[str, np.ndarray], saved: Mapping[str, np.ndarray], finite: bool = True
) -> list[tuple[np.ndarray, np.ndarray]]:
    for name, view in views.items():
        array = saved[name]
        if (array.shape, array.dtype.name) != (view.shape, view.dtype.name):
            raise ValueError(f"{name!r} is {array.dtype.name} {array.shape}, not {view.dtype.name} {view.shape}")
        # A file may itself hold an infinite constant, such as a mask.
        if finite and not np.isfinite(array).all() and not np.array_equal(array, view, equal_nan=True):
            raise ValueError(f"{name!r} is not finite")
    return [(view, saved[name]) for name, view in views.items()]


def count(value: Any, limit: float = 2**62) -> int:
    if type(value) is not int or not 0 <= value < limit:
        raise ValueError(f"{str(value)[:40]!r} is not a count")
    return value


def weights_checksum(weights: Iterable[np.ndarray]) -> int:
    return functools.reduce(lambda total, values: zlib.crc32(np.ascontiguousarray(values).data, total), weights, 0)
