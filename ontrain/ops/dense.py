"""FULLY_CONNECTED: y[rows, units] = x[rows, features] @ w[units, features].T + bias[units]."""

from collections.abc import Collection

from ontrain.graph import Shape
from ontrain.kernels.calls import dense
from ontrain.kernels.calls.views import View
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.registry import Op, register

X, W, BIAS = range(3)


def check_bias(node: Node, slot: int, units: int) -> None:
    if node.has(slot) and node.input(slot).size != units:
        raise node.malformed(f"its bias has shape {list(node.shape(slot))}, but it has {units} output channels")


def bias_gradient(layer: Layer, slot: int, dy: View) -> None:
    if layer.wants(slot):
        dense.bias_gradient(layer, dy, layer.gradient(slot))


@register("FULLY_CONNECTED")
class FullyConnected(Op):
    operands = (2, 3)
    fuses_clamp = True
    limits = "Any rank. The weights may be computed; shuffled weight formats are refused"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(X, W, BIAS)
        shape, (units, features) = node.shape(X), node.shape(W, rank=2)
        if node.option("weights_format"):
            raise node.unsupported("its weights are in a shuffled format")
        keeps = node.option("keep_num_dims")
        if not shape or not features or node.input(X).size % features or (keeps and shape[-1] != features):
            raise node.malformed(f"its input of shape {list(shape)} does not fit weights of {[units, features]}")
        check_bias(node, BIAS, units)
        return [(*shape[:-1], units) if keeps else (node.input(X).size // features, units)]

    def shared_slots(self, node: Node) -> Collection[int]:
        return (BIAS,)

    def keeps_samples_apart(self, node: Node) -> bool:
        return node.input(W).weight is not None and len(node.shape(X)) > 1

    def forward(self, layer: Layer) -> None:
        dense.forward(layer, layer.input(X), layer.input(W), layer.result(BIAS))

    def backward(self, layer: Layer) -> None:
        w, dy = layer.input(W), layer.output_gradient()
        bias_gradient(layer, BIAS, dy)
        if layer.wants(W):
            dense.weight_gradient(layer, layer.input(X), dy, layer.gradient(W), sole_user=layer.is_only_use(W))
        if layer.wants(X):
            dense.input_gradient(layer, dy, w, layer.gradient(X))
