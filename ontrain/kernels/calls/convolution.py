"""A convolution's three passes, each by the method that suits its shapes.

x is [images, height, width, channels], y is [images, out_height, out_width, filters], and w is
[filters, taps_y, taps_x, channels / groups].
"""

from types import ModuleType

from ontrain.kernels.calls import dense, patches, winograd
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import Destination, Shape, View
from ontrain.kernels.window import Window


def forward(layer: Emitter, x: View, w: View, result: Destination, window: Window) -> None:
    if _is_dense(window, w.shape):
        return dense.forward(layer, x, _as_matrix(w), result)
    _method(layer, window, w.shape, winograd.FORWARD_SIDE).convolve(layer, x, w, result, window)


def input_gradient(layer: Emitter, dy: View, w: View, result: Destination, window: Window) -> None:
    if _is_dense(window, w.shape):
        return dense.input_gradient(layer, dy, _as_matrix(w), result)
    _method(layer, window, w.shape, winograd.BACKWARD_SIDE).convolve_back(layer, dy, w, result, window)


def weight_gradient(
    layer: Emitter, x: View, dy: View, result: Destination, window: Window, sole_user: bool = False
) -> None:
    if _is_dense(window, result.view.shape):
        return dense.weight_gradient(layer, x, dy, result.at(_as_matrix(result.view)), sole_user)
    _method(layer, window, result.view.shape, winograd.BACKWARD_SIDE).filter_gradient(layer, x, dy, result, window)


def _is_dense(w: Window, filter_shape: Shape) -> bool:
    """A 1 x 1 convolution over every cell is a dense layer, and needs no patches."""
    unmoved = (w.height, w.width) == (w.out_height, w.out_width) and w.stride_y == w.stride_x == 1
    return unmoved and filter_shape[1:] == (1, 1, w.channels) and not (w.top or w.left)


def _as_matrix(filters: View) -> View:
    return filters.reshape(filters.shape[0], filters.shape[3])


def _method(layer: Emitter, window: Window, filter_shape: Shape, side: int) -> ModuleType:
    filters, _, _, channels = filter_shape
    is_one_group = channels == window.channels
    pays_off = is_one_group and winograd.pays_off(layer.target, window, filters, layer.samples, side)
    return winograd if pays_off else patches
