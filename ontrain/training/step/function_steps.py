"""Steps whose loss is a function that the user wrote in Python."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from ontrain.data.arrays import Arrays, NamedArrays, Weights
from ontrain.errors import DivergenceError
from ontrain.training.function_loss import LossFunction, call
from ontrain.training.losses import Loss
from ontrain.training.metrics import Metric
from ontrain.training.step.function_metrics import FunctionMetrics
from ontrain.training.step.session import Session
from ontrain.training.step.steps import PredictingSteps


class FunctionSteps:
    """A session's steps with Python in the middle: predict, call the functions, then train on their gradients.

    Where the plan holds the whole batch, the prediction is the step's own forward pass, and training goes on from it.
    `steps` are the session's own, or those that it shares with other ranks; a failure is looked into by it alone.
    Sample weights and a cached front are never used with these, so those arguments only mirror the session's.
    """

    def __init__(
        self,
        session: Session,
        steps: PredictingSteps,
        losses: Mapping[int, Loss | LossFunction],
        loss_weights: Mapping[int, float],
        metrics: Sequence[Metric],
        is_joint: bool,
    ) -> None:
        self._session, self._steps, self._is_joint = session, steps, is_joint
        self._functions = {  # with their weights, by the slot of their output among those that are trained
            slot: (loss, loss_weights[position])
            for slot, (position, loss) in enumerate(losses.items())
            if not isinstance(loss, Loss)
        }
        self._own = list(self._functions)
        self._has_built_in = len(self._own) < len(losses)
        self._metrics = FunctionMetrics(self._session.scores, metrics, self._own)
        # Each figure times its samples, their count, and for each metric the samples that it left out.
        self.sums = np.zeros(2 + 2 * len(self._metrics.names))

    def train(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        return self._run(self._steps.train, inputs, targets, needs_gradients=True)

    def accumulate(self, inputs: Arrays, targets: Arrays, weights: Weights = None) -> float:
        return self._run(self._steps.accumulate, inputs, targets, needs_gradients=True)

    def evaluate(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        return self._run(self._steps.evaluate, inputs, targets, needs_gradients=False)

    def take_means(self) -> dict[str, float]:
        names, (loss, *rest) = self._metrics.names, self.sums.tolist()
        self.sums[...] = 0
        count, *left_out = rest[len(names) :]
        figures = zip(["loss", *names], [loss, *rest], [count, *(count - each for each in left_out)], strict=False)
        return {name: total / count if count > 1e-9 else math.nan for name, total, count in figures}

    def _run(self, step: Any, inputs: Arrays, targets: Arrays, needs_gradients: bool) -> float:
        try:
            with self._session.beginning_step() if needs_gradients else nullcontext():
                outputs = self._steps.predict(inputs)
            return self._finish(step, inputs, outputs, targets, needs_gradients)
        finally:
            self._session.end_pause()

    def _finish(self, step: Any, inputs: Arrays, outputs: Arrays, targets: Arrays, needs_gradients: bool) -> float:
        truths = self._metrics.true_targets(targets, len(inputs[0]))  # first, since the function may write into them
        self._metrics.learn(lambda made, aims: self._call(made, aims)[0], outputs, targets)
        value, stand_ins = self._call(outputs, targets)
        if not needs_gradients:
            stand_ins = [np.zeros_like(array) if slot in self._own else array for slot, array in enumerate(stand_ins)]
        elif not self._is_finite(value, stand_ins):
            raise self._divergence(inputs, targets, truths, value)
        self._steps.sums[...] = 0
        if needs_gradients or self._has_built_in or truths:
            try:
                built_in = step(inputs, [*stand_ins, *truths])
            except DivergenceError as problem:
                if problem.rate_can_help or not problem.step:
                    raise
                # The session tried the file's weights with the gradient of the trained ones.
                fails = partial(self._fails, inputs, targets, truths)
                raise self._session.diagnosis.of_batch(inputs, [*stand_ins, *truths], fails=fails) from None
            value += built_in if self._has_built_in else 0.0
        totals, left_out = self._metrics.figures(self._steps.sums)
        self.sums += [len(inputs[0]) * value, *totals, len(inputs[0]), *left_out]
        return value

    def _is_finite(self, value: float, stand_ins: Arrays) -> bool:
        return math.isfinite(value) and all(np.isfinite(stand_ins[slot]).all() for slot in self._own)

    def _fails(self, inputs: Arrays, targets: Arrays, truths: Arrays) -> bool:
        value, stand_ins = self._call(self._session.predict(inputs), targets)
        return not self._is_finite(value, stand_ins) or self._session.diagnosis.step_fails(
            inputs, [*stand_ins, *truths]
        )

    def _divergence(self, inputs: Arrays, targets: Arrays, truths: Arrays, value: float) -> DivergenceError:
        diagnosis, fails = self._session.diagnosis, partial(self._fails, inputs, targets, truths)
        outputs = self._session.predict(inputs)
        if not all(np.isfinite(outputs[slot]).all() for slot in self._own):
            return diagnosis.of_outputs(inputs, fails)
        part = "gradient" if math.isfinite(value) else "value"
        cause = f"the loss function's {part} is not finite at step {self._session.step}, although the outputs are"
        return diagnosis.error(cause, fails, "Look for a logarithm of zero or a division by zero in the function")

    def _call(self, outputs: Arrays, targets: Arrays) -> tuple[float, Arrays]:
        """The functions' value, and the targets with a function's gradient in the place of each of theirs."""
        if self._is_joint:
            given: Any = dict(zip(targets.names, targets, strict=True)) if isinstance(targets, NamedArrays) else targets
            given = given if isinstance(given, dict) or len(given) > 1 else given[0] if given else None
            return call(self._functions[0][0], outputs, given, np.float32)
        total, stand_ins = 0.0, list(targets)
        for slot, (function, weight) in self._functions.items():
            value, (gradient,) = call(function, [outputs[slot]], targets[slot], np.float32)
            total += weight * value
            stand_ins[slot] = np.float32(weight) * gradient
        return total, stand_ins
