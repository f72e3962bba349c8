"""Dropout before a model's dense layers and its head. Outside training it is the identity, so nothing folds back."""

from dataclasses import replace

from ontrain._startup import frozen
from ontrain.errors import OptionError
from ontrain.graph import computed_from
from ontrain.model.network import Network
from ontrain.model.rewrite import Rewrite
from ontrain.ops import Node, ProductLayer, op_of
from ontrain.passes.dependence import ahead_of_layers, reached_from_inputs
from ontrain.passes.expand import Rewriter


@frozen
class WithDropout(Rewrite):
    rate: float

    def apply(self, network: Network) -> Network:
        graph, rewriter, hidden = network.graph, Rewriter(network.graph), ahead_of_layers(network.source.graph)
        if any(operator.kind == "DROPOUT" for operator in graph.operators):
            raise OptionError("the model has dropout already")
        layers = {weight.layer for weight in network.weights}
        results = (number for each in graph.operators if each.index in layers for number in each.outputs)
        learned = computed_from(graph, results) & reached_from_inputs(graph)
        outputs = {operator.index: operator.outputs for operator in network.stored.operators}
        for operator in graph.operators:
            rewriter.origin, op = operator, op_of(operator.kind)
            slot = op.weights.input
            if isinstance(op, ProductLayer) and operator.index in layers and operator.inputs[slot] in learned:
                is_dense = operator.kind == "FULLY_CONNECTED" and len(Node(operator, graph.tensors).shape(slot)) == 2
                if is_dense or hidden.isdisjoint(outputs[operator.index]):
                    inputs = list(operator.inputs)
                    inputs[slot] = rewriter.add("DROPOUT", inputs[slot], rate=self.rate)
                    operator = replace(operator, inputs=tuple(inputs))
            rewriter.operators.append(operator)
        return network.with_graph(rewriter.finish())
