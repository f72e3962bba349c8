"""Where to cut a graph so that activations can be computed again in backward instead of kept."""

import itertools

import numpy as np

from ontrain.backend.flow import Flow
from ontrain.graph import Operator


def split_into_segments(flow: Flow, count: int) -> list[tuple[Operator, ...]]:
    """About `count` runs of operators with equal bytes of activations, cut where few bytes cross."""
    graph, operators = flow.graph, flow.graph.operators
    if count == 1:
        return [operators]
    sizes = [sum(graph.tensors[n].size for n in each.outputs) if each in flow.wanted else 0 for each in operators]
    before = np.cumsum([0, *sizes])
    born = {tensor: position for position, each in enumerate(operators) for tensor in each.outputs}
    last_read = {tensor: position for position, each in enumerate(operators) for tensor in each.inputs}
    crossing = np.zeros(len(operators) + 1)  # at a cut just before each operator
    for tensor, position in born.items():
        crossing[position + 1 : last_read.get(tensor, position) + 1] += graph.tensors[tensor].size
    ideal = np.arange(1, count) * before[-1] / count
    cuts = sorted({0, len(operators), *(int((crossing + abs(before - bytes_) / 2).argmin()) for bytes_ in ideal)})
    return [operators[start:stop] for start, stop in itertools.pairwise(cuts)]
