"""What every recipe is given, beside the model and the data."""

import math
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import field
from time import monotonic
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain._options import number
from ontrain._startup import frozen
from ontrain._text import printable
from ontrain.data.dataset import Dataset
from ontrain.errors import OptionError
from ontrain.training.fit.warning import TrainingWarning
from ontrain.training.trainer import Trainer

SLACK = 1.3  # on a measured time, for what it leaves out and for a busy machine
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


@frozen
class Job:
    output: PathLike
    dtype: str | None
    budget: float  # in seconds
    seed: int
    threads: int | None
    verbose: bool | Callable[[str], None]
    callbacks: Any
    began: float = field(default_factory=monotonic)
    choices: list[str] = field(default_factory=list)

    @property
    def deadline(self) -> float:
        return self.began + self.budget

    @property
    def seconds(self) -> float:
        return monotonic() - self.began

    def say(self, line: str) -> None:
        self.choices.append(line)
        if callable(self.verbose):
            self.verbose(line)
        elif self.verbose:
            print(printable(line), file=sys.stderr)


def seconds_in(budget: float | str | None) -> float:
    if not isinstance(budget, str):
        return math.inf if budget is None else number("time", budget, above=0)
    match = re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]*)?)\s*([a-z]*)\s*", budget.lower())
    if match is None or match[2] not in _UNITS:
        raise OptionError(f'time must be a number of seconds, or such as "90s", "10m" or "1.5h", not {budget!r}')
    return number("time", float(match[1]) * _UNITS[match[2]], above=0)


def fit_quietly(trainer: Trainer, data: Dataset, **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrainingWarning)  # a stage that does harm is dropped, with nothing to put right
        trainer.fit(data.x, data.y, verbose=False, **options)


def learned_weights(trainer: Trainer) -> dict[str, np.ndarray]:
    """A copy of those that train. `get_weights` would widen every frozen one too."""
    live = trainer.parts.engine.session.live_weights
    return {name: live[name].copy() for name in trainer.trainable}
