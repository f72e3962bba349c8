"""Where a trainer's learning rate comes from."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ontrain.training.optimizer_text import FUNCTION
from ontrain.training.optimizers import LearningRate
from ontrain.training.rate_schedules import RateSchedule
from ontrain.training.step.session import Session


@dataclass
class RateChoice:
    """A rate that was not given is that of the run in a checkpoint, or else the file's, or else found by `fit`."""

    is_given: bool
    recorded: float | None = None  # in the file's circle+ metadata
    course: Callable[[float], LearningRate] | None = None  # makes a schedule of a number
    found: float | None = None
    inherited: Any = None  # the number or the schedule of a run that was taken up

    @property
    def is_open(self) -> bool:
        """Whether `fit` may choose it, and lower it."""
        return self.found is not None or not (self.is_given or self.recorded or self.inherited is not None)

    def follow(self, session: Session, course: Callable[[float], LearningRate]) -> None:
        """Make a schedule of the rate, and of any that takes its place."""
        self.course = course
        set_rate(session, course(session.optimizer.learning_rate_at(0)))

    def start_anew(self, session: Session) -> None:
        """A new run inherits nothing: a schedule that has run its course would leave it nothing to learn with."""
        if self.inherited is not None:
            self.inherited = self.found = None
            set_rate(session, self._shaped(self.recorded or usual_rate(session)))

    def use(self, session: Session, found: float) -> None:
        set_rate(session, self._shaped(found))
        self.found = found

    def inherit(self, session: Session, rate: Any, found: float | None) -> None:
        """Carry on with a checkpoint's rate, which had been `found` or else given."""
        self.inherited, self.found = rate, found
        if rate != FUNCTION:
            set_rate(session, self._shaped(rate.learning_rate if isinstance(rate, RateSchedule) else rate))

    def _shaped(self, rate: float) -> LearningRate:
        """The schedule with this rate as its highest, or the rate itself."""
        if self.course is not None:
            return self.course(rate)
        is_schedule = isinstance(self.inherited, RateSchedule)
        return dataclasses.replace(self.inherited, learning_rate=rate) if is_schedule else rate


def set_rate(session: Session, rate: LearningRate) -> None:
    session.optimizer = dataclasses.replace(session.optimizer, learning_rate=rate)


def usual_rate(session: Session) -> float:
    return float(type(session.optimizer)().learning_rate_at(0))
