"""Steering a run that was given no learning rate: a probe before it, and going back when an epoch does harm."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from typing import TYPE_CHECKING

import numpy as np

from ontrain.data.batches import Batch, Samples, Stream
from ontrain.errors import DataError, DivergenceError
from ontrain.training.evaluation import name_the_sample, prefetched, summing_into
from ontrain.training.freshness import are_fresh
from ontrain.training.front_cache import FrontCache
from ontrain.training.guessing import loss_of_guessing
from ontrain.training.rate_search import beats_guessing, harmless_rate, quickest_rate, rounded, wrecked_above
from ontrain.training.rates import set_rate, usual_rate
from ontrain.training.snapshot import Snapshot

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_TRIAL_STEPS = 8
_LEARNING_STEPS = 16  # harm shows at once, and learning takes longer
_MEASURED_SAMPLES = 64
_MOST_STREAM_BYTES = 64 << 20
_MOST_RETURNS = 6
_PROBING = 100  # extends the seed, beside the uses in data.batches


class Stopped(Exception):
    """The run was asked to stop while the pilot worked."""


class Pilot:
    """Call `begin`, then `mark` before each epoch and `harm` after it, and `close` at the end."""

    def __init__(
        self,
        trainer: Trainer,
        data: Samples | Stream,
        cache: FrontCache | None,
        batch_size: int,
        say: Callable[[str], object],
    ) -> None:
        self._trainer, self._data, self._cache, self._batch_size, self._say = trainer, data, cache, batch_size, say
        self._snapshot, self._returns = Snapshot(trainer._session), 0
        self._previewed: list[Batch] = []

    def begin(self, steps: int | None, prefetch: bool) -> None:
        """Measure the model as it is, and find its rate if it has none. The run has `steps` in all."""
        trainer, data = self._trainer, self._data
        if isinstance(data, Stream):
            self._preview(data, steps, prefetch)
        else:
            unit = trainer._session.unit
            self._order = np.random.default_rng([trainer._seed, _PROBING]).permutation(data.rows)
            self._measured = max(min(len(data) // 3, _MEASURED_SAMPLES) // unit, 1) * unit
        self._start = self._loss()
        self._guessing = loss_of_guessing(trainer._settings, self._yardstick(needs_inputs=False))
        self._is_good = self._guessing is None or beats_guessing(self._start, self._guessing)
        most = _TRIAL_STEPS if self._is_good else _LEARNING_STEPS
        self._trial_steps = min(steps or most, most)
        if trainer._rate.found is None:
            self._find_rate()

    def mark(self) -> None:
        with self._trainer._guard.soon():
            self._snapshot.take()

    def harm(self, last_loss: float) -> str | None:
        """What is wrong with the model after an epoch whose last step had this loss, if anything is."""
        limit = wrecked_above(self._start, self._guessing)
        if not math.isfinite(limit) or not (self._is_good or last_loss > limit) or (loss := self._loss()) <= limit:
            return None
        return f"the loss rose from {self._start:.3g} to {loss:.3g}"

    def go_back(self, harm: str, epoch: int, can_repeat: bool) -> None:
        """Return to the mark with a tenth of the rate; or, if the epoch cannot be tried again, raise."""
        trainer = self._trainer
        rate, step = trainer._rate.found, trainer.step
        assert rate is not None
        with trainer._guard.soon():
            self._snapshot.restore()
        self._returns += 1
        if not can_repeat or self._returns > _MOST_RETURNS:
            advice = "check the data" if can_repeat else "an iterator cannot be read again, so give a lower one"
            raise DivergenceError(
                f"in epoch {epoch + 1} {harm} at a learning rate of {rate:g}; {advice}. The weights are as they were "
                f"at step {trainer.step}",
                step,
            )
        trainer._rate.use(trainer._session, rounded(rate / 10))
        self._say(f"Learning rate {trainer._rate.found:g}, and epoch {epoch + 1} again: at {rate:g}, {harm}")

    def close(self) -> None:
        self._snapshot.close()

    def _find_rate(self) -> None:
        trainer = self._trainer
        usual, views = usual_rate(trainer._session), trainer._session.weight_views
        if not math.isfinite(self._start) or (not self._is_good and are_fresh(views[n] for n in trainer.trainable)):
            rate, reason = usual, "the usual one for new weights"
        else:
            self.mark()
            if self._is_good or self._guessing is None:
                rate, merit = harmless_rate(usual, self._start, self._guessing, self._trial), "highest that did no harm"
            else:
                rate, merit = quickest_rate(usual, self._start, self._guessing, self._trial), "one that learned most"
            reason = f"the {merit} in trials of {self._trial_steps} step{'s' * (self._trial_steps > 1)}"
        trainer._rate.use(trainer._session, rate)
        self._say(f"Learning rate {rate:g}: {reason}")

    def _trial(self, rate: float) -> float:
        trainer = self._trainer
        # The lock is held throughout, so that no other thread sees a trial's weights.
        with summing_into(trainer, np.zeros_like(trainer._steps.sums)):
            optimizer = trainer.optimizer
            try:
                set_rate(trainer._session, rate)
                for batch in self._trial_batches():
                    self._run(trainer._train_batch, batch)
                loss = self._loss()
            except DivergenceError as problem:
                if not problem.rate_can_help:
                    raise
                loss = math.inf
            finally:
                self._snapshot.restore()
                trainer._session.optimizer = optimizer
        return loss if math.isfinite(loss) else math.inf

    def _loss(self) -> float:
        trainer, total, count = self._trainer, 0.0, 0
        with summing_into(trainer, np.zeros_like(trainer._steps.sums)):
            for batch in self._yardstick():
                loss, size = self._run(trainer._evaluate_batch, batch)
                total, count = total + loss * size, count + size
        return total / count

    def _run(self, step: Callable[..., float], batch: Batch) -> tuple[float, int]:
        trainer, cache = self._trainer, self._cache
        if trainer._stop_requested:
            raise Stopped
        try:
            inputs = batch.inputs if cache is None else cache.features(batch)
            return step(inputs, batch.targets, batch.weights, cache is not None), len(inputs[0])
        except DataError as problem:
            raise name_the_sample(trainer, batch, problem) from None

    def _yardstick(self, needs_inputs: bool = True) -> Iterable[Batch]:
        """The samples on which the model is measured, as they are."""
        if isinstance(self._data, Stream):
            return self._previewed[: self._measured]
        part = self._data.subset(self._order[: self._measured])
        part.is_cached = part.is_cached if needs_inputs else lambda _: True
        return part.in_order(self._batch_size)

    def _trial_batches(self) -> Iterator[Batch]:
        """A good model must stay good on samples that it is not trained on; any other must show that it learns."""
        held_out = self._measured if self._is_good else 0
        if isinstance(self._data, Stream):
            return islice(cycle(self._previewed[held_out:] or self._previewed), self._trial_steps)
        part = self._data.subset(self._order[held_out if held_out < len(self._order) else 0 :])
        batches = part.for_training(self._batch_size, self._trial_steps, 0, 0, True, self._trainer._seed)
        return (batch for batch, _, _ in batches)

    def _preview(self, data: Stream, steps: int | None, prefetch: bool) -> None:
        """No more is taken from a stream than the run will use."""
        trainer = self._trainer
        first = _up_to_the_limit(data.preview(min(steps or _LEARNING_STEPS, _LEARNING_STEPS)))
        self._previewed = list(prefetched(first, data, prefetch, lambda: trainer._stop_requested))
        if trainer._stop_requested:
            raise Stopped
        if not self._previewed:
            raise DataError("the stream has no batches")
        counts = np.cumsum([len(batch.inputs[0]) for batch in self._previewed])
        self._measured = max(min(len(counts) // 3, int(np.searchsorted(counts, _MEASURED_SAMPLES)) + 1), 1)


def _up_to_the_limit(batches: Iterator[Batch]) -> Iterator[Batch]:
    size = 0
    for number, batch in enumerate(batches):
        yield batch
        size += sum(array.nbytes for array in batch.inputs)
        if size > _MOST_STREAM_BYTES and number:
            return
