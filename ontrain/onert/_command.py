"""onert_train"""

import argparse
import contextlib
import logging
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import ontrain
from ontrain._reporting import Outlet
from ontrain.errors import DataError, OptionError
from ontrain.onert import _flags
from ontrain.onert._info import LossInfo, TrainableOps, TrainInfo, spelled
from ontrain.onert._measure import Measure
from ontrain.onert._runtime import Runtime
from ontrain.onert.metrics import CategoricalAccuracy

_FAILED = 255

_say = Outlet("stdout").say


def main(argv: Sequence[str] | None = None) -> int:
    """The status is 0, 1 for a bad flag or a missing file, and 255 for whatever fails after that."""
    try:
        args = _flags.parse(sys.argv[1:] if argv is None else argv)
    except SystemExit as ending:
        return int(ending.code or 0)
    try:
        with _logging():
            _run(args)
    except (ontrain.Error, OSError, MemoryError) as problem:
        Outlet("stderr").say(f"E: {str(problem) or 'there is not enough memory'}")
        return _FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def split_samples(count: int, validation_split: float) -> tuple[range, range]:
    """The samples for training and for validation. onert works this out in float32, which can lose one."""
    total, share = np.float32(count), np.float32(1) - np.float32(validation_split)
    cut = min(int(total * share), count) if validation_split else count
    return range(cut), range(cut, min(cut + int(total * (np.float32(1) - share)), count))


def _run(args: argparse.Namespace) -> None:
    _say(f"{'Package' if os.path.isdir(args.path) else 'Model'} Filename {args.path}")
    measure = Measure(args.mem_poll)
    with measure.phase("MODEL_LOAD"):
        runtime = Runtime(args.path)
    _configure(runtime, args)
    job = _Job(runtime, args)
    with measure.phase("PREPARE"):
        metrics = ["categorical_accuracy"] if job.scores_in_step else []
        runtime.training.prepare(runtime.train_get_traininfo(), metrics=metrics)
        if args.checkpoint:
            runtime.train_import_checkpoint(args.checkpoint)
    with measure.phase("EXECUTE"):
        for epoch in range(1, args.epoch + 1):
            figures, elapsed = job.run(job.training, update=True)
            measure.epochs.append(elapsed)
            line = f"Epoch {epoch}/{args.epoch} - time: {elapsed / len(job.training):.3f}ms/step{figures}"
            _say(line + (job.run(job.validation, update=False)[0] if job.validation else ""))
    if args.export_circle:
        runtime.train_export_circle(args.export_circle)
    if args.export_circleplus:
        runtime.train_export_circleplus(args.export_circleplus)
    _say(measure.report())


def _configure(runtime: Runtime, args: argparse.Namespace) -> None:
    """Each setting is its flag's, or else the file's."""
    recorded = runtime.train_get_traininfo()
    given: dict[str, Any] = {
        "learning_rate": args.learning_rate or recorded.learning_rate,
        "batch_size": args.batch_size or recorded.batch_size,
        "loss": args.loss or recorded.loss_info.loss,
        "loss_reduction_type": args.loss_reduction_type or recorded.loss_info.reduction_type,
        "optimizer": args.optimizer or recorded.opt,
    }
    if missing := [f"--{flag}" for flag, value in given.items() if not value]:
        raise OptionError(f"give {', '.join(missing)}, which the model has no circle+ metadata for")
    count = args.num_of_trainable_ops
    if count is None:
        count = recorded.num_of_trainable_ops or TrainableOps.ALL
    rate, batch_size, loss, reduction, optimizer = given.values()
    runtime.train_set_traininfo(TrainInfo(rate, batch_size, LossInfo(loss, reduction), optimizer, count))
    info = runtime.train_get_traininfo()
    shown = {
        "learning_rate": f"{rate:g}",
        "batch_size": batch_size,
        "loss_info": f"{{loss = {spelled(info.loss_info.loss)}, reduction = {spelled(info.loss_info.reduction_type)}}}",
        "optimizer": spelled(info.opt),
        "num_of_trainable_ops": list(runtime.training.operators)
        if count == TrainableOps.INCORRECT_STATE
        else int(count),
    }
    _say("\n".join(["== training parameter ==", *(f"- {name:<20} = {each}" for name, each in shown.items()), "=" * 24]))


