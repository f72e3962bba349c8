"""The graph that a file means: real values in float32, with its weights as named tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ontrain.graph import ABSENT, Graph, Operator, Tensor, Weight
from ontrain.graph.quantization import (
    is_quantized,
    range_of,
    real_values,
)
from ontrain.ops import Trait, has, op_of
from ontrain.ops.facts import Implied
from ontrain.ops.facts.activations import FUSED_RELU, FUSED_RELU6
from ontrain.passes.dependence import ahead_of_layers
from ontrain.passes.weights import route_to


def to_real(graph: Graph, weights: Iterable[Weight], whole: Graph | None = None) -> Graph:
    """Tensor numbers are kept, and new ones appended. Quantization stays on tensors as information only.

    `whole` is the graph that `graph` was cut from.
    """
    tensors = list(graph.tensors)
    operators = _attach_weights(graph, weights, tensors)
    read = {number for operator in operators for number in operator.inputs}.union(graph.outputs)
    for number, tensor in enumerate(tensors):
        if tensor.dtype != "float16" and not is_quantized(tensor):
            continue
        if tensor.data is None:
            tensors[number] = replace(tensor, dtype="float32")
        elif number in read:
            tensors[number] = replace(tensor, dtype="float32", data=real_values(tensor))
    stored = replace(graph, tensors=graph.tensors + tuple(tensors[len(graph.tensors) :]))
    implied = implied_activations(whole or graph)
    rewritten = [made for each in operators for made in _real_operators(stored, each, implied.get(each.index), tensors)]
    return Graph(tuple(tensors), tuple(rewritten), graph.inputs, graph.outputs)


def implied_activations(graph: Graph) -> dict[int, str]:
    """RELU, RELU6 or RELU_0_TO_1 by operator index, where a converter dropped it because the range clamps anyway.

    That is usual in uint8 files. Elsewhere a range from 0 may just be that of the calibration data. Between layers,
    a ReLU is still what the file computes, and the next layer can make up for it; after the last one, it would bar
    the answers from ever going below 0.
    """
    hidden = ahead_of_layers(graph)
    return {
        operator.index: activation
        for operator in graph.operators
        if (activation := _clamp_of_range(graph, operator))
        if operator.outputs[0] in hidden
        or graph.tensors[operator.outputs[0]].dtype == "uint8"
        or op_of(operator.kind).scales.implied_relu is Implied.ALWAYS
    }


def could_imply_activation(operator: Operator) -> bool:
    implied = op_of(operator.kind).scales.implied_relu
    return implied is not Implied.NEVER and not operator.options.get("fused_activation_function")


def _clamp_of_range(graph: Graph, operator: Operator) -> str | None:
    if not could_imply_activation(operator) or len(operator.outputs) != 1:
        return None
    output = graph.tensors[operator.outputs[0]]
    if op_of(operator.kind).scales.implied_relu is Implied.IN_UINT8:
        # Only the old uint8 converter drops a sum's ReLU, and a sum of values that are never negative needs none.
        operands = (graph.tensors[number] for number in operator.inputs if number != ABSENT)
        if output.dtype != "uint8" or all(map(_starts_at_zero, operands)):
            return None
    if output.quantization is None or not _starts_at_zero(output):
        return None
    top, half_step = range_of(output)[1], output.quantization.scale[0] / 2
    return "RELU6" if abs(top - 6) <= half_step else "RELU_0_TO_1" if abs(top - 1) <= half_step else "RELU"


def _starts_at_zero(tensor: Tensor) -> bool:
    return is_quantized(tensor) and range_of(tensor)[0] == 0


def _is_sole_owner(graph: Graph, weight: Weight, operators: Mapping[int, Operator]) -> bool:
    """Whether the stored tensor, and all that is made from it on the way, reach nothing but this weight's uses."""
    route = [link for index, slot in weight.uses for link in route_to(graph, operators[index].inputs[slot])[1]]
    edges = {*weight.uses, *((link.index, 0) for link in route)}
    carried = {weight.tensor, *(link.outputs[0] for link in route)}
    return carried.isdisjoint(graph.outputs) and all(
        (reader.index, slot) in edges
        for tensor in carried
        for reader in graph.consumers[tensor]
        for slot, number in enumerate(reader.inputs)
        if number == tensor
    )


