"""Takes a batch to the kernels: lends them its arrays, runs a chain, and reads their answer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ontrain.backend.executor import Executor
from ontrain.backend.lending import Repeat
from ontrain.data.described import Described
from ontrain.errors import DataError
from ontrain.graph import Graph, Operator, Shape
from ontrain.kernels.step.control import BAD_DATA, INEXACT, LOSS, SAMPLES, TOTAL
from ontrain.ops.registry import op_of
from ontrain.training.step.frozen_front import plan_halves
from ontrain.training.step.planning import StepPlan
from ontrain.training.step.routines import Routines
from ontrain.training.step.scores import Arrays, Scores, Weights

_BAD_VALUE = "the data holds a value that is not finite, or a class number or index out of range"


class Runnable(Protocol):
    """A chain, or a trace that stands in for one."""

    def run(self, invocations: int) -> None: ...


class BatchRunner:
    """It runs the `whole` model, or its frozen front and its `tail` apart. `stored` is for operators' names."""

    def __init__(self, plan: StepPlan, executor: Executor, stored: Graph) -> None:
        self.plan, self.executor, self._stored = plan, executor, stored
        self.scores = Scores(plan.objective, executor)
        self.control: Any = executor.array(plan.context.control).data
        self.whole = Routines(plan, plan.main, executor)
        self.tail: Routines | None = None  # until the front is asked for
        self._last_front: tuple[Arrays, Arrays] = (), ()  # what the front took, and what it gave
        self.repeat: tuple[Repeat, int] | None = None  # for batches like the last, with their invocations
        self.is_paused = False  # the arenas hold a step's forward pass, under the present weights

    def routines(self, from_front: bool) -> Routines:
        return (from_front and self.tail) or self.whole

    def train(self, routines: Routines, inputs: Arrays, targets: Arrays, weights: Weights) -> float:
        return self.run(
            routines, routines.resumed_train if self.is_paused else routines.train, inputs, targets, weights
        )

    def run(
        self,
        routines: Routines,
        chain: Runnable,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        total: int | None = None,
    ) -> float:
        """The loss. With `total`, the samples are a share of that many, and `weights` come from `weights_for`."""
        scores = self.scores
        if weights is None and not scores.expects_voids:
            return self._run(routines, chain, inputs, targets, total)
        loss = None
        try:
            known = scores.weigh(targets, weights if total else scores.weights_for(targets, weights), len(inputs[0]))
            return (loss := self._run(routines, chain, inputs, known, total))
        finally:
            scores.release(was_counted=loss is not None)

    def predict(self, inputs: Arrays, chain: Runnable | None = None) -> list[np.ndarray]:
        shapes = [output.port.shape for output in self.scores.outputs]
        return self._outputs(self.whole, chain or self.whole.predict, inputs, shapes)

    def begin_step(self, inputs: Arrays) -> list[np.ndarray]:
        """As `predict`, but by a step's own forward pass if the arenas can hold all of it, or if that differs."""
        holds = self.whole.graph.holds(len(inputs[0]) // self.whole.unit)
        outputs = self.predict(inputs, self.whole.forward if holds or self.plan.trains_otherwise else None)
        self.is_paused = holds
        return outputs

    def _outputs(
        self, routines: Routines, chain: Runnable, inputs: Arrays, shapes: Sequence[Shape]
    ) -> list[np.ndarray]:
        results = [np.empty((len(inputs[0]), *shape), np.float32) for shape in shapes]
        routines.outputs.receive_into(results)
        self._run(routines, chain, inputs, None, None)
        return results

    def _run(
        self, routines: Routines, chain: Runnable, inputs: Arrays, targets: Arrays | None, total: int | None
    ) -> float:
        count, unit, control = len(inputs[0]), routines.unit, self.control
        self.repeat, self.is_paused = None, False
        if not count or count % unit:
            raise DataError(
                f"the file has a fixed batch of {unit} whose samples it may mix, so it takes a multiple of "
                f"{unit} samples at a time, not {count}"
                if count
                else "there are no samples"
            )
        of_inputs, of_targets = routines.inputs, self.scores.targets
        try:
            of_inputs.lend_batch(inputs, count)
            if targets is not None:
                of_targets.lend_batch(targets, count)
            control[SAMPLES], control[TOTAL], control[BAD_DATA] = count, total or count, 0
            chain.run(count // unit)
        finally:
            if of_inputs.held or of_targets.held:
                of_inputs.held.clear()
                of_targets.held.clear()
        if control[BAD_DATA]:
            raise self.bad_data()
        return control[LOSS]

    def bad_data(self) -> DataError:
        """What the kernels have just reported."""
        if (index := int(self.control[BAD_DATA]) - INEXACT) < 0:
            return DataError(_BAD_VALUE)
        operator = self._operator(index)
        divides = op_of(operator.kind).divisor_slot is not None
        fault = "divides by zero, or " * divides + "gives an integer of 2^24 or more"
        return DataError(f"{operator} {fault}, which ontrain would round")

    def operator_name(self, index: int) -> str:
        return str(self._operator(index))

    def _operator(self, index: int) -> Operator:
        return next(operator for operator in self._stored.operators if operator.index == index)

    def allow_repeats(self, count: int, large_too: bool) -> None:
        """It does nothing if an array of the last batch had to be converted."""
        inputs, targets = self.whole.inputs, self.scores.targets
        has_large = inputs.in_place or targets.in_place
        if self.scores.expects_voids or (has_large and not large_too):
            return
        # Beside a large step, checking what an array says of its columns or classes costs little.
        repeat = Repeat(inputs, targets, (np.ndarray,) if has_large else (np.ndarray, Described))
        if repeat.is_possible:
            self.repeat = repeat, count // self.whole.unit

    def heed_anchor(self) -> None:
        for routines in filter(None, (self.whole, self.tail)):
            routines.heed_anchor()

    @cached_property
    def front(self) -> Routines | None:
        """Planned, with the tail, when it is first asked for."""
        if (halves := plan_halves(self.plan)) is None:
            return None
        self.executor.allocate()
        self.tail = Routines(self.plan, halves.tail, self.executor)
        if self.whole.pulls:
            self.tail.heed_anchor()
        return Routines(self.plan, halves.front, self.executor)

    def through_front(self, inputs: Arrays) -> list[np.ndarray]:
        assert self.front is not None
        results = self._outputs(self.front, self.front.predict, inputs, self.front.graph.harness.output_shapes)
        self._last_front = inputs, results
        return results

    def inputs_behind(self, features: Arrays) -> Arrays | None:
        """What the front made these from, if they are the last that it gave."""
        return self._last_front[0] if features is self._last_front[1] else None
