"""Finding out why a step gave values that are not finite, and whether a lower learning rate can help."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter

import numpy as np

from ontrain.backend.program import BACKWARD, INPUT, LOSS, OUTPUT
from ontrain.backend.tracing import Origin, Trace
from ontrain.data.arrays import each
from ontrain.errors import DivergenceError
from ontrain.model.model import Model
from ontrain.training.step.batch_runner import BatchRunner
from ontrain.training.step.routines import Routines
from ontrain.training.step.scores import Arrays, Weights
from ontrain.training.step.state import TrainingState

_LOWER = "Try a lower learning rate, or global_clipnorm"
_CHECK_THE_DATA = "Check that the data has the range that the model expects"


class Diagnosis:
    """It reruns a failed batch in this process alone, and changes nothing but the gradient."""

    def __init__(self, model: Model, state: TrainingState, runner: BatchRunner) -> None:
        self._network, self._state, self._runner = model.network, state, runner

    def of_batch(
        self,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        from_front: bool = False,
        fails: Callable[[], bool] | None = None,
    ) -> DivergenceError:
        """`fails` tries the batch again, where the session alone cannot."""
        if from_front and (behind := self._runner.inputs_behind(inputs)) is not None:
            inputs, from_front = behind, False
        with self._figures_kept():
            cause = self._trace_step(self._runner.routines(from_front), inputs, targets, weights)
        return self.error(cause, fails or (lambda: self.step_fails(inputs, targets, weights, from_front)))

    def of_outputs(self, inputs: Arrays, fails: Callable[[], bool]) -> DivergenceError:
        runner, origins = self._runner, []
        trace = Trace(runner.executor, runner.plan.context, runner.whole.graph.inference.without(LOSS))
        for rows in self._micro_batches(len(inputs[0])):
            runner.predict([array[rows] for array in inputs], trace)
            origins.append(trace.reaching.get(OUTPUT))
        return self.error(self._cause("model's output", min(filter(None, origins), default=None)), fails)

    def of_given_gradient(self) -> DivergenceError:
        name, largest = self._largest_gradient()
        fault = f"reaches {largest:.3g}, too much to square," if math.isfinite(largest) else "is not finite"
        return self._error(f"the gradient for {name!r} {fault} at step {self._state.step}", "", False)

    def of_update(self, name: str, epsilon_is_lost: bool) -> DivergenceError:
        cause = f"the update of {name!r} stopped being finite at step {self._state.step}"
        advice = "The optimizer's epsilon is too small for float32" if epsilon_is_lost else "Try a lower learning rate"
        return self._error(cause, advice, not epsilon_is_lost)

    def error(self, cause: str, fails: Callable[[], bool], hint: str = _CHECK_THE_DATA) -> DivergenceError:
        """Training is to blame only if there has been some, and the file's own weights take the batch."""
        if not self._state.step:
            return self._error(cause, f"No update has been made yet. {hint}", False)
        with self._figures_kept(), self._weights_of_the_file():
            if fails():
                return self._error(cause, f"The file's own weights fail on these samples too. {hint}", False)
        return self._error(cause, _LOWER, True)

    def step_fails(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> bool:
        routines, gradient = self._runner.routines(from_front), self._state.flat_gradient
        loss = self._runner.run(routines, routines.accumulate, inputs, targets, weights)
        with np.errstate(over="ignore", invalid="ignore"):
            return not (math.isfinite(loss) and np.isfinite(gradient @ gradient))

    def _error(self, cause: str, advice: str, rate_can_help: bool) -> DivergenceError:
        message = f"{cause}; the weights are as they were before it. {advice}".removesuffix(". ")
        return DivergenceError(message, self._state.step, rate_can_help)

    def _trace_step(self, routines: Routines, inputs: Arrays, targets: Arrays, weights: Weights) -> str:
        runner, plan, calls = self._runner, self._runner.plan, routines.graph.unbroken
        trace = Trace(runner.executor, plan.context, calls, then=plan.summary())
        gradients = [view.buffer for view in plan.parameters.gradients.values()]
        in_loss, in_gradient = [], []
        for rows in self._micro_batches(len(inputs[0])):
            part = [each(arrays, itemgetter(rows)) for arrays in (inputs, targets, weights)]
            if not math.isfinite(runner.run(routines, trace, *part)):
                in_loss.append(trace.reaching.get(LOSS) or Origin(len(calls), LOSS, None))
            elif origin := trace.earliest(gradients):
                in_gradient.append(origin)
        if in_loss or in_gradient:
            return self._cause("loss" if in_loss else "gradient", min(in_loss or in_gradient))
        if not math.isfinite(runner.run(routines, routines.accumulate, inputs, targets, weights)):
            return self._cause("loss", Origin(0, LOSS, None))
        name, largest = self._largest_gradient()
        layer = next(weight.uses[0][0] for weight in self._network.weights if weight.name == name)
        return (
            f"the gradient's norm stopped being finite at step {self._state.step}: that of {name!r}, in "
            f"{runner.operator_name(layer)}, reaches {largest:.3g}"
        )

    def _cause(self, what: str, origin: Origin | None) -> str:
        cause = f"the {what} stopped being finite at step {self._state.step}"
        if origin is None:
            return cause
        if origin.operator is None:
            return f"{cause}, first in {'the frozen layers' if origin.phase == INPUT else 'the loss itself'}"
        place = f"the {'backward' if origin.phase == BACKWARD else 'forward'} pass of"
        cause = f"{cause}, first in {place} {self._runner.operator_name(origin.operator)}"
        for weight in self._network.weights:
            is_used = any(index == origin.operator for index, _ in weight.uses)
            if is_used and not np.isfinite(self._state.weight_views[weight.name]).all():
                return f"{cause}, whose weight {weight.name!r} is not finite"
        return cause

    def _largest_gradient(self) -> tuple[str, float]:
        sizes = {name: float(np.abs(view).max()) for name, view in self._state.gradient_views.items()}
        return max(sizes.items(), key=lambda item: math.inf if math.isnan(item[1]) else item[1])

    def _micro_batches(self, count: int) -> Iterator[np.ndarray]:
        size = self._runner.plan.memory_plan.micro_batch
        return (np.arange(start, start + size) % count for start in range(0, count, size))

    @contextmanager
    def _figures_kept(self) -> Iterator[None]:
        sums = self._runner.scores.sums.copy()
        try:
            yield
        finally:
            self._runner.scores.sums[...] = sums

    @contextmanager
    def _weights_of_the_file(self) -> Iterator[None]:
        state, network = self._state, self._network
        trained = state.flat_weights.copy()
        try:
            for weight in network.weights:
                if weight.name in state.gradient_views:
                    state.weight_views[weight.name][...] = network.initial_values(weight)
            yield
        finally:
            state.flat_weights[...] = trained
