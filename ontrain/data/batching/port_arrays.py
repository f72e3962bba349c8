"""One of the caller's arrays, as real numbers in the shape that a port takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain.data import values
from ontrain.data.arrays import Converted, Quantized
from ontrain.data.targets import Targets
from ontrain.errors import DataError
from ontrain.graph import Port, Shape
from ontrain.graph.quantization import dequantize


def as_input(given: Any, port: Port) -> Any:
    what = f"input {port.name!r}"
    array = _real_array(given, what, port)
    if _squeezed(array.shape[1:]) != _squeezed(port.shape):
        hint = "; add a first axis for the samples" if is_one_sample(array, port) else ""
        raise DataError(f"{what} takes arrays shaped {_batch_shape(port.shape)}, not {array.shape}{hint}")
    return _reshaped(array, port.shape)


def as_target(given: Any, expected: Targets) -> Any:
    if expected.are_free:
        return any_array(given, expected.title)
    array, shapes = _real_array(given, expected.title, expected.output), expected.given_shapes
    for shape in shapes:
        if _squeezed(array.shape[1:]) == _squeezed(shape):
            return _reshaped(array, shape)
    choices = ", or ".join(_batch_shape(shape) + meaning for shape, meaning in shapes.items())
    raise DataError(f"{expected.title} must be shaped {choices}, not {array.shape}")


def as_weights(given: Any, expected: Targets) -> Any:
    what = f"the sample weights for {expected.output.name!r}"
    array, shapes = _real_array(given, what), expected.weight_shapes
    for shape in shapes:
        if _squeezed(array.shape[1:]) == _squeezed(shape):
            return _reshaped(array, shape)
    raise DataError(f"{what} must be shaped {' or '.join(map(_batch_shape, shapes))}, not {array.shape}")


def any_array(given: Any, what: str) -> Any:
    """An ndarray, or a lazy array, of at least one sample."""
    if hasattr(given, "mask") and np.ma.is_masked(given):  # asking imports `np.ma`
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


def is_one_sample(array: Any, port: Port) -> bool:
    return getattr(array, "shape", None) == port.shape and port.shape[:1] not in ((), (1,))


def _real_array(given: Any, what: str, port: Port | None = None) -> Any:
    if isinstance(given, Quantized) and port is not None:
        return _dequantized(_real_array(given.codes, what), what, port)
    array = any_array(given, what)
    kind = np.dtype(array.dtype).kind
    if kind == "O" and isinstance(array, np.ndarray):  # as a table with columns of several types gives
        for sample, row in enumerate(array):
            if not all(isinstance(cell, int | float | np.integer | np.floating | np.bool_) for cell in np.ravel(row)):
                raise DataError(f"sample {sample} of {what} is not made of numbers: {str(row)[:60]!r}")
        return any_array(array.tolist(), what)
    if kind not in "biuf":
        raise DataError(f"{what}: expected real numbers, not {'text' if kind in 'SUT' else array.dtype}")
    return array


def _dequantized(codes: Any, what: str, port: Port) -> Any:
    if port.quantization is None:
        if port.dtype.startswith("float"):
            raise DataError(f"{what} is not quantized: pass its values without ontrain.Quantized")
        return codes
    quantization, bounds = port.quantization, values.for_codes(what, port.dtype)

    def convert(chosen: np.ndarray, indices: np.ndarray) -> np.ndarray:
        values.check([(chosen, bounds)], indices)
        return dequantize(chosen, quantization)

    return Converted(codes, tuple(codes.shape[1:]), convert)


def _reshaped(array: Any, shape: Shape) -> Any:
    """Only axes of size 1 come and go, so an ndarray is never copied."""
    if tuple(array.shape[1:]) == shape:
        return array
    if isinstance(array, np.ndarray):
        return array.reshape(len(array), *shape)
    return Converted(array, shape, lambda chosen, indices: chosen.reshape(len(indices), *shape))


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _batch_shape(shape: Shape) -> str:
    return f"(N, {', '.join(map(str, shape))})" if shape else "(N,)"
