"""What integer codes mean: real = (code - zero point) * scale."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ontrain.graph.nodes import Quantization, Tensor

_Real = TypeVar("_Real", float, np.ndarray)

CODE_RANGES = {
    "int2": (-2, 1),
    "int4": (-8, 7),
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-(2**15), 2**15 - 1),
    "int32": (-(2**31), 2**31 - 1),
    "int64": (-(2**63), 2**63 - 1),
}
PACKED_BITS = {"int2": 2, "int4": 4}  # such codes are int8 in memory
BIAS_TYPES = ("int32", "int64")
SMALLEST_SCALE = 1e-12  # the product of two must stay a normal float32
_LARGEST_CODE = 2**62  # as a float, the largest int64 would round up and overflow
_LARGEST_HALF = 65280.0  # of 8 leading bits
FLOOR_SLACK = 1.5  # published biases go a little past the aim, so a scale may lie this far under its floor
LEAST_CHANNEL_USE = 0.5  # a weight's channel keeps its scale while it fills this much of the range, or all that it did


def is_quantized(tensor: Tensor) -> bool:
    """Whether the tensor holds codes. Wide integers do only as biases: elsewhere a scale on them is a leftover."""
    return tensor.quantization is not None and tensor.dtype in CODE_RANGES and tensor.dtype not in BIAS_TYPES


def kernel_codes(dtype: str) -> tuple[int, int]:
    """Runtimes count on an int8 kernel having no -128."""
    lowest, highest = CODE_RANGES[dtype]
    return (-highest if dtype in ("int8", "int16") else lowest), highest


def along_axis(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """One value, or one for each channel, shaped to broadcast against a tensor."""
    return values.reshape([-1 if position == axis else 1 for position in range(rank)])


def _by_block(
    function: Callable[[np.ndarray, Quantization], np.ndarray],
) -> Callable[[np.ndarray, Quantization], np.ndarray]:
    """Blocks are the channels of the same cells in another shape."""

    @functools.wraps(function)
    def apply(cells: np.ndarray, grid: Quantization) -> np.ndarray:
        if not grid.block:
            return function(cells, grid)
        return function(cells.reshape(-1, grid.block), replace(grid, block=0)).reshape(cells.shape)

    return apply


@_by_block
def dequantize(codes: np.ndarray, quantization: Quantization) -> np.ndarray:
    zero_point = along_axis(quantization.zero_point, quantization.axis, codes.ndim)
    scale = along_axis(quantization.scale, quantization.axis, codes.ndim)
    exact = np.float32 if codes.itemsize <= 2 else np.float64
    with np.errstate(over="ignore"):
        return np.asarray((codes.astype(exact) - zero_point.astype(exact)) * scale, np.float32)


@_by_block
def steps_from_zero(values: np.ndarray, quantization: Quantization) -> np.ndarray:
    """Real values as whole numbers of their scale, in the values' own precision."""
    scale = along_axis(quantization.scale, quantization.axis, values.ndim)
    return np.rint(values / np.where(scale == 0, np.inf, scale))  # a channel of zeros may have no scale


@_by_block
def unclipped_codes(values: np.ndarray, quantization: Quantization) -> np.ndarray:
    """The nearest codes as floats, also where no integer type would hold them."""
    return steps_from_zero(values, quantization) + along_axis(quantization.zero_point, quantization.axis, values.ndim)


def quantize(values: np.ndarray, quantization: Quantization, dtype: str) -> np.ndarray:
    lowest, highest = CODE_RANGES[dtype]
    codes = np.clip(unclipped_codes(values.astype(np.float64), quantization), lowest, min(highest, _LARGEST_CODE))
    return np.asarray(codes).astype("int8" if dtype in PACKED_BITS else dtype)


def real_values(tensor: Tensor) -> np.ndarray:
    """A constant as float32; not a copy if it is stored that way."""
    assert tensor.data is not None
    if tensor.quantization is not None and tensor.data.dtype.kind != "f":
        return dequantize(tensor.data, tensor.quantization)
    return tensor.data.astype(np.float32, copy=False)


def real_ends(codes: tuple[float, float], scale: _Real, zero_point: _Real) -> tuple[_Real, _Real]:
    """What a lowest and a highest code stand for, on one scale or on each channel's."""
    return (codes[0] - zero_point) * scale, (codes[1] - zero_point) * scale


