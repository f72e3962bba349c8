"""What surrounds a graph that trains: its losses, and what else a step hands back."""

import math
from typing import Any

import numpy as np

from ontrain.backend.harness import Handles, Harness
from ontrain.backend.schedule import Schedule
from ontrain.backend.tensor_registry import TensorRegistry
from ontrain.graph import Graph
from ontrain.kernels.calls.elementwise import compute
from ontrain.kernels.calls.views import FLOAT32, Destination
from ontrain.training.step.blocked_head import BlockedHead
from ontrain.training.step.objective import Objective


class LossHarness(Harness):
    """The graph's outputs past those that are trained are the extremes that quantized ranges follow."""

    def __init__(
        self, graph: Graph, registry: TensorRegistry, objective: Objective, of_inputs: bool = False, **options: Any
    ) -> None:
        super().__init__(graph, registry, outputs=len(objective.outputs), **options)
        if of_inputs:
            self.differentiated = [n for n in graph.inputs if graph.tensors[n].dtype.startswith("float")]
            self.input_gradients = Handles(registry, "input gradients", self.inputs.sizes)
        self._objective, self.seeds = objective, [output.seed for output in objective.outputs]
        self._watched = graph.outputs[len(objective.outputs) :]
        if self._watched:
            self.extremes = registry.register_words("extremes", np.zeros(len(self._watched), FLOAT32), per_team=True)

    def score(self, schedule: Schedule, training: bool) -> None:
        self._objective.score(schedule, training)
        for position, tensor in enumerate(self._watched if training else ()):
            target = Destination(self.extremes[position], addend=self.extremes.buffer, fresh=True)
            compute(schedule.context, "COPY", [schedule.value(tensor)], target, maximum=True)

    def after_backward(self, schedule: Schedule) -> None:
        for tensor in filter(schedule.has_gradient, self.differentiated):
            position = self.graph.inputs.index(tensor)
            self.input_gradients.fetch(schedule.context, position, schedule.gradient_so_far(tensor))


class BlockedHarness(Harness):
    """The graph ends at the input of the model's last layer, which runs here, a block of rows at a time."""

    def __init__(
        self, graph: Graph, registry: TensorRegistry, objective: Objective, head: BlockedHead, **options: Any
    ) -> None:
        super().__init__(graph, registry, **options)
        self._objective, self._head, self.seeds = objective, head, [head.input]
        self.output_shapes = [head.node.output().shape]

    def score(self, schedule: Schedule, training: bool) -> None:
        self._objective.score_in_blocks(schedule, self._head, training)

    def fetch(self, schedule: Schedule) -> None:
        for first, x in self._head.logits(schedule):
            self.outputs.fetch(schedule.context, 0, x, first * x.shape[1], math.prod(self.output_shapes[0]))
