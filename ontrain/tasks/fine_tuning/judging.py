"""How good a model's answers are, and how sure that figure is."""

import math
from typing import Any

import numpy as np

from ontrain._startup import frozen
from ontrain.data.dataset import Dataset
from ontrain.model.model import Model
from ontrain.tasks.class_order import probabilities
from ontrain.training.trainer import Trainer

_Z = 1.96  # for 95%


@frozen
class Score:
    """`squared_error` is of the probabilities, for classes. Unlike cross-entropy, it survives their rounding to 0."""

    samples: int
    accuracy: float | None  # None for regression
    squared_error: float
    error_spread: float  # the standard deviation of the samples' squared errors

    @staticmethod
    def of(answers: np.ndarray, data: Dataset) -> "Score":
        y, accuracy = np.asarray(data.y[:]).reshape(len(data), -1), None
        if data.classes:
            accuracy = float(np.mean(answers.argmax(1) == y[:, 0]))
            y = y == np.arange(answers.shape[1])
        errors = np.square(answers - y).mean(1)
        return Score(len(data), accuracy, float(errors.mean()), float(errors.std()))

    @property
    def value(self) -> float:
        """The accuracy, or the root of the mean squared error."""
        return math.sqrt(self.squared_error) if self.accuracy is None else self.accuracy

    @property
    def interval(self) -> tuple[float, float]:
        """Of 95%, for `value`; Wilson's for an accuracy."""
        count, share = self.samples, self.accuracy
        if share is None:
            margin = _Z * self.error_spread / math.sqrt(count)
            return math.sqrt(max(self.squared_error - margin, 0)), math.sqrt(self.squared_error + margin)
        middle, margin = (
            share + _Z**2 / (2 * count),
            _Z * math.sqrt((share * (1 - share) + _Z**2 / (4 * count)) / count),
        )
        low, high = ((middle + side * margin) / (1 + _Z**2 / count) for side in (-1, 1))
        return max(low, 0.0), min(high, 1.0)

    def beats(self, other: "Score | None") -> bool:
        """By accuracy, and where that is level, by error."""
        return other is None or (self.accuracy or 0, -self.squared_error) > (other.accuracy or 0, -other.squared_error)

    def as_dict(self) -> dict[str, Any]:
        name = "rmse" if self.accuracy is None else "accuracy"
        return {name: self.value, "interval": self.interval, "samples": self.samples}

    def __str__(self) -> str:
        name, form = ("RMS error", ".4g") if self.accuracy is None else ("accuracy", ".1%")
        low, high = self.interval
        return f"{name} {self.value:{form}} ({low:{form}} to {high:{form}})"


def answers_of(trainer: Trainer, data: Dataset) -> np.ndarray:
    """A row for each sample: its values, or the probability of each class."""
    rows = trainer.predict(data.x).reshape(len(data), -1).astype(np.float64)
    return probabilities(rows) if data.classes else rows


def as_deployed(model: Model, threads: int | None) -> Trainer:
    """It rounds wherever the runtime will."""
    return Trainer(model, loss="mse", trainable="none", quantization_aware=model.network.is_quantized, threads=threads)
