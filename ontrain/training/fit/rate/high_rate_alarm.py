"""Noticing that a learning rate which was asked for is wrecking a model that was good."""

import numpy as np

from ontrain.data.batching.batches import Batch
from ontrain.training.fit.rate.chance_loss import chance_loss
from ontrain.training.fit.rate.search import beats_chance, wrecked_above
from ontrain.training.fit.warning import warn
from ontrain.training.parts.engine import Engine

_NEVER = -1


class HighRateAlarm:
    """The first step's loss is that of the model as it came. If that was far better than chance, and a later step's
    is much worse, the first batch is run again: it has been trained on, so only damage can make its loss rise.
    """

    def __init__(self, engine: Engine, is_armed: bool) -> None:
        self._engine = engine
        self.due = 1 if is_armed else _NEVER  # the number of steps after which `look` wants to be called
        self._first: Batch | None = None
        self._first_loss = self._limit = self._highest_rate = 0.0

    def look(self, steps: int, loss: float, batch: Batch) -> None:
        settings, session = self._engine.settings, self._engine.session
        self._highest_rate = max(self._highest_rate, session.optimizer.learning_rate_at(max(session.step - 1, 0)))
        self.due = steps + 1 + steps // 4
        if steps > 1:
            if loss > self._limit:
                self.confirm(steps)
            return
        chance = chance_loss(settings, [batch])
        if not settings.trainable or loss < 0 or (chance is not None and not beats_chance(loss, chance)):
            self.due = _NEVER
            return
        self._first_loss, self._limit = loss, wrecked_above(loss, chance)
        kept = [np.array(array) for array in batch.features or batch.inputs]
        self._first = batch._replace(inputs=None, features=kept) if batch.features else batch._replace(inputs=kept)

    def confirm(self, steps: int) -> None:
        if self._first is None:
            return
        with self._engine.separate_sums():
            loss = self._engine.evaluate(self._first)
        if not loss <= self._limit:
            self._first, self.due = None, _NEVER
            rate = self._highest_rate
            lower = np.format_float_positional(min(rate / 100, 0.1), precision=2, fractional=False, trim="-")
            warn(
                f"training is making this model worse: the loss on the first batch has risen from "
                f"{self._first_loss:.3g} to {loss:.3g} in {steps} step{'s' * (steps > 1)}. The learning rate, "
                f"{rate:g}, is probably too high for pretrained weights. Start again from the original file with a "
                f"learning rate of {lower}, or train fewer layers"
            )
