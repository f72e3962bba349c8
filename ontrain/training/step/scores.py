"""An objective's live side: the targets and weights that it is lent, and the sums that it keeps."""

import math
from collections.abc import Sequence

import numpy as np

from ontrain.backend.executor import Executor
from ontrain.backend.lending import Lender
from ontrain.data import values
from ontrain.errors import DataError
from ontrain.kernels.step.losses import FIRST_SCORE
from ontrain.training.metrics import Metric
from ontrain.training.step import voids
from ontrain.training.step.objective import Objective

Arrays = Sequence[np.ndarray]
Weights = Sequence[np.ndarray | None] | None
_NO_SAMPLES = 1e-9  # a count from which fractions were taken may miss 0


class Scores:
    def __init__(self, objective: Objective, executor: Executor) -> None:
        self._objective = objective
        self.outputs, self.metrics, self.names = objective.outputs, objective.metrics, objective.names
        self.targets, self._weights = Lender(executor, objective.targets), Lender(executor, objective.weights)
        self.sums = executor.array(objective.sums)
        self.thresholds = executor.array(objective.thresholds) if objective.thresholds else np.empty(0)
        self.expects_voids = any(each.targets.void if each.loss else self.metrics for each in self.outputs)
        self._left_out: dict[int, float] = {}

    def weights_for(self, targets: Arrays, weights: Weights) -> Weights:
        """Those of a whole batch, with ignored labels weighing nothing."""
        return voids.weights_without_ignored(self.outputs, targets, weights) if self.expects_voids else weights

    def weigh(self, targets: Arrays, weights: Weights, count: int) -> Arrays:
        """Lend the kernels these weights until `release`. Returns the targets, with zeros for void ones."""
        for position, output in enumerate(self.outputs):
            given = weights[position] if weights else None
            if given is not None:
                self._lend(position, given, count)
            may_be_void = self.expects_voids or (given is not None and np.count_nonzero(given) < given.size)
            if may_be_void and (slot := self._objective.truths.get(position)) is not None:
                void = voids.find(output, targets[slot], given, self.metrics)
                if void is not None:
                    known = np.where(values.widened(void, targets[slot].ndim), 0, targets[slot])
                    targets = [*targets[:slot], known, *targets[slot + 1 :]]
                    self._lend(len(self.outputs) + position, ~void, count)
                    self._left_out[position] = count * np.count_nonzero(void) / void.size
        return targets

    def release(self, was_counted: bool) -> None:
        self._weights.clear()
        while self._left_out:
            position, samples = self._left_out.popitem()
            if was_counted and self.metrics:
                self.sums[position - len(self.outputs)] += samples

    def _lend(self, handle: int, weights: np.ndarray, count: int) -> None:
        """Each weight must stand for a whole number of targets."""
        output, cells = self.outputs[handle % len(self.outputs)], self._objective.weights.sizes[handle]
        span, rest = divmod(count * cells, weights.size or -1)
        if rest or span < 1 or span % (cells // math.prod(output.targets.shape)):
            raise DataError(f"weights shaped {weights.shape} do not fit the loss of {output.port.name!r}")
        self._weights.lend(handle, weights, span)

    def total_of(self, sums: np.ndarray, position: int, metric: Metric) -> tuple[float, float]:
        """From sums laid out as these are: an output's metric times its samples, and the samples that it left out."""
        score = self._objective.score_of(position, self.metrics.index(metric))
        return sums[FIRST_SCORE + score], sums[position - len(self.outputs)]

    def take_means(self) -> dict[str, float]:
        """The loss and the metrics since this was last called."""
        count, *totals = self.sums.tolist()
        self.sums[:] = 0
        outputs = len(self.outputs)
        counts = [count] * (1 + outputs) + [count - left_out for left_out in totals[-outputs:] for _ in self.metrics]
        figures = zip(["loss", *self.names], totals, counts, strict=False)
        return {name: total / count if count > _NO_SAMPLES else math.nan for name, total, count in figures if name}
