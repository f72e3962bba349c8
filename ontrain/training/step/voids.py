"""Targets that stand for no answer, such as a mask's 255: they count in neither the loss nor the metrics."""

from collections.abc import Sequence

import numpy as np

from ontrain.data import values
from ontrain.data.targets import Targets
from ontrain.training.metrics import Metric
from ontrain.training.step.trained_outputs import TrainedOutput

_USUAL_LABELS = (255, -1, -100)


def beside_a_function(output: TrainedOutput, given: np.ndarray, metrics: Sequence[Metric]) -> Targets:
    """A function has its own way with void labels, so beside one the metrics leave out the usual ones."""
    if output.targets.are_class_numbers(given):
        return Targets(output.port, tuple(label for label in _USUAL_LABELS if label not in range(output.classes)))
    are_flags = all(metric.measure.binary_formula for metric in metrics)
    return Targets(output.port, (255,) if are_flags else ())  # -1 may be a hinge loss's no


def find(
    output: TrainedOutput, given: np.ndarray, weights: np.ndarray | None, metrics: Sequence[Metric]
) -> np.ndarray | None:
    """Which of a batch's targets are void, or under a loss over the classes which rows; None if none is."""
    if output.loss is None:
        void = np.isin(given, beside_a_function(output, given, metrics).void) | ~np.isfinite(given)
    else:
        void = output.targets.find_void(given, weights)
    return void if void.any() else None


def weights_without_ignored(
    outputs: Sequence[TrainedOutput], targets: Sequence[np.ndarray], weights: Sequence[np.ndarray | None] | None
) -> list[np.ndarray | None]:
    """A whole batch's weights, made so that a mean is over the targets that `ignore_class` leaves, as in Keras."""
    result = list(weights or [None] * len(outputs))
    for position, output in enumerate(outputs):
        if output.loss and output.targets.void and (void := find(output, targets[position], None, ())) is not None:
            scale = void.size / max(int((~void).sum()), 1) if output.loss.is_mean else 1
            result[position] = values.weighted(~void * np.float32(scale), result[position])
    return result