def real_range(quantization: Quantization, dtype: str) -> tuple[float, float]:
    """The least and the greatest value that a tensor with one scale can hold."""
    return real_ends(CODE_RANGES[dtype], float(quantization.scale[0]), int(quantization.zero_point[0]))


def range_of(tensor: Tensor) -> tuple[float, float]:
    """The `real_range` of a tensor that is known to be quantized."""
    assert tensor.quantization is not None
    return real_range(tensor.quantization, tensor.dtype)


def has_one_range(tensor: Tensor) -> bool:
    return tensor.quantization is not None and is_quantized(tensor) and len(tensor.quantization.scale) == 1


def same_range(first: Tensor, second: Tensor) -> bool:
    if not (first.quantization and second.quantization and has_one_range(first)):
        return False
    ranges = real_range(first.quantization, first.dtype), real_range(second.quantization, second.dtype)
    return bool(np.allclose(*ranges, rtol=1e-5, atol=0))


def symmetric(scale: np.ndarray | float) -> Quantization:
    """The parameters with these scales, and zero points of 0."""
    scales = np.array(scale, np.float32, ndmin=1)
    return Quantization(scales, np.zeros(len(scales), np.int64))


def bias_scale(source: Quantization, kernel: Quantization) -> np.ndarray:
    """The scales, in float64, of a sum of products of codes. An integer bias is added at these."""
    return float(source.scale[0]) * kernel.scale.astype(np.float64)


def covering(low: np.ndarray, high: np.ndarray, dtype: str, axis: int = 0) -> Quantization:
    """The asymmetric parameters that hold each range, and 0 exactly. Every range has `low <= 0 <= high`."""
    lowest, highest = CODE_RANGES[dtype]
    scale = np.maximum((high - low) / (highest - lowest), SMALLEST_SCALE).astype(np.float32)
    zero_point = np.clip(np.rint(lowest - low / scale), lowest, highest)
    return Quantization(scale, zero_point.astype(np.int64), axis)


def by_channel(values: np.ndarray, grid: Quantization) -> np.ndarray:
    """One row for each of the grid's scales."""
    return (np.moveaxis(values, grid.axis, 0) if len(grid.scale) > 1 else values).reshape(len(grid.scale), -1)


def refit(
    values: np.ndarray, source: np.ndarray, old: Quantization, dtype: str, floor: np.ndarray | float = 0.0
) -> Quantization:
    """Parameters of the old scheme that hold a weight's values, with scales of about `floor` at least.

    A channel keeps its own while they serve: on a new grid every value is rounded again, also those that never moved.
    `passes/rounding.py` states this rule again as a graph, for quantization-aware training. Change the two together.
    """
    (low, high), (source_low, source_high) = (
        (rows.min(1, initial=0).astype(np.float64), rows.max(1, initial=0).astype(np.float64))
        for rows in (by_channel(values, old), by_channel(source, old))
    )
    lowest, highest = kernel_codes(dtype)
    least, most = real_ends((lowest - 0.5, highest + 0.5), old.scale, old.zero_point)
    covered = (low >= np.minimum(least, source_low)) & (high <= most)
    if lowest < 0 and not old.zero_point.any():
        reach, source_reach = np.maximum(-low, high), np.maximum(-source_low, source_high)
        fitted = Quantization(np.maximum(reach / highest, SMALLEST_SCALE), old.zero_point)
    else:
        reach, source_reach, fitted = high - low, source_high - source_low, covering(low, high, dtype)
    is_as_wide = (reach >= source_reach) & (source_reach > 0)
    well_used = (fitted.scale >= LEAST_CHANNEL_USE * old.scale) | is_as_wide | (reach == 0)
    keep = covered & well_used & (old.scale >= floor / FLOOR_SLACK)
    if keep.all():
        return old
    scale = np.where(keep, old.scale, np.maximum(fitted.scale, floor)).astype(np.float32)
    if old.block:  # these are stored as float16, and XNNPACK keeps only the 8 leading bits
        widened = ((scale.view(np.uint32) + 0xFFFF) & 0xFFFF0000).view(np.float32)
        scale = np.where(keep, scale, np.clip(widened, 2**-24, _LARGEST_HALF).astype(np.float16))
    return replace(old, scale=scale, zero_point=np.where(keep, old.zero_point, fitted.zero_point))
