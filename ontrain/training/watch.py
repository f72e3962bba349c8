"""Noticing that training is wrecking a model that was good."""

from __future__ import annotations

import math
import sys
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.data.batches import Batch
from ontrain.graph import Port
from ontrain.training import losses
from ontrain.training.evaluation import summing_into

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
        self.due = 1  # the number of steps after which `look` wants to be called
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
        guessing = _loss_of_guessing(trainer, batch)
        if not trainer.trainable or loss < 0 or (guessing is not None and loss >= 0.7 * guessing):
            self.due = -1
            return
        self._first_loss = loss
        self._limit = 3 * loss + 1e-6 if guessing is None else min(2 * loss + 0.1 * guessing, (loss + guessing) / 2)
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


def _loss_of_guessing(trainer: Trainer, batch: Batch) -> float | None:
    """About what a model that ignores its input would score on this batch; unknown for the user's own loss."""
    settings, total = trainer._settings, 0.0
    if settings.functions:
        return None
    for number, (position, loss) in enumerate(settings.losses.items()):
        assert isinstance(loss, losses.Loss)
        port, targets = settings.model.outputs[position], batch.targets[number]
        share = settings.loss_weights[position] * _mean_loss_of_guessing(loss, port, targets)
        if batch.weights is not None and batch.weights[number] is not None:
            share *= float(np.mean(batch.weights[number]))
        total += share * (len(targets) * math.prod(port.shape[:-1]) if loss.reduction == "sum" else 1)
    return total


def _mean_loss_of_guessing(loss: losses.Loss, port: Port, targets: np.ndarray) -> float:
    classes = port.shape[-1] if port.shape else 1
    if isinstance(loss, losses.BinaryFocalCrossentropy):
        return math.log(2) * 0.5**loss.gamma * (0.5 if loss.apply_class_balancing else 1)
    if isinstance(loss, losses.BinaryCrossentropy):
        return math.log(2)
    if isinstance(loss, losses.CategoricalFocalCrossentropy):
        return math.log(classes) * float(np.mean(loss.alpha)) * (1 - 1 / classes) ** loss.gamma
    if isinstance(loss, losses.Crossentropy):
        return math.log(classes)
    if targets.shape[1:] != port.shape:
        errors = np.append(np.full(classes - 1, 1 / classes), 1 - 1 / classes)
    else:
        cells = targets.reshape(len(targets), -1)
        cells = cells[:, :: max(cells.shape[1] // 4096, 1)].astype(np.float64)
        errors = np.abs(cells - cells.mean(0 if len(cells) > 1 else None))
    if isinstance(loss, losses.Huber):
        return float(np.mean(np.minimum(errors, loss.delta) * (errors - np.minimum(errors, loss.delta) / 2)))
    return float(np.mean(errors if isinstance(loss, losses.MeanAbsoluteError) else errors**2))
