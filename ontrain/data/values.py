"""Finding the first sample whose values a model cannot take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ontrain.errors import DataError
from ontrain.graph import Port

_LARGEST = float(np.finfo(np.float32).max)
_CELLS_AT_ONCE = 1 << 20
_FINITE = "values must be finite and fit float32"


class Bounds(NamedTuple):
    what: str
    expected: str
    low: float = -_LARGEST
    high: float = _LARGEST
    whole: bool = False
    usual: tuple[float, float] | None = None  # a narrower range, which nine values in ten must keep to


FOR_WEIGHTS = Bounds("the sample weights", "weights must be finite and not negative", low=0)


def for_input(port: Port) -> Bounds:
    what = f"input {port.name!r}"
    if port.dtype.startswith("float"):
        return Bounds(what, _FINITE)
    if port.dtype == "bool":
        return Bounds(what, "it takes 0 and 1", 0, 1, whole=True)
    if port.dtype not in np.sctypeDict or np.dtype(port.dtype).kind not in "iu":
        return Bounds(what, _FINITE)
    codes = np.iinfo(port.dtype)
    if port.quantization is None:
        return Bounds(what, f"it takes whole numbers that fit {port.dtype}", codes.min, codes.max, whole=True)
    scale, zero_point = float(port.quantization.scale[0]), int(port.quantization.zero_point[0])
    low, high = (codes.min - zero_point) * scale, (codes.max - zero_point) * scale
    expected = (
        f"that is far outside its quantized range, {low:.4g} to {high:.4g}. Pass real values in that range, "
        f"or raw {port.dtype} codes as ontrain.Quantized(x)"
    )
    # The range was calibrated on some data, so other data has outliers; data on another scale has little else.
    width = high - low
    return Bounds(what, expected, low - width, high + width, usual=(low - width / 4, high + width / 4))


def for_codes(what: str, dtype: str) -> Bounds:
    codes = np.iinfo(dtype)
    expected = f"{dtype} codes are whole numbers from {codes.min} to {codes.max}"
    return Bounds(what, expected, codes.min, codes.max, whole=True)


def for_target(port: Port, class_numbers: bool, binary: bool) -> Bounds:
    what = f"the target for {port.name!r}"
    if class_numbers:
        last = port.shape[-1] - 1
        return Bounds(what, f"class numbers are whole numbers from 0 to {last}", 0, last, whole=True)
    return Bounds(what, "binary cross-entropy takes targets from 0 to 1", 0, 1) if binary else Bounds(what, _FINITE)


def check(arrays: Sequence[tuple[np.ndarray, Bounds]], indices: np.ndarray | None = None) -> None:
    """Raise a DataError for the first bad sample of any array; `indices` are the rows' numbers in the whole data."""
    faults = []
    for array, bounds in arrays:
        if (fault := _first_fault(array, bounds)) is not None:
            row, value = fault
            expected = _FINITE if bounds.usual and not np.isfinite(value) else bounds.expected
            shown = "NaN" if np.isnan(value) else f"{value:.9g}"
            sample = row if indices is None else int(indices[row])
            faults.append((sample, f"sample {sample} of {bounds.what} holds {shown}: {expected}"))
    if faults:
        raise DataError(min(faults)[1])


def _first_fault(array: np.ndarray, bounds: Bounds) -> tuple[int, float] | None:
    if not array.size:
        return None
    rows = max(_CELLS_AT_ONCE * len(array) // array.size, 1)
    low, high = bounds.usual or (bounds.low, bounds.high)
    fractions_matter = bounds.whole and array.dtype.kind == "f"
    unusual, first_unusual = 0, None
    for start in range(0, len(array), rows):
        part = array[start : start + rows]
        if low <= float(part.min()) and float(part.max()) <= high and not fractions_matter:
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            cells = part.reshape(len(part), -1).astype(np.float64)
        bad = ~((cells >= bounds.low) & (cells <= bounds.high))
        if fractions_matter:
            bad |= cells != np.floor(cells)
        if bad.any():
            return _first(bad, cells, start)
        if bounds.usual and (outside := (cells < low) | (cells > high)).any():
            unusual += int(outside.sum())
            first_unusual = first_unusual or _first(outside, cells, start)
    return first_unusual if unusual * 10 > array.size else None


def _first(marked: np.ndarray, cells: np.ndarray, start: int) -> tuple[int, float]:
    row, column = np.unravel_index(marked.argmax(), marked.shape)
    return start + int(row), float(cells[row, column])
