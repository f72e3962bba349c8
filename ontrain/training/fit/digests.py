"""Checksums that tell whether a run's data is still the same. No sample can be had back from them."""

import math
import zlib
from typing import Any

import numpy as np

from ontrain.data.arrays import read

_CELLS_AT_ONCE = 1 << 20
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
        if checksum(array, rows[:1]) != checksum(array, rows[:1]):
            return None
        rows = rows[:: math.ceil(len(rows) * cells / _MOST_LAZY_CELLS)]
    total, step = 0, max(_CELLS_AT_ONCE // cells, 1)
    for start in range(0, len(rows), step):
        total = checksum(array, rows[start : start + step], total)
    return f"{total:08x}"


def checksum(array: Any, rows: np.ndarray, total: int = 0) -> int:
    with np.errstate(over="ignore"):
        return zlib.crc32(np.ascontiguousarray(read(array, rows), "<f4").data, total)
