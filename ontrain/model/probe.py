"""Running any part of a model, on any weights, apart from a trainer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain._startup import frozen
from ontrain.backend.context import BackendContext, Strategy
from ontrain.backend.executor import BoundStage, Chain, Executor, variants_for
from ontrain.backend.graph_plan import GraphPlan
from ontrain.backend.harness import Harness
from ontrain.backend.lending import Lender
from ontrain.backend.parameters import Parameters
from ontrain.backend.stages import over_samples
from ontrain.backend.tensor_registry import TensorRegistry
from ontrain.graph import Graph, computed_from
from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.target import Target, host
from ontrain.model.network import Network
from ontrain.passes.prepare import prepare, refusals

_CELLS_AT_ONCE = 1 << 22

_noted: ContextVar[list[Graph]] = ContextVar("noted")


@frozen
class Invocations:
    """`count` samples, which `read` gives by number, for a file that takes `batch` at a time."""

    read: Callable[[np.ndarray], list[np.ndarray]]
    count: int
    batch: int

    def __len__(self) -> int:
        return ceil_div(self.count, self.batch)

    def in_groups(self, invocations: int) -> Iterator[list[np.ndarray]]:
        """The last invocation is filled up with samples from the start."""
        rows, size = np.arange(len(self) * self.batch) % self.count, invocations * self.batch
        return (self.read(rows[start : start + size]) for start in range(0, len(rows), size))

    def at_most(self, count: int) -> "Invocations":
        rows = np.linspace(0, self.count - 1, min(count, self.count)).round().astype(np.int64)
        return Invocations(lambda chosen: self.read(rows[chosen]), len(rows), self.batch)


def blank(network: Network) -> Invocations:
    """One sample of zeros."""
    batch = network.samples_per_invocation
    return Invocations(lambda rows: [np.zeros((len(rows), *port.shape)) for port in network.inputs], 1, batch)


def source_weights(network: Network, but: Mapping[str, np.ndarray] | None = None) -> dict[str, np.ndarray]:
    given = but or {}
    return {w.name: given[w.name] if w.name in given else network.initial_values(w) for w in network.weights}


def computable(real: Graph) -> set[int]:
    """The tensors that depend on the inputs, and on no operator that we lack."""
    blocked = computed_from(real, [number for operator in refusals(real) for number in operator.outputs])
    return computed_from(real, real.inputs) - blocked


def _planned(graph: Graph, target: Target) -> tuple[GraphPlan, Executor, BoundStage]:
    read = (graph.tensors[number] for operator in graph.operators for number in operator.inputs if number >= 0)
    registry, strategy = TensorRegistry(), Strategy(teams=1, members=1, micro_batch=1, batch=1)
    parameters = Parameters(registry, {tensor.weight: tensor.shape for tensor in read if tensor.weight})
    context = BackendContext(registry, parameters, strategy, target)
    plan = GraphPlan(context, Harness(graph, registry, prefix="probe "))
    plan.place()
    registry.log()
    executor = Executor(registry, strategy.teams, target)
    return plan, executor, executor.bind(over_samples(context, plan.inference.calls))


@contextmanager
def noting_variants(target: Target) -> Iterator[list[Variant]]:
    """After the block, the list has the machine code that the probes made in it would need on `target`."""
    graphs: list[Graph] = []
    variants: list[Variant] = []
    token = _noted.set(graphs)
    try:
        yield variants
    finally:
        _noted.reset(token)
    variants += variants_for([_planned(graph, target)[2] for graph in graphs], target)


class Probe:
    """A function from inputs to the values of some tensors, each shaped [invocations, *its shape in the file]."""

    def __init__(self, real: Graph, tensors: Iterable[int], weights: Mapping[str, np.ndarray]) -> None:
        self._graph = graph = prepare(real, list(dict.fromkeys(tensors)))
        _noted.get([]).append(graph)
        plan, executor, stage = _planned(graph, host())
        for name, view in plan.context.parameters.weights.items():
            executor.array(view)[...] = weights[name]
        self._inputs, self._outputs = Lender(executor, plan.harness.inputs), Lender(executor, plan.harness.outputs)
        self._chain = Chain([stage])
        cells = sum(graph.tensors[number].size for number in graph.inputs + graph.outputs)
        self.invocations_at_once = max(_CELLS_AT_ONCE // cells, 1)

    def __call__(self, inputs: Sequence[np.ndarray]) -> dict[int, np.ndarray]:
        graph = self._graph
        count = inputs[0].size // graph.tensors[graph.inputs[0]].size
        results = {number: np.empty((count, *graph.tensors[number].shape), np.float32) for number in graph.outputs}
        self._outputs.receive_into(list(results.values()))
        try:
            self._inputs.lend_batch(inputs, count)
            self._chain.run(count)
        finally:
            self._inputs.held.clear()
        return results
