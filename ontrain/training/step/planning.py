"""Puts a model, its losses and its optimizer together as a planned step. Nothing is allocated or compiled."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain._options import integer
from ontrain.backend import strategy
from ontrain.backend.context import BackendContext, Strategy
from ontrain.backend.flow import Flow
from ontrain.backend.graph_plan import GraphPlan
from ontrain.backend.harness import limits_of
from ontrain.backend.memory_planner import PLANNERS
from ontrain.backend.parameters import Parameters
from ontrain.backend.plan import MemoryPlan, describe
from ontrain.backend.program import LOSS, OUTPUT, REDUCE, UPDATE, Call
from ontrain.backend.stages import Stage, once, over_samples
from ontrain.backend.tensor_registry import TensorRegistry
from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.graph import Graph, Operator
from ontrain.kernels.machine import cores
from ontrain.kernels.target import Target, host
from ontrain.model.model import Model
from ontrain.model.network import Network
from ontrain.ops import OPS
from ontrain.passes.batch import for_one_sample
from ontrain.passes.integer_layers import weights_left_out, with_integer_layers
from ontrain.passes.prepare import cut, prepare
from ontrain.passes.stored_layers import with_stored_layers
from ontrain.training.losses import Loss
from ontrain.training.metrics import Metric
from ontrain.training.optimizers import Optimizer
from ontrain.training.step.blocked_head import BlockedHead
from ontrain.training.step.harnesses import BlockedHarness, LossHarness
from ontrain.training.step.objective import Objective
from ontrain.training.step.one_pass import in_one_pass
from ontrain.training.step.pruning import pruned_weights
from ontrain.training.step.trained_outputs import find_trained_outputs
from ontrain.training.step.updates import Updates, follow_ranges

_WAYS = ("auto", "samples", "operators")


class StepPlan:
    """`main` is the whole graph under the strategy that was chosen, and `context` has its registry.

    `edited` are the frozen weights whose values are not the model's. With a `target`, the step is for another
    machine, so this one's cores do not limit `threads`. `of_inputs` plans the gradients of the inputs.
    """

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
        layer_rates: Mapping[str, float] | None = None,
        edited: Collection[str] = (),
        target: Target | None = None,
        of_inputs: bool = False,
    ) -> None:
        if not isinstance(parallel, str) or parallel not in _WAYS:
            raise OptionError(f"parallel must be one of {', '.join(_WAYS)}, not {parallel!r}")
        if planner is not None and (not isinstance(planner, str) or planner not in PLANNERS):
            raise OptionError(f"planner must be None or one of {', '.join(PLANNERS)}, not {planner!r}")
        processor, most = (target, cores.LARGEST_POOL) if target else (host(), cores.most_threads())
        self.threads = threads = cores.default_threads() if threads is None else min(integer("threads", threads), most)
        real, unit, ranges = _runnable(model, list(losses), quantization_aware)
        changing = {*trainable, *edited}
        is_real = quantization_aware or (of_inputs and model.network.is_quantized)  # integer layers have no gradient
        graph = real if is_real else _on_codes(real, model.network, changing, processor)
        self.graph, self.unit, self.ranges, coded = graph, unit, ranges, weights_left_out(real, graph)

        common = TensorRegistry()  # all that does not depend on the strategy
        shapes = {weight.name: weight.shape for weight in model.network.weights if weight.name not in coded}
        shapes.update({name: ends.shape for name, ends in ranges.items()})
        pruned = pruned_weights(model, trainable) if keep_zeros else set()
        outputs = find_trained_outputs(graph, model, losses, loss_weights)
        flow = Flow(graph, trainable, [output.seed for output in outputs])
        self._momenta = _momenta(flow)
        self.parameters = parameters = Parameters(common, shapes, trainable, optimizer.slots, pruned, self._momenta)
        self.updates = Updates(common, parameters, optimizer, threads, layer_rates or {})
        self.objective = Objective(common, outputs, metrics, threads, unit)
        limits = list(map(limits_of, model.inputs))
        may_block = self.objective.can_take_blocks() and not (ranges or of_inputs)
        self.harness: LossHarness | BlockedHarness
        if head := may_block and BlockedHead.of(graph, outputs[0], trainable):
            graph = cut(graph, [head.input])
            self.harness = BlockedHarness(graph, common, self.objective, head, unit=unit, limits=limits)
        else:
            self.harness = LossHarness(graph, common, self.objective, of_inputs, unit=unit, limits=limits)
        if head or of_inputs:
            flow = Flow(graph, trainable, self.harness.seeds, self.harness.differentiated)
        if trainable and not flow.carrying:
            raise UnsupportedModelError(
                "no gradient reaches any weight that trains: between them and the loss lie only operators that have "
                "none, such as ARG_MAX, FLOOR or a comparison. Cut the model before those, with load(..., outputs=)"
            )

        has_function = any(loss is None for loss in losses.values())
        is_random = any(OPS[operator.kind].is_random for operator in graph.operators) and not of_inputs
        self.trains_otherwise = is_random or bool(self._momenta)  # than it predicts

        def candidate(chosen: Strategy, pauses: bool = has_function and self.trains_otherwise) -> GraphPlan:
            context = BackendContext(common.copy(), parameters, chosen, processor, planner)
            return GraphPlan(context, self.harness, chosen.segments, pauses)

        self.main = strategy.choose(
            flow,
            parameters,
            candidate,
            invocations=ceil_div(batch_size, unit),
            threads=threads,
            parallel=parallel,
            budget=memory_budget,
            target=processor,
            group=ceil_div(max((each.options["group"] for each in _measuring(flow)), default=1), unit),
        )
        if has_function:
            self.main = in_one_pass(self.main, partial(candidate, pauses=True), memory_budget) or self.main
        self.context = self.main.context
        self.context.registry.log()
        self.memory_plan = describe(self.main)

    def stages(self) -> list[Stage]:
        """A whole training step, as plain data."""
        closing = self.summary() + self.reduction() + self.update()
        return [over_samples(self.context, self.main.unbroken), once(self.context, closing)]

    def evaluation(self, graph: GraphPlan | None = None) -> list[Stage]:
        """Of the main graph, or of another on the same weights."""
        calls = (graph or self.main).inference.without(OUTPUT)
        return [over_samples(self.context, calls), once(self.context, self.summary())]

    def prediction(self, graph: GraphPlan | None = None) -> list[Stage]:
        return [over_samples(self.context, (graph or self.main).inference.without(LOSS))]

    def summary(self) -> list[Call]:
        """The calls that gather the teams' losses and metrics."""
        with self.context.recording("summary", self.threads) as program, self.context.in_phase(REDUCE):
            self.objective.summarize(self.context, self.context.strategy.teams)
        return program.calls

    def reduction(self, is_summed: bool = False) -> list[Call]:
        """The calls that make one gradient of the teams', unless the caller has, and measure it."""
        with self.context.recording("reduction", self.threads) as program, self.context.in_phase(REDUCE):
            teams = 1 if is_summed else self.context.strategy.teams
            self.updates.reduce(self.context, teams)
        return program.calls

    def update(self, pulls: bool = False) -> list[Call]:
        """The calls that apply that gradient. With `pulls`, they heed an anchor."""
        with self.context.recording("update", self.threads) as program, self.context.in_phase(UPDATE):
            self.updates.apply(self.context, pulls)
            self.updates.follow_statistics(self.context, self._momenta)
            if isinstance(self.harness, LossHarness) and self.ranges:
                ranges = [self.parameters.weights[name] for name in self.ranges]
                follow_ranges(self.context, ranges, self.harness.extremes)
        return program.calls


