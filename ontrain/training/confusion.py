"""Counting which classes are taken for which."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain._startup import frozen
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.errors import OptionError
from ontrain.graph import Port
from ontrain.training.parts.engine import Engine

Pairs = Counter[tuple[int, int]]  # how often a sample of the first class was taken for the second


@frozen
class Confusion:
    """Of the classes that occur or are predicted, `matrix[a, b]` counts samples of the a-th taken for the b-th."""

    classes: list[int]
    names: list[str]
    matrix: np.ndarray

    @staticmethod
    def of(pairs: Pairs, names: Sequence[str] | None) -> "Confusion":
        classes, cells = np.unique(np.array(list(pairs), np.int64), return_inverse=True)
        matrix = np.zeros((len(classes), len(classes)), np.int64)
        matrix[tuple(cells.reshape(-1, 2).T)] = list(pairs.values())
        return Confusion(classes.tolist(), [names[n] if names else str(n) for n in classes], matrix)

    def by_class(self) -> list[dict[str, Any]]:
        columns = (self.matrix.diagonal().tolist(), self.matrix.sum(1).tolist(), self.matrix.sum(0).tolist())
        return [
            {
                "class": number,
                "name": name,
                "samples": actual,
                "recall": right / actual if actual else None,
                "precision": right / predicted if predicted else None,
                "f1": 2 * right / (actual + predicted),
            }
            for number, name, right, actual, predicted in zip(self.classes, self.names, *columns, strict=True)
        ]


def is_binary(output: Port) -> bool:
    return output.shape[-1:] in ((), (1,))


def pairs_of(actual: np.ndarray, predicted: np.ndarray) -> Pairs:
    codes, sizes = np.unique(actual.astype(np.int64) << 32 | predicted, return_counts=True)
    return Counter({divmod(code, 1 << 32): size for code, size in zip(codes.tolist(), sizes.tolist(), strict=True)})


def count(engine: Engine, samples: Samples | Stream, batch_size: int, names: Sequence[str] | None) -> Confusion:
    """Each sample, or each pixel, counts once, unless its label is void."""
    settings, pairs = engine.settings, Pairs()
    if len(settings.losses) != 1 or settings.functions or not isinstance(samples, Samples):
        raise OptionError("figures by class need arrays of samples, and one trained output with a built-in loss")
    (position,), (trained,) = settings.losses, engine.trained_outputs
    for batch in samples.in_order(batch_size):
        with engine.guard.soon():
            (scores,), (targets,) = engine.predict(batch), batch.targets
        if is_binary(settings.model.outputs[position]):
            labels, actual, predicted = targets, targets > 0.5, scores > trained.threshold
        else:
            labels = targets if targets.size < scores.size else targets.reshape(scores.shape).argmax(-1)
            actual, predicted = labels, scores.argmax(-1)
        known = np.isin(labels.ravel(), trained.targets.void, invert=True)
        pairs.update(pairs_of(actual.ravel()[known], predicted.ravel()[known]))
    return Confusion.of(pairs, names)
