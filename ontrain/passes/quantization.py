"""What integer codes mean: real = (code - zero point) * scale."""

import numpy as np

from ontrain.graph import Quantization, Tensor

CODE_RANGES = {
    "int4": (-8, 7),
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-(2**15), 2**15 - 1),
    "int32": (-(2**31), 2**31 - 1),
    "int64": (-(2**63), 2**63 - 1),
}
BIAS_TYPES = ("int32", "int64")
SMALLEST_SCALE = 1e-12  # the product of two must stay a normal float32


def is_quantized(tensor: Tensor) -> bool:
    """Whether the tensor holds codes. Wide integers do only as biases: elsewhere a scale on them is a leftover."""
    return tensor.quantization is not None and tensor.dtype in CODE_RANGES and tensor.dtype not in BIAS_TYPES


def along_axis(values: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """One value, or one for each channel, shaped to broadcast against a tensor."""
    return values.reshape([-1 if position == axis else 1 for position in range(rank)])


def dequantize(codes: np.ndarray, quantization: Quantization) -> np.ndarray:
    zero_point = along_axis(quantization.zero_point, quantization.axis, codes.ndim)
    scale = along_axis(quantization.scale, quantization.axis, codes.ndim)
    exact = np.float32 if codes.itemsize <= 2 else np.float64
    with np.errstate(over="ignore"):
        return np.asarray((codes.astype(exact) - zero_point.astype(exact)) * scale, np.float32)


def quantize(values: np.ndarray, quantization: Quantization, dtype: str) -> np.ndarray:
    zero_point = along_axis(quantization.zero_point, quantization.axis, values.ndim)
    scale = along_axis(quantization.scale, quantization.axis, values.ndim)
    lowest, highest = CODE_RANGES[dtype]
    codes = np.clip(np.rint(values.astype(np.float64) / scale) + zero_point, lowest, min(highest, 2**62))
    return np.asarray(codes).astype("int8" if dtype == "int4" else dtype)


def real_values(tensor: Tensor) -> np.ndarray:
    """A constant as float32; not a copy if it is stored that way."""
    assert tensor.data is not None
    if tensor.quantization is not None and tensor.data.dtype.kind != "f":
        return dequantize(tensor.data, tensor.quantization)
    return tensor.data.astype(np.float32, copy=False)


def real_range(quantization: Quantization, dtype: str) -> tuple[float, float]:
    """The least and the greatest value that a tensor with one scale can hold."""
    scale, zero_point = float(quantization.scale[0]), int(quantization.zero_point[0])
    lowest, highest = CODE_RANGES[dtype]
    return (lowest - zero_point) * scale, (highest - zero_point) * scale


def covering(low: np.ndarray, high: np.ndarray, dtype: str, axis: int = 0) -> Quantization:
    """The asymmetric parameters that hold each range, and 0 exactly. Every range has `low <= 0 <= high`."""
    lowest, highest = CODE_RANGES[dtype]
    scale = np.maximum((high - low) / (highest - lowest), SMALLEST_SCALE).astype(np.float32)
    zero_point = np.clip(np.rint(lowest - low / scale), lowest, highest)
    return Quantization(scale, zero_point.astype(np.int64), axis)
