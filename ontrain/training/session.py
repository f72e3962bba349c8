"""A trainer's memory and compiled steps. It takes arrays that are already in order, and it is not thread-safe."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ontrain.backend.executor import Chain, Executor, Stage
from ontrain.backend.plan import MemoryPlan
from ontrain.backend.program import LOSS, OUTPUT, REDUCE, UPDATE, Call
from ontrain.backend.recorder import Recorder
from ontrain.errors import DataError, DivergenceError
from ontrain.formats import parking
from ontrain.formats.model import Model
from ontrain.graph import Graph, Shape
from ontrain.kernels import control
from ontrain.kernels.control import APPROVED, BAD_DATA, DECAY, RATE, SAMPLES, TOTAL
from ontrain.passes.weights import weight_values
from ontrain.training import updates
from ontrain.training.assembly import Assembly, Remainder, Training
from ontrain.training.optimizers import Adam, Optimizer
from ontrain.training.ports import Passage, Staged
from ontrain.training.quantization_aware import follow_ranges
from ontrain.training.side_graphs import front_and_head

Arrays = Sequence[np.ndarray]
Weights = Sequence[np.ndarray | None] | None
_BAD_VALUE = "the data holds a value that is not finite, or a class number or index out of range"


def plan_memory(model: Model, **options: Any) -> MemoryPlan:
    return Assembly(model, **options).memory_plan


class _Steps:
    """The chains of one training task. Each compiles its kernels when it is first used."""

    def __init__(self, session: "Session", task: Training, context: Any) -> None:
        self.task, self._context, self._session, self._executor = task, context, session, session.executor
        task.connect(self._executor)

    @cached_property
    def _backward(self) -> Stage:
        return self._executor.over_samples(self._context.training)

    def stages(self, update: bool = True) -> list[Stage]:
        return [self._backward, self._executor.once(self._session.closing_calls(True, True, update))]

    @cached_property
    def train(self) -> Chain:
        return Chain(self.stages())

    @cached_property
    def accumulate(self) -> Chain:
        return Chain(self.stages(update=False))

    @cached_property
    def evaluate(self) -> Chain:
        forward = self._executor.over_samples(self._context.inference, leave_out=OUTPUT)
        return Chain([forward, self._executor.once(self._session.closing_calls(True, False, False))])

    @cached_property
    def predict(self) -> Chain:
        return Chain([self._executor.over_samples(self._context.inference, leave_out=LOSS)])


class Front:
    """The frozen part of a model, whose outputs can be kept from one epoch to the next."""

    def __init__(self, session: "Session", passage: Passage, chain: Chain) -> None:
        self._session, self._passage, self._chain = session, passage, chain
        self.shapes = [passage.graph.tensors[number].shape for number in passage.fetched]

    def compute(self, inputs: Arrays) -> list[np.ndarray]:
        return self._session.pass_through(self._passage, self._chain, inputs, self.shapes)


class Session:
    def __init__(self, model: Model, **options: Any) -> None:
        """The options are `Assembly`'s."""
        self._model, self._assembly = model, (assembly := Assembly(model, **options))
        self.optimizer: Optimizer = options["optimizer"]  # only its learning rate may change
        self.step, self.memory_plan, self.unit = 0, assembly.memory_plan, assembly.unit
        self.executor = executor = Executor(assembly.context)
        store, self._objective = assembly.store, assembly.task.objective
        self._objective.connect(executor)
        self.sums, self.take_means = self._objective.sums, self._objective.take_means
        self._control: Any = memoryview(executor.copies(store.control)[0])
        self.steps = _Steps(self, assembly.task, assembly.context)
        self._head: _Steps | None = None
        self._accumulated = 0  # the invocations behind the gradient that `update` will apply
        self.repeatable: tuple[int, int, list[Staged]] | None = None  # invocations, inputs, and all ports

        self.weight_views = {weight.name: executor.array(store.weights[weight.name]) for weight in model._weights}
        for weight in model._weights:
            self.weight_views[weight.name][...] = weight_values(model._graph, weight)
        parking.release(model._data)
        self.extra_state = {name: executor.array(store.weights[name]) for name in assembly.ranges}
        for name, ends in assembly.ranges.items():
            self.extra_state[name][...] = ends
        self.flat_gradient = executor.array(store.all_gradients)
        self.gradient_views = self._by_name(self.flat_gradient)
        self.state_views = dict(zip(store.slots, map(self._by_name, executor.state_arrays()), strict=True))

    def _by_name(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        store = self._assembly.store
        starts = {name: store.offsets[view.buffer] // 4 for name, view in store.gradients.items()}
        return {name: flat[starts[name] :][: view.size].reshape(view.shape) for name, view in store.gradients.items()}

    def closing_calls(self, summarize: bool, reduce: bool, update: bool) -> list[Call]:
        """What follows the teams' work. An update with no summary is that of a gradient that the caller has set."""
        assembly, chosen = self._assembly, self._assembly.context.strategy
        recorder = Recorder(assembly.store, 1, 1, assembly.threads)
        recorder.phase = REDUCE
        if summarize:
            self._objective.summarize(recorder, chosen.teams)
        if reduce:
            updates.reduce(recorder, assembly.squares, chosen.teams if summarize else 1)
        if update:
            recorder.phase = UPDATE
            updates.apply(recorder, assembly.squares, self.optimizer)
        return recorder.calls

    @cached_property
    def _update(self) -> Chain:
        return Chain([self.executor.once(self.closing_calls(False, True, True))])

    def _run(
        self, task: Passage, chain: Chain, inputs: Arrays, targets: Arrays | None, weights: Weights, total: int | None
    ) -> float:
        count, words, objective, self.repeatable = len(inputs[0]), self._control, self._objective, None
        if not count or count % task.unit:
            raise DataError(
                f"the file has a fixed batch of {task.unit} whose samples it may mix, so it takes a multiple of "
                f"{task.unit} samples at a time, not {count}"
                if count
                else "there are no samples"
            )
        try:
            task.inputs.point_at(inputs, count)
            if targets is not None:
                objective.targets.point_at(targets, count)
            if weights is not None:
                objective.weigh(weights, count)
            words[SAMPLES], words[TOTAL], words[BAD_DATA] = count, total or count, 0
            chain.run(count // task.unit)
        finally:
            if task.inputs.held or objective.targets.held:
                task.inputs.held.clear()
                objective.targets.held.clear()
            if weights is not None:
                objective.weigh(None, count)
                objective.weights.held.clear()
        if words[BAD_DATA]:
            raise DataError(_BAD_VALUE)
        return words[control.LOSS]

    def _begin_update(self) -> None:
        optimizer = self.optimizer
        rate, number = optimizer.learning_rate_at(self.step), self.step + 1
        if optimizer.weight_decay:
            self._control[DECAY] = rate * optimizer.weight_decay
        if isinstance(optimizer, Adam):
            rate *= math.sqrt(1 - optimizer.beta_2**number) / (1 - optimizer.beta_1**number)
        self._control[RATE], self._control[APPROVED] = rate, 0.0

    def _divergence(self) -> DivergenceError:
        cause = "gradient" if math.isfinite(self._control[control.LOSS]) else "loss"
        return DivergenceError(
            f"the {cause} stopped being finite at step {self.step}; the weights are as they were before it. "
            "Try a lower learning rate or global_clipnorm, and check that the inputs have the range the model expects",
            self.step,
        )

    def train(
        self,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        from_front: bool = False,
        chain: Chain | None = None,
    ) -> float:
        """One update; the loss before it. `chain` stands in for the usual one, to time it."""
        steps = (from_front and self._head) or self.steps
        self._begin_update()
        try:
            loss = self._run(steps.task, chain or steps.train, inputs, targets, weights, None)
        finally:  # Ctrl-C is raised as the compiled step returns, with the update made
            made = self._count_update(len(inputs[0]) // self.unit)
        if not made:
            raise self._divergence()
        return loss

    def allow_repeats(self, count: int) -> None:
        """Call this straight after `train`, if any arrays like those that it took would need no further checks."""
        inputs, targets = self.steps.task.inputs.staged, self._objective.targets.staged
        ports = [(position, *port[1:]) for position, port in enumerate(inputs + targets)]
        if all(dtype is not None for _, _, dtype, _ in ports):
            self.repeatable = count // self.unit, len(inputs), ports

    def train_again(self, x: Any, y: Any) -> float | None:
        """As `train`, with half the Python, which is most of a tiny step. None if the arrays are unlike the last."""
        inputs, targets = (x,) if type(x) is np.ndarray else x, (y,) if type(y) is np.ndarray else y
        if self.repeatable is None or type(inputs) not in (list, tuple) or type(targets) not in (list, tuple):
            return None
        if callable(self.optimizer.learning_rate):  # it may call this trainer, and so point the ports elsewhere
            return None
        (invocations, input_count, ports), arrays, words = self.repeatable, [*inputs, *targets], self._control
        if len(inputs) != input_count or len(arrays) != len(ports):
            return None
        for position, shape, dtype, copy in ports:
            array = arrays[position]
            if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                return None
            copy[...] = array
        self._begin_update()
        words[BAD_DATA] = 0.0
        try:
            self.steps.train.run(invocations)
        finally:
            made = self._count_update(invocations)
        if not made:
            raise DataError(_BAD_VALUE) if words[BAD_DATA] else self._divergence()
        return words[control.LOSS]

    def _count_update(self, invocations: int) -> bool:
        if not self._control[APPROVED]:
            return False
        self.step += 1
        if self.extra_state and invocations:
            self._follow_ranges(invocations)
        return True

    def _follow_ranges(self, invocations: int) -> None:
        follow_ranges(self.extra_state, self.executor.copies(self.steps.task.extremes)[:invocations])

    def accumulate(
        self,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        total: int | None = None,
        from_front: bool = False,
    ) -> float:
        """Leave the gradient in `flat_gradient`. A mean loss divides by `total`, if that is given."""
        steps = (from_front and self._head) or self.steps
        self._accumulated = len(inputs[0]) // self.unit
        return self._run(steps.task, steps.accumulate, inputs, targets, weights, total)

    def update(self) -> None:
        self._begin_update()
        self._control[control.LOSS] = self._control[BAD_DATA] = 0
        try:
            self._update.run(1)
        finally:
            made, self._accumulated = self._count_update(self._accumulated), 0
        if not made:
            raise self._divergence()

    def evaluate(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        steps = (from_front and self._head) or self.steps
        return self._run(steps.task, steps.evaluate, inputs, targets, weights, None)

    def predict(self, inputs: Arrays) -> list[np.ndarray]:
        shapes = [head.port.shape for head in self._objective.heads]
        return self.pass_through(self.steps.task, self.steps.predict, inputs, shapes)

    def pass_through(self, task: Passage, chain: Chain, inputs: Arrays, shapes: Sequence[Any]) -> list[np.ndarray]:
        results = [np.empty((len(inputs[0]), *shape), np.float32) for shape in shapes]
        task.outputs.receive_into(results)
        self._run(task, chain, inputs, None, None, None)
        return results

    def _inference(self, task: Passage, **changes: int) -> tuple[Chain, bool]:
        """A chain for a further graph, and whether it runs inside the planned arenas."""
        context = self._assembly.context_for(task, **changes)
        context.inference.place(context.planner, enough=self.executor.arena_bytes)
        task.connect(self.executor)
        stage = self.executor.over_samples(context.inference, micro_batch=context.strategy.micro_batch)
        return Chain([stage]), context.inference.arena_bytes <= self.executor.arena_bytes

    def side_pass(self, graph: Graph, unit: int, shapes: Sequence[Shape]) -> Callable[[Arrays], list[np.ndarray]]:
        """A function from inputs to the outputs, with samples of these shapes, of another graph on these weights."""
        task = Passage(graph, self._assembly.store, unit, name="side ")
        chain, _ = self._inference(task, micro_batch=1)
        return lambda inputs: self.pass_through(task, chain, inputs, shapes)

    @cached_property
    def _front(self) -> Front | None:
        assembly = self._assembly
        graphs = front_and_head(assembly.graph, assembly.store.gradients, assembly.task.seeds)
        if graphs is None or self.unit > 1 or self.extra_state:
            return None
        head = Remainder(graphs[1], assembly.store, self._objective)
        context = assembly.context_for(head)
        context.plan()
        passage = Passage(graphs[0], assembly.store, 1, name="front ")
        chain, fits = self._inference(passage)
        if not fits or context.arena_bytes > self.executor.arena_bytes:
            return None
        self._head = _Steps(self, head, context)
        return Front(self, passage, chain)

    def frozen_front(self) -> Front | None:
        return self._front

    def warmup(self) -> None:
        """Compile every kernel that this trainer can need."""
        everything = [self.steps, *([self._head] if self._front and self._head else [])]
        _ = self._update, [(each.train, each.accumulate, each.evaluate, each.predict) for each in everything]
