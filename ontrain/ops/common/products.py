"""What the layers share whose results are sums of products of an input and a kernel."""

from collections.abc import Callable

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls import dense
from ontrain.kernels.calls.views import View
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