def _append(tensors: list[Tensor], tensor: Tensor) -> int:
    tensors.append(tensor)
    return len(tensors) - 1


def _attach_weights(graph: Graph, weights: Iterable[Weight], tensors: list[Tensor]) -> list[Operator]:
    """Give each weight a tensor, and a route to its uses, that nothing else reads."""
    by_index = {operator.index: operator for operator in graph.operators}
    inputs = {operator.index: list(operator.inputs) for operator in graph.operators}
    rebuilt: dict[int, list[Operator]] = {}  # by the index of the operator that they stand beside
    replaced, carriers = set[int](), set[int]()
    for weight in weights:
        owner = _is_sole_owner(graph, weight, by_index)
        named = replace(graph.tensors[weight.tensor], dtype="float32", data=None, weight=weight.name)
        if owner:
            tensors[weight.tensor] = named
        own = {weight.tensor: weight.tensor if owner else _append(tensors, named)}
        for index, slot in weight.uses:
            for link in route_to(graph, by_index[index].inputs[slot])[1]:
                source, result = own[link.inputs[0]], link.outputs[0]
                (replaced if owner else carriers).add(link.index)
                if has(link, Trait.CONVERTS):
                    own[result] = source
                elif result not in own:
                    own[result] = result if owner else _append(tensors, tensors[result])
                    tensors[own[result]] = replace(tensors[result], dtype="float32")
                    moved = replace(link, inputs=(source, *link.inputs[1:]), outputs=(own[result],))
                    rebuilt.setdefault(link.index, []).append(moved)
            inputs[index][slot] = own[by_index[index].inputs[slot]]
    kept: list[Operator] = []
    read = set(graph.outputs)
    for operator in reversed(graph.operators):
        made = rebuilt.get(operator.index, [])
        if operator.index not in replaced and (operator.index not in carriers or operator.outputs[0] in read):
            made.append(replace(operator, inputs=tuple(inputs[operator.index])))
        read.update(number for link in made for number in link.inputs)
        kept += made
    return kept[::-1]


def _real_operators(graph: Graph, operator: Operator, activation: str | None, tensors: list[Tensor]) -> list[Operator]:
    if has(operator, Trait.CONVERTS):
        return [replace(operator, kind="IDENTITY", options={})]
    if operator.kind == "CAST" and len(operator.inputs) == 1 and operator.inputs[0] != ABSENT:
        return _cast_of_codes(graph, operator, tensors)
    if activation is None or not could_imply_activation(operator):
        return [operator]
    if activation == "RELU_0_TO_1":
        unclamped = _append(tensors, replace(tensors[operator.outputs[0]], quantization=None))
        clamp = Operator(operator.index, activation, (unclamped,), operator.outputs)
        return [replace(operator, outputs=(unclamped,)), clamp]
    fused = FUSED_RELU6 if activation == "RELU6" else FUSED_RELU
    return [replace(operator, options={**operator.options, "fused_activation_function": fused})]


def _cast_of_codes(graph: Graph, cast: Operator, tensors: list[Tensor]) -> list[Operator]:
    """CAST ignores quantization, so from a quantized tensor it yields the codes."""
    source = graph.tensors[cast.inputs[0]]
    if source.quantization is None or not is_quantized(source):
        return [cast]
    scale, zero_point = (
        _append(tensors, Tensor(source.name, (), data=np.array(values[0], np.float32)))
        for values in (source.quantization.scale, source.quantization.zero_point)
    )
    scaled, codes = (_append(tensors, Tensor(source.name, source.shape)) for _ in range(2))
    plain = {"fused_activation_function": 0}
    return [
        Operator(cast.index, "DIV", (cast.inputs[0], scale), (scaled,), plain),
        Operator(cast.index, "ADD", (scaled, zero_point), (codes,), plain),
        replace(cast, inputs=(codes,)),
    ]
