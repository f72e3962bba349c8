"""Callbacks that follow one of the epochs' figures, and act when it stops improving."""

import logging
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ontrain._files import PathLike, check_writable
from ontrain._options import flag, integer, number
from ontrain.errors import DataError, ModelError, OptionError
from ontrain.training.fit.callbacks.base import Callback, Logs

_log = logging.getLogger("ontrain")


class Monitor(Callback):
    """Follows one figure, and counts the epochs since it last improved."""

    may_get_more_figures = False  # than `params` names, from an earlier callback

    def __init__(self, monitor: str | None, mode: str, min_delta: float = 0.0) -> None:
        if mode not in ("auto", "min", "max"):
            raise OptionError(f'mode must be "auto", "min" or "max", not {mode!r}')
        if monitor is not None and not isinstance(monitor, str):
            raise OptionError(f'monitor must be a name such as "val_loss", not {monitor!r}')
        self._monitor, self._mode = monitor, mode
        self._min_delta = number("min_delta", min_delta, at_least=0)
        self._best, self._wait = math.inf, 0  # negated where higher is better

    def on_train_begin(self, logs: Logs) -> None:
        figures = self.params["figures"]
        self._name = self._monitor or ("val_loss" if "val_loss" in figures else "loss")
        if self._name not in figures and not self.may_get_more_figures:
            raise self._unknown(figures)
        settings = self.trainer.parts.engine.settings
        accuracies = [metric.name for metric in settings.metrics if metric.measure.rises]
        accuracies += [metric.name for metric in settings.python_metrics if metric.rises]
        unknown = tuple(metric.name for metric in settings.python_metrics if metric.rises is None)
        rises = self._name.endswith(("acc", "accuracy", *accuracies))
        if self._mode == "auto" and not rises and self._name.endswith(unknown):
            raise OptionError(f'{self._name} comes from a function, so say which way is better: mode="max" or "min"')
        self._sign = -1.0 if self._mode == "max" or (self._mode == "auto" and rises) else 1.0
        self._best, self._wait = math.inf, 0

    def get_state(self) -> dict[str, Any]:
        return {"monitor": self._name, "best": self._best, "wait": self._wait}

    def set_state(self, state: dict[str, Any]) -> None:
        if state["monitor"] == self._name:
            self._best, self._wait = float(state["best"]), int(state["wait"])

    def _improved(self, logs: Logs) -> bool:
        if self._name not in logs:
            raise self._unknown(logs)
        value = self._sign * float(logs[self._name])
        if value < self._best - self._min_delta:
            self._best, self._wait = value, 0
            return True
        self._wait += 1
        return False

    def _unknown(self, figures: Iterable[str]) -> OptionError:
        hint = "; give validation_split or validation_data" if self._name.removeprefix("val_") in figures else ""
        return OptionError(f"{type(self).__name__} monitors {self._name!r}, but fit reports {list(figures)}{hint}")


class _BestWeights(Monitor):
    """Keeps a copy of the best epoch's weights, and puts it back when the run is over."""

    _restore = True

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self._epoch: int | None = None
        self._kept: dict[str, np.ndarray] = {}
        if self._restore and self.trainer.optimizer.use_ema:
            raise OptionError("a run ends with its best epoch's weights or with their average: leave out use_ema")

    def on_train_end(self, logs: Logs) -> None:
        if self._epoch is not None and not self.history.interrupted:
            engine = self.trainer.parts.engine
            with engine.guard.lock:
                for name, array in engine.learned_arrays().items():
                    array[...] = self._kept[name]
            self.history.best_epoch = self._epoch

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "epoch": self._epoch, **self._kept}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if state["monitor"] == self._name and state["epoch"] is not None:
            self._epoch = int(state["epoch"])
            live = self.trainer.parts.engine.learned_arrays()
            self._kept = {name: np.reshape(state[name], array.shape) for name, array in live.items()}

    def _keep(self, epoch: int) -> None:
        engine = self.trainer.parts.engine
        with engine.guard.lock:
            self._epoch = epoch
            self._kept = {name: array.copy() for name, array in engine.learned_arrays().items()}


class KeepBest(_BestWeights):
    """End the run with the weights of its best epoch; with `path`, also export the model whenever it improves.

    `monitor` is "val_loss" by default, or "loss" when there is no validation.
    """

    def __init__(self, monitor: str | None = None, *, mode: str = "auto", path: PathLike | None = None) -> None:
        super().__init__(monitor, mode)
        self._path = path

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        self._is_written = True
        if self._path is not None and not getattr(self.trainer, "rank", 0):  # other MPI ranks write nothing
            check_writable(self._path)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._improved(logs):
            self._keep(epoch)
            if self._path is not None:
                try:
                    self.trainer.export(self._path)
                    self._is_written = True
                except (ModelError, DataError) as problem:  # a later epoch may well pass, so the run goes on
                    _log.warning("epoch %d is the best so far, and is not written yet: %s", epoch + 1, problem)
                    self._is_written = False

    def on_train_end(self, logs: Logs) -> None:
        super().on_train_end(logs)
        if self._path is not None and not self._is_written and not self.history.interrupted:
            self.trainer.export(self._path)


class EarlyStopping(_BestWeights):
    """End the run once `monitor` has not improved by more than `min_delta` for `patience` epochs."""

    def __init__(
        self,
        monitor: str | None = None,
        *,
        min_delta: float = 0.0,
        patience: int = 0,
        mode: str = "auto",
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self._patience = integer("patience", patience, at_least=0)
        self._restore = flag("restore_best_weights", restore_best_weights)
        self._start = integer("start_from_epoch", start_from_epoch, at_least=0)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if epoch < self._start:
            return
        if self._improved(logs):
            if self._restore:
                self._keep(epoch)
        elif self._wait >= self._patience:
            self.stop_training()


class ReduceLROnPlateau(Monitor):
    """Multiply the learning rate by `factor` whenever `monitor` has not improved for `patience` epochs."""

    def __init__(
        self,
        monitor: str | None = None,
        *,
        factor: float = 0.1,
        patience: int = 10,
        mode: str = "auto",
        min_delta: float = 1e-4,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self._factor = number("factor", factor, above=0, below=1)
        self._patience = integer("patience", patience, at_least=0)
        self._floor = number("min_lr", min_lr, at_least=0)

    def on_train_begin(self, logs: Logs) -> None:
        super().on_train_begin(logs)
        if callable(self.trainer.optimizer.learning_rate):
            raise OptionError("ReduceLROnPlateau needs a plain learning rate, not a schedule")
        self._first = self.trainer.learning_rate if self.trainer.parts.rate.is_given else None

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        trainer = self.trainer
        if not self._improved(logs) and self._wait >= self._patience and trainer.learning_rate > self._floor:
            lower, self._wait = max(trainer.learning_rate * self._factor, self._floor), 0
            if trainer.parts.rate.is_open:
                trainer.parts.rate.use_found(lower)
            else:
                trainer.learning_rate = lower

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "rate": self.trainer.learning_rate, "first": self._first}

    def set_state(self, state: dict[str, Any]) -> None:
        """The drops so far hold, unless another rate has been given since."""
        super().set_state(state)
        first = state.get("first", self._first)
        if self._first is not None and self._first == first:
            self.trainer.learning_rate = float(state["rate"])
        elif self._first in (None, state["rate"]):
            self._first = first
