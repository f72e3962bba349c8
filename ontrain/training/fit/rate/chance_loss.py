"""About what a model that ignores its input would score."""

import math
from collections.abc import Iterable

import numpy as np

from ontrain.data.batching.batches import Batch
from ontrain.training import losses
from ontrain.training.settings import Settings


def chance_loss(settings: Settings, batches: Iterable[Batch]) -> float | None:
    """The mean loss of these batches; unknown for the user's own loss."""
    if settings.functions:
        return None
    sides, total = [(batch.targets, batch.weights) for batch in batches], 0.0
    for number, (position, loss) in enumerate(settings.losses.items()):
        assert isinstance(loss, losses.Loss)
        port, first = settings.model.outputs[position], sides[0][0][number]
        targets = np.concatenate([each[number] for each, _ in sides if each[number].shape[1:] == first.shape[1:]])
        share = settings.loss_weights[position] * loss.of_guessing(port, targets)
        share *= float(np.mean([1 if not each or each[number] is None else each[number].mean() for _, each in sides]))
        total += share * (1 if loss.is_mean else len(first) * math.prod(port.shape[:-1]))
    return total
