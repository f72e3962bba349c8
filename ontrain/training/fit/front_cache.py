"""Keeping what a model's frozen front makes of each sample, so that later epochs run only the rest."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from ontrain.backend.strategy import available_bytes
from ontrain.data.arrays import Arrays, read
from ontrain.data.batching.batches import Batch
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.errors import DataError
from ontrain.training.parts.engine import Engine

_log = logging.getLogger("ontrain")
_MOST_BYTES = 2 << 30
_SHARE_OF_MEMORY = 1 / 4  # of the machine's, not of what is free, so that a resumed run makes the same choice


class FrontCache:
    """The features of `samples`, computed on first use. Call `with_features` with the lock held."""

    def __init__(self, engine: Engine, samples: Samples, keep: bool) -> None:
        self._engine, self._inputs, self._count, self._keep = engine, samples.inputs, len(samples), keep
        self._edits = engine.weight_edits
        self._known = samples.needs_no_inputs = np.zeros(len(samples.inputs[0]), bool)
        self._slots = np.zeros(len(self._known), np.intp)
        self._slots[samples.rows] = np.arange(len(samples))
        self._arrays: Arrays = []

    def with_features(self, batch: Batch) -> Batch:
        inputs, targets, weights, indices, _ = batch
        assert indices is not None
        if self._edits != self._engine.weight_edits:
            self._edits = self._engine.weight_edits
            self._known[:] = False
        slots = self._slots[indices]
        if self._known[indices].all():
            return Batch(inputs, targets, weights, indices, [array.take(slots, 0) for array in self._arrays])
        try:
            features = self._engine.session.through_front(inputs or [read(array, indices, 0) for array in self._inputs])
        except DataError as problem:
            raise self._engine.naming_the_sample(batch, problem) from None
        if self._keep:
            self._arrays = self._arrays or [np.empty((self._count, *each.shape[1:]), each.dtype) for each in features]
            for array, rows in zip(self._arrays, features, strict=True):
                array[slots] = rows
            self._known[indices] = True
        return Batch(inputs, targets, weights, indices, features)


def front_caches(engine: Engine, groups: Sequence[Samples | Stream | None], keep: bool) -> list[FrontCache | None]:
    """A cache for each group of samples that stays the same and fits the memory that is left.

    A run of one epoch takes the same path and keeps nothing, so that its bits are those of a longer run's first.
    """
    steady = [each if isinstance(each, Samples) and not each.varies else None for each in groups]
    if not any(steady) or engine.settings.needs_outputs or (shapes := engine.session.front_shapes()) is None:
        return [None] * len(groups)
    if (budget := engine.settings.memory_budget) is None:
        room = int(min(available_bytes() * _SHARE_OF_MEMORY, _MOST_BYTES))
    else:
        room = budget - engine.session.memory_plan.total_bytes
    per_sample = np.dtype(np.float32).itemsize * sum(math.prod(shape) for shape in shapes)
    caches: list[FrontCache | None] = []
    for samples in steady:
        size = per_sample * len(samples or ())
        caches.append(FrontCache(engine, samples, keep) if samples and size <= room else None)
        if samples:
            verdict = "keeping" if caches[-1] else f"only {room} bytes are left, so not keeping"
            _log.info("%s the frozen layers' outputs for %d samples, %d bytes", verdict, len(samples), size)
        room -= size if caches[-1] else 0
    return caches
