"""How far a run of `fit` has come."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ontrain.training.fit.history import History


class Baseline(NamedTuple):
    """What a run that found its own rate is held to."""

    loss: float  # before its first step
    highest_loss: float
    least_accuracy: float


@dataclass
class Run:
    """With the seed, `passes` and `offset` are the whole random state: each pass's order is drawn afresh from them."""

    passes: int = 0  # over the data, in this run and all before it
    offset: int = 0  # batches taken in the current pass
    batch: int = 0  # batches taken in the current epoch, which `steps_per_epoch` can make longer or shorter than a pass
    seconds: float = 0.0  # spent on the current epoch before an interruption
    history: History = field(default_factory=History)
    sums: np.ndarray | None = None  # behind the current epoch's figures
    plan: dict[str, Any] = field(default_factory=dict)  # what must stay the same for the position to mean anything
    callback_states: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    baseline: Baseline | None = None
    saved_optimizer: dict[str, Any] | None = None  # the settings in the checkpoint that this came from

    # These belong to this process, and are not saved.
    callbacks: list[Any] | None = None  # while `fit` runs; their states then replace `callback_states`
    saves_quickly: bool = False  # without what an export from the checkpoint alone would need
    iterator: Any = None  # a one-shot stream, which is already at `offset`

    def following(self) -> "Run":
        """A new run, which repeats none of this one's shuffles."""
        return Run(passes=self.passes + bool(self.offset))

    def current_callback_states(self) -> list[tuple[str, dict[str, Any]]]:
        if self.callbacks is None:
            return self.callback_states
        return [(type(each).__name__, state) for each in self.callbacks if (state := each.get_state())]
