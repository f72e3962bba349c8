"""Fitting the rate to the network. The same share of every weight moves some networks five times as far as others."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ontrain.data.dataset import Dataset
from ontrain.tasks.fine_tuning.stages import Stage
from ontrain.tasks.fine_tuning.task import Task
from ontrain.training.default_losses import BINARY, squash_of
from ontrain.training.trainer import Trainer

_STEPS, _WATCHED_BATCHES = 8, 4
_TRIAL_SHARE = 0.02  # of the rate: so little that the logits move about in proportion to it
_MOST_SCALING = 8  # either way
_TINY = 1e-7


def scaled_to_drift(
    stage: Stage, task: Task, data: Dataset, head: Mapping[str, np.ndarray], threads: int | None
) -> Stage:
    """With the rate at which a few steps below this `head` would move the logits by the task's `drift`."""
    assert task.pace.drift and stage.layer_rates
    below = {name: share for name, share in stage.layer_rates.items() if name not in head}
    trainer = Trainer(
        task.model,
        loss=task.loss(True),
        learning_rate=_TRIAL_SHARE * stage.rate,
        batch_size=stage.batch_size,
        trainable=list(below),
        layer_rates=below,
        threads=threads,
    )
    trainer.set_weights(head)
    batches = np.resize(np.random.default_rng(0).permutation(len(data)), (_STEPS + _WATCHED_BATCHES, stage.batch_size))
    watched = data.x[batches[_STEPS:].ravel()]
    before = _logits(trainer, watched)
    for rows in batches[:_STEPS]:
        trainer.train_step(data.x[rows], data.y[rows])
    moved = np.linalg.norm(_logits(trainer, watched) - before) / _TRIAL_SHARE
    if not moved > 0:
        return stage
    scaling = np.clip(task.pace.drift * np.linalg.norm(before) / moved, 1 / _MOST_SCALING, _MOST_SCALING)
    return replace(stage, rate=float(scaling * stage.rate))


def _logits(trainer: Trainer, x: np.ndarray) -> np.ndarray:
    """Less what a sample's classes have in common, which decides nothing."""
    values = np.asarray(trainer.predict(x), np.float64).reshape(len(x), -1)
    if squash := squash_of(trainer.model, 0):
        scores = values.clip(_TINY, 1 - _TINY)
        values = np.log(scores / (1 - scores) if squash == BINARY else scores)
    return values - values.mean(1, keepdims=True) if values.shape[1] > 1 else values
