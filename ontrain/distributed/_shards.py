"""A session's steps, with each rank taking its share of every batch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.data.arrays import Arrays, Weights, each
from ontrain.distributed._ranks import Purpose, Ranks
from ontrain.errors import DataError, DivergenceError
from ontrain.training.step.divergence import Diagnosis
from ontrain.training.step.session import Session

_MARKED_VALUES = 256


class ShardedSteps:
    """Every rank passes the whole batch, and ends with the same gradient, weights and figures.

    `on_stop` is called on all ranks in the same step, once any of them has set `wants_stop`.
    """

    def __init__(self, session: Session, ranks: Ranks, losses_are_means: bool, on_stop: Callable[[], None]) -> None:
        self._session, self._ranks, self._losses_are_means = session, ranks, losses_are_means
        self._on_stop = on_stop
        self.sums, self.take_means = session.sums, session.take_means
        self.wants_stop = False

    @property
    def diagnosis(self) -> Diagnosis:
        """Every rank has the whole batch, so each can come to the same finding alone."""
        return self._session.diagnosis

    def train(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        return self._run(Purpose.TRAIN, inputs, targets, weights, from_front)

    def accumulate(self, inputs: Arrays, targets: Arrays, weights: Weights = None) -> float:
        return self._run(Purpose.GRADIENTS, inputs, targets, weights, False)

    def evaluate(self, inputs: Arrays, targets: Arrays, weights: Weights = None, from_front: bool = False) -> float:
        return self._run(Purpose.EVALUATE, inputs, targets, weights, from_front)

    def predict(self, inputs: Arrays) -> list[np.ndarray]:
        """For a loss written in Python, which must see the outputs of the whole batch."""
        rows = self._rows(len(inputs[0]))
        try:
            with self._session.starting_at(rows.start):
                own = self._session.predict([array[rows] for array in inputs]) if rows.stop > rows.start else None
        except BaseException as problem:
            self._ranks.fail(problem)
            raise
        with self._ranks.meeting(Purpose.PREDICT, len(inputs[0])):
            shards = [shard for shard in self._ranks.from_each(own) if shard is not None]
        return [np.concatenate(parts) for parts in zip(*shards, strict=True)]

    def _rows(self, count: int) -> slice:
        unit, rank, size = self._session.unit, self._ranks.rank, self._ranks.size
        if count % unit:
            raise DataError(
                f"the file has a fixed batch of {unit}, so it takes a multiple of that, not {count} samples"
            )
        # Rounding up gives the first ranks the work, when there is too little for all.
        group = unit * self._session.plan.context.strategy.group
        start, stop = (min(group * ceil_div(ceil_div(count, group) * part, size), count) for part in (rank, rank + 1))
        return slice(start, stop)

    def _run(self, purpose: Purpose, inputs: Arrays, targets: Arrays, weights: Weights, from_front: bool) -> float:
        count, earlier = len(inputs[0]), self.sums.copy()
        try:
            self.sums[...] = 0
            figures = np.array([self._own_loss(purpose, inputs, targets, weights, from_front), *self.sums])
        except BaseException as problem:
            self._ranks.fail(problem)
            raise
        finally:
            self.sums[...] = earlier
        with self._ranks.meeting(purpose, count, _mark(targets), self.wants_stop) as stop:
            self._ranks.add_up(figures)
            loss = float(figures[0])
            if purpose != Purpose.EVALUATE:
                for sums in self._summed():
                    self._ranks.add_up(sums)
            if purpose == Purpose.TRAIN:
                self._update(
                    loss, self._rows(count), lambda: self.diagnosis.of_batch(inputs, targets, weights, from_front)
                )
            self.sums += figures[1:]
            if stop:
                self.wants_stop = False
                self._on_stop()
        return loss

    def _own_loss(self, purpose: Purpose, inputs: Arrays, targets: Arrays, weights: Weights, from_front: bool) -> float:
        """This rank's term of the batch's loss. It leaves its terms of the sums and the gradient in the session."""
        session, count = self._session, len(inputs[0])
        rows = self._rows(count)
        if purpose == Purpose.EVALUATE and not self._losses_are_means:
            # A summed loss is weighted by the size of its batch in the figures, which a shard would get wrong.
            rows = slice(0, 0 if self._ranks.rank else count)
        if rows.stop == rows.start:
            for sums in self._summed():
                sums[...] = 0
            return 0.0
        whole = inputs, targets, session.scores.weights_for(targets, weights)
        shard: Any = [each(arrays, lambda array: array[rows]) for arrays in whole]
        if purpose == Purpose.EVALUATE:
            return session.evaluate(shard[0], shard[1], shard[2], from_front, total=count)
        with session.starting_at(rows.start):
            return session.accumulate(shard[0], shard[1], shard[2], total=count, from_front=from_front)

    def _summed(self) -> list[np.ndarray]:
        return [each for each in (self._session.flat_gradient, self._session.flat_tallies) if each is not None]

    def _update(self, loss: float, rows: slice, explain: Callable[[], DivergenceError]) -> None:
        session = self._session
        if not math.isfinite(loss):
            raise explain()
        session.update(explain)
        if session.extra_state:
            # A quantized range rises with the extremes that it has seen, so the widest is that of the whole batch.
            ranges = np.array(list(session.extra_state.values()))
            ranges *= rows.stop > rows.start
            self._ranks.keep_largest(ranges)
            for ends, widest in zip(session.extra_state.values(), ranges, strict=True):
                ends[...] = widest


def _mark(targets: Arrays) -> float:
    """A number that tells most batches apart, and that rounding on another processor barely moves."""
    values = np.abs(targets[0].flat[:_MARKED_VALUES].astype(np.float64))
    mark = float(values @ np.sqrt(np.arange(1, len(values) + 1)))
    return mark if math.isfinite(mark) else 0.0
