"""Weights drawn anew, at the scale that keeps a signal's size from layer to layer."""

import math
from dataclasses import replace

import numpy as np

from ontrain._startup import frozen
from ontrain.graph import Graph, Operator, Weight
from ontrain.model.layers import weighted_layers
from ontrain.model.network import Network
from ontrain.model.rewrite import Rewrite
from ontrain.ops import Trait, has, op_of
from ontrain.passes.dependence import ahead_of_layers

_RECTIFIERS = ("RELU", "RELU6", "LEAKY_RELU", "PRELU", "ELU", "GELU", "HARD_SWISH")
_ONES = ("gamma", "_norm", "_scale", "forget_bias", "moving_variance")
_LEAK, _EMBEDDING = 0.25, 0.05


@frozen
class Reinitialized(Rewrite):
    """He's normal kernels before a rectifier, and LeCun's elsewhere. Glorot's would fade in a depthwise layer."""

    seed: int

    def apply(self, network: Network) -> Network:
        fixed = {layer.index for layer in weighted_layers(network) if layer.fixed}
        hidden, values = ahead_of_layers(network.source.graph), {}
        layers = {operator.index: operator for operator in network.stored.operators}
        for weight in network.weights:
            if weight.layer is not None and weight.layer not in fixed:
                layer = layers[weight.layer]
                gain = 2 if layer.outputs[0] in hidden and _is_rectified(network.graph, layer.outputs[0]) else 1
                values[weight.name] = self._drawn(network, weight, layer, gain)
        return replace(network.with_graph(network.graph, values), default_trainable=())

    def _drawn(self, network: Network, weight: Weight, layer: Operator, gain: float) -> np.ndarray:
        role = weight.name.partition("/")[2]
        if role.endswith(_ONES) or role == "alpha":
            return np.full(weight.shape, _LEAK if role == "alpha" else 1)
        if "kernel" not in role and role != "embeddings":
            return np.zeros(weight.shape)
        # By name, so that a cut or a new head leaves the other layers' values as they were.
        normal = np.random.default_rng([self.seed, *weight.name.encode()]).standard_normal(weight.shape, np.float32)
        return normal * (_EMBEDDING if role == "embeddings" else math.sqrt(gain / _fan_in(network, weight, layer)))


def _fan_in(network: Network, weight: Weight, layer: Operator) -> float:
    """The terms of one result."""
    size, tensors = math.prod(weight.shape), network.graph.tensors
    if not weight.name.endswith("/kernel"):  # one of a recurrent layer's
        return size / weight.shape[0]
    result = tensors[layer.outputs[0]].shape
    if "adj_x" in layer.options or "adjoint_lhs" in layer.options:  # a matrix product may have it on either side
        return size / result[-1 if weight.uses[0][1] else -2]
    spreads = op_of(layer.kind).weights.input != 0 or "Transpose" in layer.kind
    strides = (layer.options.get("stride_h") or 1) * (layer.options.get("stride_w") or 1) if spreads else 1
    return max(size / result[-1] / strides, 1)


def _is_rectified(graph: Graph, tensor: int) -> bool:
    """Also where a converter has put reshapes and a bias between a layer and its activation."""
    while (maker := graph.producers.get(tensor)) is not None:
        if maker.options.get("fused_activation_function") or maker.kind in _RECTIFIERS:
            return True
        readers = graph.consumers[tensor]
        if len(readers) != 1:
            return any(reader.kind == "LOGISTIC" for reader in readers)  # a swish
        reader = readers[0]
        adds_bias = reader.kind == "ADD" and any(graph.tensors[number].weight for number in reader.inputs)
        passes = op_of(reader.kind).is_view or has(reader, Trait.CARRIES_WEIGHTS | Trait.PRECEDES_BIAS)
        if not (adds_bias or passes or reader.kind in _RECTIFIERS):
            return False
        tensor = reader.outputs[0]
    return False
