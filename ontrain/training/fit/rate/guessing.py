"""About what a model that ignores its input would score."""

import math
from collections.abc import Iterable

import numpy as np

from ontrain.data.batches import Batch
from ontrain.graph import Port
from ontrain.training import losses
from ontrain.training.settings import Settings


def loss_of_guessing(settings: Settings, batches: Iterable[Batch]) -> float | None:
    """The mean loss of these batches; unknown for the user's own loss."""
    if settings.functions:
        return None
    sides, total = [(batch.targets, batch.weights) for batch in batches], 0.0
    for number, (position, loss) in enumerate(settings.losses.items()):
        assert isinstance(loss, losses.Loss)
        port, first = settings.model.outputs[position], sides[0][0][number]
        targets = np.concatenate([each[number] for each, _ in sides if each[number].shape[1:] == first.shape[1:]])
        share = settings.loss_weights[position] * _mean_loss_of_guessing(loss, port, targets)
        share *= float(np.mean([1 if not each or each[number] is None else each[number].mean() for _, each in sides]))
        total += share * (len(first) * math.prod(port.shape[:-1]) if loss.reduction == "sum" else 1)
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
