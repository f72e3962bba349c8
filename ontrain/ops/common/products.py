"""What the layers share whose results are sums of products of an input and a kernel."""

from collections.abc import Callable

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls import dense
from ontrain.kernels.calls.axes import Axis
from ontrain.kernels.calls.elementwise import bias_first
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import axis, sample_axis
from ontrain.kernels.calls.products import multiply
from ontrain.kernels.calls.views import Destination, View
from ontrain.kernels.window import Window
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op

X, W, BIAS = range(3)
Choose = Callable[[int], np.ndarray]  # some of the numbers below a count


class ProductLayer(Op):
    """The methods say how the kernel meets the input. A layer without one only forgoes what that one serves."""

    kernel_rank = 2
    can_be_front_end = False  # converters spell fixed signal processing with it, which `filters` shows

    @property
    def adds_bias(self) -> bool:
        return self.weights.bias is not None

    def filters(self, node: Node, slot: int, kernel: np.ndarray) -> np.ndarray:
        """The kernel in this slot as [output channels, taps, input channels]."""
        return kernel.reshape(-1, 1, kernel.shape[-1])

    def classes(self, node: Node, kernel: Shape, is_squashed: bool) -> int | None:
        """Its classes as a head, or None if it cannot be one. `is_squashed`: a softmax or the like follows it."""
        return None

    def by_class(self, node: Node, kernel: np.ndarray) -> np.ndarray:
        """A head's kernel with a row for each class."""
        return kernel

    def as_convolution(self, node: Node) -> Window | None:
        """The window of an ungrouped convolution that computes the same, so that a frozen layer can run on codes."""
        return None

    def factors(self, node: Node, kernel: np.ndarray) -> np.ndarray | None:
        """The kernel as [groups, results, depth], so that an export can round it for the `rows` that it meets."""
        return None

    def rows(self, node: Node, x: np.ndarray, factors: Shape, choose: Choose) -> np.ndarray:
        """Some of what `factors` of this shape multiply, as [groups, any, depth]. `x` is [invocations, *input]."""
        rows = x.reshape(-1, factors[2])
        return rows[None, choose(len(rows))]


def check_bias(node: Node, slot: int, units: int) -> None:
    if node.has(slot) and node.input(slot).size != units:
        raise node.malformed(f"its bias has shape {list(node.shape(slot))}, but it has {units} output channels")


def bias_gradient(layer: Layer, slot: int, dy: View) -> None:
    if layer.wants(slot):
        dense.bias_gradient(layer, dy, layer.gradient(slot))


def flipped(view: View) -> View:
    rank = len(view.shape)
    return view.transpose(*range(rank - 2), rank - 1, rank - 2)


def matmul(layer: Emitter, a: View, b: View, result: Destination) -> None:
    """result = a @ b for any views. Products are summed over the batch axes, and samples, that the result lacks."""
    c = result.view
    is_flipped = c.shape[-1] > 1 and c.strides[-1] != 1
    if is_flipped or b.sample_stride or b.size > b.shape[-2] * b.shape[-1]:
        result = bias_first(layer, result)  # the product reads a bias as one row of all its matrices
    if is_flipped:
        a, b, c = flipped(b), flipped(a), flipped(c)
    leading = [sample_axis(a, b, c)]
    for back in range(max(len(view.shape) for view in (a, b, c)), 2, -1):
        sizes = [view.shape[-back] if back <= len(view.shape) else 1 for view in (a, b, c)]
        strides = [view.strides[-back] if size > 1 else 0 for view, size in zip((a, b, c), sizes, strict=True)]
        leading.append(axis(max(sizes), *strides))
    batch: list[Axis] = []
    rows: list[Axis] = []
    depth: list[Axis] = []
    for each in leading:  # matrices that meet the same b are stacked into one
        _, b_stride, c_stride = each.strides
        (depth if not c_stride else batch if b_stride else rows).append(each)
    rows.append(axis(a.shape[-2], a=a.strides[-2], c=c.strides[-2]))
    depth.append(axis(a.shape[-1], a=a.strides[-1], b=b.strides[-2]))
    multiply(layer, a, b, result, batch=batch, rows=rows, depth=depth, columns=axis(b.shape[-1], b=b.strides[-1], c=1))
