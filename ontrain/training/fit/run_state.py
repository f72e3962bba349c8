"""How far a run has come. A run is one call of `fit`, and any that resume it."""

import os
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ontrain._files import PathLike
from ontrain.errors import CheckpointError
from ontrain.training.fit.history import History


class Baseline(NamedTuple):
    """What a run that found its own rate is held to."""

    loss: float  # before its first step
    highest_loss: float
    least_accuracy: float


@dataclass
class RunState:
    """With the seed, `passes` and `offset` are the whole random state: each pass's order is drawn afresh from them."""

    passes: int = 0  # over the data, in this run and all before it
    offset: int = 0  # batches taken in the current pass
    batch: int = 0  # batches taken in the current epoch, which `steps_per_epoch` can make longer or shorter than a pass
    seconds: float = 0.0  # spent on the current epoch before an interruption
    history: History = field(default_factory=History)
    sums: np.ndarray | None = None  # behind the current epoch's figures
    terms: dict[str, Any] = field(default_factory=dict)  # what must stay the same for the position to mean anything
    callback_states: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    baseline: Baseline | None = None
    saved_optimizer: dict[str, Any] | None = None  # the settings in the checkpoint that this came from

    # These belong to this process, and are not saved.
    callbacks: list[Any] | None = None  # while `fit` runs; their states then replace `callback_states`
    saves_quickly: bool = False  # without what an export from the checkpoint alone would need
    iterator: Any = None  # a one-shot stream, which is already at `offset`

    def following(self) -> "RunState":
        """A new run, which repeats none of this one's shuffles."""
        return RunState(passes=self.passes + bool(self.offset))

    def current_callback_states(self) -> list[tuple[str, dict[str, Any]]]:
        if self.callbacks is None:
            return self.callback_states
        return [(type(each).__name__, state) for each in self.callbacks if (state := each.get_state())]


class Runs:
    """What a trainer keeps from one call of `fit` to the next."""

    def __init__(self) -> None:
        self.latest = RunState()
        self.stop_requested = False
        self.required_options: list[str] = []  # an adapter's own, which a resumed run must be given too
        self._own_checkpoints: set[str] = set()

    def request_stop(self) -> None:
        self.stop_requested = True

    def is_stopping(self) -> bool:
        return self.stop_requested

    def claim_checkpoint(self, path: PathLike) -> None:
        """A new run may overwrite this file, as it may any that the trainer has written or loaded."""
        self._own_checkpoints.add(os.path.realpath(path))

    def check_may_overwrite(self, path: PathLike) -> None:
        if os.path.isfile(path) and os.path.getsize(path) and os.path.realpath(path) not in self._own_checkpoints:
            raise CheckpointError(
                f"{os.fspath(path)!r} exists, and a new run would overwrite it: give resume=True to carry on from that "
                "checkpoint, or remove it, or name another file"
            )
