"""What `fine_tune` returns."""

from dataclasses import field
from typing import Any

from ontrain._startup import frozen
from ontrain._text import as_percent
from ontrain.tasks.fine_tuning.judging import Score

_SHARES = {"recall": "Recall", "precision": "Precision", "f1": "F1", "iou": "IoU", "ap50": "AP at 0.5"}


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

    task: str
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
        """None unless each sample has one class. `score.value` is the task's own figure."""
        return self.score.accuracy if self.score.metric == "accuracy" else None

    def summary(self) -> str:
        text = f"{self.score} on {self.score.samples:,} {'held-out' if self.is_optimistic else 'test'} samples"
        return text + ", which also chose the stage and the epoch, so it leans high" * self.is_optimistic

    def as_dict(self) -> dict[str, Any]:
        stages = [
            {"name": each.name, **each.score.as_dict(), "epochs": [score.value for score in each.epochs]}
            for each in self.stages
        ]
        plain = {name: value for name, value in vars(self).items() if name != "score"}
        plain["mistakes"] = [{key: each[key] for key in each if key != "shown"} for each in self.mistakes]
        return {"accuracy": self.accuracy, **self.score.as_dict(), **plain, "stages": stages}

    def __repr__(self) -> str:
        return f"<FineTuned {self.output!r}: {self.summary()}>"


def class_table(classes: list[dict[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """The titles and the rows."""
    shares = {key: title for key, title in _SHARES.items() if classes and key in classes[0]}
    rows = [[row["class"], row["name"], row["samples"], *(as_percent(row[key]) for key in shares)] for row in classes]
    return ["Class", "Name", "Samples", *shares.values()], rows
