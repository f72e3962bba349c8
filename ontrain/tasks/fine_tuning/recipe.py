"""The recipe: hold data out, fit the head, train all layers, and write whichever file is best."""

import math
import os
import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from ontrain._files import PathLike, check_writable
from ontrain._options import integer, number
from ontrain._startup import frozen
from ontrain._text import printable
from ontrain.data.dataset import Dataset, as_list
from ontrain.errors import DivergenceError, OptionError
from ontrain.model.model import load
from ontrain.tasks.fine_tuning.best_epoch import BestEpoch
from ontrain.tasks.fine_tuning.best_file import BestFile
from ontrain.tasks.fine_tuning.judging import Score, answers_of
from ontrain.tasks.fine_tuning.parts import Parts, divide
from ontrain.tasks.fine_tuning.report import write_report
from ontrain.tasks.fine_tuning.result import FineTuned
from ontrain.tasks.fine_tuning.stages import Stage, deep_stage, head_stage, jitter_for
from ontrain.tasks.fine_tuning.task import Say, Task, part, read_task
from ontrain.tasks.fine_tuning.unfinished import Unfinished
from ontrain.training.exporting import rehearse
from ontrain.training.fit.warning import TrainingWarning
from ontrain.training.trainer import Trainer

_SOURCE = "the source"
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_SLACK = 1.3  # on a measured time, for what it leaves out and for a busy machine


def fine_tune(
    model: Any,
    data: PathLike,
    output: PathLike,
    *,
    dtype: str | None = None,
    time: float | str | None = None,
    report: PathLike | None = None,
    input_range: Any = None,
    target_column: Any = None,
    seed: int = 0,
    threads: int | None = None,
    verbose: bool | Callable[[str], None] = True,
    callbacks: Any = None,
) -> FineTuned:
    """Train `model` on a folder of photos or a table, and write the file that does best on held-out samples.

    `dtype` is as for `export`. `time` is a budget, in seconds or as "10m". `report` names an HTML file. `verbose`
    prints each choice, or is a function that takes them. `callbacks` join the stage that trains all layers. After
    Ctrl-C, the best file so far is written before the interrupt is raised again; the same call then carries on.
    """
    began, choices = monotonic(), []
    deadline, seed = began + _seconds(time), integer("seed", seed, at_least=0)

    def say(line: str) -> None:
        choices.append(line)
        if callable(verbose):
            verbose(line)
        elif verbose:
            print(printable(line), file=sys.stderr)

    _check_destinations(model, data, output, report)
    task = read_task(load(model), data, say, input_range, target_column)
    rehearse(task.model, output, dtype, None, False)
    parts = divide(task, seed, threads, say)
    best, unfinished = BestFile(task, parts, output, dtype, threads, say), Unfinished(output, task, parts, seed, dtype)
    run = _Run(task, parts, best, seed, threads, deadline, say)
    try:
        rounds = dtype == "int8" or (dtype is None and task.model.network.is_quantized)
        run.train_all_layers(run.fit_head(), rounds, unfinished, callbacks)
    except KeyboardInterrupt:
        if best.kept:
            say(f"wrote {os.fspath(output)}, the best so far: {best.write().score}. The same call carries on")
        raise
    best.write()
    unfinished.remove()
    result = best.result(choices, began)
    if report is not None:
        write_report(report, result, parts.test or parts.validation)
    return result


