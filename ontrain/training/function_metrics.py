"""The kernels' metrics, beside a loss that the user wrote in Python."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ontrain.data import values
from ontrain.data.arrays import Arrays, each
from ontrain.errors import DataError
from ontrain.training import voids
from ontrain.training.metrics import Metric
from ontrain.training.objective import BINARY_ACCURACY, Objective

Valuation = Callable[[Arrays, Arrays], float]  # the loss of these outputs and targets


class FunctionMetrics:
    """`own` are the heads whose loss is a function."""

    def __init__(self, objective: Objective, metrics: Sequence[Metric], own: Sequence[int]) -> None:
        self._objective, self._metrics, self._own = objective, metrics, own
        heads = objective.heads
        self._figures = [(slot, metric) for slot in range(len(heads)) for metric in metrics]
        self.names = [f"{heads[slot].port.name}_" * (len(heads) > 1) + metric.name for slot, metric in self._figures]
        has_accuracy = any(metric.kind == "accuracy" for metric in metrics)
        self._unknown = [slot for slot in own if has_accuracy and not heads[slot].squashed_by]

    def true_targets(self, targets: Arrays, count: int) -> Arrays:
        """Copies of the functions' targets, as the metrics take them."""
        heads, truths = self._objective.heads, []
        if self._metrics and len(targets) != len(heads):
            raise DataError(f"metrics need one target array for each of the {len(heads)} outputs")
        for slot in self._own if self._metrics else ():
            name, target, shape = self._metrics[0].name, targets[slot], (count, *heads[slot].port.shape)
            fitting = [each for each in (shape, shape[:-1]) if each and math.prod(each) == target.size]
            if target.dtype.kind not in "biuf" or not fitting:
                raise DataError(f"{name} cannot compare outputs {shape} with targets {target.shape}")
            truths.append(truth := target.reshape(fitting[0]).copy())
            bounds = voids.bounds_of(heads[slot], truth, self._metrics)
            if bounds.whole and (wrong := truth[values.outside(truth, bounds) & ~np.isin(truth, bounds.ignored)]).size:
                raise DataError(
                    f"{name} cannot take a target of {wrong[0]:g}: {bounds.expected}, or 255 or -1 for none"
                )
        return truths

    def learn(self, loss_of: Valuation, outputs: Arrays, targets: Arrays) -> None:
        """Where the graph does not tell what an output is, ask the function, once.

        With targets of 0, a loss on values or on probabilities falls with the output as far as 0, and one on logits
        goes on falling. One over the classes does not move, since it heeds only how they differ.
        """
        while self._unknown:
            slot = self._unknown.pop()
            losses = [_loss_at(level, slot, loss_of, outputs, targets) for level in (-0.5, -0.25, 0.25, 0.5)]
            below, above = (high - low > 1e-4 * abs(high) for low, high in (losses[:2], losses[2:]))
            self._objective.thresholds[slot] = 0.5 if above and not below else 0.0
            if above and below and targets[slot].size == outputs[slot].size:
                self._figures = [
                    (at, BINARY_ACCURACY if at == slot and metric.may_be_binary else metric)
                    for at, metric in self._figures
                ]

    def figures(self, sums: np.ndarray) -> tuple[list[float], list[float]]:
        """From a session's sums: each metric times its samples, and the samples that it left out."""
        heads, measured = len(self._objective.heads), self._objective.metrics
        totals = [sums[2 + heads + slot * len(measured) + measured.index(metric)] for slot, metric in self._figures]
        return totals, [sums[slot - heads] for slot, _ in self._figures]


def _loss_at(level: float, slot: int, loss_of: Valuation, outputs: Arrays, targets: Arrays) -> float:
    made, aims = each(outputs, np.array), each(targets, np.array)
    made[slot][...], aims[slot][...] = level, 0
    try:
        with np.errstate(all="ignore"):
            return loss_of(made, aims)
    except Exception:  # the function may refuse what is no probability
        return math.nan
