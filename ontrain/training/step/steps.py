"""What can stand in front of a session, and take its steps in another way."""

from typing import Protocol

import numpy as np

from ontrain.data.arrays import Arrays, Weights


class Steps(Protocol):
    """A session, the ranks of a job that share its batches, or a loss in Python over either. Each gives the loss."""

    @property
    def sums(self) -> np.ndarray:
        """Behind the figures of the batches since `take_means`."""

    def take_means(self) -> dict[str, float]: ...

    def train(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float: ...

    def evaluate(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float: ...

    def accumulate(self, inputs: Arrays, targets: Arrays, weights: Weights = None) -> float: ...


class PredictingSteps(Steps, Protocol):
    """Those over which a loss in Python can be put, since they give it the outputs of the whole batch."""

    def predict(self, inputs: Arrays) -> Arrays: ...
