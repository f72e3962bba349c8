"""A float kernel as int8 codes, with a scale for each output channel."""

from typing import NamedTuple

import numpy as np

from ontrain.graph import Quantization
from ontrain.graph.quantization import SMALLEST_SCALE, dequantize, kernel_codes, quantize
from ontrain.model.storing.feedback import Moments, round_together


class CodedKernel(NamedTuple):
    codes: np.ndarray
    grid: Quantization
    shift: np.ndarray | float = 0.0  # for the bias, which makes up for the mean error


def coded_kernel(
    values: np.ndarray,
    axis: int | None,
    moments: Moments | None = None,
    least_scale: np.ndarray | float = 0.0,
    has_bias: bool = False,
) -> CodedKernel:
    """With no `axis`, it has one scale. With `moments`, its errors cancel over the layer's inputs."""
    rows = values.reshape(1, -1) if axis is None else np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    fitted = np.abs(rows).max(1) / kernel_codes("int8")[1]
    scale = np.maximum(np.maximum(fitted, least_scale), SMALLEST_SCALE).astype(np.float32)
    grid = Quantization(scale, np.zeros(len(scale), np.int64), (axis or 0) % values.ndim)
    if moments is None:
        return CodedKernel(quantize(values, grid, "int8"), grid)
    codes, grid = round_together(values, grid, "int8", moments, centred=has_bias, may_rescale=True)
    return CodedKernel(codes, grid, moments.shift(values - dequantize(codes, grid)) if has_bias else 0.0)
