"""A text encoder for fewer tokens than its file has fixed, so that short texts do not pay for the padding."""

from dataclasses import replace

import numpy as np

from ontrain._startup import frozen
from ontrain.graph import ABSENT, computed_from
from ontrain.model.network import Network
from ontrain.model.rewrite import Rewrite
from ontrain.ops import op_of
from ontrain.passes.expand import Rewriter
from ontrain.passes.shapes import infer

_SIZES = {"RESHAPE": 1, "BROADCAST_TO": 1, "SLICE": 2, "STRIDED_SLICE": 2}  # the slot that holds them


@frozen
class Shortened(Rewrite):
    """Every axis as long as the input is taken for that of the tokens, so its user must check the answers."""

    length: int

    def apply(self, network: Network) -> Network:
        graph, rewriter = network.graph, Rewriter(network.graph)
        whole, tensors = graph.tensors[graph.inputs[0]].shape[-1], rewriter.tensors
        varying = computed_from(graph, graph.inputs)

        def short(sizes: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(self.length if size == whole else size for size in sizes)

        for number in graph.inputs:
            tensors[number] = replace(tensors[number], shape=short(tensors[number].shape))
        for operator in graph.operators:
            rewriter.origin, inputs = operator, list(operator.inputs)
            for slot, number in enumerate(() if varying.isdisjoint(inputs) else operator.inputs):
                if number == ABSENT or number in varying or slot in op_of(operator.kind).weights.roles:
                    continue
                tensor = tensors[number]
                if slot == _SIZES.get(operator.kind) and tensor.data is not None:
                    sizes = np.array(short(tuple(tensor.data.tolist())), tensor.data.dtype)
                    inputs[slot] = rewriter.new_tensor(replace(tensor, data=sizes))
                elif whole in tensor.shape:
                    bounds = np.array([[0] * len(tensor.shape), short(tensor.shape)], np.int32)
                    inputs[slot] = rewriter.add("SLICE", number, *bounds, dtype=tensor.dtype)
            rewriter.operators.append(operator := replace(operator, inputs=tuple(inputs)))
            if not varying.isdisjoint(operator.outputs):
                infer(operator, tensors, fold=False)
        return replace(network, graph=rewriter.finish())
