"""What a classifier makes of some samples, beyond its loss, which a few confident mistakes can dominate."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ontrain._startup import frozen
from ontrain.data.arrays import Arrays
from ontrain.data.batching.batches import Batch
from ontrain.data.targets import BinaryTargets
from ontrain.training import losses
from ontrain.training.default_losses import squash_of
from ontrain.training.settings import Settings

_MOST_ROWS = 1024  # of one sample, such as the pixels of a mask
_LEAST_SKILL = 0.3  # the share of the way from chance to no mistakes
_FORGIVEN = 0.02  # of probability that the right classes may lose, beyond half of what they gain


@frozen
class ClassPredictions:
    """For each target: its class, the model's choice, the probability that it gave the first, and a weight."""

    samples: int
    truth: np.ndarray
    chosen: np.ndarray
    confidence: np.ndarray
    weights: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(np.average(self.truth == self.chosen, weights=self.weights))

    def show_skill(self) -> bool:
        """Whether it is right clearly more often than it would be with its choices shuffled."""
        count = int(max(self.truth.max(), self.chosen.max())) + 1
        shares = [np.bincount(each, self.weights, count) / self.weights.sum() for each in (self.truth, self.chosen)]
        chance = min(float(shares[0] @ shares[1]), 1.0)
        return self.accuracy - chance > max(
            _LEAST_SKILL * (1 - chance), math.sqrt(chance * (1 - chance) / self.samples)
        )

    def have_forgotten(self, earlier: "ClassPredictions") -> bool:
        """Gains count for half, so that moving at random is no progress; on one class alone, they count against."""
        change = self.confidence - earlier.confidence
        lost, gained = (np.average(each.clip(0), weights=self.weights) for each in (-change, change))
        return not lost + (gained if np.ptp(self.truth) == 0 else -gained / 2) <= _FORGIVEN


def classifying_slot(settings: Settings) -> int | None:
    """The first of the trained outputs that has a cross-entropy."""
    slots = (slot for slot, loss in enumerate(settings.losses.values()) if isinstance(loss, losses.Crossentropy))
    return next(slots, None)


def class_predictions(
    settings: Settings, slot: int, answered: Iterable[tuple[Batch, Arrays]]
) -> ClassPredictions | None:
    """From batches, each with the model's outputs for it; None if no target counts."""
    position, loss = list(settings.losses.items())[slot]
    assert isinstance(loss, losses.Crossentropy)
    are_logits = loss.from_logits is not False and not squash_of(settings.model, position)
    is_binary, parts, samples = loss.target_type is BinaryTargets, [], 0
    for batch, outputs in answered:
        weights = batch.weights[slot] if batch.weights else None
        columns = _columns(outputs[slot], batch.targets[slot], weights, are_logits, is_binary)
        parts.append([each[:: math.ceil(len(each) / len(outputs[slot]) / _MOST_ROWS)] for each in columns])
        samples += len(outputs[slot])
    truth, chosen, confidence, weights = map(np.concatenate, zip(*parts, strict=True))
    counts = (weights > 0) & (truth != loss.ignore_class)
    return (
        ClassPredictions(samples, *(each[counts] for each in (truth, chosen, confidence, weights)))
        if counts.any()
        else None
    )


def _columns(
    outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, are_logits: bool, is_binary: bool
) -> Sequence[np.ndarray]:
    scores = outputs.reshape(-1, outputs.shape[-1] if outputs.ndim > 1 else 1)
    targets = np.nan_to_num(targets.reshape(len(scores), -1).astype(np.float64), nan=-1)
    if is_binary and targets.shape == scores.shape:  # each cell is a choice between two classes
        cells = scores.reshape(-1, 1)
        scores, targets = np.hstack([0 * cells if are_logits else 1 - cells, cells]), targets.reshape(-1, 1).round()
    truth = targets.argmax(1) if targets.shape == scores.shape and scores.shape[1] > 1 else targets[:, 0].astype(int)
    if are_logits:
        with np.errstate(invalid="ignore"):
            scores = np.exp(scores - scores.max(1, keepdims=True))
            scores /= scores.sum(1, keepdims=True)
    given = np.ones(1) if weights is None else weights.ravel()
    shares = (
        np.repeat(given, len(truth) // len(given))
        if len(given) <= len(truth)
        else given.reshape(len(truth), -1).mean(1)
    )
    is_class = (truth >= 0) & (truth < scores.shape[1])
    return truth, scores.argmax(1), scores[np.arange(len(truth)), truth * is_class], shares * is_class