@frozen
class _Run:
    task: Task
    parts: Parts
    best: BestFile
    seed: int
    threads: int | None
    deadline: float
    say: Say

    def fit_head(self) -> Trainer:
        """A trainer with the better of the fitted head and the source's own. `fit` runs the frozen layers once."""
        source = None if self.task.has_new_head else Trainer(self.task.model, trainable="none", threads=self.threads)
        if source:
            self.best.offer(_SOURCE, source)
        stage = head_stage(self.task, self.parts)
        self.say(f"training {stage}")
        trainer, training = self._trainer(stage), self.parts.training
        try:
            _fit(trainer, training, epochs=stage.epochs)
        finally:
            if trainer.step:
                self.best.offer(stage.name, trainer)
        return source if source and self.best.kept == _SOURCE else trainer

    def train_all_layers(self, head: Trainer, rounds: bool, unfinished: Unfinished, callbacks: Any) -> None:
        weights, validation = head.get_weights(), self.parts.validation
        if (stage := deep_stage(self.task, self.parts, weights, rounds)) is None:
            return
        floor = Score.of(answers_of(head, validation), validation)
        jitter = jitter_for(head, validation, floor)
        training = part(self.parts.training, np.arange(len(self.parts.training)), jitter)
        deadline = self.deadline - 2 * _SLACK * self.best.seconds_to_judge  # for this stage's file, and the result
        if epochs := unfinished.planned_epochs():
            self.say(f"carrying on from {unfinished.checkpoint}")
        elif epochs := self._epochs_within(deadline, stage, training):
            unfinished.begin(epochs)
        else:
            self.say("there is no time left to train all layers")
            return
        stage = replace(stage, epochs=epochs)
        varied = f"; {'flips, ' * jitter.flip}crops to {jitter.crop}, colour {jitter.colour}" if jitter else ""
        self.say(f"training {stage}{varied}")
        trainer, chooser = self._trainer(stage), BestEpoch(validation, floor, deadline)
        trainer.set_weights({name: weights[name] for name in self.parts.head})
        options = {"callbacks": [chooser, *(callbacks or ())], "checkpoint": unfinished.checkpoint, "resume": True}
        try:
            _fit(trainer, training, epochs=epochs, **options)
        except DivergenceError as problem:
            self.say(f"{stage.name} diverged: {problem}")
        finally:
            if chooser.weights:
                self.best.offer(stage.name, trainer, chooser)

    def _trainer(self, stage: Stage) -> Trainer:
        return stage.trainer(self.task, len(self.parts.training), self.seed, self.threads)

    def _epochs_within(self, deadline: float, stage: Stage, training: Dataset) -> int:
        """So that the rate's decay ends in time, instead of being cut off."""
        if deadline == math.inf:
            return stage.epochs
        if deadline < monotonic():
            return 0
        trainer = self._trainer(stage)
        rows = np.resize(np.arange(len(training)), trainer.batch_size)
        for _ in range(2):  # the first may compile
            began = monotonic()
            trainer.train_step([x[rows] for x in as_list(training.x)], training.y[rows])
        steps = (len(training) + len(self.parts.validation) / 2) / trainer.batch_size
        return min(max(int((deadline - monotonic()) / (_SLACK * steps * (monotonic() - began))), 0), stage.epochs)


def _fit(trainer: Trainer, data: Dataset, **options: Any) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrainingWarning)  # a stage that does harm is dropped, with nothing to put right
        trainer.fit(data.x, data.y, verbose=False, **options)


def _seconds(budget: float | str | None) -> float:
    if not isinstance(budget, str):
        return math.inf if budget is None else number("time", budget, above=0)
    match = re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]*)?)\s*([a-z]*)\s*", budget.lower())
    if match is None or match[2] not in _UNITS:
        raise OptionError(f'time must be a number of seconds, or such as "90s", "10m" or "1.5h", not {budget!r}')
    return number("time", float(match[1]) * _UNITS[match[2]], above=0)


def _check_destinations(model: Any, data: PathLike, output: PathLike, report: PathLike | None) -> None:
    """Only the output may be the model."""
    source = os.path.realpath(model) if isinstance(model, str | os.PathLike) else None
    for path, others in ((output, [data]), (report, [data, output, source])):
        if path is not None:
            if os.path.realpath(path) in {os.path.realpath(other) for other in others if other}:
                raise OptionError(f"{os.fspath(path)} is named twice, and writing it would destroy the other file")
            check_writable(path)
