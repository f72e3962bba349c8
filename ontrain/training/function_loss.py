"""Losses that the user writes in Python, and a check of their gradients."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ontrain._options import integer, number
from ontrain.data.arrays import Arrays
from ontrain.errors import OptionError

LossFunction = Callable[[Any, Any], tuple[float, Any]]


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
