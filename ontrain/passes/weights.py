"""Which constants of a file are weights, and what they are called."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ontrain.graph import ABSENT, Graph, Operator, Shape, Weight, chain_to, computed_from
from ontrain.graph.quantization import is_quantized, real_values
from ontrain.ops import Node, Trait, has, having, op_of
from ontrain.passes.dependence import reads_values

_LONGEST_ROUTE = 16  # converters write three operators at most; the bound keeps the search linear


class _Use(NamedTuple):
    name: str
    operator: int
    slot: int
    tensor: int
    layer: int | None
    is_bias: bool


def find_weights(graph: Graph) -> tuple[Weight, ...]:
    """Every constant that can be trained, in the file's order."""
    uses = list(_layer_uses(graph))
    uses += _added_biases(graph, uses)
    uses += _arithmetic_uses(graph, uses)
    uniform = {tensor: is_uniform(graph, tensor) for tensor in {use.tensor for use in uses}}
    tied: dict[object, list[_Use]] = {}
    for use in sorted(uses, key=lambda use: (use.operator, use.slot)):
        # Converters merge equal constants, such as the zero biases of a new model: that is chance, not tying.
        tied.setdefault(use if uniform[use.tensor] else (use.tensor, use.layer is None), []).append(use)
    return tuple(
        Weight(
            name=group[0].name,
            tensor=group[0].tensor,
            shape=graph.tensors[group[0].tensor].shape,
            uses=tuple((use.operator, use.slot) for use in group),
            layer=group[0].layer,
            is_bias=group[0].is_bias,
        )
        for group in tied.values()
    )


def weight_values(graph: Graph, weight: Weight) -> np.ndarray:
    """The weight as float32, laid out as stored. A float32 one is a read-only view of the file."""
    return real_values(graph.tensors[weight.tensor])


def route_to(graph: Graph, tensor: int, through: Trait = Trait.CARRIES_WEIGHTS) -> tuple[int, list[Operator]]:
    """The tensor that `tensor` is made from by operators with these traits, and those operators in running order."""
    return chain_to(graph, tensor, having(through), _LONGEST_ROUTE)


def _stored(graph: Graph, number: int, is_bias: bool = False) -> int | None:
    """The real-valued constant behind an operand, if there is one."""
    if number == ABSENT:
        return None
    source, route = route_to(graph, number)
    tensor = graph.tensors[source]
    if tensor.data is None or not tensor.size:
        return None
    wide_codes = tensor.quantization is not None and (is_bias or any(link.kind == "DEQUANTIZE" for link in route))
    return source if tensor.dtype in ("float32", "float16") or is_quantized(tensor) or wide_codes else None


def is_uniform(graph: Graph, number: int) -> bool:
    tensor = graph.tensors[number]
    assert tensor.data is not None
    if tensor.data.flat[0] != tensor.data.flat[-1]:
        return False
    values = real_values(tensor)
    return bool((values == values.flat[0]).all())


def _layer_uses(graph: Graph) -> Iterator[_Use]:
    for operator in graph.operators:
        taken = set()
        for slot, role in op_of(operator.kind).roles(operator).items():
            is_bias = role.endswith(("bias", "beta"))  # also an inner one, such as a gate's
            if slot < len(operator.inputs) and (tensor := _stored(graph, operator.inputs[slot], is_bias)) is not None:
                name = f"{operator.index}/{role}" + (f"_{slot}" if role in taken else "")
                taken.add(role)
                yield _Use(name, operator.index, slot, tensor, operator.index, is_bias)


def _constant_operands(graph: Graph, operator: Operator) -> Iterator[tuple[int, int, int]]:
    """(slot, stored constant, other operand) where exactly one operand of a binary operator is a constant."""
    if len(operator.inputs) == 2:
        stored = [_stored(graph, number) for number in operator.inputs]
        for slot, tensor in enumerate(stored):
            if tensor is not None and stored[1 - slot] is None:
                yield slot, tensor, operator.inputs[1 - slot]


def _added_biases(graph: Graph, uses: list[_Use]) -> list[_Use]:
    kernels = {use.operator: use for use in uses if use.name.endswith("/kernel")}
    names, found = {use.name for use in uses}, []
    for operator in graph.operators:
        if not op_of(operator.kind).weights.carries_bias:
            continue
        for slot, tensor, other in _constant_operands(graph, operator):
            layer = graph.producers.get(route_to(graph, other, Trait.CARRIES_WEIGHTS | Trait.PRECEDES_BIAS)[0])
            if layer is None or layer.index not in kernels:
                continue
            size, channels = graph.tensors[tensor].size, _channels(graph, layer, kernels[layer.index].slot)
            # Movement may fold channels into space, which leaves a divisor of them.
            if size == channels or (1 < size < channels and channels % size == 0):
                name = f"{operator.index if f'{layer.index}/bias' in names else layer.index}/bias"
                names.add(name)
                found.append(_Use(name, operator.index, slot, tensor, layer.index, True))
    return found


def _channels(graph: Graph, layer: Operator, slot: int) -> int:
    """How many output channels a layer has, or 0 if its kernel is malformed."""
    shape = shape_at_layer(graph, layer.inputs[slot])
    if len(shape) < 2 or 0 in shape:
        return 0
    return op_of(layer.kind).output_channels(Node(layer, graph.tensors), slot, shape)


def shape_at_layer(graph: Graph, number: int) -> Shape:
    """The shape of an operand that is made from a constant; the file may not record it."""
    source, route = route_to(graph, number)
    shape = graph.tensors[source].shape
    for link in route:
        operand = graph.tensors[link.inputs[1]].data if link.inputs[1:2] not in ((), (ABSENT,)) else None
        given = operand.ravel()[:16].tolist() if operand is not None and operand.dtype.kind == "i" else []
        if has(link, Trait.TRANSPOSES) and sorted(given) == list(range(len(shape))):
            shape = tuple(shape[axis] for axis in given)
        elif link.kind == "RESHAPE" and (given := given or list(link.options.get("new_shape", ()))):
            rest = math.prod(shape) // (abs(math.prod(given)) or 1)
            shape = tuple(rest if size < 0 else size for size in given)
        elif not has(link, Trait.CONVERTS):
            shape = graph.tensors[link.outputs[0]].shape
    return shape


def values_at_layer(graph: Graph, number: int) -> np.ndarray:
    """The real values of an operand that is made from a constant, on a route whose operators have been checked."""
    source, route = route_to(graph, number)
    values = real_values(graph.tensors[source])
    for link in route:
        if has(link, Trait.TRANSPOSES) and link.inputs[1:2] != (ABSENT,):
            values = values.transpose(graph.tensors[link.inputs[1]].data)
        else:
            values = values.reshape(shape_at_layer(graph, link.outputs[0]))
    return values


def _arithmetic_uses(graph: Graph, uses: list[_Use]) -> list[_Use]:
    """Constants of arithmetic after a layer. Those before any are the input's preprocessing, and stay fixed."""
    layers = {use.operator for use in uses}
    results = (number for operator in graph.operators if operator.index in layers for number in operator.outputs)
    after_layer = computed_from(graph, results, reads_values)
    return [
        _Use(f"{operator.index}/{role}", operator.index, slot, tensor, None, False)
        for operator in graph.operators
        if (role := op_of(operator.kind).weights.operand_role) and operator.index not in layers
        if not after_layer.isdisjoint(operator.inputs)
        for slot, tensor, _ in _constant_operands(graph, operator)
        if graph.tensors[tensor].size > 1
    ]
