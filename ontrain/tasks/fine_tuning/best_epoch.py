"""Choosing among the epochs of a stage."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from ontrain.tasks.fine_tuning.job import learned_weights
from ontrain.tasks.fine_tuning.judging import Predicting, Score
from ontrain.training.fit.callbacks.base import Callback, Logs
from ontrain.training.optimizers import AVERAGE


class BestEpoch(Callback):
    """Scores each epoch on held-out data, and keeps the weights of the best. It ends a run that has stopped gaining.

    Among many epochs, the highest figure on a few samples is mostly luck. So the best is the latest whose error is
    within noise of the least. One that is less accurate than `floor` never displaces one that is not.
    The most accurate epoch is kept as a second choice, since an export's rounding can cost the best its narrow lead.
    """

    def __init__(self, judge: Callable[[Predicting], Score], floor: Score, deadline: float) -> None:
        self._judge, self._floor, self._deadline = judge, floor, deadline
        self.scores: list[Score] = []
        self.epoch: int | None = None
        self.weights: dict[int, dict[str, np.ndarray]] = {}  # of the `choices`

    @property
    def choices(self) -> list[int]:
        """The best epoch, and then the most accurate, if that is another."""
        return sorted(self.weights, key=lambda epoch: epoch != self.epoch)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if time.monotonic() > self._deadline:
            self.stop_training()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        score, weights = self._scored()
        self.scores.append(score)
        logs[f"val_{score.key}"] = score.value
        least = min(self.scores, key=lambda each: each.squared_error)
        tolerated = least.squared_error + least.error_spread / math.sqrt(least.samples)

        def rank(each: Score) -> tuple[bool, float]:
            return (each.accuracy or 0) >= (self._floor.accuracy or 0), -max(each.squared_error, tolerated)

        if self.epoch is None or rank(score) >= rank(self.scores[self.epoch]):
            self.epoch = len(self.scores) - 1
        held = self.weights | {len(self.scores) - 1: weights}
        peak = max(held, key=lambda each: (self.scores[each].accuracy or 0, each == self.epoch, each))
        self.weights = {each: held[each] for each in (self.epoch, peak)}
        patience = max(self.params["epochs"] // 2, 3)
        if all(each.squared_error > tolerated for each in self.scores[-patience:]):
            self.stop_training()

    def _scored(self) -> tuple[Score, dict[str, np.ndarray]]:
        """The average of the weights that train, and its score."""
        trainer: Any = self.trainer
        live = learned_weights(trainer)
        average = trainer.get_optimizer_state()[AVERAGE]
        try:
            trainer.set_weights(average)
            return self._judge(trainer), average
        finally:
            trainer.set_weights(live)
            trainer.set_optimizer_state({AVERAGE: average})

    def get_state(self) -> dict[str, Any]:
        weights = {f"{epoch}/{name}": values for epoch, own in self.weights.items() for name, values in own.items()}
        return {"scores": [asdict(score) for score in self.scores], "epoch": self.epoch, **weights}

    def set_state(self, state: dict[str, Any]) -> None:
        self.scores, self.epoch = [Score(**score) for score in state["scores"]], state["epoch"]
        self.weights = {}
        for key, values in state.items():
            epoch, _, name = key.partition("/")
            if epoch.isdigit():
                self.weights.setdefault(int(epoch), {})[name] = values
