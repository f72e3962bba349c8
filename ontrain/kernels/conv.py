"""Convolution by im2col, and its two gradients, on NumPy arrays.

    x        [images, height, width, channels]
    filters  [filters, taps_y, taps_x, channels / groups], as in a model file
    y        [images, out_height, out_width, filters]

im2col (`im2col.py`) makes a matrix of `patches`, with a row for each output pixel that holds the cells of x under
that pixel's window. With a filter as a row of W, and a pixel as a row of y, each pass is a matrix product (`gemm.py`):

    y  = patches(x)  @ W.T     with the bias and the activation applied as each tile is stored
    dW = dy.T @ patches(x)
    dx = patches(dy) @ W'      where W' has the taps reversed, and channels and filters swapped

The last is itself a convolution, so each cell of dx is written once and nothing is scattered back. With a stride, there
is one such product for each phase of it, over just the taps that meet that phase, so no zeros are multiplied.

`calls/patches.py` lays these products out. For y it has short patches written a cache-sized band at a time; most others
are read from the image where they lie. `calls/convolution.py` takes two short cuts where the shapes allow: a 1 x 1
convolution is its own patch matrix, and a plain 3 x 3 one may go by Winograd's method.

Every kernel is a serial loop over one part of its work, such as some lines of patches or some tiles of a product, and
no two parts write the same cell. Here `_in_parallel` goes through a pass's calls, and runs the parts of each side by
side. A training step gets its calls from the same code, and `step/runner.py` runs them all under one `prange`.
"""

from collections.abc import Sequence

import numpy as np

from ontrain.errors import DataError
from ontrain.kernels.calls import convolution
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


def conv2d(
    x: np.ndarray,
    filters: np.ndarray,
    bias: np.ndarray | None = None,
    *,
    stride: int | Pair = 1,
    dilation: int | Pair = 1,
    padding: str = "same",
    activation: str | None = None,
) -> np.ndarray:
    """activation(x convolved with the filters + bias). Filters with fewer channels than x make groups."""
    window = _window(checks.array_shape("x", x), checks.array_shape("filters", filters), stride, dilation, padding)
    if bias is not None:
        checks.exact_shape("bias", bias, filters.shape[:1])
    shape, clamp = output_shape(window, len(filters)), checks.clamp(activation)
    return run(_in_parallel, convolution.forward, (x, filters), shape, window, bias, clamp)


def conv2d_input_gradient(
    dy: np.ndarray,
    filters: np.ndarray,
    input_shape: Sequence[int],
    *,
    stride: int | Pair = 1,
    dilation: int | Pair = 1,
    padding: str = "same",
) -> np.ndarray:
    """The gradient of `conv2d`'s x, from `dy`, that of its result before any activation."""
    shape = checks.given_shape("input_shape", input_shape)
    window = _window(shape, checks.array_shape("filters", filters), stride, dilation, padding)
    checks.exact_shape("dy", dy, output_shape(window, len(filters)))
    return run(_in_parallel, convolution.input_gradient, (dy, filters), shape, window)


def conv2d_weight_gradient(
    x: np.ndarray,
    dy: np.ndarray,
    filter_shape: Sequence[int],
    *,
    stride: int | Pair = 1,
    dilation: int | Pair = 1,
    padding: str = "same",
) -> np.ndarray:
    """The gradient of `conv2d`'s filters, summed over the images."""
    shape = checks.given_shape("filter_shape", filter_shape)
    window = _window(checks.array_shape("x", x), shape, stride, dilation, padding)
    checks.exact_shape("dy", dy, output_shape(window, shape[0]))
    return run(_in_parallel, convolution.weight_gradient, (x, dy), shape, window)


def _window(input_shape: Shape, filter_shape: Shape, stride: int | Pair, dilation: int | Pair, padding: str) -> Window:
    groups, left_over = divmod(input_shape[3], filter_shape[3])
    if left_over or filter_shape[0] % groups:
        raise DataError(
            f"filters of shape {list(filter_shape)} do not fit an input of shape {list(input_shape)}: they must be "
            "[filters, height, width, channels / groups], with as many filters in each group"
        )
    return checks.window(input_shape, filter_shape, stride, dilation, padding)
