"""From a model's real-valued graph to the one that the backend runs."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.graph import Graph, Operator, needed_for
from ontrain.ops import OPS, Node
from ontrain.passes.expand import expand
from ontrain.passes.fuse import fuse_clamps, fuse_padding
from ontrain.passes.shapes import TYPES, examine

_MOST_LISTED = 12


def varying_tensors(graph: Graph, sources: Collection[int]) -> set[int]:
    """`sources`, and all that is computed from them."""
    varying = set(sources)
    for operator in graph.operators:
        if not varying.isdisjoint(operator.inputs):
            varying.update(number for number in operator.outputs if graph.tensors[number].data is None)
    return varying


def refusals(graph: Graph) -> dict[Operator, str]:
    graph, refused = examine(graph)
    varying = varying_tensors(graph, graph.inputs)
    for operator in graph.operators:
        if operator not in refused and graph.tensors[operator.outputs[0]].data is None:
            node = Node(operator, graph.tensors)
            for slot in OPS[operator.kind].shared_slots(node):
                if node.has(slot) and operator.inputs[slot] in varying:
                    refused[operator] = f"{operator}: its input {slot} must be the same for every sample"
    return refused


def unsupported_operators(graph: Graph) -> list[str]:
    return list(refusals(graph).values())


def cut(graph: Graph, outputs: Sequence[int], inputs: Sequence[int] | None = None) -> Graph:
    """Only what `outputs` need, from `inputs` on. Operators that were folded go too."""
    inputs = graph.inputs if inputs is None else tuple(inputs)
    given = {number for number, tensor in enumerate(graph.tensors) if tensor.data is not None}.union(inputs)
    return Graph(graph.tensors, needed_for(graph.operators, outputs, given), inputs, tuple(outputs))


def prepare(graph: Graph, outputs: Sequence[int]) -> Graph:
    """The graph for these tensors. Raises one error that lists every operator that they need and we lack."""
    graph = cut(graph, outputs)
    if refused := refusals(graph):
        raise UnsupportedModelError(_explain(graph, refused))
    for tensor in (graph.tensors[number] for number in graph.inputs + graph.outputs):
        if tensor.dtype not in TYPES or tensor.encoding:
            raise UnsupportedModelError(f"tensor {tensor.name!r} is {tensor.encoding or tensor.dtype}")
        if tensor.size == 0:
            raise ModelError(f"tensor {tensor.name!r} is empty: its shape is {list(tensor.shape)}")
    return cut(fuse_padding(fuse_clamps(expand(graph))), outputs)


def _explain(graph: Graph, refused: dict[Operator, str]) -> str:
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for operator, reason in refused.items():
        groups[operator.kind, reason.removeprefix(str(operator))].append(operator.index)
    lines = [
        f"  {kind if kind.isprintable() else repr(kind)} (operator{'s' * (len(indices) > 1)} "
        f"{', '.join(map(str, indices))}){cause}"
        for (kind, cause), indices in groups.items()
    ]
    tainted = varying_tensors(graph, [number for operator in refused for number in operator.outputs])
    trained = varying_tensors(graph, [number for number, tensor in enumerate(graph.tensors) if tensor.weight])
    ends = [
        number
        for operator in graph.operators
        if operator.outputs and operator.outputs[0] in tainted
        for number in operator.inputs
        if number in trained and number not in tainted and number in graph.producers
    ]
    ends += [number for number in graph.outputs if number in trained and number not in tainted]
    names = list(dict.fromkeys(graph.tensors[number].name for number in ends))[:_MOST_LISTED]
    advice = (
        f"To train what comes before them, cut the model there: load(..., outputs={names})"
        if names
        else "No layer comes before them, so there is no place to cut the model with load(..., outputs=)"
    )
    return "\n".join(["ontrain cannot run these operators:", *lines, advice])
