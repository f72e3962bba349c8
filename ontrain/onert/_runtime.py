"""onert's native session: bind buffers, take a step, ask for the loss."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain._files import PathLike
from ontrain._options import integer, number
from ontrain.errors import DataError, OptionError
from ontrain.onert._checkpoint import load_checkpoint, save_checkpoint
from ontrain.onert._info import LossInfo, LossKind, OptimizerKind, Reduction, TensorInfo, TrainableOps, TrainInfo
from ontrain.onert._training import OutOfTurnError, Training

if TYPE_CHECKING:
    from ontrain.graph import Port


class Runtime:
    """Bound buffers are not copied: `train` reads and fills whatever is bound when it is called."""

    def __init__(self, path: PathLike) -> None:
        self.training = Training(path)
        self._model = self.training.model
        self._operator_count = len(self._model.source.graph.operators)
        self._info = self._recorded_info()
        self._inputs: dict[int, np.ndarray] = {}
        self._expecteds: dict[int, np.ndarray] = {}
        self._outputs: dict[int, np.ndarray] = {}

    def input_size(self) -> int:
        return len(self._model.inputs)

    def output_size(self) -> int:
        return len(self._model.outputs)

    def input_tensorinfo(self, index: int) -> TensorInfo:
        return self._tensorinfo(_at(self._model.inputs, index, "input"))

    def output_tensorinfo(self, index: int) -> TensorInfo:
        return self._tensorinfo(_at(self._model.outputs, index, "output"))

    def train_get_traininfo(self) -> TrainInfo:
        return copy.deepcopy(self._info)

    def train_set_traininfo(self, info: TrainInfo) -> None:
        if self.training.is_prepared:
            raise OutOfTurnError("the session is already prepared for training; make a new one for other settings")
        count, total = int(info.num_of_trainable_ops), self._operator_count
        keeps_list = count == self._info.num_of_trainable_ops == TrainableOps.INCORRECT_STATE
        if not keeps_list and not -1 <= count <= total:
            raise OptionError(f"num_of_trainable_ops is -1 for all, or from 0 to the model's {total}, not {count}")
        loss = _choice(LossKind, info.loss_info.loss, "loss")
        self._info = TrainInfo(
            number("learning_rate", info.learning_rate, above=0),
            integer("batch_size", info.batch_size),
            LossInfo(loss, _choice(Reduction, info.loss_info.reduction_type, "reduction")),
            _choice(OptimizerKind, info.opt, "optimizer"),
            count,
        )
        if not keeps_list:
            self.training.operators = range(0 if count == TrainableOps.ALL else total - count, total)

    def train_prepare(self) -> None:
        self.train_set_traininfo(self._info)  # what came from the file may be incomplete
        self.training.prepare(self._info)

    def train_set_input(self, index: int, buffer: np.ndarray) -> None:
        self._inputs[index] = _checked(buffer, _at(self._model.inputs, index, "input"))

    def train_set_expected(self, index: int, buffer: np.ndarray) -> None:
        self._expecteds[index] = _checked(buffer, _at(self._model.outputs, index, "output"))

    def train_set_output(self, index: int, buffer: np.ndarray) -> None:
        port = _at(self._model.outputs, index, "output")
        if not isinstance(buffer, np.ndarray) or not buffer.flags.writeable or buffer.dtype.kind != "f":
            raise DataError(f"the buffer for output {port.name!r} must be a writable array of floats")
        self._outputs[index] = _checked(buffer, port)

    def train(self, update_weights: bool = True) -> None:
        """Compute the loss on the bound buffers, and unless told not to, update the weights."""
        inputs = _bound(self._inputs, self._model.inputs, "train_set_input")
        expecteds = _bound(self._expecteds, self._model.outputs, "train_set_expected")
        results = self.training.predict(inputs) if self._outputs else []  # a step keeps no outputs, so they cost a pass
        for index, buffer in self._outputs.items():
            if buffer.size != results[index].size:
                raise DataError(f"output {index} has {results[index].size} values, and its buffer {buffer.size}")
            buffer[...] = results[index].reshape(buffer.shape)
        self.training.step(inputs, expecteds, update_weights)

    def train_get_loss(self, index: int) -> float:
        if not self.training.losses:
            raise OutOfTurnError("there is no loss before the first step")
        return _at(self.training.losses, index, "output")

    def train_export_circle(self, path: PathLike) -> None:
        self.training.export(path, with_settings=False)

    def train_export_circleplus(self, path: PathLike) -> None:
        self.training.export(path, with_settings=True)

    def train_export_checkpoint(self, path: PathLike) -> None:
        save_checkpoint(self.training.trainer, path)

    def train_import_checkpoint(self, path: PathLike) -> None:
        load_checkpoint(self.training.trainer, path)

    def _recorded_info(self) -> TrainInfo:
        recorded, listed, total = self._model.source.training_defaults, self.training.operators, self._operator_count
        if recorded is None:
            return TrainInfo(0.0, 0, LossInfo(), OptimizerKind.UNDEFINED, 0)
        count = len(listed)
        if listed and listed[0] != total - count:
            count = TrainableOps.INCORRECT_STATE
        return TrainInfo(
            recorded.learning_rate or 0.0,
            recorded.batch_size or 0,
            LossInfo(LossKind[recorded.loss.removeprefix("sparse_").upper()], Reduction[recorded.reduction.upper()]),
            OptimizerKind[recorded.optimizer.upper()],
            int(TrainableOps.ALL if count == total else count),
        )

    def _tensorinfo(self, port: Port) -> TensorInfo:
        samples = self._info.batch_size if self.training.is_prepared else self._model.network.samples_per_invocation
        return TensorInfo(port.dtype, 1 + len(port.shape), [samples, *port.shape])


def _choice(kind: Any, value: Any, what: str) -> Any:
    if value not in list(kind)[1:]:
        choices = " or ".join(f"{each.value} ({each.name})" for each in list(kind)[1:])
        raise OptionError(f"the {what} must be {choices}, not {getattr(value, 'name', value)}")
    return kind(value)


def _at(items: Sequence[Any], index: int, what: str) -> Any:
    if integer("index", index, at_least=0) >= len(items):
        raise OptionError(f"there is no {what} {index}; the model has {len(items)}")
    return items[index]


def _checked(buffer: Any, port: Port) -> np.ndarray:
    array = np.asarray(buffer)
    if not array.size or array.size % math.prod(port.shape):
        raise DataError(f"{port.name!r} takes whole samples shaped {port.shape}, not an array shaped {array.shape}")
    return array


def _bound(buffers: Mapping[int, np.ndarray], ports: Sequence[Port], setter: str) -> list[np.ndarray]:
    if missing := [index for index in range(len(ports)) if index not in buffers]:
        raise OutOfTurnError(f"call {setter}({missing[0]}, buffer) first")
    return as_samples([buffers[index] for index in range(len(ports))], ports)


def as_samples(buffers: Sequence[Any], ports: Sequence[Port]) -> list[np.ndarray]:
    """onert takes a buffer of any shape, such as a flat one, if it has the right size."""
    if len(buffers) != len(ports):
        raise DataError(f"expected a list of {len(ports)} arrays, for {[p.name for p in ports]}, not {len(buffers)}")
    return [_checked(buffer, port).reshape(-1, *port.shape) for buffer, port in zip(buffers, ports, strict=True)]