class _Job:
    """The data, and the first sample of each whole batch in `training` and in `validation`."""

    def __init__(self, runtime: Runtime, args: argparse.Namespace) -> None:
        if not (args.input and args.expected):
            raise DataError("give the data with --load_input:raw FILE and --load_expected:raw FILE")
        self._runtime, self._args, self._model = runtime, args, runtime.training.model
        self._inputs = ontrain.read_raw(args.input, self._model.inputs)
        self._expecteds = ontrain.read_raw(args.expected, self._model.outputs)
        count, size = len(self._inputs[0]), runtime.train_get_traininfo().batch_size
        if len(self._expecteds[0]) != count:
            raise DataError(f"{args.input} has {count} samples, but {args.expected} has {len(self._expecteds[0])}")
        if args.data_length and args.data_length > count:
            raise DataError(f"--data_length is {args.data_length}, but the files have {count} samples")
        training, validation = split_samples(args.data_length or count, args.validation_split)
        for purpose, part in (("training", training), ("validation", validation)):
            if len(part) < size and (part or purpose == "training"):
                raise DataError(
                    f"{purpose} data is not enough for {purpose}: {len(part)} samples, in batches of {size}"
                )
        self.training, self.validation = (range(p.start, p.stop - size + 1, size) for p in (training, validation))
        # onert ranks all of a sample's values, and the kernels only the last axis.
        self.scores_in_step = args.metric == 0 and all(
            len(port.shape) == 1 and port.shape[0] > 1 for port in self._model.outputs
        )

    def run(self, starts: range, update: bool) -> tuple[str, float]:
        """One pass: its part of the epoch's line, and the milliseconds that its steps took."""
        runtime, args, outputs = self._runtime, self._args, self._model.outputs
        losses, scores, elapsed = np.zeros(len(outputs)), np.zeros(len(outputs)), 0.0
        for start in starts:
            rows = slice(start, start + starts.step)
            inputs, expecteds = _batch(self._inputs, self._model.inputs, rows), _batch(self._expecteds, outputs, rows)
            try:
                if args.metric == 0 and not self.scores_in_step:
                    pairs = zip(runtime.training.predict(inputs), self._expecteds, strict=True)
                    scores += [_accuracy(output, expected[rows]) for output, expected in pairs]
                began = time.perf_counter()
                runtime.training.step(inputs, expecteds, update)
                elapsed += 1000 * (time.perf_counter() - began)
            except DataError as problem:
                raise DataError(f"in the batch that starts at sample {start}: {problem}") from None
            losses += runtime.training.losses
            scores += runtime.training.scores or 0
            if update and args.export_checkpoint:
                runtime.train_export_checkpoint(args.export_checkpoint)
        figures = {"loss": losses}
        if args.metric >= 0:
            figures["metric" if args.metric else "categorical_accuracy"] = scores
        line = ""
        for name, totals in figures.items():
            means = " ".join(f"[{index}] {total / len(starts):.4f}" for index, total in enumerate(totals))
            line += f" - {'' if update else 'val_'}{name}: {means}"
        return line, elapsed


def _batch(arrays: Sequence[np.ndarray], ports: Sequence[Any], rows: slice) -> list[Any]:
    """A raw file holds a quantized tensor's codes."""
    parts = [np.asarray(array[rows]) for array in arrays]
    return [ontrain.Quantized(part) if port.quantization else part for part, port in zip(parts, ports, strict=True)]


def _accuracy(output: np.ndarray, expected: np.ndarray) -> float:
    metric = CategoricalAccuracy()
    metric.update_state([output], [expected])
    return metric.result()


@contextlib.contextmanager
def _logging() -> Iterator[None]:
    logger, handler = logging.getLogger("ontrain"), logging.StreamHandler(Outlet("stderr"))
    handler.setFormatter(logging.Formatter("%(levelname).1s: %(message)s"))
    level, is_enabled = logger.level, os.environ.get("ENABLE_LOG", "").lower() not in ("", "0", "off", "false", "no")
    logger.setLevel(logging.DEBUG if is_enabled else logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
