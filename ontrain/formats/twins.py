"""Finding, for the parts of another subgraph, the parts of the main one that they repeat.

A converter gives each signature a subgraph of its own, and stores equal constants once. So a shared buffer marks a
shared weight, unless its values are all alike or several weights have it: then the operators around it must tell.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from ontrain.graph import ABSENT, Graph, Operator, Tensor
from ontrain.graph.quantization import BIAS_TYPES, real_values
from ontrain.ops import Trait, has, op_of
from ontrain.passes.weights import find_weights, is_uniform, route_to

_Member = TypeVar("_Member")
Use = tuple[int, int]  # an operator's index, and a slot of its inputs


class Outline:
    """A subgraph, with keys that are equal where two subgraphs compute the same. `places` locates its constants."""

    def __init__(self, graph: Graph, places: Mapping[int, int]) -> None:
        self.graph, self.places = graph, places
        self.operators = {operator.index: operator for operator in graph.operators}
        self.weights = find_weights(graph)
        self.weight_at = {use: weight for weight in self.weights for use in weight.uses}
        self.constants = {use: weight.tensor for use, weight in self.weight_at.items()}  # the real ones, by use
        for operator in graph.operators:
            for slot, number in enumerate(() if has(operator, Trait.CARRIES_WEIGHTS) else operator.inputs):
                if number != ABSENT and _is_real(graph.tensors[stored := route_to(graph, number)[0]]):
                    self.constants[operator.index, slot] = stored
        self.biases = {weight.tensor for weight in self.weights if weight.is_bias}
        self.uniform = {number for number in set(self.constants.values()) if is_uniform(graph, number)}
        self._values: dict[int, int] = {}
        self._anchors: dict[int, frozenset[int]] = {}
        self.keys = {operator.index: self._keys(operator) for operator in graph.operators}

    def value(self, number: int) -> int:
        """Tells how a tensor is computed, whatever its shape and quantization."""
        if number in self._values or number == ABSENT or number not in self.places:
            return self._values.get(number, 0)
        if number in self.biases:  # its codes depend on the ranges, and each signature has its own
            return 0
        data = self.graph.tensors[number].data
        is_setting = data is not None and (data.size == 1 or not _is_real(self.graph.tensors[number]))
        return hash(np.asarray(data).tobytes()) if is_setting else self.places[number]

    def _keys(self, operator: Operator) -> tuple[int, int]:
        """One for all that leads to the operator, and a looser one: its constants, or else the last ones before it."""
        tensors, inputs = self.graph.tensors, [number for number in operator.inputs if number != ABSENT]
        stored = [
            n for slot in range(len(operator.inputs)) if (n := self.constants.get((operator.index, slot), -1)) >= 0
        ]
        telling = frozenset(self.value(number) for number in stored if number not in self.uniform) - {0}
        anchor = telling or frozenset().union(*(self._anchors.get(number, ()) for number in inputs))
        if op_of(operator.kind).weights.roles:  # such integers are sizes, which hold the batch
            inputs = [number for number in inputs if tensors[number].data is None or _is_real(tensors[number])]
        exact = hash((operator.kind, *sorted(_settings(operator)), *map(self.value, inputs)))
        for slot, number in enumerate(operator.outputs):
            passes = has(operator, Trait.RELABELS) and inputs
            self._values[number] = self.value(inputs[0]) if passes else hash((exact, slot))
            self._anchors[number] = anchor if len(anchor) < 8 else frozenset({hash(anchor)})
        return exact, hash((operator.kind, anchor, *map(self.value, stored)))


def _settings(operator: Operator) -> list[tuple[str, object]]:
    """Each call of a composite has a body of its own."""
    return [option for option in operator.options.items() if option[0] != "decomposition_subgraph_index"]


def _is_real(tensor: Tensor) -> bool:
    if tensor.data is None or not tensor.size:
        return False
    return tensor.dtype.startswith("float") or (tensor.quantization is not None and tensor.dtype not in BIAS_TYPES)


def is_scaled_bias(tensor: Tensor) -> bool:
    return tensor.quantization is not None and tensor.dtype in BIAS_TYPES


class Twins:
    """Answers questions about any other subgraph from the main one."""

    def __init__(self, main: Outline) -> None:
        self.main = main
        self._operators = _grouped((key, index) for index, keys in main.keys.items() for key in keys)
        self._tensors = _grouped((main.value(n), n) for n in (*main.graph.inputs, *main.graph.producers))
        self._weights = _grouped((main.places[weight.tensor], weight.uses[0]) for weight in main.weights)

    def operators(self, other: Outline, index: int) -> list[int]:
        return next((self._operators[key] for key in other.keys[index] if key in self._operators), [])

    def tensors(self, other: Outline, number: int) -> list[int]:
        return self._tensors.get(other.value(number), [])

    def uses(self, other: Outline, use: Use) -> list[Use]:
        """The uses in the main subgraph whose constant this one may be."""
        main, number = self.main, other.constants[use]
        tensor, place = other.graph.tensors[number], other.places[number]
        found = [(index, use[1]) for index in self.operators(other, use[0]) if (index, use[1]) in main.constants]
        if number in other.biases and (found or is_scaled_bias(tensor)):
            return [twin for twin in found if _same_bias(tensor, main.graph.tensors[main.constants[twin]])]
        found = [twin for twin in found if main.places[main.constants[twin]] == place]
        found = found or ([] if number in other.uniform else self._weights.get(place, []))
        return [twin for twin in found if main.graph.tensors[main.constants[twin]].dtype == tensor.dtype]


def _same_bias(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    step = sum(bias.quantization.scale.max() for bias in (first, second) if bias.quantization)
    return np.allclose(real_values(first), real_values(second), rtol=1e-6, atol=step)


def _grouped(pairs: Iterable[tuple[int, _Member]]) -> dict[int, list[_Member]]:
    groups = defaultdict(list)
    for key, member in pairs:
        groups[key].append(member)
    return dict(groups)
