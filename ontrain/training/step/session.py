"""A trainer's memory and compiled steps. It takes arrays that are already in order, and it is not thread-safe."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ontrain.backend.executor import Chain, Executor, variants_for
from ontrain.backend.lending import Lender
from ontrain.backend.plan import MemoryPlan
from ontrain.errors import DivergenceError
from ontrain.graph import Shape
from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.machine import loading
from ontrain.kernels.step.control import APPROVED, BAD_DATA, FIRST_INVOCATION, LEARNING_RATE, LOSS, PULL, STEP
from ontrain.model.model import Model
from ontrain.training.optimizers import Optimizer
from ontrain.training.step.batch_runner import BatchRunner
from ontrain.training.step.divergence import Diagnosis
from ontrain.training.step.harnesses import LossHarness
from ontrain.training.step.planning import StepPlan
from ontrain.training.step.scores import Arrays, Scores, Weights
from ontrain.training.step.state import TrainingState
from ontrain.training.step.trained_outputs import TrainedOutput


class Session(TrainingState):
    """A training state, and the steps that change it or measure it.

    With `from_front`, a step's inputs are what `through_front` gave. With `total`, its samples are a share of that
    many, which a mean loss divides by.
    """

    plan: StepPlan
    memory_plan: MemoryPlan
    executor: Executor
    optimizer: Optimizer  # only its learning rate may change
    unit: int  # a batch is a multiple of so many samples
    trained_outputs: Sequence[TrainedOutput]
    scores: Scores
    sums: np.ndarray  # of the losses and metrics, since `take_means`

    def __init__(self, model: Model, **options: Any) -> None:
        """The options are `StepPlan`'s."""
        self.plan = plan = StepPlan(model, **options)
        self.executor = Executor(plan.context.registry, plan.context.strategy.teams, plan.context.target)
        super().__init__(model, plan, self.executor)
        model.source.release_memory()
        self._model, self._runner = model, BatchRunner(plan, self.executor, model.network.stored)
        self.memory_plan, self.unit, self.optimizer = plan.memory_plan, plan.unit, options["optimizer"]
        self.scores, self.trained_outputs = self._runner.scores, plan.objective.outputs
        self.sums, self.take_means = self.scores.sums, self.scores.take_means
        self._control, self._safe_rate = self._runner.control, self.optimizer.safe_rate
        self._accumulated = 0  # the invocations behind the gradient that `update` will apply
        self._begins_step = False

    @property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(self._model, self, self._runner)

    def train(
        self,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        from_front: bool = False,
        chain: Chain | None = None,
    ) -> float:
        """One update; the loss before it. `chain` stands in for the usual one, to time it."""
        runner, routines = self._runner, self._runner.routines(from_front)
        # The usual chain is chosen after the rate, since a rate schedule may call this trainer and end a pause.
        step = (runner.run, routines, chain) if chain else (runner.train, routines)
        if not self._updates(*step, inputs, targets, weights):
            raise self.diagnosis.of_batch(inputs, targets, weights, from_front)
        return self._control[LOSS]

    def allow_repeats(self, count: int, large_too: bool) -> None:
        """Call this straight after `train`, if any arrays like those that it took would need no further checks."""
        if not callable(self.optimizer.learning_rate):
            self._runner.allow_repeats(count, large_too)

    def train_again(self, x: Any, y: Any) -> float | None:
        """As `train`, without most of the Python. None if the arrays are unlike the last, or the rate needs care."""
        runner, rate = self._runner, self.optimizer.learning_rate
        # A rate schedule may call this trainer, and so lend the kernels other arrays.
        if runner.repeat is None or callable(rate) or rate > self._safe_rate:
            return None
        repeat, invocations = runner.repeat
        if (arrays := repeat.lend(x, y)) is None:
            return None
        control = self._control
        control[LEARNING_RATE], control[BAD_DATA] = rate, 0.0
        runner.whole.train.run(invocations)
        if control[APPROVED]:
            return control[LOSS]
        if control[BAD_DATA]:
            raise runner.bad_data()
        raise self.diagnosis.of_batch(arrays[: repeat.input_count], arrays[repeat.input_count :])

    def accumulate(
        self,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        total: int | None = None,
        from_front: bool = False,
    ) -> float:
        """Leave the gradient in `flat_gradient`."""
        routines, self._accumulated = self._runner.routines(from_front), len(inputs[0]) // self.unit
        chain = routines.resumed_accumulate if self._runner.is_paused else routines.accumulate
        return self._runner.run(routines, chain, inputs, targets, weights, total)

    def update(self, explain: Callable[[], DivergenceError] | None = None) -> None:
        """Apply `flat_gradient`. `explain` is for a caller that knows which samples it came from."""
        if not self._updates(self._apply_gradient):
            raise (explain or self.diagnosis.of_given_gradient)()

    def _apply_gradient(self) -> None:
        self.end_pause()
        invocations, self._accumulated, self._control[LOSS] = self._accumulated, 0, 0.0
        self._runner.whole.update.run(invocations)

    def _updates(self, run: Callable[..., Any], *arguments: Any) -> bool:
        """Give the kernels the rate, and `run` them. False if they refused it."""
        control, rate = self._control, self.optimizer.learning_rate_at(self._clock[STEP])
        control[LEARNING_RATE], control[BAD_DATA] = rate, 0.0
        undo_overflow = self.watch_for_overflow() if rate > self._safe_rate else None
        try:
            run(*arguments)
        finally:  # Ctrl-C is raised as the compiled step returns, with the update made
            if undo_overflow and (name := undo_overflow()) is not None:
                raise self.diagnosis.of_update(name, self.optimizer.loses_epsilon)
        return control[APPROVED] != 0

    @contextmanager
    def anchored(self, pull: float) -> Iterator[None]:
        """In this block, updates also descend `pull` / 2 times the squared distance from the weights of now."""
        self._runner.heed_anchor()
        anchor = Lender(self.executor, self.plan.updates.anchor)
        anchor.lend(0, self.flat_weights.copy())
        self._control[PULL] = pull
        try:
            yield
        finally:
            self._control[PULL] = 0.0
            anchor.clear()

    def evaluate(
        self,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        from_front: bool = False,
        total: int | None = None,
    ) -> float:
        routines = self._runner.routines(from_front)
        return self._runner.run(routines, routines.evaluate, inputs, targets, weights, total)

    def predict(self, inputs: Arrays) -> list[np.ndarray]:
        return self._runner.begin_step(inputs) if self._begins_step else self._runner.predict(inputs)

    @contextmanager
    def beginning_step(self) -> Iterator[None]:
        """In this block, `predict` is the first half of a step, if the plan holds its samples.

        A `train` or `accumulate` that comes next goes on from there, so give it the same inputs, or `end_pause`.
        """
        self._begins_step = True
        try:
            yield
        finally:
            self._begins_step = False

    @contextmanager
    def starting_at(self, row: int) -> Iterator[None]:
        """In this block, samples are those of a larger batch from this row on, and get its random draws."""
        self._clock[FIRST_INVOCATION] = row // self.unit
        try:
            yield
        finally:
            self._clock[FIRST_INVOCATION] = 0

    @contextmanager
    def receiving_input_gradients(self, count: int) -> Iterator[list[np.ndarray]]:
        """For a plan `of_inputs`: `accumulate` fills these arrays, if it is given so many samples."""
        assert isinstance(self.plan.harness, LossHarness)
        gradients = [np.zeros((count, *port.shape), np.float32) for port in self._model.inputs]
        Lender(self.executor, self.plan.harness.input_gradients).receive_into(gradients)
        yield gradients

    def end_pause(self) -> None:
        """The step that was begun is given up, or its weights have changed, so the next runs forward itself."""
        self._runner.is_paused = False

    def front_shapes(self) -> list[Shape] | None:
        """Those of the outputs of the model's frozen front, which can be kept from one epoch to the next."""
        front = self._runner.front
        return front.graph.harness.output_shapes if front else None

    def through_front(self, inputs: Arrays) -> list[np.ndarray]:
        return self._runner.through_front(inputs)

    def variants(self, only_predicts: bool = False) -> list[Variant]:
        """All of the machine code that this session can need. Nothing is compiled, so it may be for any target."""
        runner = self._runner
        stages = runner.whole.every_stage(only_predicts)
        if not only_predicts and runner.front and runner.tail:
            stages += runner.front.every_stage(only_predicts=True) + runner.tail.every_stage()
        return variants_for(stages, self.plan.context.target)

    def warmup(self) -> None:
        loading.addresses(self.variants())
