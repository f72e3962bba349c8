"""Arrays whose samples are computed when a batch asks for them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ontrain.errors import DataError
from ontrain.graph import Port, Shape
from ontrain.graph.quantization import dequantize


class LazyArray:
    """Indexed along its first axis like an array: by a number, a slice, a mask or an array of numbers."""

    def __init__(self, shape: Shape, read: Callable[[np.ndarray], np.ndarray], dtype: Any = np.float32) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._read = read

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        indices = np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.asarray(key)
        if indices.dtype == bool:
            indices = np.arange(len(self))[indices]
        if not indices.size:
            return np.empty((*indices.shape, *self.shape[1:]), self.dtype)
        if indices.dtype.kind not in "iu" or indices.min() < -len(self) or indices.max() >= len(self):
            raise IndexError(f"{key} is not among the {len(self)} samples")
        values = self._read(indices.ravel().astype(np.int64) % len(self))
        return values.astype(self.dtype, copy=False).reshape(indices.shape + self.shape[1:])

    def __repr__(self) -> str:
        return f"<lazy {self.dtype} array shaped {self.shape}>"


# One for each sample, or None where it is not to vary. It is quoted, since NumPy loads `random` on first use.
Randoms = Sequence["np.random.Generator | None"]


class Varying(LazyArray):
    """Samples that training may vary. What each draws depends on the seed and its own number alone."""

    def __init__(
        self,
        shape: Shape,
        read: Callable[[np.ndarray, Randoms], np.ndarray],
        varies: bool = False,
        conventions: Any = None,
    ) -> None:
        super().__init__(shape, lambda rows: read(rows, [None] * len(rows)))
        self._draw, self.varies, self.conventions = read, varies, conventions

    def augmented(self, indices: np.ndarray, seed: int) -> np.ndarray:
        randoms = [np.random.default_rng([seed, index]) if self.varies else None for index in indices.tolist()]
        return self._draw(indices, randoms).astype(self.dtype, copy=False).reshape(len(indices), *self.shape[1:])

    def part(self, rows: np.ndarray, varies: object) -> "Varying":
        def read(indices: np.ndarray, randoms: Randoms) -> np.ndarray:
            return self._draw(rows[indices], randoms)

        return Varying((len(rows), *self.shape[1:]), read, bool(varies), self.conventions)


def selected(array: Any, rows: np.ndarray) -> LazyArray:
    """Some of an array's samples, in this order."""
    return LazyArray((len(rows), *array.shape[1:]), lambda indices: np.asarray(array[rows[indices]]), array.dtype)


def spread(total: int, count: int) -> np.ndarray:
    """Up to `count` rising positions that stand for all: one from each of as many equal stretches.

    Its place in the stretch is drawn, since even steps would meet one class alone where classes take turns.
    """
    if count >= total:
        return np.arange(total)
    edges = np.arange(count + 1) * total // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def dequantized(codes: np.ndarray, port: Port) -> Any:
    """The real values that a quantized port's codes stand for; the array itself for any other port."""
    if port.quantization is None or port.dtype.startswith("float"):
        return codes
    quantization = port.quantization
    return LazyArray(codes.shape, lambda indices: dequantize(codes[indices], quantization))


def reshaped(array: Any, shape: Shape) -> Any:
    """`array` with samples of this shape, where that cannot mix values up; else `array` as it is."""
    given, wanted = ([size for size in sizes if size != 1] for sizes in (array.shape[1:], shape))
    flat = min(len(given), len(wanted)) == 1 and math.prod(given) == math.prod(wanted)
    if array.shape[1:] == shape or not (given == wanted or flat):
        return array
    if isinstance(array, np.ndarray) and array.flags.c_contiguous:
        return array.reshape(len(array), *shape)
    return LazyArray((len(array), *shape), array.__getitem__, array.dtype)


def one_hot(numbers: Any, port: Port) -> LazyArray:
    """Class numbers, one for each sample or each pixel, spread out to the shape of the output."""
    classes = port.shape[-1]

    def read(indices: np.ndarray) -> np.ndarray:
        chosen = np.asarray(numbers[indices]).reshape(len(indices), -1, 1)
        hot = chosen == np.arange(classes)
        if not hot.any(-1).all():
            sample, cell = np.argwhere(~hot.any(-1))[0]
            raise DataError(
                f"sample {indices[sample]} has class {chosen[sample, cell, 0]}, "
                f"but {port.name!r} has classes 0 to {classes - 1}"
            )
        return hot

    return LazyArray((len(numbers), *port.shape), read)
