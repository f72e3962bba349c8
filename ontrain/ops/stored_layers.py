"""Frozen layers that read their kernels as the file stores them. `passes/stored_layers.py` makes them."""

from collections.abc import Collection

from ontrain.graph import Shape, Tensor
from ontrain.kernels.calls import stored_products
from ontrain.kernels.calls.stored_products import Stored
from ontrain.ops.common.products import BIAS, W, X, bias_gradient
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import register


def as_stored(kernel: Tensor) -> Stored:
    assert kernel.data is not None and kernel.quantization is not None
    return Stored(kernel.data, kernel.quantization.scale)


class _StoredLayer(Op):
    operands = (2, 3)
    internal = True

    def shapes(self, node: Node) -> list[Shape]:
        return [node.output().shape]


@register("STORED_DENSE")
class StoredDense(_StoredLayer):
    def differentiable(self, node: Node) -> Collection[int]:
        return [slot for slot in node.slots if slot != W]

    def forward(self, layer: Layer) -> None:
        stored_products.forward(layer, layer.input(X), as_stored(layer.node.input(W)), layer.result(BIAS))

    def backward(self, layer: Layer) -> None:
        bias_gradient(layer, BIAS, dy := layer.output_gradient())
        if layer.wants(X):
            stored_products.input_gradient(layer, dy, as_stored(layer.node.input(W)), layer.gradient(X))


@register("STORED_LOOKUP")
class StoredLookup(_StoredLayer):
    def differentiable(self, node: Node) -> Collection[int]:
        return ()

    def forward(self, layer: Layer) -> None:
        stored_products.look_up(layer, layer.indices(X), as_stored(layer.node.input(W)), layer.output())
