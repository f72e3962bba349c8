"""Losses that the user writes in Python, and a check of their gradients."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.data.arrays import Arrays, NamedArrays, Weights
from ontrain.errors import DivergenceError, OptionError
from ontrain.training.options import integer, number
from ontrain.training.step.function_metrics import FunctionMetrics

if TYPE_CHECKING:
    from ontrain.training.settings import LossFunction, Settings
    from ontrain.training.step.session import Session


class FunctionSteps:
    """A session's steps with Python in the middle: predict, call the functions, then train on their gradients.

    Sample weights and a cached front are never used with these, so those arguments only mirror the session's.
    """

    def __init__(self, session: Session, settings: Settings) -> None:
        self._session, self._settings = session, settings
        self._alone = session.diagnosis.session  # without the other ranks, if there are any
        self._own = [slot for slot, position in enumerate(settings.losses) if position in settings.functions]
        self._has_built_in = len(self._own) < len(settings.losses)
        self._metrics = FunctionMetrics(self._alone.objective, settings.metrics, self._own)
        # Each figure times its samples, their count, and for each metric the samples that it left out.
        self.sums = np.zeros(2 + 2 * len(self._metrics.names))

    def train(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        return self._run(self._session.train, inputs, targets, needs_gradients=True)

    def accumulate(self, inputs: Arrays, targets: Arrays, weights: Weights = None) -> float:
        return self._run(self._session.accumulate, inputs, targets, needs_gradients=True)

    def evaluate(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        return self._run(self._session.evaluate, inputs, targets, needs_gradients=False)

    def take_means(self) -> dict[str, float]:
        names, (loss, *rest) = self._metrics.names, self.sums.tolist()
        self.sums[...] = 0
        count, *left_out = rest[len(names) :]
        figures = zip(["loss", *names], [loss, *rest], [count, *(count - each for each in left_out)], strict=False)
        return {name: total / count if count > 1e-9 else math.nan for name, total, count in figures}

    def _run(self, step: Any, inputs: Arrays, targets: Arrays, needs_gradients: bool) -> float:
        outputs = self._session.predict(inputs)
        truths = self._metrics.true_targets(targets, len(inputs[0]))  # first, since the function may write into them
        self._metrics.learn(lambda made, aims: self._call(made, aims)[0], outputs, targets)
        value, stand_ins = self._call(outputs, targets)
        if not needs_gradients:
            stand_ins = [np.zeros_like(array) if slot in self._own else array for slot, array in enumerate(stand_ins)]
        elif not self._is_finite(value, stand_ins):
            raise self._divergence(inputs, targets, truths, value)
        self._session.sums[...] = 0
        if needs_gradients or self._has_built_in or truths:
            try:
                built_in = step(inputs, [*stand_ins, *truths])
            except DivergenceError as problem:
                if problem.rate_can_help or not problem.step:
                    raise
                # The session tried the file's weights with the gradient of the trained ones.
                fails = partial(self._fails, inputs, targets, truths)
                raise self._alone.diagnosis.of_batch(inputs, [*stand_ins, *truths], fails=fails) from None
            value += built_in if self._has_built_in else 0.0
        totals, left_out = self._metrics.figures(self._session.sums)
        self.sums += [len(inputs[0]) * value, *totals, len(inputs[0]), *left_out]
        return value

    def _is_finite(self, value: float, stand_ins: Arrays) -> bool:
        return math.isfinite(value) and all(np.isfinite(stand_ins[slot]).all() for slot in self._own)

    def _fails(self, inputs: Arrays, targets: Arrays, truths: Arrays) -> bool:
        value, stand_ins = self._call(self._alone.predict(inputs), targets)
        return not self._is_finite(value, stand_ins) or self._alone.diagnosis.step_fails(inputs, [*stand_ins, *truths])

    def _divergence(self, inputs: Arrays, targets: Arrays, truths: Arrays, value: float) -> DivergenceError:
        diagnosis, fails = self._alone.diagnosis, partial(self._fails, inputs, targets, truths)
        outputs = self._alone.predict(inputs)
        if not all(np.isfinite(outputs[slot]).all() for slot in self._own):
            return diagnosis.of_outputs(inputs, fails)
        part = "gradient" if math.isfinite(value) else "value"
        cause = f"the loss function's {part} is not finite at step {self._alone.step}, although the outputs are"
        return diagnosis.error(cause, fails, "Look for a logarithm of zero or a division by zero in the function")

    def _call(self, outputs: Arrays, targets: Arrays) -> tuple[float, Arrays]:
        """The functions' value, and the targets with a function's gradient in the place of each of theirs."""
        settings = self._settings
        if settings.is_joint:
            given: Any = dict(zip(targets.names, targets, strict=True)) if isinstance(targets, NamedArrays) else targets
            given = given if isinstance(given, dict) or len(given) > 1 else given[0] if given else None
            return call(next(iter(settings.functions.values())), outputs, given, np.float32)
        total, stand_ins = 0.0, list(targets)
        for slot, position in enumerate(settings.losses):
            if position in settings.functions:
                value, (gradient,) = call(settings.functions[position], [outputs[slot]], targets[slot], np.float32)
                total += settings.loss_weights[position] * value
                stand_ins[slot] = np.float32(settings.loss_weights[position]) * gradient
        return total, stand_ins


def call(function: LossFunction, outputs: Arrays, targets: Any, dtype: type) -> tuple[float, Arrays]:
    """Call a loss function, and check what it returns."""
    result = function(outputs[0] if len(outputs) == 1 else list(outputs), targets)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise OptionError(f"a loss function must return (value, gradients), not {type(result).__name__}")
    value, gradients = result
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf":
        raise OptionError(f"a loss function's value must be one number, not {str(value)[:60]}")
    if not isinstance(gradients, list | tuple):
        gradients = [gradients]
    if len(gradients) != len(outputs):
        raise OptionError(f"the loss function gave {len(gradients)} gradients for {len(outputs)} outputs")
    checked: Arrays = []
    for position, (output, gradient) in enumerate(zip(outputs, gradients, strict=True)):
        array = np.zeros_like(output) if gradient is None and len(outputs) > 1 else np.asarray(gradient)
        if array.shape != output.shape or array.dtype.kind not in "biuf":
            raise OptionError(
                f"the loss function's gradient for output {position} must be real numbers shaped {output.shape}, "
                f"not {array.dtype} shaped {array.shape}"
            )
        with np.errstate(over="ignore"):
            checked.append(np.array(array, dtype))
    return float(value), checked


def check_loss(
    function: LossFunction, outputs: Any, targets: Any, *, tolerance: float = 1e-3, trials: int = 8, seed: int = 0
) -> float:
    """Compare a loss function's gradients with central differences of its value, in float64, at these outputs.

    `outputs` is an array, or a list of them, as `Trainer.predict` gives. Returns the largest relative error along
    `trials` random directions for each output, and raises an OptionError if that is above `tolerance`.
    """
    tolerance = number("tolerance", tolerance, above=0)
    point = [np.array(each, np.float64) for each in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    random = np.random.default_rng(integer("seed", seed, at_least=0))

    def at(position: int, shift: Any) -> tuple[float, Arrays]:
        moved = [array + (shift if other == position else 0) for other, array in enumerate(point)]
        return call(function, moved, targets, np.float64)

    value, gradients = at(0, 0)
    if not (math.isfinite(value) and all(np.isfinite(gradient).all() for gradient in gradients)):
        raise OptionError("the loss function's value or gradient is not finite at these outputs")
    worst = 0.0
    for position, (output, gradient) in enumerate(zip(point, gradients, strict=True)):
        # Each cell moves in proportion to itself, so that a small probability stays positive.
        scale = np.where(output == 0, np.abs(output).mean() or 1.0, np.abs(output))
        typical = float(np.linalg.norm(gradient * scale))
        for _ in range(integer("trials", trials)):
            direction = random.standard_normal(output.shape) * scale
            claimed, findings = float(np.sum(gradient * direction)), []
            # A wrong gradient is wrong at every step; a kink spoils only the long ones, and rounding the short ones.
            for step in (1e-6, 1e-8, 1e-4, 1e-3):
                measured = (at(position, step * direction)[0] - at(position, -step * direction)[0]) / (2 * step)
                error = abs(measured - claimed) / max(abs(measured), abs(claimed), typical, 1e-9 * abs(value), 1e-300)
                findings.append((error if math.isfinite(error) else math.inf, measured))
                if error <= tolerance:
                    break
            error, measured = min(findings)
            if error > tolerance:
                raise OptionError(
                    f"the loss function's gradient for output {position} is wrong: along a random direction it gives "
                    f"a slope of {claimed:.6g}, and the value changes by {measured:.6g}"
                    + (f", which is {measured / claimed:.4g} times that" if claimed else "")
                )
            worst = max(worst, error)
    return worst
