"""Checksums that tell whether a run's data is still the same. No sample can be had back from them."""

import math
import zlib
from typing import Any

import numpy as np

from ontrain.data.arrays import read, read_in_parts

_MOST_LAZY_CELLS = 1 << 28  # of a larger lazy array, evenly spaced samples are read


def digest(array: Any, reads_lazy: bool) -> str | None:
    """Of the values, whatever their type; None where they are not read, or differ from one reading to the next."""
    if array is None or np.dtype(array.dtype).kind not in "biuf":
        return None
    cells, rows = max(math.prod(array.shape[1:]), 1), np.arange(len(array))
    if not isinstance(array, np.ndarray) or isinstance(array, np.memmap):
        if not reads_lazy:
            return None
        if hasattr(array, "fingerprint"):
            return str(array.fingerprint())
        if checksum(read(array, rows[:1])) != checksum(read(array, rows[:1])):
            return None
        rows = rows[:: math.ceil(len(rows) * cells / _MOST_LAZY_CELLS)]
    total = 0
    for part in read_in_parts(array, rows):
        total = checksum(part, total)
    return f"{total:08x}"


def checksum(values: np.ndarray, total: int = 0) -> int:
    with np.errstate(over="ignore"):
        return zlib.crc32(np.ascontiguousarray(values, "<f4").data, total)
