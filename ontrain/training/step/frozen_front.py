"""A model cut in two where trained weights first come in, so that what its frozen front gives can be kept."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ontrain.backend.graph_plan import GraphPlan
from ontrain.backend.harness import Harness
from ontrain.backend.tensor_registry import TensorRegistry
from ontrain.graph import Graph, computed_from
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import View
from ontrain.kernels.step.control import CONTROL_SIZE
from ontrain.ops import OPS
from ontrain.passes.dependence import random_results
from ontrain.passes.prepare import cut
from ontrain.training.step.harnesses import LossHarness
from ontrain.training.step.objective import Objective
from ontrain.training.step.planning import StepPlan


class Halves(NamedTuple):
    front: GraphPlan
    tail: GraphPlan


class _TailHarness(LossHarness):
    """Its inputs are the model's own values, such as a mask of -inf, and not data, so none of them is bad."""

    def __init__(self, graph: Graph, registry: TensorRegistry, objective: Objective) -> None:
        super().__init__(graph, registry, objective, prefix="tail ")
        self._unheeded = registry.register_words("tail reports", np.zeros(CONTROL_SIZE))

    def feed(self, emitter: Emitter, position: int, y: View) -> None:
        self.inputs.feed(emitter, position, y, report=self._unheeded)


def plan_halves(plan: StepPlan) -> Halves | None:
    """Both run on the plan's weights and in its arena. None if there is no front, or if they would not fit there."""
    context, main = plan.context, plan.main
    graphs = _front_and_tail(plan.graph, plan.parameters.gradients, main.harness.seeds)
    if graphs is None or plan.unit > 1 or plan.ranges or not isinstance(plan.harness, LossHarness):
        return None
    front = Harness(graphs[0], context.registry, limits=main.harness.limits, prefix="front ")
    tail = _TailHarness(graphs[1], context.registry, plan.objective)
    halves = Halves(GraphPlan(context, front), GraphPlan(context, tail))
    for half in halves:
        half.place(enough=main.arena_bytes)
    if any(half.arena_bytes > main.arena_bytes for half in halves):
        for half in halves:
            half.withdraw()
        return None
    context.registry.log()
    return halves


def _front_and_tail(graph: Graph, trainable: Collection[str], seeds: Collection[int]) -> tuple[Graph, Graph] | None:
    trained = [n for n, tensor in enumerate(graph.tensors) if tensor.weight in trainable]
    moving = computed_from(graph, [*trained, *random_results(graph)])
    frozen = computed_from(graph, graph.inputs) - moving
    read = (number for operator in graph.operators if operator.outputs[0] in moving for number in operator.inputs)
    border = list(dict.fromkeys(number for number in read if number in frozen))
    front = cut(graph, border)
    if not moving.issuperset(seeds) or all(OPS[operator.kind].is_view for operator in front.operators):
        return None
    return front, cut(graph, graph.outputs, border)
