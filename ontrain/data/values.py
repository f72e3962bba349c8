"""Finding the first sample whose values a model cannot take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ontrain.errors import DataError
from ontrain.graph import Port
from ontrain.graph.quantization import real_range

_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_INTEGER = 2**24 - 1  # integers travel as float32
_CELLS_AT_ONCE = 1 << 20
FINITE = "values must be finite and fit float32"
_VOID = (
    ". If it marks targets to leave out, give the loss ignore_class={0} (--ignore-class {0}), "
    "or give them a weight of 0, as class_weight={{{0}: 0}} does. "
    "If it is the name of a class, list the classes in --labels FILE (a reader's classes=[...])"
)


class Bounds(NamedTuple):
    what: str
    expected: str
    low: float = -_LARGEST
    high: float = _LARGEST
    whole: bool = False
    usual: tuple[float, float] | None = None  # a narrower range, which nine values in ten must keep to
    may_be_void: bool = False
    ignored: tuple[float, ...] = ()  # labels that stand for no answer
    weights: np.ndarray | None = None  # where these are 0, any value will do


FOR_WEIGHTS = Bounds("the sample weights", "weights must be finite and not negative", low=0)


def for_input(port: Port) -> Bounds:
    what = f"input {port.name!r}"
    if port.dtype.startswith("float"):
        return Bounds(what, FINITE)
    if port.dtype == "bool":
        return Bounds(what, "it takes 0 and 1", 0, 1, whole=True)
    if port.dtype not in np.sctypeDict or np.dtype(port.dtype).kind not in "iu":
        return Bounds(what, FINITE)
    codes = np.iinfo(port.dtype)
    if port.quantization is None and codes.max > _LARGEST_INTEGER:
        expected = f"it takes whole numbers that fit {port.dtype}, and ontrain would round those of 2^24 or more"
        return Bounds(what, expected, max(codes.min, -_LARGEST_INTEGER), _LARGEST_INTEGER, whole=True)
    if port.quantization is None:
        return Bounds(what, f"it takes whole numbers that fit {port.dtype}", codes.min, codes.max, whole=True)
    low, high = real_range(port.quantization, port.dtype)
    expected = (
        f"that is far outside its quantized range, {low:.4g} to {high:.4g}. Pass real values in that range, "
        f"or raw {port.dtype} codes as ontrain.Quantized(x)"
    )
    # The range was calibrated on some data, so other data has outliers, which are clipped as the file clips them.
    # Data on another scale has little else.
    width = high - low
    return Bounds(what, expected, low - width, high + width, usual=(low - width / 4, high + width / 4))


def for_codes(what: str, dtype: str) -> Bounds:
    codes = np.iinfo(dtype)
    expected = f"{dtype} codes are whole numbers from {codes.min} to {codes.max}"
    return Bounds(what, expected, codes.min, codes.max, whole=True)


def widened(array: np.ndarray, rank: int) -> np.ndarray:
    """With axes of size 1 after its own, as a weight stands for all the cells under it."""
    return array.reshape(array.shape + (1,) * (rank - array.ndim))


def weighted(weights: np.ndarray, others: np.ndarray | None) -> np.ndarray:
    return weights if others is None else widened(weights, others.ndim) * widened(others, weights.ndim)


def void_cells(targets: np.ndarray, bounds: Bounds, weights: np.ndarray | None) -> np.ndarray:
    """The targets that are ignored labels, or that are unusable and weigh nothing."""
    void = np.isin(targets, bounds.ignored) if bounds.ignored else np.zeros(targets.shape, bool)
    if weights is not None and not weights.all():
        counts = np.asarray(weights.any(tuple(range(targets.ndim, weights.ndim))))
        void |= outside(targets, bounds) & ~widened(counts, targets.ndim)
    return void


def outside(array: np.ndarray, bounds: Bounds) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        cells = array.astype(np.float64, copy=False)
    bad = ~((cells >= bounds.low) & (cells <= bounds.high))
    return bad | (cells != np.floor(cells)) if bounds.whole and array.dtype.kind == "f" else bad


def check(arrays: Sequence[tuple[np.ndarray, Bounds]], indices: np.ndarray | None = None) -> None:
    """Raise a DataError for the first bad sample of any array; `indices` are the rows' numbers in the whole data."""
    faults = []
    for array, bounds in arrays:
        if (fault := _first_fault(array, bounds)) is not None:
            row, value = fault
            expected = FINITE if bounds.usual and not np.isfinite(value) else bounds.expected
            if bounds.may_be_void and float(value).is_integer():
                expected += _VOID.format(int(value))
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
        weights = None if bounds.weights is None else bounds.weights[start : start + rows]
        bad = (outside(part, bounds) & ~void_cells(part, bounds, weights)).reshape(cells.shape)
        if bad.any():
            return _first(bad, cells, start)
        if bounds.usual and (rare := (cells < low) | (cells > high)).any():
            unusual += int(rare.sum())
            first_unusual = first_unusual or _first(rare, cells, start)
    return first_unusual if unusual * 10 > array.size else None


def _first(marked: np.ndarray, cells: np.ndarray, start: int) -> tuple[int, float]:
    row, column = np.unravel_index(marked.argmax(), marked.shape)
    return start + int(row), float(cells[row, column])
