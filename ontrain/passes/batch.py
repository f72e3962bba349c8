"""Traces the batch axis of a file with a fixed batch, so that it can take any number of samples."""

from collections.abc import Collection
from dataclasses import replace

from ontrain.graph import Graph, computed_from
from ontrain.ops import OPS, Node


def for_one_sample(graph: Graph, batch: int, extremes: Collection[int] = ()) -> Graph | None:
    """The prepared graph with a batch of 1, or None unless every operator is known to keep samples apart.

    `extremes` are outputs that hold the largest cell of a tensor, of which the caller takes the largest again.
    """
    varying, results = computed_from(graph, graph.inputs).difference(extremes), set(graph.outputs) - set(extremes)
    if not varying.issuperset(results) or any(graph.tensors[n].shape[:1] != (batch,) for n in varying):
        return None
    # What is computed from weights alone is judged as a weight is: it must not have a row for each sample.
    judged = [
        replace(tensor, weight=tensor.name) if number in graph.producers and number not in varying else tensor
        for number, tensor in enumerate(graph.tensors)
    ]
    for operator in graph.operators:
        if operator.outputs[0] in varying and not OPS[operator.kind].keeps_samples_apart(Node(operator, judged)):
            return None
    tensors = [replace(t, shape=(1, *t.shape[1:])) if n in varying else t for n, t in enumerate(graph.tensors)]
    return replace(graph, tensors=tuple(tensors))
