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
from ontrain.kernels.calls.views import Destination, Shape
from ontrain.kernels.eager import checks
from ontrain.kernels.eager.emitter import EagerEmitter, run_part
from ontrain.kernels.jit.compiler import njit, prange
from ontrain.kernels.window import Pair, Window, output_shape


@njit(parallel=True)
def _in_parallel(kernel: int, arguments: int, work: int, parts: int) -> None:
    for part in prange(parts):
        run_part(kernel, arguments, work, part)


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
    clamp, emitter = checks.clamp(activation), EagerEmitter(_in_parallel)
    y = emitter.scratch(output_shape(window, filters.shape[3]))
    result = Destination(y, None if bias is None else emitter.operand(bias), clamp=clamp)
    depthwise.forward(emitter, emitter.operand(x), emitter.operand(filters), result, window)
    return emitter.array(y)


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
    emitter = EagerEmitter(_in_parallel)
    dx = emitter.scratch(shape)
    depthwise.backward(emitter, None, emitter.operand(filters), emitter.operand(dy), window, dx=Destination(dx))
    return emitter.array(dx)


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
    emitter = EagerEmitter(_in_parallel)
    dw, filters = emitter.scratch(shape), emitter.scratch(shape)  # only dx would read the filters
    depthwise.backward(emitter, emitter.operand(x), filters, emitter.operand(dy), window, dw=Destination(dw))
    return emitter.array(dw)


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
