"""Noticing that a learning rate which was asked for is wrecking a model that was good."""

from __future__ import annotations

import sys
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.data.batches import Batch
from ontrain.training.evaluation import summing_into
from ontrain.training.fit.rate.guessing import loss_of_guessing
from ontrain.training.fit.rate.search import beats_guessing, wrecked_above

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer


class TrainingWarning(UserWarning):
    """The run goes on, but probably not as intended."""


def warn(message: str) -> None:
    """Warn at the line of the user's code that called ontrain."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("ontrain."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, TrainingWarning, stacklevel=level)


class Watch:
    """The first step's loss is that of the model as it came. If that was far better than guessing, and a later step's
    is much worse, the first batch is run again: it has been trained on, so only damage can make its loss rise.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.due = -1 if trainer._rate.is_open else 1  # the number of steps after which `look` wants to be called
        self._first: tuple[Any, ...] | None = None
        self._first_loss = self._limit = self._highest_rate = 0.0

    def look(self, steps: int, loss: float, inputs: Any, batch: Batch, from_front: bool) -> None:
        trainer = self._trainer
        self._highest_rate = max(self._highest_rate, trainer.optimizer.learning_rate_at(max(trainer.step - 1, 0)))
        self.due = steps + 1 + steps // 4
        if steps > 1:
            if loss > self._limit:
                self.confirm(steps)
            return
        guessing = loss_of_guessing(trainer._settings, [batch])
        if not trainer.trainable or loss < 0 or (guessing is not None and not beats_guessing(loss, guessing)):
            self.due = -1
            return
        self._first_loss, self._limit = loss, wrecked_above(loss, guessing)
        self._first = ([np.array(array) for array in inputs], batch.targets, batch.weights, from_front)

    def confirm(self, steps: int) -> None:
        if self._first is None:
            return
        with summing_into(self._trainer, np.zeros_like(self._trainer._steps.sums)):
            loss = self._trainer._evaluate_batch(*self._first)
        if not loss <= self._limit:
            self._first, self.due = None, -1
            rate = self._highest_rate
            lower = np.format_float_positional(min(rate / 100, 0.1), precision=2, fractional=False, trim="-")
            warn(
                f"training is making this model worse: the loss on the first batch has risen from "
                f"{self._first_loss:.3g} to {loss:.3g} in {steps} step{'s' * (steps > 1)}. The learning rate, "
                f"{rate:g}, is probably too high for pretrained weights. Start again from the original file with a "
                f"learning rate of {lower}, or train fewer layers"
            )
