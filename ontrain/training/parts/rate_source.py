"""Where a trainer's learning rate comes from."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ontrain.training.optimizer_text import FUNCTION
from ontrain.training.optimizers import LearningRate, UsualRate
from ontrain.training.parts.engine import Engine
from ontrain.training.rate_schedules import RateSchedule


class RateSource:
    """A rate that was not given is that of the run in a checkpoint, or else the file's, or else found by `fit`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, optimizer = engine, engine.settings.optimizer
        self.is_given = "learning_rate" not in engine.settings.left_out
        self.found: float | None = None
        is_recorded = not self.is_given and not isinstance(optimizer.learning_rate, UsualRate)
        self._recorded = optimizer.learning_rate_at(0) if is_recorded else None  # in the file's circle+ metadata
        self._inherited: Any = None  # the number or the rate schedule of a run that was taken up
        self._schedule_of: Callable[[float], LearningRate] | None = None

    @property
    def is_open(self) -> bool:
        """Whether `fit` may choose it, and lower it."""
        return self.found is not None or not (self.is_given or self._recorded or self._inherited is not None)

    @property
    def usual(self) -> float:
        """The optimizer's default."""
        return float(type(self._engine.session.optimizer)().learning_rate_at(0))

    def give(self, rate: LearningRate) -> None:
        """Take the user's own, in the place of any other."""
        self._set(rate)
        self.is_given = True
        self.found = self._recorded = self._inherited = self._schedule_of = None

    def follow(self, schedule_of: Callable[[float], LearningRate]) -> None:
        """Make a rate schedule of the rate, and of any that is found or inherited later."""
        self._schedule_of = schedule_of
        self._set(schedule_of(self._engine.session.optimizer.learning_rate_at(0)))

    def start_anew(self) -> None:
        """A new run inherits nothing: a rate schedule that has run its course would leave it nothing to learn with."""
        if self._inherited is not None:
            self._inherited = self.found = None
            self._set(self._scheduled(self._recorded or self.usual))

    def use_found(self, rate: float) -> None:
        self._set(self._scheduled(rate))
        self.found = rate

    def inherit(self, rate: Any, found: float | None) -> None:
        """Carry on with a checkpoint's rate, which had been `found` or else given."""
        self._inherited, self.found = rate, found
        if rate != FUNCTION:
            self._set(self._scheduled(rate.learning_rate if isinstance(rate, RateSchedule) else rate))

    def _scheduled(self, rate: float) -> LearningRate:
        """The rate schedule with this rate as its highest, or the rate itself."""
        if self._schedule_of is not None:
            return self._schedule_of(rate)
        is_schedule = isinstance(self._inherited, RateSchedule)
        return dataclasses.replace(self._inherited, learning_rate=rate) if is_schedule else rate

    def _set(self, rate: LearningRate) -> None:
        session = self._engine.session
        session.optimizer = dataclasses.replace(session.optimizer, learning_rate=rate)
