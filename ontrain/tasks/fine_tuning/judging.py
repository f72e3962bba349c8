"""How good a model's answers are, and how sure that figure is."""

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple, Protocol

import numpy as np

from ontrain._startup import frozen
from ontrain.data.dataset import Dataset
from ontrain.model.model import Model
from ontrain.tasks.class_order import probabilities
from ontrain.training.confusion import Confusion, pairs_of
from ontrain.training.trainer import Trainer

_Z = 1.96  # for 95%
_RESAMPLINGS = 100
MISTAKES = 12  # that are shown
TITLES = {"rmse": "RMS error", "accuracy": "accuracy", "mean_iou": "mean IoU", "map50": "mAP at 0.5", "map": "mAP"}


@frozen
class Score:
    """`squared_error` is of the probabilities, for classes. Unlike cross-entropy, it survives their rounding to 0."""

    samples: int
    accuracy: float | None  # or another share that is named by `metric`; None for regression
    squared_error: float
    error_spread: float  # the standard deviation of the samples' squared errors
    metric: str = "accuracy"
    others: dict[str, float] = field(default_factory=dict)  # further shares, by name

    @staticmethod
    def of_whole(metric: str, samples: int, measure: Callable[[np.ndarray], float], **others: float) -> "Score":
        """For a share that is no mean over samples. `measure` takes how often each counts, to resample them."""
        counts = np.random.default_rng(0).multinomial(samples, np.full(samples, 1 / samples), _RESAMPLINGS)
        share, spread = measure(np.ones(samples)), float(np.std(list(map(measure, counts))))
        return Score(samples, share, 1 - share, spread * math.sqrt(samples), metric, others)

    @staticmethod
    def of(answers: np.ndarray, data: Dataset) -> "Score":
        y, accuracy = np.asarray(data.y[:]).reshape(len(data), -1), None
        if data.classes:
            accuracy = float(np.mean(answers.argmax(1) == y[:, 0]))
            y = y == np.arange(answers.shape[1])
        errors = np.square(answers - y).mean(1)
        return Score(len(data), accuracy, float(errors.mean()), float(errors.std()))

    @property
    def key(self) -> str:
        return "rmse" if self.accuracy is None else self.metric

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
        if self.metric != "accuracy":
            margin = _Z * self.error_spread / math.sqrt(count)
            return max(share - margin, 0.0), min(share + margin, 1.0)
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
        return {self.key: self.value, **self.others, "interval": self.interval, "samples": self.samples}

    def __str__(self) -> str:
        (low, high), form = self.interval, ".4g" if self.accuracy is None else ".1%"
        others = "".join(f", {TITLES[name]} {share:.1%}" for name, share in self.others.items())
        return f"{TITLES[self.key]} {self.value:{form}} ({low:{form}} to {high:{form}}){others}"


class Judgement(NamedTuple):
    score: Score
    classes: list[dict[str, Any]]
    mistakes: list[dict[str, Any]]  # the worst first


class Predicting(Protocol):
    def predict(self, x: Any) -> Any: ...


def answers_of(trainer: Predicting, data: Dataset) -> np.ndarray:
    """A row for each sample: its values, or the probability of each class."""
    rows = trainer.predict(data.x).reshape(len(data), -1).astype(np.float64)
    return probabilities(rows) if data.classes else rows


def as_deployed(model: Model, rounds: bool = True, **options: Any) -> Trainer:
    """It rounds wherever the runtime will. `options` are a trainer's, for speed and memory."""
    rounds &= model.network.is_quantized
    return Trainer(model, loss="mse", trainable="none", quantization_aware=rounds, **options)


def _by_class(answers: np.ndarray, data: Dataset) -> list[dict[str, Any]]:
    if not data.classes:
        return []
    return Confusion.of(pairs_of(np.asarray(data.y[:]).ravel(), answers.argmax(1)), data.classes).by_class()


def _mistakes(answers: np.ndarray, data: Dataset) -> list[dict[str, Any]]:
    """For regression, the largest errors."""
    y, names, found = np.asarray(data.y[:]).reshape(len(data), -1), data.names or (), []
    severity = answers.max(1) * (answers.argmax(1) != y[:, 0]) if data.classes else np.square(answers - y).sum(1)
    for row in np.argsort(-severity, kind="stable")[: min(np.count_nonzero(severity), MISTAKES)].tolist():
        entry: dict[str, Any] = {"sample": row, "name": names[row]}
        if data.classes:
            actual, predicted = data.classes[y[row, 0]], data.classes[answers[row].argmax()]
            found.append(entry | {"actual": actual, "predicted": predicted, "confidence": float(severity[row])})
        else:
            found.append(entry | {"actual": _values(y[row]), "predicted": _values(answers[row]), "confidence": None})
    return found


def _values(row: np.ndarray) -> str:
    return " ".join(f"{value:.4g}" for value in row)


def judged(trainer: Predicting, data: Dataset) -> Judgement:
    """Where a sample has one class, or one row of values."""
    answers = answers_of(trainer, data)
    return Judgement(Score.of(answers, data), _by_class(answers, data), _mistakes(answers, data))
