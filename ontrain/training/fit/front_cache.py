"""Keeping what a model's frozen front makes of each sample, so that later epochs run only the rest."""

from __future__ import annotations

import logging
import math
from typing import TYPE_CHECKING

import numpy as np

from ontrain.backend.strategy import available_bytes
from ontrain.data.arrays import Arrays, read
from ontrain.data.batches import Batch, Samples, Stream

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_log = logging.getLogger("ontrain")
_MOST_BYTES = 2 << 30


class FrontCache:
    """The front's outputs for `samples`, computed on first use. Call `features` with the lock held."""

    def __init__(self, trainer: Trainer, samples: Samples, keep: bool) -> None:
        self._trainer, self._inputs, self._count, self._keep = trainer, samples.inputs, len(samples), keep
        self._edits = trainer._weight_edits
        self._known = np.zeros(len(samples.inputs[0]), bool)
        self._slots = np.zeros(len(self._known), np.intp)
        self._slots[samples.rows] = np.arange(len(samples))
        self._arrays: Arrays = []
        samples.is_cached = self._holds

    def features(self, batch: Batch) -> Arrays:
        indices = batch.indices
        assert indices is not None
        if self._edits != self._trainer._weight_edits:
            self._edits = self._trainer._weight_edits
            self._known[:] = False
        if self._holds(indices):
            slots = self._slots[indices]
            return [array.take(slots, 0) for array in self._arrays]
        inputs = batch.inputs or [read(array, indices, 0) for array in self._inputs]
        results = self._trainer._session.through_front(inputs)
        if self._keep:
            count = self._count
            self._arrays = self._arrays or [np.empty((count, *each.shape[1:]), each.dtype) for each in results]
            for array, result in zip(self._arrays, results, strict=True):
                array[self._slots[indices]] = result
            self._known[indices] = True
        return results

    def _holds(self, indices: np.ndarray) -> bool:
        return bool(self._known[indices].all())


def front_caches(trainer: Trainer, parts: list[Samples | Stream | None], keep: bool) -> list[FrontCache | None]:
    """A cache for each part of the data that stays the same and fits the memory that is left.

    A run of one epoch takes the same path and keeps nothing, so that its bits are those of a longer run's first.
    """
    steady = [part if isinstance(part, Samples) and not part.varies else None for part in parts]
    if not any(steady) or trainer._settings.functions or (shapes := trainer._session.front_shapes()) is None:
        return [None] * len(parts)
    budget = trainer._settings.memory_budget
    # A share of the machine's memory, not of what is free, so that a resumed run makes the same choice.
    room = int(min(available_bytes() / 4, _MOST_BYTES)) if budget is None else budget - trainer.memory_plan.total_bytes
    per_sample = 4 * sum(math.prod(shape) for shape in shapes)
    caches: list[FrontCache | None] = []
    for part in steady:
        size = per_sample * len(part or ())
        caches.append(FrontCache(trainer, part, keep) if part and size <= room else None)
        if part:
            verdict = "keeping" if caches[-1] else f"only {room} bytes are left, so not keeping"
            _log.info("%s the frozen layers' outputs for %d samples, %d bytes", verdict, len(part), size)
        room -= size if caches[-1] else 0
    return caches
