"""Metrics that Python works out from a batch's outputs. Each gives sums, which add up over the batches of an epoch."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import DataError, OptionError
from ontrain.training.step import voids
from ontrain.training.step.trained_outputs import TrainedOutput

_BINS, _WIDEST_LOGIT = 2048, 16.0


@frozen
class PythonMetric:
    name: str
    rises: ClassVar[bool | None] = None  # as a model gets better, if that is known
    size: ClassVar[int] = 2  # of its sums

    def sums(self, output: TrainedOutput, values: np.ndarray, targets: np.ndarray, weights: Any) -> np.ndarray:
        raise NotImplementedError

    def figure(self, sums: np.ndarray) -> float:
        raise NotImplementedError


@frozen
class FunctionMetric(PythonMetric):
    function: Callable[[np.ndarray, np.ndarray], Any]

    def sums(self, output: TrainedOutput, values: np.ndarray, targets: np.ndarray, weights: Any) -> np.ndarray:
        result = np.asarray(self.function(values.copy(), targets.copy()))
        if result.dtype.kind not in "biuf" or result.shape[:1] not in ((), (len(values),)) or not result.size:
            raise OptionError(
                f"the metric {self.name} must give a number, or one for each of the {len(values)} samples, "
                f"not {result.dtype} shaped {result.shape}"
            )
        return np.array([result.mean(dtype=np.float64) * len(values), len(values)])

    def figure(self, sums: np.ndarray) -> float:
        return sums[0] / sums[1] if sums[1] else math.nan


class AreaUnderCurve(PythonMetric):
    """The chance that a yes outscores a no. Scores are binned by their logits, so confident ones stay apart.

    Of a softmax over two classes it takes the second. Otherwise it pools all cells, as Keras does.
    """

    rises, size = True, 2 * _BINS

    def sums(self, output: TrainedOutput, values: np.ndarray, targets: np.ndarray, weights: Any) -> np.ndarray:
        void = voids.find(output, targets, weights, ())
        picks_one = output.targets.pick_one_class or output.squashed_by == "SOFTMAX" or targets.size < values.size
        truths = targets[..., None] == np.arange(output.classes) if targets.size < values.size else targets
        if truths.size != values.size:
            raise DataError(f"{self.name} cannot compare outputs {values.shape} with targets {targets.shape}")
        truths, logits = truths.reshape(values.shape), _logits(output, values.astype(np.float64), picks_one)
        kept = np.isfinite(logits)
        if void is not None:
            kept &= ~void.reshape(*values.shape[:-1], -1)
        if picks_one and output.classes == 2:
            kept[..., 0] = False
        shares = truths[kept].astype(np.float64)
        if shares.size and not 0 <= shares.min() <= shares.max() <= 1:
            raise DataError(f"{self.name} needs class numbers, or targets from 0 to 1")
        bins = np.clip((logits[kept] / _WIDEST_LOGIT + 1) * _BINS / 2, 0, _BINS - 1).astype(np.intp)
        return np.concatenate([np.bincount(bins, each, _BINS) for each in (shares, 1 - shares)])

    def figure(self, sums: np.ndarray) -> float:
        yes, no = sums[:_BINS], sums[_BINS:]
        pairs = yes.sum() * no.sum()
        return float(yes @ (np.cumsum(no) - no / 2) / pairs) if pairs else math.nan


def _logits(output: TrainedOutput, values: np.ndarray, picks_one: bool) -> np.ndarray:
    if not output.squashed_by:
        if not picks_one:
            return values
        values = np.exp(values - np.logaddexp.reduce(values, -1, keepdims=True))
    values = np.clip(values, 1e-12, 1 - 1e-12)
    return np.log(values / (1 - values))


def python_metric(given: Any) -> PythonMetric:
    """`given` is a function, or a spelling of "auc"."""
    if isinstance(given, str):
        return AreaUnderCurve(given)
    name = getattr(getattr(given, "func", given), "__name__", type(given).__name__).strip("<>")
    if name == "loss":
        raise OptionError('a metric cannot be called "loss": give the function another name')
    return FunctionMetric(name, given)
