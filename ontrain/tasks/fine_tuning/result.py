"""What `fine_tune` returns."""

from dataclasses import field
from typing import Any

import numpy as np

from ontrain._startup import frozen
from ontrain.data.dataset import Dataset
from ontrain.data.geometry import geometry_of
from ontrain.data.pixel_range import describe_range
from ontrain.model.model import Model
from ontrain.tasks.fine_tuning.judging import Score
from ontrain.training.confusion import Confusion, is_binary, pairs_of

_MISTAKES = 12


@frozen
class Outcome:
    """Of one stage: its file's score on the validation data, and each epoch's."""

    name: str
    score: Score
    epochs: list[Score] = field(default_factory=list)
    best_epoch: int | None = None


@frozen
class FineTuned:
    """The written file's own figures, on samples that it was not trained on."""

    output: str
    score: Score
    is_optimistic: bool  # the same samples chose the stage and the epoch
    kept: str  # the name of the stage that was written
    stages: list[Outcome]
    classes: list[dict[str, Any]]
    mistakes: list[dict[str, Any]]  # the most confident first
    feeding: list[str]
    choices: list[str]
    seconds: float

    @property
    def accuracy(self) -> float | None:
        """None for regression."""
        return self.score.accuracy

    def summary(self) -> str:
        text = f"{self.score} on {self.score.samples:,} {'held-out' if self.is_optimistic else 'test'} samples"
        return text + ", which also chose the stage and the epoch, so it leans high" * self.is_optimistic

    def as_dict(self) -> dict[str, Any]:
        stages = [
            {"name": each.name, **each.score.as_dict(), "epochs": [score.value for score in each.epochs]}
            for each in self.stages
        ]
        plain = {name: value for name, value in vars(self).items() if name != "score"}
        return {"accuracy": self.accuracy, **self.score.as_dict(), **plain, "stages": stages}

    def __repr__(self) -> str:
        return f"<FineTuned {self.output!r}: {self.summary()}>"


def by_class(answers: np.ndarray, data: Dataset) -> list[dict[str, Any]]:
    if not data.classes:
        return []
    return Confusion.of(pairs_of(np.asarray(data.y[:]).ravel(), answers.argmax(1)), data.classes).by_class()


def mistakes(answers: np.ndarray, data: Dataset) -> list[dict[str, Any]]:
    """For regression, the largest errors."""
    y, names, found = np.asarray(data.y[:]).reshape(len(data), -1), data.names or (), []
    severity = answers.max(1) * (answers.argmax(1) != y[:, 0]) if data.classes else np.square(answers - y).sum(1)
    for row in np.argsort(-severity, kind="stable")[: min(np.count_nonzero(severity), _MISTAKES)].tolist():
        entry: dict[str, Any] = {"sample": row, "name": names[row]}
        if data.classes:
            actual, predicted = data.classes[y[row, 0]], data.classes[answers[row].argmax()]
            found.append(entry | {"actual": actual, "predicted": predicted, "confidence": float(severity[row])})
        else:
            found.append(entry | {"actual": _values(y[row]), "predicted": _values(answers[row]), "confidence": None})
    return found


def _values(row: np.ndarray) -> str:
    return " ".join(f"{value:.4g}" for value in row)


def feeding(written: Model, data: Dataset) -> list[str]:
    """How an app gives the file its input, and reads its output."""
    lines = []
    for port in written.inputs:
        if data.input_range is not None:
            what = f"a picture stretched to {geometry_of(port.shape)}; 0..255 is {describe_range(data.input_range)}"
        else:
            what = f"the columns {', '.join(data.columns)}" if data.columns else "the table's columns, in their order"
        lines.append(f"input {port.name!r}, {port.dtype}{list(port.shape)}: {what}")
        if port.quantization is not None and not port.dtype.startswith("float"):
            scale, zero = np.ravel(port.quantization.scale)[0], int(np.ravel(port.quantization.zero_point)[0])
            lines[-1] += f"; give it round(value / {scale:.7g}) {'-' if zero < 0 else '+'} {abs(zero)}"
    (port,) = written.outputs
    what = ", ".join(data.target_columns or ["the targets"])
    if data.classes:
        what = (
            f"the score of {data.classes[1]}" if is_binary(port) else f"a score for each of {', '.join(data.classes)}"
        )
    return [*lines, f"output {port.name!r}, {port.dtype}{list(port.shape)}: {what}"]
