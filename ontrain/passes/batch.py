"""Traces the batch axis of a file with a fixed batch, so that it can take any number of samples."""

from dataclasses import replace

from ontrain.graph import Graph
from ontrain.ops import OPS, Node
from ontrain.passes.prepare import varying_tensors


def for_one_sample(graph: Graph, batch: int) -> Graph | None:
    """The prepared graph with a batch of 1, or None unless every operator is known to keep samples apart."""
    varying = varying_tensors(graph, graph.inputs)
    if any(graph.tensors[number].shape[:1] != (batch,) for number in varying.union(graph.outputs)):
        return None
    for operator in graph.operators:
        if operator.outputs[0] not in varying or not OPS[operator.kind].keeps_samples_apart(
            Node(operator, graph.tensors)
        ):
            return None
    tensors = [replace(t, shape=(1, *t.shape[1:])) if n in varying else t for n, t in enumerate(graph.tensors)]
    return replace(graph, tensors=tuple(tensors)) if varying.issuperset(graph.outputs) else None
