"""Takes a batch to the kernels: lends them its arrays, runs a chain, and reads their answer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ontrain.backend.executor import Executor
from ontrain.backend.lending import Staged
from ontrain.data.described import Described
from ontrain.errors import DataError
from ontrain.graph import Graph, Operator, Shape
from ontrain.kernels.step.control import BAD_DATA, INEXACT, LOSS, SAMPLES, TOTAL
from ontrain.ops.registry import op_of
from ontrain.training.step.frozen_front import plan_halves
from ontrain.training.step.planning import StepPlan
from ontrain.training.step.routines import Routines
from ontrain.training.step.scores import Arrays, Scores, Weights

_BARE = (np.ndarray, Described)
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
        self._repeatable: tuple[int, int, list[Staged]] | None = None  # invocations, inputs, and all staged arrays

    def routines(self, from_front: bool) -> Routines:
        return (from_front and self.tail) or self.whole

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
        count, unit, control, self._repeatable = len(inputs[0]), routines.unit, self.control, None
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

    def allow_repeats(self, count: int) -> None:
        """It does nothing unless each array of the last batch was small enough to be copied."""
        inputs, staged = self.whole.inputs.staged, self.whole.inputs.staged + self.scores.targets.staged
        if all(dtype is not None for _, _, dtype, _ in staged) and not self.scores.expects_voids:
            renumbered = [(position, *each[1:]) for position, each in enumerate(staged)]
            self._repeatable = count // self.whole.unit, len(inputs), renumbered

    def stage_again(self, x: Any, y: Any) -> tuple[int, Arrays, Arrays] | None:
        """Copy in a batch that is just like the last, and give its invocations, inputs and targets. Else None."""
        if self._repeatable is None:
            return None
        inputs, targets = (x,) if type(x) in _BARE else x, (y,) if type(y) in _BARE else y
        if type(inputs) not in (list, tuple) or type(targets) not in (list, tuple):
            return None
        (invocations, input_count, staged), arrays = self._repeatable, [*inputs, *targets]
        if len(inputs) != input_count or len(arrays) != len(staged):
            return None
        for position, shape, dtype, copy in staged:
            array = arrays[position]
            if type(array) not in _BARE or array.dtype is not dtype or array.shape != shape:
                return None
            copy[...] = array
        return invocations, inputs, targets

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
