"""Weighting samples by their class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.data.arrays import read_in_parts
from ontrain.data.batching.batches import Batch
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.data.values import weighted
from ontrain.errors import OptionError
from ontrain.graph import Port


class ClassWeights:
    """Turns `class_weight` into each batch's sample weights."""

    def __init__(self, given: Any, samples: Samples | Stream, labels: Sequence[str] | None) -> None:
        layout = samples.layout
        if len(layout.outputs) > 1 or layout.expected[0].are_free:
            raise OptionError("class_weight needs one output with a built-in loss; use sample_weight otherwise")
        self._port: Port = layout.outputs[0]
        self._is_binary = self._port.shape[-1:] in ((), (1,))
        self._table = np.ones(2 if self._is_binary else self._port.shape[-1], np.float32)
        if isinstance(given, str) and given == "balanced":
            self._balance(samples)
        elif isinstance(given, Mapping):
            for key, weight in given.items():
                self._set(key, weight, labels or ())
        elif isinstance(given, list | tuple | np.ndarray) and np.shape(given) == self._table.shape:
            for number, weight in enumerate(given):
                self._set(number, weight, ())
        else:
            raise OptionError(f'class_weight is a dict by class, {len(self._table)} weights, or "balanced"')

    def __call__(self, batch: Batch) -> Batch:
        weights = self._table.take(self._classes(batch.targets[0]), mode="clip")  # a void label has no weight anyway
        return batch._replace(weights=[weighted(weights, None if batch.weights is None else batch.weights[0])])

    def _classes(self, targets: np.ndarray) -> np.ndarray:
        if self._is_binary:
            return np.where((targets >= 0) & (targets <= 1), targets > 0.5, -1)
        if targets.shape[1:] == self._port.shape:
            return targets.argmax(-1)
        return np.where((targets >= 0) & (targets < len(self._table)), targets * 1.0, -1).astype(np.intp)

    def _set(self, key: Any, weight: Any, labels: Sequence[str]) -> None:
        number = labels.index(key) if isinstance(key, str) and key in labels else key
        if not isinstance(number, int | float | np.number) or number not in range(len(self._table)):
            raise OptionError(f"class_weight names class {key!r}, but the classes are 0 to {len(self._table) - 1}")
        if not isinstance(weight, int | float | np.integer | np.floating) or not 0 <= weight < 1e30:
            raise OptionError(f"the weight of class {key!r} must be finite and not negative, not {weight!r}")
        self._table[int(number)] = weight

    def _balance(self, samples: Samples | Stream) -> None:
        """Give each class that occurs the same total weight, with a mean of 1."""
        if isinstance(samples, Stream):
            raise OptionError('class_weight="balanced" cannot count the classes of a stream; give the weights')
        counts = np.zeros(len(self._table))
        for part in read_in_parts(samples.targets[0], samples.rows):
            classes = self._classes(part).ravel()
            counts += np.bincount(
                classes[(classes >= 0) & ~np.isin(classes, samples.layout.expected[0].void)], minlength=len(counts)
            )
        present = counts > 0
        self._table[present] = counts.sum() / (present.sum() * counts[present])
