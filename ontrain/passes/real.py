"""The graph that a file means: real values in float32, with its weights as named tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ontrain.graph import ABSENT, Graph, Operator, Tensor, Weight
from ontrain.graph.quantization import is_quantized, real_range, real_values
from ontrain.passes.dependence import ahead_of_layers
from ontrain.passes.weights import CONVERSIONS, route_to

FUSED_RELU, FUSED_RELU6 = 1, 3
LAYERS_THAT_FUSE = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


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

    That is usual in uint8 files, and for TRANSPOSE_CONV, which long had no fused activation. Elsewhere a range from 0
    may just be that of the calibration data. Between layers, a ReLU is still what the file computes, and the next
    layer can make up for it; after the last one, it would bar the answers from ever going below 0.
    """
    hidden = ahead_of_layers(graph)
    return {
        operator.index: activation
        for operator in graph.operators
        if (activation := _clamp_of_range(graph, operator))
        if operator.outputs[0] in hidden
        or graph.tensors[operator.outputs[0]].dtype == "uint8"
        or operator.kind == "TRANSPOSE_CONV"
    }


def _clamp_of_range(graph: Graph, operator: Operator) -> str | None:
    if operator.options.get("fused_activation_function") or len(operator.outputs) != 1:
        return None
    output = graph.tensors[operator.outputs[0]]
    if operator.kind == "ADD":
        # Only the old uint8 converter drops a sum's ReLU, and a sum of values that are never negative needs none.
        operands = (graph.tensors[number] for number in operator.inputs if number != ABSENT)
        if output.dtype != "uint8" or all(map(_starts_at_zero, operands)):
            return None
    elif operator.kind not in LAYERS_THAT_FUSE:
        return None
    if output.quantization is None or not _starts_at_zero(output):
        return None
    top, half_step = real_range(output.quantization, output.dtype)[1], output.quantization.scale[0] / 2
    return "RELU6" if abs(top - 6) <= half_step else "RELU_0_TO_1" if abs(top - 1) <= half_step else "RELU"


def _starts_at_zero(tensor: Tensor) -> bool:
    quantization = tensor.quantization
    return quantization is not None and is_quantized(tensor) and real_range(quantization, tensor.dtype)[0] == 0


def _is_sole_owner(graph: Graph, weight: Weight, operators: Mapping[int, Operator]) -> bool:
    """Whether the stored tensor, and all that is made from it on the way, reach nothing but this weight's uses."""
    steps = [step for index, slot in weight.uses for step in route_to(graph, operators[index].inputs[slot])[1]]
    edges = {*weight.uses, *((step.index, 0) for step in steps)}
    carried = {weight.tensor, *(step.outputs[0] for step in steps)}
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
            for step in route_to(graph, by_index[index].inputs[slot])[1]:
                source, result = own[step.inputs[0]], step.outputs[0]
                (replaced if owner else carriers).add(step.index)
                if step.kind in CONVERSIONS:
                    own[result] = source
                elif result not in own:
                    own[result] = result if owner else _append(tensors, tensors[result])
                    tensors[own[result]] = replace(tensors[result], dtype="float32")
                    moved = replace(step, inputs=(source, *step.inputs[1:]), outputs=(own[result],))
                    rebuilt.setdefault(step.index, []).append(moved)
            inputs[index][slot] = own[by_index[index].inputs[slot]]
    kept: list[Operator] = []
    read = set(graph.outputs)
    for operator in reversed(graph.operators):
        made = rebuilt.get(operator.index, [])
        if operator.index not in replaced and (operator.index not in carriers or operator.outputs[0] in read):
            made.append(replace(operator, inputs=tuple(inputs[operator.index])))
        read.update(number for step in made for number in step.inputs)
        kept += made
    return kept[::-1]


def _real_operators(graph: Graph, operator: Operator, activation: str | None, tensors: list[Tensor]) -> list[Operator]:
    if operator.kind in CONVERSIONS:
        return [replace(operator, kind="IDENTITY", options={})]
    if operator.kind == "CAST" and len(operator.inputs) == 1 and operator.inputs[0] != ABSENT:
        return _cast_of_codes(graph, operator, tensors)
    if activation is None or operator.kind not in (*LAYERS_THAT_FUSE, "ADD"):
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
    steps, codes = (_append(tensors, Tensor(source.name, source.shape)) for _ in range(2))
    plain = {"fused_activation_function": 0}
    return [
        Operator(cast.index, "DIV", (cast.inputs[0], scale), (steps,), plain),
        Operator(cast.index, "ADD", (steps, zero_point), (codes,), plain),
        replace(cast, inputs=(codes,)),
    ]
