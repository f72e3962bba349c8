"""Targets that stand for no answer, such as a mask's 255: they count in neither the loss nor the metrics."""

from collections.abc import Sequence

import numpy as np

from ontrain.data import values
from ontrain.training import losses as spec
from ontrain.training.metrics import Metric
from ontrain.training.step.trained_outputs import Head

_USUAL_LABELS = (255, -1, -100)


def labels_of(loss: object) -> tuple[int, ...]:
    label = getattr(loss, "ignore_class", None)
    return () if label is None else (label,)


def bounds_of(head: Head, targets: np.ndarray, metrics: Sequence[Metric]) -> values.Bounds:
    """A function has its own way with void labels, so beside one the metrics leave out the usual ones."""
    are_numbers, ignored = targets.shape[1:] != head.port.shape, labels_of(head.loss)
    if head.loss is None and are_numbers:
        ignored = tuple(label for label in _USUAL_LABELS if label not in range(head.classes))
    elif head.loss is None and all(metric.kind == "accuracy" for metric in metrics):
        ignored = (255,)  # -1 may be a hinge loss's no
    return values.for_target(head.port, are_numbers, isinstance(head.loss, spec.BINARY), ignored)


def find(head: Head, targets: np.ndarray, weights: np.ndarray | None, metrics: Sequence[Metric]) -> np.ndarray | None:
    """Which of a batch's targets are void, or under a loss over the classes which rows; None if none is."""
    bounds = bounds_of(head, targets, metrics)
    if head.loss is None:
        void = np.isin(targets, bounds.ignored) | ~np.isfinite(targets)
    elif isinstance(head.loss, spec.OVER_CLASSES) and targets.shape[1:] == head.port.shape:
        void = values.void_cells(targets, bounds._replace(ignored=()), weights).any(-1)
        if bounds.ignored:
            void |= np.isin(targets.argmax(-1), bounds.ignored)
    else:
        void = values.void_cells(targets, bounds, weights)
    return void if void.any() else None


def weights_without_ignored(
    heads: Sequence[Head], targets: Sequence[np.ndarray], weights: Sequence[np.ndarray | None] | None
) -> list[np.ndarray | None]:
    """A whole batch's weights, made so that a mean is over the targets that `ignore_class` leaves, as in Keras."""
    result = list(weights or [None] * len(heads))
    for position, head in enumerate(heads):
        if head.loss and labels_of(head.loss) and (void := find(head, targets[position], None, ())) is not None:
            scale = 1 if head.loss.reduction == "sum" else void.size / max(int((~void).sum()), 1)
            result[position] = values.weighted(~void * np.float32(scale), result[position])
    return result
