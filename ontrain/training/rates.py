"""Where a trainer's learning rate comes from."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ontrain.training.optimizer_text import FUNCTION
from ontrain.training.optimizers import LearningRate
from ontrain.training.schedules import Schedule
from ontrain.training.session import Session


@dataclass
class RateChoice:
    """A rate that was not given is found by `fit`, or is that of the run in a checkpoint."""

    is_given: bool
    course: Callable[[float], LearningRate] | None = None  # makes a schedule of a rate that was not given
    found: float | None = None
    inherited: Any = None  # the number or the schedule of a run that was taken up

    @property
    def is_open(self) -> bool:
        """Whether `fit` may choose it, and lower it."""
        return not self.is_given and (self.inherited is None or self.found is not None)

    def use(self, session: Session, found: float) -> None:
        set_rate(session, self._shaped(found))
        self.found = found

    def inherit(self, session: Session, rate: Any, found: float | None) -> None:
        """Carry on with a checkpoint's rate, which had been `found` or else given."""
        self.inherited, self.found = rate, found
        if rate != FUNCTION:
            set_rate(session, self._shaped(rate.learning_rate if isinstance(rate, Schedule) else rate))

    def _shaped(self, rate: float) -> LearningRate:
        """The schedule with this rate as its highest, or the rate itself."""
        if self.course is not None:
            return self.course(rate)
        is_schedule = isinstance(self.inherited, Schedule)
        return dataclasses.replace(self.inherited, learning_rate=rate) if is_schedule else rate


def set_rate(session: Session, rate: LearningRate) -> None:
    session.optimizer = dataclasses.replace(session.optimizer, learning_rate=rate)
