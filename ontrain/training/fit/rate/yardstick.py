"""Some of a run's samples, on which a model is measured again and again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from typing import TYPE_CHECKING

import numpy as np

from ontrain.data.batches import Batch, Samples, Stream
from ontrain.errors import DataError
from ontrain.training.evaluation import name_the_sample, prefetched, summing_into
from ontrain.training.fit.front_cache import FrontCache
from ontrain.training.fit.rate.guessing import loss_of_guessing
from ontrain.training.fit.rate.verdicts import Verdicts, classifying_slot, verdicts_of

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_FEWEST_SAMPLES, _MOST_SAMPLES = 64, 256
_MOST_CELLS = 1 << 20  # large samples are dear to run, so fewer are taken
_MOST_STREAM_BYTES = 64 << 20
_PROBING = 100  # extends the seed, beside the uses in data.batches


class Stopped(Exception):
    """The run was asked to stop while it was being measured."""


class Yardstick:
    """A random choice of rows, or a stream's first batches. Up to a third of the data can be `held_out` of trials."""

    def __init__(self, trainer: Trainer, data: Samples | Stream, cache: FrontCache | None, batch_size: int) -> None:
        self._trainer, self._data, self._cache, self._batch_size = trainer, data, cache, batch_size
        self._previewed: list[Batch] = []
        cells = sum(math.prod(port.shape) for port in trainer.model.inputs)
        self._size = min(max(_MOST_CELLS // max(cells, 1), _FEWEST_SAMPLES), _MOST_SAMPLES)

    def take(self, most_batches: int, prefetch: bool) -> None:
        """No more than `most_batches` are read from a stream, which keeps them for the run."""
        trainer, data = self._trainer, self._data
        if isinstance(data, Samples):
            unit = trainer._session.unit
            self._order = np.random.default_rng([trainer._seed, _PROBING]).permutation(data.rows)
            self._ends = [max(min(most, self._size) // unit, 1) * unit for most in (len(data), len(data) // 3)]
            return
        first = _up_to_the_limit(data.preview(most_batches))
        self._previewed = list(prefetched(first, data, prefetch, lambda: trainer._stop_requested))
        if trainer._stop_requested:
            raise Stopped
        if not self._previewed:
            raise DataError("the stream has no batches")
        enough = int(np.searchsorted(np.cumsum([len(batch.inputs[0]) for batch in self._previewed]), self._size)) + 1
        self._ends = [enough, max(min(len(self._previewed) // 3, enough), 1)]

    def loss(self, held_out: bool = False) -> float:
        trainer, total, count = self._trainer, 0.0, 0
        with summing_into(trainer, np.zeros_like(trainer._steps.sums)):
            for batch in self._batches(held_out):
                loss, size = self._run(trainer._evaluate_batch, batch)
                total, count = total + loss * size, count + size
        return total / count

    def guessing(self) -> float | None:
        return loss_of_guessing(self._trainer._settings, self._batches(reads_inputs=False))

    def verdicts(self, held_out: bool = False) -> Verdicts | None:
        trainer = self._trainer
        if (slot := classifying_slot(trainer._settings)) is None:
            return None
        with trainer._guard.soon():
            batches = self._batches(held_out, reads_inputs=True)
            return verdicts_of(
                trainer._settings, slot, ((each, trainer._session.predict(each.inputs)) for each in batches)
            )

    def train(self, steps: int, holds_out: bool) -> None:
        """A trial's steps, which the caller must undo."""
        first = self._ends[1] if holds_out else 0
        if isinstance(self._data, Stream):
            batches: Iterable[Batch] = islice(cycle(self._previewed[first:] or self._previewed), steps)
        else:
            part = self._data.subset(self._order[first if first < len(self._order) else 0 :])
            batches = (each[0] for each in part.for_training(self._batch_size, steps, 0, 0, True, self._trainer._seed))
        for batch in batches:
            if self._trainer._stop_requested:
                raise Stopped
            self._run(self._trainer._train_batch, batch)

    def _run(self, step: Callable[..., float], batch: Batch) -> tuple[float, int]:
        try:
            inputs = batch.inputs if self._cache is None else self._cache.features(batch)
            return step(inputs, batch.targets, batch.weights, self._cache is not None), len(inputs[0])
        except DataError as problem:
            raise name_the_sample(self._trainer, batch, problem) from None

    def _batches(self, held_out: bool = False, reads_inputs: bool | None = None) -> Iterable[Batch]:
        """Unless told, the inputs are read where the cache lacks what they give."""
        if isinstance(self._data, Stream):
            return self._previewed[: self._ends[held_out]]
        part = self._data.subset(self._order[: self._ends[held_out]])
        if reads_inputs is not None:
            part.is_cached = lambda _: not reads_inputs
        return part.in_order(self._batch_size)


def _up_to_the_limit(batches: Iterator[Batch]) -> Iterator[Batch]:
    size = 0
    for number, batch in enumerate(batches):
        yield batch
        size += sum(array.nbytes for array in batch.inputs)
        if size > _MOST_STREAM_BYTES and number:
            return