def plan_memory(model: Model, **options: Any) -> MemoryPlan:
    """The options are `StepPlan`'s."""
    return StepPlan(model, **options).memory_plan


def _runnable(model: Model, outputs: Sequence[int], rounds: bool) -> tuple[Graph, int, dict[str, np.ndarray]]:
    """The prepared graph, the samples in one invocation of it, and if it `rounds` the ranges that it starts with."""
    network = model.network
    real = cut(network.graph, [network.graph.outputs[position] for position in outputs])
    ranges: dict[str, np.ndarray] = {}
    if rounds:
        from ontrain.model.quantizing.aware import rounded_graph

        real, ranges = rounded_graph(model, real)
    graph, batch = prepare(real, real.outputs), network.samples_per_invocation
    single = for_one_sample(graph, batch, real.outputs[len(outputs) :]) if batch > 1 else None
    return (single, 1, ranges) if single else (graph, batch, ranges)


def _measuring(flow: Flow) -> list[Operator]:
    """The batch norms that go by the batch's statistics."""
    return [operator for operator, wanted in flow.wanted.items() if OPS[operator.kind].measures(wanted)]


def _momenta(flow: Flow) -> dict[str, float]:
    """Of the statistics that move, by weight name."""
    return {
        flow.graph.tensors[operator.inputs[slot]].weight or "": operator.options["momentum"]
        for operator in _measuring(flow)
        for slot in OPS[operator.kind].statistics
    }


def _on_codes(graph: Graph, network: Network, changing: Collection[str], target: Target) -> Graph:
    if not network.rounds_on_export:
        return graph
    kept = (each for each in network.weights if each.name not in changing and each.name not in network.fresh_values)
    unchanged = {each.name: network.stored_form(each) for each in kept}
    if network.is_quantized:
        return with_integer_layers(graph, network.stored, unchanged, target)
    return with_stored_layers(graph, unchanged)
