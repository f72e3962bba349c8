"""Some of a run's samples, on which learning rates are tried and the model is measured again and again."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice

import numpy as np

from ontrain.data.batching.batches import TRYING_RATES, Batch
from ontrain.data.batching.prefetch import prefetched
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.errors import DataError
from ontrain.training.fit.front_cache import FrontCache
from ontrain.training.fit.rate.chance_loss import chance_loss
from ontrain.training.fit.rate.class_predictions import ClassPredictions, class_predictions, classifying_slot
from ontrain.training.parts.engine import Engine

_FEWEST_SAMPLES, _MOST_SAMPLES = 64, 256
_MOST_CELLS = 1 << 20  # large samples are dear to run, so fewer are taken
_MOST_STREAM_BYTES = 64 << 20


class Stopped(Exception):
    """The run was asked to stop while it was being measured."""


class TrialSamples:
    """A random choice of rows, or a stream's first batches. Up to a third of the data can be `held_out` of trials."""

    def __init__(
        self,
        engine: Engine,
        samples: Samples | Stream,
        cache: FrontCache | None,
        batch_size: int,
        stopped: Callable[[], bool],
    ) -> None:
        self._engine, self._samples, self._cache = engine, samples, cache
        self._batch_size, self._stopped = batch_size, stopped
        self._previewed: list[Batch] = []
        cells = sum(math.prod(port.shape) for port in engine.settings.model.inputs)
        self._size = min(max(_MOST_CELLS // max(cells, 1), _FEWEST_SAMPLES), _MOST_SAMPLES)

    def choose(self, most_batches: int, prefetch: bool) -> None:
        """No more than `most_batches` are read from a stream, which keeps them for the run."""
        samples = self._samples
        if isinstance(samples, Samples):
            unit, count = self._engine.session.unit, len(samples)
            self._order = np.random.default_rng([self._engine.seed, TRYING_RATES]).permutation(samples.rows)
            self._ends = [max(min(most, self._size) // unit, 1) * unit for most in (count, count // 3)]
            return
        first = _up_to_the_limit(samples.preview(most_batches))
        self._previewed = list(prefetched(first, samples, prefetch, self._stopped))
        if self._stopped():
            raise Stopped
        if not self._previewed:
            raise DataError("the stream has no batches")
        enough = int(np.searchsorted(np.cumsum([batch.size for batch in self._previewed]), self._size)) + 1
        self._ends = [enough, max(min(len(self._previewed) // 3, enough), 1)]

    def loss(self, held_out: bool = False) -> float:
        total, count = 0.0, 0
        with self._engine.separate_sums():
            for batch in map(self._with_features, self._batches(held_out)):
                total, count = total + self._engine.evaluate(batch) * batch.size, count + batch.size
        return total / count

    def chance_loss(self) -> float | None:
        return chance_loss(self._engine.settings, self._batches(reads_inputs=False))

    def predictions(self, held_out: bool = False) -> ClassPredictions | None:
        """None unless the model is a classifier."""
        engine = self._engine
        if (slot := classifying_slot(engine.settings)) is None:
            return None
        with engine.guard.soon():
            batches = self._batches(held_out, reads_inputs=True)
            return class_predictions(engine.settings, slot, ((batch, engine.predict(batch)) for batch in batches))

    def train(self, steps: int, holds_out: bool) -> None:
        """A trial's steps, which the caller must undo."""
        first = self._ends[1] if holds_out else 0
        if isinstance(self._samples, Stream):
            batches: Iterable[Batch] = islice(cycle(self._previewed[first:] or self._previewed), steps)
        else:
            samples = self._samples.subset(self._order[first if first < len(self._order) else 0 :])
            batches = (each[0] for each in samples.for_training(self._batch_size, steps, 0, 0, True, self._engine.seed))
        for batch in batches:
            if self._stopped():
                raise Stopped
            self._engine.train(self._with_features(batch))

    def _with_features(self, batch: Batch) -> Batch:
        return batch if self._cache is None else self._cache.with_features(batch)

    def _batches(self, held_out: bool = False, reads_inputs: bool | None = None) -> Iterable[Batch]:
        """Unless told, the inputs are read where the cache lacks their features."""
        if isinstance(self._samples, Stream):
            return self._previewed[: self._ends[held_out]]
        samples = self._samples.subset(self._order[: self._ends[held_out]])
        if reads_inputs is not None:
            samples.needs_no_inputs = np.broadcast_to(not reads_inputs, len(samples.inputs[0]))
        return samples.in_order(self._batch_size)


def _up_to_the_limit(batches: Iterator[Batch]) -> Iterator[Batch]:
    size = 0
    for number, batch in enumerate(batches):
        yield batch
        size += sum(array.nbytes for array in batch.inputs)
        if size > _MOST_STREAM_BYTES and number:
            return
