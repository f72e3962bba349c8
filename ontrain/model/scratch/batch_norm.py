"""Batch norm after a model's hidden layers, and folding it into them again."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import OptionError
from ontrain.graph import ABSENT, Operator, Tensor
from ontrain.model.layers import weighted_layers
from ontrain.model.network import Network
from ontrain.model.rewrite import Draft, Rewrite, Values
from ontrain.ops import Node, op_of
from ontrain.passes.dependence import ahead_of_layers, reached_from_inputs
from ontrain.passes.expand import Rewriter

if TYPE_CHECKING:
    from ontrain.formats.editor import Editor

_EPSILON = 1e-3  # Keras'


@frozen
class WithBatchNorm(Rewrite):
    """A layer's bias becomes its norm's beta: before the norm it would have no gradient. It starts as the identity."""

    group: int
    momentum: float

    def apply(self, network: Network) -> Network:
        if any(operator.kind == "BATCH_NORM" for operator in network.graph.operators):
            raise OptionError("the model has batch norm already")
        chosen, rewriter, values = _layers_to_normalize(network), Rewriter(network.graph), dict[str, np.ndarray]()

        def new_weight(role: str, start: float) -> int:
            name, channels = f"{layer.index}/{role}", network.graph.tensors[layer.outputs[0]].shape[-1]
            values[name] = np.full(channels, start)
            return rewriter.new_tensor(Tensor(name, (channels,), weight=name))

        for layer in network.graph.operators:
            if layer not in chosen:
                rewriter.operators.append(layer)
                continue
            slot, plain = op_of(layer.kind).weights.bias, rewriter.new_tensor(network.graph.tensors[layer.outputs[0]])
            assert slot is not None
            beta = layer.inputs[slot] if Node(layer, rewriter.tensors).has(slot) else new_weight("beta", 0)
            gamma, mean = new_weight("gamma", 1), new_weight("moving_mean", 0)
            operands = plain, gamma, beta, mean, new_weight("moving_variance", 1 - _EPSILON)
            options = {"fused_activation_function": layer.options.get("fused_activation_function", 0)}
            options |= {"group": self.group, "momentum": self.momentum, "epsilon": _EPSILON}
            linear = {**layer.options, "fused_activation_function": 0}
            rewriter.operators.append(replace(layer, inputs=layer.inputs[:slot], outputs=(plain,), options=linear))
            rewriter.operators.append(Operator(layer.index, "BATCH_NORM", operands, layer.outputs, options))
        return network.with_graph(rewriter.finish(), values, [name for name in values if name.endswith("/beta")])

    def fold(self, draft: Draft, added: Values, plain: Network) -> Draft:
        for layer in dict.fromkeys(name.partition("/")[0] for name in added):
            gamma, mean, variance = (added[f"{layer}/{role}"] for role in ("gamma", "moving_mean", "moving_variance"))
            with np.errstate(invalid="ignore"):  # the export refuses what is not finite
                scale = gamma / np.sqrt(variance + np.float32(_EPSILON))
            kernel, bias = f"{layer}/kernel", f"{layer}/bias"
            index, values = draft.weight(kernel).uses[0][0], draft.values_of(kernel)
            facts = op_of(next(each.kind for each in draft.source.graph.operators if each.index == index)).weights
            scaled = np.moveaxis(np.moveaxis(values, facts.channel_axis, -1) * scale, -1, facts.channel_axis)
            draft = draft.with_values({kernel: np.ascontiguousarray(scaled)})
            if (beta := added.get(f"{layer}/beta")) is None:
                beta = draft.values_of(bias)
                draft = draft.with_values({bias: beta - (mean * scale).reshape(beta.shape)})
            elif (shift := beta - mean * scale).any():
                assert facts.bias is not None
                draft = draft.with_operators(partial(_give_bias, index, facts.bias, shift))
        return draft


def _give_bias(index: int, slot: int, values: np.ndarray, editor: "Editor") -> None:
    layer = editor.operators[index]
    inputs = [*layer.inputs, ABSENT][:slot]
    layer.inputs = [*inputs, editor.add_constant(f"batch_norm_{index}/bias", values.astype(np.float32))]


def _layers_to_normalize(network: Network) -> set[Operator]:
    """Among convolutions, a layer with one result for each channel is a gate or a classifier, and gets none."""
    graph, whole = network.graph, network.source.graph
    hidden = ahead_of_layers(whole) & reached_from_inputs(whole)
    fixed = {layer.index for layer in weighted_layers(network) if layer.fixed}
    layers = [
        each
        for each in graph.operators
        if each.outputs[0] in hidden and each.index not in fixed and _can_take_up(network, each)
    ]
    results = {layer: graph.tensors[layer.outputs[0]] for layer in layers}
    samples = network.samples_per_invocation
    return {layer for layer, y in results.items() if y.size > samples * y.shape[-1]} or set(layers)


def _can_take_up(network: Network, layer: Operator) -> bool:
    """Whether its kernel and its bias are its own, and lie in the file as it reads them."""
    op, node = op_of(layer.kind), Node(layer, network.graph.tensors)
    if not op.adds_bias or not node.output().shape:
        return False
    uses = {weight.name: len(weight.uses) for weight in network.weights}
    kernel, bias = node.optional(op.weights.kernel), node.optional(op.weights.bias)
    if kernel is None or kernel.weight != f"{layer.index}/kernel" or uses[kernel.weight] > 1:
        return False
    if bias is None:
        return network.stored.tensors[layer.outputs[0]].dtype == "float32"
    return bias.weight == f"{layer.index}/bias" and uses[bias.weight] == 1
