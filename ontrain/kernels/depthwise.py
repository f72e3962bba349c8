"""Depthwise convolution and its two gradients, on NumPy arrays.

    x        [images, height, width, channels]
    filters  [1, taps_y, taps_x, channels * multiplier], as in a model file
    y        [images, out_height, out_width, channels * multiplier]

Each channel meets only its own taps, so there is no matrix product to be had, and no im2col. One kernel
(`depthwise_tiles.py`) takes all three passes, with vectors that run along the channels:

    y[pixel]  = the sum over taps of x[pixel * stride + tap] * filters[tap]
    dx[pixel] = the same sum over dy, with the taps reversed; of a stride's cells, those that dy lacks are skipped
    dW[tap]   = the sum over pixels of x[pixel * stride + tap] * dy[pixel]

`calls/depthwise.py` chooses its tile. With a multiplier, it repeats each channel of x, and sums dx over the repeats.

A part is a run of image lines, and `_in_parallel` runs the parts. For dW each has sums of its own, which are then added
in a fixed order. A training step calls the same kernel, and gets dx, dW and the bias's gradient from one pass over dy.
"""

from collections.abc import Sequence

import numpy as np

from ontrain.errors import DataError, OptionError
from ontrain.kernels.calls import depthwise
from ontrain.kernels.calls.views import Shape
from ontrain.kernels.eager import checks
from ontrain.kernels.eager.running import parts_of, run, run_part
from ontrain.kernels.jit.compiler import njit, prange
from ontrain.kernels.window import Pair, Window, output_shape


@njit(parallel=True)
def _in_parallel(table: int, calls: int) -> None:
    for call in range(calls):
        for part in prange(parts_of(table, call)):
            run_part(table, call, part)


def depthwise_conv2d(
    x: np.ndarray,
    filters: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    stride: int | Pair = 1,
    dilation: int | Pair = 1,
    padding: str = "same",
    activation: str | None = None,
) -> np.ndarray:
    """activation(each channel of x convolved with its own filters + bias). Channel c gives c * multiplier and on."""
    window = _window(checks.array_shape("x", x), checks.array_shape("filters", filters), stride, dilation, padding)
    if bias is not None:
        checks.exact_shape("bias", bias, filters.shape[3:])
    shape, clamp = output_shape(window, filters.shape[3]), checks.clamp(activation)
    return run(_in_parallel, depthwise.forward, (x, filters), shape, window, bias, clamp)


def depthwise_conv2d_input_gradient(
    dy: np.ndarray,
    filters: np.ndarray,
    input_shape: Sequence[int],
    *,
    stride: int | Pair = 1,
    dilation: int | Pair = 1,
    padding: str = "same",
) -> np.ndarray:
    """The gradient of `depthwise_conv2d`'s x, from `dy`, that of its result before any activation."""
    shape = checks.given_shape("input_shape", input_shape)
    window = _window(shape, checks.array_shape("filters", filters), stride, dilation, padding)
    checks.exact_shape("dy", dy, output_shape(window, filters.shape[3]))
    return run(_in_parallel, depthwise.input_gradient, (dy, filters), shape, window)


def depthwise_conv2d_weight_gradient(
    x: np.ndarray,
    dy: np.ndarray,
    filter_shape: Sequence[int],
    *,
    stride: int | Pair = 1,
    dilation: int | Pair = 1,
    padding: str = "same",
) -> np.ndarray:
    """The gradient of `depthwise_conv2d`'s filters, summed over the images."""
    shape = checks.given_shape("filter_shape", filter_shape)
    window = _window(checks.array_shape("x", x), shape, stride, dilation, padding)
    checks.exact_shape("dy", dy, output_shape(window, shape[3]))
    return run(_in_parallel, depthwise.weight_gradient, (x, dy), shape, window)


def _window(input_shape: Shape, filter_shape: Shape, stride: int | Pair, dilation: int | Pair, padding: str) -> Window:
    if filter_shape[0] != 1 or filter_shape[3] % input_shape[3]:
        raise DataError(
            f"filters of shape {list(filter_shape)} do not fit an input of shape {list(input_shape)}: they must be "
            "[1, height, width, channels * multiplier]"
        )
    window = checks.window(input_shape, filter_shape, stride, dilation, padding)
    if window.stride_x > depthwise.LARGEST_STRIDE:
        raise OptionError(f"the stride across is {window.stride_x}, and the limit is {depthwise.LARGEST_STRIDE}")
    return window
