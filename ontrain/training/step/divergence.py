"""Finding out why a step gave values that are not finite, and whether a lower learning rate can help."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.backend.program import BACKWARD, INPUT, LOSS, OUTPUT
from ontrain.backend.tracing import Origin, Trace
from ontrain.data.arrays import each
from ontrain.errors import DivergenceError

if TYPE_CHECKING:
    from ontrain.training.step.chains import Chains
    from ontrain.training.step.objective import Weights
    from ontrain.training.step.session import Arrays, Session

_LOWER = "Try a lower learning rate, or global_clipnorm"
_CHECK_THE_DATA = "Check that the data has the range that the model expects"


class Diagnosis:
    """It reruns a failed batch in this process alone, and changes nothing but the gradient."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def of_batch(
        self,
        inputs: Arrays,
        targets: Arrays,
        weights: Weights = None,
        from_front: bool = False,
        fails: Callable[[], bool] | None = None,
    ) -> DivergenceError:
        """`fails` tries the batch again, where the session alone cannot."""
        session = self.session
        if from_front and (behind := session.inputs_behind(inputs)) is not None:
            inputs, from_front = behind, False
        with self._figures_kept():
            cause = self._trace_step(session.chains(from_front), inputs, targets, weights)
        return self.error(cause, fails or (lambda: self.step_fails(inputs, targets, weights, from_front)))

    def of_outputs(self, inputs: Arrays, fails: Callable[[], bool]) -> DivergenceError:
        session, chains, origins = self.session, self.session.steps, []
        trace: Any = Trace(session.executor, chains.context.inference, leave_out=LOSS)
        for rows in self._micro_batches(chains, len(inputs[0])):
            session.predict([array[rows] for array in inputs], trace)
            origins.append(trace.reaching.get(OUTPUT))
        return self.error(self._cause("model's output", min(filter(None, origins), default=None)), fails)

    def of_given_gradient(self) -> DivergenceError:
        name, largest = self._largest_gradient()
        fault = f"reaches {largest:.3g}, too much to square," if math.isfinite(largest) else "is not finite"
        return self._error(f"the gradient for {name!r} {fault} at step {self.session.step}", "", False)

    def of_update(self, name: str, epsilon_is_lost: bool) -> DivergenceError:
        cause = f"the update of {name!r} stopped being finite at step {self.session.step}"
        advice = "The optimizer's epsilon is too small for float32" if epsilon_is_lost else "Try a lower learning rate"
        return self._error(cause, advice, not epsilon_is_lost)

    def error(self, cause: str, fails: Callable[[], bool], hint: str = _CHECK_THE_DATA) -> DivergenceError:
        """Training is to blame only if there has been some, and the file's own weights take the batch."""
        if not self.session.step:
            return self._error(cause, f"No update has been made yet. {hint}", False)
        with self._figures_kept(), self._weights_of_the_file():
            if fails():
                return self._error(cause, f"The file's own weights fail on these samples too. {hint}", False)
        return self._error(cause, _LOWER, True)

    def step_fails(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> bool:
        session, chains = self.session, self.session.chains(from_front)
        loss = session.run(chains, chains.accumulate, inputs, targets, weights)
        with np.errstate(over="ignore", invalid="ignore"):
            return not (math.isfinite(loss) and np.isfinite(session.flat_gradient @ session.flat_gradient))

    def _error(self, cause: str, advice: str, rate_can_help: bool) -> DivergenceError:
        message = f"{cause}; the weights are as they were before it. {advice}".removesuffix(". ")
        return DivergenceError(message, self.session.step, rate_can_help)

    def _trace_step(self, chains: Chains, inputs: Arrays, targets: Arrays, weights: Weights) -> str:
        session, program = self.session, chains.context.training
        trace: Any = Trace(session.executor, program, then=chains.closing_calls(True, False, False))
        gradients = [view.buffer for view in chains.context.store.gradients.values()]
        in_loss, in_gradient = [], []
        for rows in self._micro_batches(chains, len(inputs[0])):
            part = [each(arrays, itemgetter(rows)) for arrays in (inputs, targets, weights)]
            if not math.isfinite(session.run(chains, trace, *part)):
                in_loss.append(trace.reaching.get(LOSS) or Origin(len(program.calls), LOSS, None))
            elif origin := trace.earliest(gradients):
                in_gradient.append(origin)
        if in_loss or in_gradient:
            return self._cause("loss" if in_loss else "gradient", min(in_loss or in_gradient))
        if not math.isfinite(session.run(chains, chains.accumulate, inputs, targets, weights)):
            return self._cause("loss", Origin(0, LOSS, None))
        name, largest = self._largest_gradient()
        layer = next(weight.uses[0][0] for weight in session.model.network.weights if weight.name == name)
        return (
            f"the gradient's norm stopped being finite at step {session.step}: that of {name!r}, in "
            f"{session.operator_name(layer)}, reaches {largest:.3g}"
        )

    def _cause(self, what: str, origin: Origin | None) -> str:
        cause = f"the {what} stopped being finite at step {self.session.step}"
        if origin is None:
            return cause
        if origin.operator is None:
            return f"{cause}, first in {'the frozen layers' if origin.phase == INPUT else 'the loss itself'}"
        place = f"the {'backward' if origin.phase == BACKWARD else 'forward'} pass of"
        cause = f"{cause}, first in {place} {self.session.operator_name(origin.operator)}"
        for weight in self.session.model.network.weights:
            is_used = any(index == origin.operator for index, _ in weight.uses)
            if is_used and not np.isfinite(self.session.weight_views[weight.name]).all():
                return f"{cause}, whose weight {weight.name!r} is not finite"
        return cause

    def _largest_gradient(self) -> tuple[str, float]:
        sizes = {name: float(np.abs(view).max()) for name, view in self.session.gradient_views.items()}
        return max(sizes.items(), key=lambda item: math.inf if math.isnan(item[1]) else item[1])

    def _micro_batches(self, chains: Chains, count: int) -> Iterator[np.ndarray]:
        size = chains.context.strategy.micro_batch * chains.task.unit
        return (np.arange(start, start + size) % count for start in range(0, count, size))

    @contextmanager
    def _figures_kept(self) -> Iterator[None]:
        sums = self.session.sums.copy()
        try:
            yield
        finally:
            self.session.sums[...] = sums

    @contextmanager
    def _weights_of_the_file(self) -> Iterator[None]:
        session, model = self.session, self.session.model
        trained = session.flat_weights.copy()
        try:
            for weight in model.network.weights:
                if weight.name in session.gradient_views:
                    session.weight_views[weight.name][...] = model.network.initial_values(weight)
            yield
        finally:
            session.flat_weights[...] = trained
