"""Noticing that one rank's trainer was changed and another's was not, after which they would drift apart unseen."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ontrain.distributed._ranks import Purpose, Ranks
from ontrain.training.step.session import Session

_MARKED_VALUES = 256


class Replica:
    """Stands for the `Ranks` in one trainer's steps, whose meetings then also compare what the caller has changed."""

    session: Session

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._edits = 0.0  # a mark of the edits since the last step, which rounding barely moves

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ranks, name)

    def note_edit(self, arrays: Iterable[Any]) -> None:
        for array in arrays:
            flat = np.ravel(array)
            some = np.nan_to_num(flat[:: flat.size // _MARKED_VALUES + 1].astype(np.float64), posinf=0, neginf=0)
            self._edits += float(np.abs(some) @ np.sqrt(np.arange(1, some.size + 1)))
        self._edits += 1e-30  # zeros are an edit too

    def forget_edits(self) -> None:
        self._edits = 0.0

    @contextlib.contextmanager
    def meeting(self, purpose: Purpose, count: int = 0, mark: float = 0.0, stop: bool = False) -> Iterator[bool]:
        state = self._edits, 0.0, 0.0
        if purpose == Purpose.TRAIN:
            rate = self.session.optimizer.learning_rate
            state = self._edits, self.session.step, 0.0 if callable(rate) else rate
        with self._ranks.meeting(purpose, count, mark, stop, state) as any_stop:
            self._edits = 0.0
            yield any_stop
