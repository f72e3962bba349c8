"""onert's DataLoader."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ontrain._options import integer, number
from ontrain.data.readers.array_files import read_array
from ontrain.data.readers.opening import reading
from ontrain.errors import OptionError

Batch = tuple[list[np.ndarray], list[np.ndarray]]


class DataLoader:
    """Batches of `(inputs, expecteds)`, in order. A short last batch is filled by repeating its own samples.

    A dataset is a list with an array for each tensor, a .npy file, or a .bin or .raw file of `dtype` values whose
    whole shape is given. A bare array of several axes is a list along the first.
    """

    def __init__(
        self,
        input_dataset: Any,
        expected_dataset: Any,
        batch_size: int,
        input_shape: Sequence[int] | None = None,
        expected_shape: Sequence[int] | None = None,
        dtype: Any = np.float32,
    ) -> None:
        self.batch_size = integer("batch_size", batch_size)
        self.inputs = _arrays(input_dataset, input_shape, dtype, "input")
        self.expecteds = _arrays(expected_dataset, expected_shape, dtype, "expected")
        counts = [len(array) for array in self.inputs + self.expecteds]
        if len(set(counts)) > 1:
            is_bare = isinstance(input_dataset, np.ndarray) or isinstance(expected_dataset, np.ndarray)
            hint = "; a bare array is a list of tensors, so pass one tensor's samples as [array]" * is_bare
            raise OptionError(f"all arrays must hold the same number of samples, not {sorted(set(counts))}{hint}")
        self.num_samples = counts[0]
        self._unread = self._batches()

    def __iter__(self) -> Iterator[Batch]:
        self._unread = self._batches()
        return self

    def __next__(self) -> Batch:
        return next(self._unread)

    def split(self, validation_split: float) -> tuple["DataLoader", "DataLoader"]:
        """Loaders for training and for validation, which gets this share of the samples, from the end."""
        share = number("validation_split", validation_split, at_least=0, at_most=1)
        cut = int(self.num_samples * (1 - share))
        return self._part(slice(cut)), self._part(slice(cut, None))

    def _part(self, rows: slice) -> "DataLoader":
        inputs, expecteds = ([array[rows] for array in side] for side in (self.inputs, self.expecteds))
        return DataLoader(inputs, expecteds, self.batch_size)

    def _batches(self) -> Iterator[Batch]:
        size = self.batch_size
        for start in range(0, self.num_samples, size):
            left = self.num_samples - start
            rows = slice(start, start + size) if left >= size else start + np.arange(size) % left
            yield [array[rows] for array in self.inputs], [array[rows] for array in self.expecteds]


def _arrays(dataset: Any, shape: Sequence[int] | None, dtype: Any, side: str) -> list[np.ndarray]:
    if isinstance(dataset, str | os.PathLike):
        dataset = [_read(os.fsdecode(dataset), shape, np.dtype(dtype), side)]
    elif isinstance(dataset, np.ndarray):
        dataset = list(dataset) if dataset.ndim > 1 else [dataset]
    is_list = isinstance(dataset, list | tuple) and dataset
    if not is_list or not all(isinstance(array, np.ndarray) and array.ndim for array in dataset):
        raise OptionError(f"{side}_dataset must be a list of NumPy arrays, one for each tensor, or a file's path")
    return list(dataset)


def _read(path: str, shape: Sequence[int] | None, dtype: np.dtype, side: str) -> np.ndarray:
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".npy":
        return read_array(path)
    if suffix not in (".bin", ".raw"):
        raise OptionError(f"{path} must end in .npy, .bin or .raw")
    if shape is None:
        raise OptionError(f"{path} is a raw file, so it needs {side}_shape, with the number of samples first")
    sizes = tuple(integer(f"a size in {side}_shape", size) for size in shape)
    with reading(path):
        found, wanted = os.path.getsize(path), math.prod(sizes) * dtype.itemsize
        if found == wanted:
            return np.memmap(path, dtype, "c", shape=sizes)
    raise OptionError(f"{path} has {found} bytes, but {dtype} values shaped {sizes} take {wanted}")
