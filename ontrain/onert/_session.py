"""onert's TrainSession."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ontrain._files import PathLike, check_writable
from ontrain._reporting import Outlet
from ontrain.errors import OptionError
from ontrain.onert._info import LossInfo, TensorInfo, TrainInfo, spelled
from ontrain.onert._loader import Batch, DataLoader
from ontrain.onert._runtime import Runtime, as_samples
from ontrain.onert._training import OutOfTurnError
from ontrain.onert.losses import BaseLoss, CategoricalCrossentropy, MeanSquaredError
from ontrain.onert.metrics import CategoricalAccuracy, Metric
from ontrain.onert.optimizer import SGD, Adam, BaseOptimizer

_OPTIMIZERS: dict[str, Callable[[], Any]] = {"sgd": SGD, "adam": Adam}
_LOSSES = {"mean_squared_error": MeanSquaredError, "categorical_crossentropy": CategoricalCrossentropy}
_METRICS = {"categorical_accuracy": CategoricalAccuracy}

_say = Outlet("stdout").say


class _WrongTypeError(OptionError, TypeError):
    """Scripts written for onert expect a TypeError."""


class TrainSession:
    """Trains a model file or an nnpackage folder. There is one backend, so `backends` has no effect.

    It also has the methods of `session`, such as `train_export_circle` and `train_import_checkpoint`.
    """

    def __init__(self, nnpackage_path: PathLike, backends: str = "train") -> None:
        began = time.perf_counter()
        self.session = Runtime(nnpackage_path)
        self.total_time: dict[str, Any] = {"MODEL_LOAD": _milliseconds_since(began)}
        self.train_info = self.session.train_get_traininfo()
        self.optimizer: Any = None
        self.loss: Any = None
        self.metrics: list[Metric] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Runtime, name):
            raise AttributeError(f"a training session has no attribute {name!r}")
        return getattr(self.session, name)

    def get_inputs_tensorinfo(self) -> list[TensorInfo]:
        return list(map(self.session.input_tensorinfo, range(self.session.input_size())))

    def get_outputs_tensorinfo(self) -> list[TensorInfo]:
        return list(map(self.session.output_tensorinfo, range(self.session.output_size())))

    def compile(self, optimizer: Any, loss: Any, metrics: Sequence[Any] = (), batch_size: int = 16) -> None:
        """Choose the settings, as objects or by name, in place of any in the file. No metric, or one per output."""
        optimizer, loss = (
            _made(optimizer, _OPTIMIZERS, BaseOptimizer, "optimizer"),
            _made(loss, _LOSSES, BaseLoss, "loss"),
        )
        metrics = [_made(metric, _METRICS, Metric, "metric") for metric in metrics]
        if len(metrics) not in (0, outputs := self.session.output_size()):
            raise OptionError(f"give no metrics, or one for each of the {outputs} outputs, not {len(metrics)}")
        loss_info, count = LossInfo(loss.kind, loss.reduction), optimizer.nums_trainable_ops
        self.session.train_set_traininfo(
            TrainInfo(optimizer.learning_rate, batch_size, loss_info, optimizer.kind, count)
        )
        info = self.train_info = self.session.train_get_traininfo()
        rate = np.format_float_positional(np.float32(info.learning_rate), trim="-")
        lines = [
            "== training parameter ==",
            f"- learning_rate = {rate}",
            f"- batch_size = {info.batch_size}",
            f"- loss_info = {{loss = {type(loss).__name__}, reduction = {spelled(info.loss_info.reduction_type)}}}",
            f"- optimizer = {type(optimizer).__name__}",
            f"- num_of_trainable_ops = {info.num_of_trainable_ops}",
            "=" * 24,
        ]
        _say("\n".join(lines))
        began = time.perf_counter()
        self.session.training.prepare(info, optimizer.other_settings())
        self.total_time["COMPILE"] = _milliseconds_since(began)
        self.optimizer, self.loss, self.metrics = optimizer, loss, metrics

    def train(
        self,
        data_loader: DataLoader,
        epochs: int,
        validation_split: float = 0.0,
        checkpoint_path: PathLike | None = None,
    ) -> dict[str, Any]:
        """Print a line for each epoch, write the checkpoint after each, and return `total_time`, in milliseconds."""
        self._check_compiled()
        training, validation = data_loader.split(validation_split)
        if checkpoint_path:
            check_writable(checkpoint_path)
        times = []
        for epoch in range(1, epochs + 1):
            began = time.perf_counter()
            loss, step_time, other_time = self._pass(training, update=True)
            line = f"Epoch {epoch}/{epochs} - Train time: {step_time:.3f}ms/step - IO time: {other_time:.3f}ms/step"
            line += f" - Train Loss: {loss:.4f}"
            if validation_split:
                line += f" - Validation Loss: {self._pass(validation, update=False)[0]:.4f}"
                line += "".join(f" - {name}: {value:.4f}" for name, value in self._take_metrics())
            times.append(_milliseconds_since(began))
            _say(line)
            if checkpoint_path:
                self.session.train_export_checkpoint(checkpoint_path)
        self.total_time |= {"EXECUTE": sum(times), "EPOCH_TIMES": times}
        return self.total_time

    def train_step(self, inputs: Sequence[np.ndarray], expecteds: Sequence[np.ndarray]) -> dict[str, Any]:
        """One update. Returns each output's "loss" and the "metrics" from before it, and "train_time"."""
        losses, elapsed = self._batch((list(inputs), list(expecteds)), update=True, measure=True)
        return {"loss": losses, "metrics": dict(self._take_metrics()), "train_time": elapsed}

    def eval_step(self, inputs: Sequence[np.ndarray], expecteds: Sequence[np.ndarray]) -> dict[str, Any]:
        """Like `train_step` with no update, and with "eval_time"."""
        losses, elapsed = self._batch((list(inputs), list(expecteds)), update=False, measure=True)
        return {"loss": losses, "metrics": dict(self._take_metrics()), "eval_time": elapsed}

    def _check_compiled(self) -> None:
        if self.optimizer is None:
            raise OutOfTurnError("call compile first")

    def _pass(self, batches: Iterable[Batch], update: bool) -> tuple[float, float, float]:
        """For a mean step: the loss, its own time, and the time around it."""
        began = time.perf_counter()
        steps = [self._batch(batch, update, measure=not update) for batch in batches]
        count, busy = max(len(steps), 1), sum(elapsed for _, elapsed in steps)
        return (
            sum(sum(losses) for losses, _ in steps) / count,
            busy / count,
            (_milliseconds_since(began) - busy) / count,
        )

    def _batch(self, batch: Batch, update: bool, measure: bool) -> tuple[list[float], float]:
        self._check_compiled()
        training, model = self.session.training, self.session.training.model
        inputs, expecteds = as_samples(batch[0], model.inputs), as_samples(batch[1], model.outputs)
        if (count := len(inputs[0])) > self.train_info.batch_size:
            raise OptionError(f"the batch has {count} samples, but batch_size is {self.train_info.batch_size}")
        began = time.perf_counter()
        outputs = training.predict(inputs) if measure and self.metrics else []
        training.step(inputs, expecteds, update)
        elapsed = _milliseconds_since(began)
        for metric in self.metrics if measure else ():
            metric.update_state(outputs, expecteds)
        return list(training.losses), elapsed

    def _take_metrics(self) -> list[tuple[str, float]]:
        results = [(type(metric).__name__, metric.result()) for metric in self.metrics]
        for metric in self.metrics:
            metric.reset_state()
        return results


def _made(given: Any, by_name: Mapping[str, Callable[[], Any]], base: type, what: str) -> Any:
    if isinstance(given, str):
        if given not in by_name:
            raise OptionError(f"unknown {what} {given!r}; choose from {', '.join(by_name)}")
        return by_name[given]()
    if not isinstance(given, base):
        raise _WrongTypeError(f"a {what} is a name, or an object of ontrain.onert's own, not {type(given).__name__}")
    return given


def _milliseconds_since(began: float) -> float:
    return 1000 * (time.perf_counter() - began)
