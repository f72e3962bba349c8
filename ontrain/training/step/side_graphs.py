"""Further graphs that run on a trainer's weights: its frozen front, and what follows that."""

from collections.abc import Collection

from ontrain.graph import Graph, computed_from
from ontrain.ops import OPS
from ontrain.passes.prepare import cut


def front_and_head(graph: Graph, trainable: Collection[str], seeds: Collection[int]) -> tuple[Graph, Graph] | None:
    """The graph cut where trained weights first come in, or None if nothing is computed before that."""
    moving = computed_from(graph, [n for n, tensor in enumerate(graph.tensors) if tensor.weight in trainable])
    frozen = computed_from(graph, graph.inputs) - moving
    read = (number for operator in graph.operators if operator.outputs[0] in moving for number in operator.inputs)
    border = list(dict.fromkeys(number for number in read if number in frozen))
    front = cut(graph, border)
    if not moving.issuperset(seeds) or all(OPS[operator.kind].is_view for operator in front.operators):
        return None
    return front, cut(graph, graph.outputs, border)
