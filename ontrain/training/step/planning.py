"""Puts a model, its losses and its optimizer together as a planned backend context. Nothing is allocated."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ontrain.backend import strategy
from ontrain.backend.caller_arrays import Passage, limits_of
from ontrain.backend.context import BackendContext
from ontrain.backend.flow import Flow
from ontrain.backend.memory_planner import PLANNERS
from ontrain.backend.plan import describe
from ontrain.backend.schedule import Schedule
from ontrain.backend.store import Store
from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.graph import Graph
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.loops import compute
from ontrain.kernels.calls.views import Destination, View
from ontrain.kernels.control import CONTROL_SIZE
from ontrain.kernels.jit import runtime
from ontrain.kernels.target import Target, host
from ontrain.model.model import Model
from ontrain.model.quantizing.aware import rounded_graph
from ontrain.passes.batch import for_one_sample
from ontrain.passes.prepare import cut, prepare
from ontrain.training.losses import Loss
from ontrain.training.metrics import Metric
from ontrain.training.optimizers import Optimizer
from ontrain.training.options import integer
from ontrain.training.step import updates
from ontrain.training.step.objective import Objective
from ontrain.training.step.pruning import pruned_weights
from ontrain.training.step.trained_outputs import find_heads

_WAYS = ("auto", "samples", "operators")


class Training(Passage):
    """A passage with losses. The graph's outputs past the heads are extremes for quantization-aware training."""

    def __init__(self, graph: Graph, store: Store, unit: int, objective: Objective, name: str = "") -> None:
        super().__init__(graph, store, unit, len(objective.heads), name)
        self.objective, self.seeds = objective, [head.seed for head in objective.heads]
        self._watched = graph.outputs[len(objective.heads) :]
        self.extremes = store.words(f"{name}extremes", np.zeros(len(self._watched) or 1, np.float32), per_team=True)

    def score(self, schedule: Schedule, training: bool) -> None:
        self.objective.score(schedule, training, self.unit)
        for position, tensor in enumerate(self._watched if training else ()):
            cell = View.of(self.extremes.buffer, ()).shifted(position)
            target = Destination(cell, addend=cell.buffer, fresh=True)
            compute(schedule.recorder, "COPY", [schedule.value(tensor)], target, maximum=True)


class Remainder(Training):
    """What follows a frozen front. Its inputs are the model's own values, such as a mask of -inf, and not data."""

    def __init__(self, graph: Graph, store: Store, objective: Objective) -> None:
        super().__init__(graph, store, 1, objective, "head ")
        self._unheeded = store.words("head reports", np.zeros(CONTROL_SIZE))

    def feed(self, emitter: Emitter, position: int, target: View) -> None:
        self.inputs.feed(emitter, position, target, report=self._unheeded)


def runnable(graph: Graph, outputs: Sequence[int], batch: int, extremes: Collection[int] = ()) -> tuple[Graph, int]:
    """The prepared graph, and the number of samples in one invocation of it."""
    graph = prepare(graph, outputs)
    single = for_one_sample(graph, batch, extremes) if batch > 1 else None
    return (single, 1) if single else (graph, batch)


class Assembly:
    def __init__(
        self,
        model: Model,
        *,
        losses: Mapping[int, Loss | None],
        loss_weights: Mapping[int, float],
        metrics: Sequence[Metric],
        optimizer: Optimizer,
        trainable: Collection[str],
        batch_size: int,
        threads: int | None,
        parallel: str,
        memory_budget: int | None,
        planner: str | None,
        quantization_aware: bool,
        keep_zeros: bool = True,
        target: Target | None = None,
    ) -> None:
        target = target or host()
        if not isinstance(parallel, str) or parallel not in _WAYS:
            raise OptionError(f"parallel must be one of {', '.join(_WAYS)}, not {parallel!r}")
        if planner is not None and (not isinstance(planner, str) or planner not in PLANNERS):
            raise OptionError(f"planner must be None or one of {', '.join(PLANNERS)}, not {planner!r}")
        threads = (
            runtime.default_threads() if threads is None else min(integer("threads", threads), runtime.most_threads())
        )
        real = cut(model.network.graph, [model.network.graph.outputs[position] for position in losses])
        self.ranges: dict[str, np.ndarray] = {}
        if quantization_aware:
            real, self.ranges = rounded_graph(model, real)
        extremes = real.outputs[len(losses) :]
        self.graph, self.unit = graph, unit = runnable(
            real, real.outputs, model.network.samples_per_invocation, extremes
        )
        shapes = {weight.name: weight.shape for weight in model.network.weights}
        shapes.update({name: ends.shape for name, ends in self.ranges.items()})
        pruned = pruned_weights(model, trainable) if keep_zeros else set()
        self.store = store = Store(shapes, trainable, updates.slots_of(optimizer), pruned)
        self.optimizer = optimizer
        self.anchor = store.words("anchor", np.zeros(1, np.int64))
        self.squares = store.words("squares", np.zeros(threads))
        heads = find_heads(graph, model, losses, loss_weights)
        self.task = task = Training(graph, store, unit, Objective(store, heads, metrics, threads))
        task.limits = [limits_of(port) for port in model.inputs]
        if trainable and not Flow(graph, trainable, task.seeds).carrying:
            raise UnsupportedModelError(
                "no gradient reaches any weight that trains: between them and the loss lie only operators that have "
                "none, such as ARG_MAX, FLOOR or a comparison. Cut the model before those, with load(..., outputs=)"
            )
        self.context = strategy.choose(
            graph,
            store,
            task.seeds,
            lambda chosen: BackendContext(graph, store, task, chosen, planner, target),
            invocations=-(-batch_size // unit),
            threads=threads,
            parallel=parallel,
            budget=memory_budget,
            target=target,
        )
        self.threads = threads
        self.context.register_tensors()
        self.memory_plan = describe(self.context, unit)

    def context_for(self, task: Passage) -> BackendContext:
        """A further graph on the same weights."""
        main = self.context
        return BackendContext(
            task.graph, self.store, task, replace(main.strategy, segments=1), main.planner, main.target
        )
