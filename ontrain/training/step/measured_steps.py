"""Steps with metrics that Python works out, for which they predict first."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from ontrain.data.arrays import Arrays, Weights
from ontrain.errors import DataError
from ontrain.training.step.python_metrics import PythonMetric
from ontrain.training.step.steps import Steps
from ontrain.training.step.trained_outputs import TrainedOutput


class MeasuredSteps:
    """Its sums are those of `steps`, and then each metric's for each output. A cached front is never used with it."""

    def __init__(
        self,
        steps: Steps,
        predict: Callable[[Arrays], Arrays],
        outputs: Sequence[TrainedOutput],
        metrics: Sequence[PythonMetric],
    ) -> None:
        self._steps, self._predict, self._outputs = steps, predict, outputs
        self._figures = [(slot, metric) for slot in range(len(outputs)) for metric in metrics]
        self._ends = list(accumulate((metric.size for _, metric in self._figures), initial=steps.sums.size))
        self.sums = np.zeros(self._ends[-1])

    def train(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        return self._run(self._steps.train, inputs, targets, weights)

    def evaluate(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        return self._run(self._steps.evaluate, inputs, targets, weights)

    def accumulate(self, inputs: Arrays, targets: Arrays, weights: Weights = None) -> float:
        return self._steps.accumulate(inputs, targets, weights)

    def take_means(self) -> dict[str, float]:
        inner, *own = np.split(self.sums.copy(), self._ends[:-1])
        self._steps.sums[...], self.sums[...] = inner, 0
        prefixes = [f"{output.port.name}_" * (len(self._outputs) > 1) for output in self._outputs]
        figures = zip(self._figures, own, strict=True)
        return self._steps.take_means() | {
            prefixes[slot] + metric.name: float(metric.figure(sums)) for (slot, metric), sums in figures
        }

    def _run(self, step: Callable[..., float], inputs: Arrays, targets: Arrays, weights: Weights) -> float:
        if len(targets) != len(self._outputs):
            raise DataError(f"metrics need one target array for each of the {len(self._outputs)} outputs")
        values = self._predict(inputs)
        own = [
            metric.sums(self._outputs[slot], values[slot], targets[slot], weights[slot] if weights else None)
            for slot, metric in self._figures
        ]
        self._steps.sums[...] = 0
        loss = step(inputs, targets, weights)
        self.sums += np.concatenate([self._steps.sums, *own])
        return loss
