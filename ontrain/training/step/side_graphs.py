"""Further graphs that run on a trainer's weights: its frozen front, and the ranges of its tensors."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ontrain.graph import Graph, computed_from
from ontrain.ops import OPS
from ontrain.passes.expand import Rewriter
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


def range_graph(real: Graph, tensors: Collection[int]) -> tuple[Graph, list[int]]:
    """A graph whose outputs are the highest and the negated lowest value of each tensor, and those tensors in order."""
    graph = cut(real, sorted(tensors))
    rewriter, measured, ends = Rewriter(graph), [], []
    for operator in graph.operators:
        rewriter.origin = operator
        rewriter.operators.append(operator)
        for number in filter(tensors.__contains__, operator.outputs):  # at once, so that it need not be kept
            axes = np.arange(len(graph.tensors[number].shape), dtype=np.int32)
            ends += [rewriter.add("REDUCE_MAX", each, axes) for each in (number, rewriter.add("NEG", number))]
            measured.append(number)
    return replace(rewriter.finish(), outputs=tuple(ends)), measured
