"""Whatever the caller gives as an array, and the words for a shape that does not fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain.errors import DataError
from ontrain.graph import Port, Shape


def any_array(given: Any, what: str) -> Any:
    """An ndarray, or a lazy array, of at least one sample."""
    if np.ma.is_masked(given):
        raise DataError(f"{what}: the array has masked values; fill them first")
    is_lazy = isinstance(getattr(given, "dtype", None), np.dtype) and hasattr(given, "shape")
    is_lazy = is_lazy and hasattr(given, "__getitem__") and hasattr(given, "__len__") and not hasattr(given, "iloc")
    if isinstance(given, np.memmap) or (is_lazy and not isinstance(given, np.ndarray | np.generic)):
        array = given
    else:
        try:
            array = np.asarray(given.detach() if hasattr(given, "detach") else given)
        except (ValueError, TypeError, RuntimeError) as problem:
            raise DataError(f"{what}: the data does not make one array ({problem})") from None
    if not len(array.shape):
        raise DataError(f"{what}: expected an array with a sample in each row, not {type(given).__name__}")
    if not len(array):
        raise DataError(f"{what}: there are no samples")
    return array


def squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def is_one_sample(array: Any, port: Port) -> bool:
    return getattr(array, "shape", None) == port.shape and port.shape[:1] not in ((), (1,))


def batch_shape(shape: Shape) -> str:
    return f"(N, {', '.join(map(str, shape))})" if shape else "(N,)"


def unequal(count: int, what: str, other_count: int, other: str) -> DataError:
    return DataError(
        f"there are {count} {what} but {other_count} {other}: sample {min(count, other_count)} is incomplete"
    )
