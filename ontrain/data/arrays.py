"""Reading samples from an array, whether it is in memory or computes them when asked."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ontrain.errors import DataError
from ontrain.graph import Shape

Arrays = list[np.ndarray]
Weights = list[np.ndarray | None] | None
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Quantized:
    """Marks an array as the raw codes of a quantized input or output. Others hold real values, or a picture's bytes."""

    codes: Any


class NamedArrays(list[Any]):
    """Targets for the user's own loss that came as a dict, and go back to it as one."""

    def __init__(self, arrays: Sequence[Any], names: Sequence[Any]) -> None:
        super().__init__(arrays)
        self.names = names


class Converted:
    """A lazy array: `source`, with `convert(values, indices)` applied to the samples that are read."""

    def __init__(self, source: Any, shape: Shape, convert: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        self.shape, self.dtype = (len(source), *shape), np.dtype(np.float32)
        self.varies, self.jitter = varies(source), getattr(source, "jitter", None)
        self._source, self._convert = source, convert

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self._convert(read(self._source, indices), indices)

    def augmented(self, indices: np.ndarray, seed: int) -> np.ndarray:
        return self._convert(read(self._source, indices, seed), indices)


def varies(array: Any) -> bool:
    """Whether training sees other values in each epoch."""
    return hasattr(array, "augmented") and bool(getattr(array, "varies", True))


def read(array: Any, indices: np.ndarray, seed: int | None = None) -> np.ndarray:
    """Some samples of an array or a lazy array; with a seed, as training should see them."""
    if isinstance(array, np.ndarray):
        return np.asarray(array[indices])
    if seed is not None and hasattr(array, "augmented"):
        chosen = np.asarray(array.augmented(indices, seed))
    elif hasattr(array, "__array__"):  # HDF5 data sets take rising indices only
        rising, positions = np.unique(indices, return_inverse=True)
        chosen = np.asarray(array[rising])
        chosen = chosen[positions] if chosen.shape[:1] == rising.shape else chosen
    else:
        chosen = np.asarray(array[indices])
    # A lazy array is the caller's code, and kernels trust shapes.
    shape = (len(indices), *array.shape[1:])
    if chosen.shape != shape or (chosen.dtype.kind not in "biuf" and chosen.dtype != array.dtype):
        raise DataError(f"{type(array).__name__} gave {chosen.dtype} values shaped {chosen.shape}, not {shape}")
    return chosen


def read_in_parts(array: Any, rows: np.ndarray) -> Iterator[np.ndarray]:
    """These rows, in order, so few at a time that a lazy array is never in memory whole."""
    count = max(_CELLS_AT_ONCE // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(rows), count):
        yield read(array, rows[start : start + count])


def is_array(value: Any) -> bool:
    return isinstance(value, Quantized) or hasattr(value, "shape")


def each(arrays: Any, function: Callable[[Any], Any]) -> Any:
    """`function` applied to a list of arrays, keeping its Nones and its names."""
    if arrays is None:
        return None
    results = [None if array is None else function(array) for array in arrays]
    return NamedArrays(results, arrays.names) if type(arrays) is NamedArrays else results
