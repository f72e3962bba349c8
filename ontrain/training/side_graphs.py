"""Further graphs that run on a trainer's weights: its frozen front, and the ranges of its tensors."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from ontrain.formats.model import Model
from ontrain.graph import Graph
from ontrain.ops import OPS
from ontrain.passes.expand import Rewriter
from ontrain.passes.prepare import cut, refusals, varying_tensors
from ontrain.training.assembly import runnable


def front_and_head(graph: Graph, trainable: Collection[str], seeds: Collection[int]) -> tuple[Graph, Graph] | None:
    """The graph cut where trained weights first come in, or None if nothing is computed before that."""
    moving = varying_tensors(graph, [n for n, tensor in enumerate(graph.tensors) if tensor.weight in trainable])
    frozen = varying_tensors(graph, graph.inputs) - moving
    read = (number for operator in graph.operators if operator.outputs[0] in moving for number in operator.inputs)
    border = list(dict.fromkeys(number for number in read if number in frozen))
    front = cut(graph, border)
    if not moving.issuperset(seeds) or all(OPS[operator.kind].is_view for operator in front.operators):
        return None
    return front, cut(graph, graph.outputs, border)


def range_graph(model: Model, tensors: Iterable[int]) -> tuple[Graph, int, list[int]]:
    """A graph whose outputs are the highest and the negated lowest value of each tensor, once for each sample.

    Also its samples per invocation, and those of `tensors` that it could compute.
    """
    real, batch = model._real, model._samples_per_invocation
    blocked = varying_tensors(real, [number for operator in refusals(real) for number in operator.outputs])
    computable = varying_tensors(real, real.inputs) - blocked
    measured = [number for number in tensors if number in computable]
    graph, unit = runnable(real, measured, batch) if measured else (cut(real, ()), batch)
    rewriter, ends = Rewriter(graph), {}

    def measure(number: int) -> None:
        tensor = graph.tensors[number]
        axes, negated = np.arange(len(tensor.shape), dtype=np.int32), rewriter.add("NEG", number, dtype=tensor.dtype)
        extremes = [rewriter.add("REDUCE_MAX", each, axes, dtype=tensor.dtype) for each in (number, negated)]
        ends[number] = [
            rewriter.add("BROADCAST_TO", each, np.array([unit], np.int32), dtype=tensor.dtype) for each in extremes
        ]

    for position, operator in enumerate(graph.operators):
        rewriter.origin = operator
        rewriter.operators.append(operator)
        for number in (*operator.outputs, *(graph.inputs if position == 0 else ())):
            if number in graph.outputs:  # at once, so that it need not be kept
                measure(number)
    measured = [number for number in measured if number in ends]
    return replace(rewriter.finish(), outputs=tuple(end for number in measured for end in ends[number])), unit, measured
