"""onert's metrics."""

from collections.abc import Sequence

import numpy as np

from ontrain.errors import OptionError

__all__ = ["CategoricalAccuracy", "Metric"]


class Metric:
    """Subclass this, and define all three methods."""

    def update_state(self, outputs: Sequence[np.ndarray], expecteds: Sequence[np.ndarray]) -> None:
        """Count one batch, given as an array for each of the model's outputs."""
        raise NotImplementedError

    def result(self) -> float:
        raise NotImplementedError

    def reset_state(self) -> None:
        raise NotImplementedError


class CategoricalAccuracy(Metric):
    """The share of samples whose largest value lies where the expected one does. The first of equals wins."""

    def __init__(self) -> None:
        self.correct = self.total = 0

    def update_state(self, outputs: Sequence[np.ndarray], expecteds: Sequence[np.ndarray]) -> None:
        found, wanted = ([len(array) for array in side] for side in (outputs, expecteds))
        if found != wanted:
            raise OptionError(f"the outputs hold {found} samples, but the expected values {wanted}")
        for output, expected in zip(outputs, expecteds, strict=True):
            guess, truth = (np.reshape(array, (len(array), -1)).argmax(1) for array in (output, expected))
            self.correct += int((guess == truth).sum())
            self.total += len(output)

    def result(self) -> float:
        return self.correct / self.total if self.total else 0.0

    def reset_state(self) -> None:
        self.correct = self.total = 0
