"""A trainer's memory and compiled steps. It takes arrays that are already in order, and it is not thread-safe."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ontrain.backend.caller_arrays import Passage, Staged
from ontrain.backend.executor import Chain, Executor
from ontrain.backend.plan import MemoryPlan
from ontrain.data.described import Described
from ontrain.errors import DataError, DivergenceError
from ontrain.graph import Shape
from ontrain.kernels import control
from ontrain.kernels.control import APPROVED, BAD_DATA, DECAY, RATE, SAMPLES, TOTAL
from ontrain.model.model import Model
from ontrain.model.quantizing.aware import follow_ranges
from ontrain.training.optimizers import Adam, Optimizer
from ontrain.training.step import updates, voids
from ontrain.training.step.chains import Chains
from ontrain.training.step.divergence import Diagnosis
from ontrain.training.step.objective import Weights
from ontrain.training.step.planning import Assembly, Remainder
from ontrain.training.step.side_graphs import front_and_head

Arrays = Sequence[np.ndarray]
_BARE = (np.ndarray, Described)
_BAD_VALUE = "the data holds a value that is not finite, or a class number or index out of range"


def plan_memory(model: Model, **options: Any) -> MemoryPlan:
    return Assembly(model, **options).memory_plan


class Session:
    def __init__(self, model: Model, **options: Any) -> None:
        """The options are `Assembly`'s."""
        self.model, self._assembly = model, (assembly := Assembly(model, **options))
        self.optimizer: Optimizer = options["optimizer"]  # only its learning rate may change
        self.step, self.memory_plan, self.unit = 0, assembly.memory_plan, assembly.unit
        self.executor = executor = Executor(assembly.context)
        store, self.objective = assembly.store, assembly.task.objective
        self.objective.connect(executor)
        self.plan, self.scores, self.trained_outputs = assembly, self.objective, self.objective.heads
        self.sums, self.take_means = self.objective.sums, self.objective.take_means
        self._control: Any = memoryview(executor.copies(store.control)[0])
        self.steps = Chains(assembly, executor, assembly.task, assembly.context)
        self._head: Chains | None = None
        self._last_front: tuple[Arrays, Arrays] = (), ()  # what the front took, and what it gave
        self._safe_rate = updates.safe_rate(self.optimizer)
        self._before_update: list[np.ndarray] | None = None  # the weights and state, if the update may overflow
        self._accumulated = 0  # the invocations behind the gradient that `update` will apply
        self.repeatable: tuple[int, int, list[Staged]] | None = None  # invocations, inputs, and all ports

        self.weight_views = {
            weight.name: executor.array(store.weights[weight.name]) for weight in model.network.weights
        }
        for weight in model.network.weights:
            self.weight_views[weight.name][...] = model.network.initial_values(weight)
        model.source.release_memory()
        self.extra_state = {name: executor.array(store.weights[name]) for name in assembly.ranges}
        for name, ends in assembly.ranges.items():
            self.extra_state[name][...] = ends
        self.flat_gradient = executor.array(store.all_gradients)
        self.gradient_views = self._by_name(self.flat_gradient)
        self.state_views = dict(zip(store.slots, map(self._by_name, executor.state_arrays()), strict=True))
        self.flat_weights = executor.array(store.all_weights)  # those that train
        self.restart_average()

    def _by_name(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        store = self._assembly.store
        starts = {name: store.offsets[view.buffer] // 4 for name, view in store.gradients.items()}
        return {name: flat[starts[name] :][: view.size].reshape(view.shape) for name, view in store.gradients.items()}

    @property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(self)

    def operator_name(self, index: int) -> str:
        return next(str(operator) for operator in self.model.network.stored.operators if operator.index == index)

    def chains(self, from_front: bool) -> Chains:
        return (from_front and self._head) or self.steps

    def run(
        self,
        chains: Chains,
        chain: Chain,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        total: int | None = None,
    ) -> float:
        """The loss. With `total`, the samples are a share of that many, and `weights` come from `weights_for`."""
        objective = self.objective
        if weights is None and not objective.expects_voids:
            return self._run(chains.task, chain, inputs, targets, total)
        loss = None
        try:
            known = objective.weigh(targets, weights if total else self.weights_for(targets, weights), len(inputs[0]))
            return (loss := self._run(chains.task, chain, inputs, known, total))
        finally:
            objective.release(was_counted=loss is not None)

    def weights_for(self, targets: Arrays, weights: Weights) -> Weights:
        objective = self.objective
        return voids.weights_without_ignored(objective.heads, targets, weights) if objective.expects_voids else weights

    def _run(self, task: Passage, chain: Chain, inputs: Arrays, targets: Arrays | None, total: int | None) -> float:
        count, words, objective, self.repeatable = len(inputs[0]), self._control, self.objective, None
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
            words[SAMPLES], words[TOTAL], words[BAD_DATA] = count, total or count, 0
            chain.run(count // task.unit)
        finally:
            if task.inputs.held or objective.targets.held:
                task.inputs.held.clear()
                objective.targets.held.clear()
        if words[BAD_DATA]:
            raise self._bad_data()
        return words[control.LOSS]

    def _bad_data(self) -> DataError:
        if (index := int(self._control[BAD_DATA]) - control.INEXACT) < 0:
            return DataError(_BAD_VALUE)
        name = self.operator_name(index)
        fault = "divides by zero, or " * ("DIV" in name or "MOD" in name) + "gives an integer of 2^24 or more"
        return DataError(f"{name} {fault}, which ontrain would round")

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
            loss = self.run(steps, chain or steps.train, inputs, targets, weights)
        finally:  # Ctrl-C is raised as the compiled step returns, with the update made
            made = self._count_update(len(inputs[0]) // self.unit)
        if not made:
            raise self.diagnosis.of_batch(inputs, targets, weights, from_front)
        return loss

    def allow_repeats(self, count: int) -> None:
        """Call this straight after `train`, if any arrays like those that it took would need no further checks."""
        inputs, targets = self.steps.task.inputs.staged, self.objective.targets.staged
        ports = [(position, *port[1:]) for position, port in enumerate(inputs + targets)]
        if all(dtype is not None for _, _, dtype, _ in ports) and not self.objective.expects_voids:
            self.repeatable = count // self.unit, len(inputs), ports

    def train_again(self, x: Any, y: Any) -> float | None:
        """As `train`, with half the Python, which is most of a tiny step. None if the arrays are unlike the last."""
        inputs, targets = (x,) if type(x) in _BARE else x, (y,) if type(y) in _BARE else y
        if self.repeatable is None or type(inputs) not in (list, tuple) or type(targets) not in (list, tuple):
            return None
        if callable(self.optimizer.learning_rate):  # it may call this trainer, and so point the ports elsewhere
            return None
        (invocations, input_count, ports), arrays, words = self.repeatable, [*inputs, *targets], self._control
        if len(inputs) != input_count or len(arrays) != len(ports):
            return None
        for position, shape, dtype, copy in ports:
            array = arrays[position]
            if type(array) not in _BARE or array.dtype is not dtype or array.shape != shape:
                return None
            copy[...] = array
        self._begin_update()
        words[BAD_DATA] = 0.0
        try:
            self.steps.train.run(invocations)
        finally:
            made = self._count_update(invocations)
        if not made:
            raise self._bad_data() if words[BAD_DATA] else self.diagnosis.of_batch(inputs, targets)
        return words[control.LOSS]

    def _begin_update(self) -> None:
        optimizer, words = self.optimizer, self._control
        rate, number = optimizer.learning_rate_at(self.step), self.step + 1
        if rate > self._safe_rate:
            self._before_update = [self.flat_weights.copy(), self.executor.state_arrays().copy()]
        if optimizer.weight_decay:
            words[DECAY] = rate * optimizer.weight_decay
        if optimizer.use_ema:
            every = optimizer.ema_overwrite_frequency
            words[control.AVERAGING] = optimizer.ema_momentum if self.step else 0.0
            words[control.OVERWRITE] = float(every is not None and number % every == 0)
        if isinstance(optimizer, Adam):
            rate *= math.sqrt(1 - optimizer.beta_2**number) / (1 - optimizer.beta_1**number)
        words[RATE], words[APPROVED] = rate, 0.0

    def _undo_overflow(self, weights: np.ndarray, state: np.ndarray) -> None:
        self._before_update, live = None, self.executor.state_arrays()
        spoiled = (np.isfinite(weights) & ~np.isfinite(self.flat_weights)) | ~np.isfinite(live).all(0)
        if self._control[APPROVED] and spoiled.any():
            self.flat_weights[...], live[...] = weights, state
            name = next(name for name, cells in self._by_name(spoiled).items() if cells.any())
            raise self.diagnosis.of_update(name, updates.loses_epsilon(self.optimizer))

    def _count_update(self, invocations: int) -> bool:
        if self._before_update:
            self._undo_overflow(*self._before_update)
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
        steps, self._accumulated = self.chains(from_front), len(inputs[0]) // self.unit
        return self.run(steps, steps.accumulate, inputs, targets, weights, total)

    def update(self, explain: Callable[[], DivergenceError] | None = None) -> None:
        """Apply `flat_gradient`. `explain` is for a caller that knows which samples it came from."""
        self._begin_update()
        self._control[control.LOSS] = self._control[BAD_DATA] = 0
        try:
            self.steps.update.run(1)
        finally:
            invocations, self._accumulated = self._accumulated, 0
            made = self._count_update(invocations)
        if not made:
            raise (explain or self.diagnosis.of_given_gradient)()

    def restart_average(self) -> None:
        if self.optimizer.use_ema:
            self.executor.state_arrays()[-1] = self.flat_weights

    def adopt_average(self) -> None:
        """Replace the weights by their moving average, if the optimizer keeps one."""
        if self.optimizer.use_ema and self.step:
            self.flat_weights[...] = self.executor.state_arrays()[-1]

    @contextmanager
    def anchored(self, pull: float) -> Iterator[None]:
        """In this block, updates also descend `pull` / 2 times the squared distance from the weights of now."""
        self.steps, self._head = self.steps.pulling(), self._head and self._head.pulling()
        anchor = self.flat_weights.copy()
        self.executor.copies(self._assembly.anchor)[...] = anchor.ctypes.data
        self._control[control.PULL] = pull
        try:
            yield
        finally:
            self._control[control.PULL] = 0.0

    def evaluate(
        self,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        from_front: bool = False,
        total: int | None = None,
    ) -> float:
        steps = self.chains(from_front)
        return self.run(steps, steps.evaluate, inputs, targets, weights, total)

    def predict(self, inputs: Arrays, chain: Chain | None = None) -> list[np.ndarray]:
        shapes = [head.port.shape for head in self.objective.heads]
        return self.pass_through(self.steps.task, chain or self.steps.predict, inputs, shapes)

    def pass_through(self, task: Passage, chain: Chain, inputs: Arrays, shapes: Sequence[Any]) -> list[np.ndarray]:
        results = [np.empty((len(inputs[0]), *shape), np.float32) for shape in shapes]
        task.outputs.receive_into(results)
        self._run(task, chain, inputs, None, None)
        return results

    @cached_property
    def _front(self) -> tuple[Passage, Chain, list[Shape]] | None:
        assembly = self._assembly
        graphs = front_and_head(assembly.graph, assembly.store.gradients, assembly.task.seeds)
        if graphs is None or self.unit > 1 or self.extra_state:
            return None
        head = Remainder(graphs[1], assembly.store, self.objective)
        passage = Passage(graphs[0], assembly.store, 1, name="front ")
        passage.limits = self.steps.task.limits
        before, after = assembly.context_for(passage), assembly.context_for(head)
        before.inference.place(before.planner, enough=self.executor.arena_bytes)
        after.plan()
        if max(before.inference.arena_bytes, after.arena_bytes) > self.executor.arena_bytes:
            return None
        passage.connect(self.executor)
        self._head = Chains(assembly, self.executor, head, after, self.steps.pulls)
        chain = Chain([self.executor.over_samples(before.inference)])
        return passage, chain, [passage.graph.tensors[number].shape for number in passage.fetched]

    def front_shapes(self) -> list[Shape] | None:
        """Those of the outputs of the model's frozen front, which can be kept from one epoch to the next."""
        return self._front[2] if self._front else None

    def through_front(self, inputs: Arrays) -> list[np.ndarray]:
        assert self._front is not None
        passage, chain, shapes = self._front
        self._last_front = inputs, (results := self.pass_through(passage, chain, inputs, shapes))
        return results

    def inputs_behind(self, features: Arrays) -> Arrays | None:
        return self._last_front[0] if features is self._last_front[1] else None

    def warmup(self) -> None:
        """Compile every kernel that this trainer can need."""
        everything = [self.steps, *([self._head] if self._front and self._head else [])]
        _ = self.steps.update, [(each.train, each.accumulate, each.evaluate, each.predict) for each in everything]
