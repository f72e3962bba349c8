"""Which operators of a float file can compute on codes, and which of their tensors must share a grid."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from ontrain.graph import ABSENT, Graph, Operator, Quantization, Tensor
from ontrain.graph.quantization import CODE_RANGES, symmetric
from ontrain.model.network import Network
from ontrain.model.probe import computable
from ontrain.ops import Trait, has, op_of
from ontrain.ops.facts import RangeRule
from ontrain.passes.attention import MASKED


def value_slots(operator: Operator) -> list[int]:
    """The operands that take the type of the activations."""
    op = op_of(operator.kind)
    is_product_of_two = bool(op.types.kernel_types) and not op.adds_bias
    return [
        n for n, number in enumerate(operator.inputs) if number != ABSENT and (is_product_of_two or op.holds_values(n))
    ]


def float_operators(network: Network) -> Iterator[Operator]:
    """Those that compute with the data in float32."""
    file, varying = network.stored, set(network.stored.inputs)
    for operator in file.operators:
        if has(operator, Trait.READS_ONLY_SHAPE) or varying.isdisjoint(operator.inputs):
            continue
        varying.update(operator.outputs)
        if any(file.tensors[n].dtype == "float32" for n in (*operator.inputs, *operator.outputs) if n != ABSENT):
            yield operator


def integer_operators(network: Network, dtype: str) -> set[Operator]:
    at_hand, masked = computable(network.graph), _masked(network.stored)
    return {
        operator
        for operator in float_operators(network)
        if at_hand.issuperset(operator.outputs)
        and masked.isdisjoint(operator.inputs)
        and _has_form(network.stored, operator, dtype)
    }


def _masked(file: Graph) -> set[int]:
    """Attention's masks, and the scores that they are put on. No range holds both those scores and -inf."""
    constants = ((n, each.data) for n, each in enumerate(file.tensors) if each.dtype == "float32")
    masked = {n for n, data in constants if data is not None and data.min(initial=0) < MASKED}
    for operator in file.operators:
        if not (masked.isdisjoint(operator.inputs) or has(operator, Trait.SATURATES)):
            masked.update(n for n in operator.outputs if file.tensors[n].dtype == "float32")
    return masked


def _has_form(file: Graph, operator: Operator, dtype: str) -> bool:
    op, operands = op_of(operator.kind), [file.tensors[operator.inputs[slot]] for slot in value_slots(operator)]
    if dtype not in op.versions.by_type or has(operator, Trait.CONVERTS):
        return False
    if op.adds_bias:
        weights = (
            number for slot, number in enumerate(operator.inputs) if slot in op.weights.roles and number != ABSENT
        )
        if any(file.tensors[number].data is None for number in weights):
            return False
    return all(tensor.dtype == "float32" for tensor in operands)


def copies_codes(operator: Operator) -> bool:
    scales = op_of(operator.kind).scales
    return scales.ranges is RangeRule.SHARED and not scales.rescales


def fixed_grid(operator: Operator, dtype: str) -> Quantization | None:
    """The one that TFLite's specification gives its result."""
    if (span := op_of(operator.kind).scales.result_span) is None:
        return None
    if dtype == "int16":
        return symmetric(max(map(abs, span)) / 2**15)
    scale = (span[1] - span[0]) / 2**8
    return Quantization(np.array([scale], np.float32), np.array([CODE_RANGES[dtype][0] - round(span[0] / scale)]))


def sharing_groups(file: Graph, coded: Collection[Operator]) -> list[list[int]]:
    """Every float tensor that these operators take or give as codes, in groups that have one range."""
    group_of: dict[int, list[int]] = {}
    for operator in (each for each in file.operators if each in coded):
        numbers = [*(operator.inputs[slot] for slot in value_slots(operator)), *operator.outputs]
        first, *others = (number for number in numbers if file.tensors[number].dtype == "float32")
        for number in (first, *others):
            small, large = sorted((group_of.setdefault(number, [number]), group_of[first]), key=len)
            if copies_codes(operator) and small is not large:
                large += small
                group_of.update(dict.fromkeys(small, large))
    return list({id(group): group for group in group_of.values()}.values())


def as_if_int8(network: Network) -> tuple[Graph, dict[str, Tensor]]:
    """For quantization-aware training: the file's graph, and each weight's tensor, with the types that they will have.

    Every scale is 0, so each range follows its values from the start.
    """
    file, coded = network.stored, integer_operators(network, "int8")
    tensors = list(file.tensors)
    for operator in coded:
        for number in operator.outputs if not copies_codes(operator) else ():
            if tensors[number].dtype == "float32":
                tensors[number] = replace(tensors[number], dtype="int8", quantization=symmetric(0))
    layers = {each.index: op_of(each.kind) for each in coded if op_of(each.kind).adds_bias}
    stored = {weight.name: network.stored_form(weight) for weight in network.weights}
    for weight in filter(network.is_in_file, network.weights):
        if all(index in layers and slot == layers[index].weights.kernel for index, slot in weight.uses):
            axis = layers[weight.uses[0][0]].weights.channel_axis % len(weight.shape)
            grid, codes = replace(symmetric(np.zeros(weight.shape[axis])), axis=axis), np.zeros(weight.shape, np.int8)
            stored[weight.name] = replace(stored[weight.name], dtype="int8", data=codes, quantization=grid)
    return replace(file, tensors=tuple(tensors)), stored
