"""Which dense layers make the queries, keys and values of each attention, and which takes its result."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ontrain.graph import ABSENT, Graph, Operator
from ontrain.ops import Node, ProductLayer, op_of
from ontrain.ops.common.movement import Movement

ROLES = ("q", "k", "v", "o")
MASKED = -1e30  # what is lower stands for -inf


class Projection(NamedTuple):
    attention: int  # its number, from the input on
    role: str
    layer: int  # the operator's index
    rows: np.ndarray | None  # of a layer that has several roles, those of its results that have this one


def is_side_product(graph: Graph, layer: Operator) -> bool:
    """Whether it is half of an adapter that an export has written."""
    return graph.tensors[layer.outputs[0]].name.endswith(("/lora_a", "/lora_b"))


def projections(graph: Graph) -> list[Projection]:
    """`graph` is real-valued. An attention is a softmax between two matrix products."""

    def makers(operator: Operator) -> Iterable[Operator]:
        return filter(None, map(graph.producers.get, operator.inputs))

    def readers(operator: Operator) -> Iterable[Operator]:
        return (reader for number in operator.outputs for reader in graph.consumers[number])

    found: list[Projection] = []
    for softmax in (each for each in graph.operators if each.kind == "SOFTMAX"):
        (before, _), (after, _) = _to_products(makers(softmax), makers), _to_products(readers(softmax), readers)
        if [each.kind for each in (*before, *after)] != ["BATCH_MATMUL"] * 2 or len(before) != 1:
            continue
        ends = {"q": before[0].inputs[0], "k": before[0].inputs[1], "v": after[0].inputs[1]}
        walks = {role: _to_products(filter(None, [graph.producers.get(n)]), makers) for role, n in ends.items()}
        walks["o"] = _to_products(readers(after[0]), readers)
        own = {role: [op for op in each if not is_side_product(graph, op)] for role, (each, _) in walks.items()}
        layers = {role: each[0] for role, each in own.items() if [op.kind for op in each] == ["FULLY_CONNECTED"]}
        number = found[-1].attention + 1 if found else 0
        for role, layer in layers.items():
            is_fused = list(layers.values()).count(layer) > 1
            rows = _rows_on(graph, layer, walks[role][1], ends[role]) if is_fused else None
            found.append(Projection(number, role, layer.index, rows))
    return found


def _to_products(
    start: Iterable[Operator], onward: Callable[[Operator], Iterable[Operator]]
) -> tuple[list[Operator], set[Operator]]:
    """The nearest layers and matrix products, and the operators on the way to them."""
    waiting, products, passed = list(start), [], set()
    while waiting:
        operator = waiting.pop()
        if isinstance(op_of(operator.kind), ProductLayer):
            products += [operator] * (operator not in products)
        elif operator not in passed:
            passed.add(operator)
            waiting += onward(operator)
    return products, passed


def _rows_on(graph: Graph, layer: Operator, way: set[Operator], end: int) -> np.ndarray | None:
    """Sends the numbers of a layer's results through the operators that cut them apart, and sees which arrive."""
    tensors, result = list(graph.tensors), graph.tensors[layer.outputs[0]]
    numbers = np.broadcast_to(np.arange(result.shape[-1], dtype=np.float32), result.shape)
    tensors[layer.outputs[0]] = replace(result, data=np.ascontiguousarray(numbers))
    marked, arrived = {layer.outputs[0]}, [end]
    for operator in (each for each in graph.operators if each in way and not marked.isdisjoint(each.inputs)):
        op, node = op_of(operator.kind), Node(operator, tensors)
        moves = op.is_view or (isinstance(op, Movement) and len(op.moved(node)) == 1)
        for number, data in zip(operator.outputs, (moves and op.fold(node)) or (), strict=False):
            tensors[number] = replace(tensors[number], data=data)
            marked.add(number)
        arrived += [] if moves else [number for number in operator.inputs if number != ABSENT]
    rows = np.zeros(result.shape[-1], bool)
    for number in marked.intersection(arrived):
        rows[np.asarray(tensors[number].data, np.intp)] = True
    return None if rows.all() or not rows.any() else rows
