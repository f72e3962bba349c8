"""What a callback is, and what it sees of the trainer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

    from ontrain._files import PathLike
    from ontrain.model.model import Model
    from ontrain.training.fit.history import History
    from ontrain.training.optimizers import LearningRate, Optimizer
    from ontrain.training.parts.engine import Engine
    from ontrain.training.parts.rate_source import RateSource

Logs = dict[str, float]


class PartsInFit(Protocol):
    """Those of a trainer's parts that the built-in callbacks use."""

    @property
    def engine(self) -> Engine: ...
    @property
    def rate(self) -> RateSource: ...


class TrainerInFit(Protocol):
    """The `Trainer` itself, as `fit` and its callbacks know it."""

    @property
    def parts(self) -> PartsInFit: ...
    @property
    def model(self) -> Model: ...
    @property
    def optimizer(self) -> Optimizer: ...
    @property
    def step(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    @learning_rate.setter
    def learning_rate(self, rate: LearningRate) -> None: ...
    def stop(self) -> None: ...
    def evaluate(self, x: Any, y: Any = None) -> dict[str, float]: ...
    def predict(self, x: Any) -> Any: ...
    def get_weights(self) -> dict[str, np.ndarray]: ...
    def set_weights(self, weights: Mapping[str, Any]) -> None: ...
    def export(self, path: PathLike) -> None: ...
    def save_checkpoint(self, path: PathLike) -> None: ...
    def load_checkpoint(self, path: PathLike) -> None: ...


class Callback:
    """Subclass this and override any hook. Epochs and batches count from 0.

    During `fit`, `trainer` and `history` are the run's own, and `params` holds "epochs", "steps" (None for a stream
    of unknown length) and "figures", the names that an epoch will report.
    """

    trainer: TrainerInFit
    history: History
    params: dict[str, Any]

    def on_train_begin(self, logs: Logs) -> None:
        """Called first; a resumed run calls `set_state` next."""

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        """Also called for an epoch that is resumed halfway."""

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        """`logs` holds this batch's "loss" and "size"."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        """`logs` holds the epoch's figures; any that are added reach later callbacks and the history."""

    def on_train_end(self, logs: Logs) -> None:
        """Called unless `fit` raises; `logs` holds the last epoch's figures."""

    def get_state(self) -> dict[str, Any]:
        """What a checkpoint should keep for this callback: arrays, and values that JSON can hold."""
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take back what `get_state` gave."""

    def stop_training(self) -> None:
        """End the run for good, before its next step."""
        self.history.stopped_early = True
