"""The recipe: hold data out, fit the head, train all layers, and write whichever file is best."""

import math
import os
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain._startup import frozen
from ontrain.data.dataset import Dataset, as_list
from ontrain.errors import DivergenceError
from ontrain.tasks.fine_tuning.best_epoch import BestEpoch
from ontrain.tasks.fine_tuning.best_file import BestFile
from ontrain.tasks.fine_tuning.drift import scaled_to_drift
from ontrain.tasks.fine_tuning.job import SLACK, Job, fit_quietly
from ontrain.tasks.fine_tuning.judging import Predicting, Score
from ontrain.tasks.fine_tuning.parts import Parts, divide
from ontrain.tasks.fine_tuning.report import write_report
from ontrain.tasks.fine_tuning.result import FineTuned
from ontrain.tasks.fine_tuning.stages import Stage, deep_stage, head_stage
from ontrain.tasks.fine_tuning.task import Say, Task, part
from ontrain.tasks.fine_tuning.unfinished import Unfinished
from ontrain.training.exporting import rehearse
from ontrain.training.trainer import Trainer

_SOURCE = "the source"


def tune(task: Task, job: Job, report: PathLike | None) -> FineTuned:
    rehearse(task.model, job.output, job.dtype, None, False)
    parts = divide(task, job.seed, job.threads, job.say)
    best = BestFile(task, parts, job.output, job.dtype, job.threads, job.say)
    unfinished = Unfinished(job.output, task.model, [parts.training, parts.validation], job.seed, job.dtype)
    run = _Run(task, parts, best, job.seed, job.threads, job.deadline, job.say)
    try:
        rounds = job.dtype == "int8" or (job.dtype is None and task.model.network.is_quantized)
        run.train_all_layers(run.fit_head(), rounds, unfinished, job.callbacks)
    except KeyboardInterrupt:
        if best.kept:
            job.say(f"wrote {os.fspath(job.output)}, the best so far: {best.write().score}. The same call carries on")
        raise
    best.write()
    unfinished.remove()
    result = best.result(job.choices, job.began)
    if report is not None:
        write_report(report, result, partial(task.picture, parts.test or parts.validation))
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
        options: dict[str, Any] = {"loss": self.task.loss(False), "trainable": "none", "threads": self.threads}
        source = None if self.task.has_new_head else Trainer(self.task.model, **options)
        if source:
            self.best.offer(_SOURCE, source)
        stage = head_stage(self.task, self.parts)
        self.say(f"training {stage}")
        trainer, training = self._trainer(stage), self.parts.training
        try:
            fit_quietly(trainer, training, epochs=stage.epochs)
        finally:
            if trainer.step:
                self.best.offer(stage.name, trainer)
        return source if source and self.best.kept == _SOURCE else trainer

    def train_all_layers(self, head: Trainer, rounds: bool, unfinished: Unfinished, callbacks: Any) -> None:
        weights = head.parts.engine.session.weight_views
        if (stage := deep_stage(self.task, self.parts, weights, rounds)) is None:
            return
        fitted = {name: weights[name] for name in self.parts.head}
        if self.task.pace.drift and monotonic() < self.deadline:
            stage = scaled_to_drift(stage, self.task, self.parts.training, fitted, self.threads)
        floor, (jitter, varied) = self._score(head), self.task.variation(self.parts.bears_mirrors)
        stage = replace(stage, epochs=round(stage.epochs * self.task.lengthening(floor)))
        training = part(self.parts.training, np.arange(len(self.parts.training)), jitter)
        deadline = self.deadline - 2 * SLACK * self.best.seconds_to_judge  # for this stage's file, and the result
        if epochs := unfinished.planned():
            self.say(f"carrying on from {unfinished.checkpoint}")
        elif epochs := self._epochs_within(deadline, stage, training):
            unfinished.begin(epochs)
        else:
            self.say("there is no time left to train all layers")
            return
        stage = replace(stage, epochs=epochs)
        self.say(f"training {stage}{varied and '; '}{varied}")
        trainer, chooser = self._trainer(stage), BestEpoch(self._score, floor, deadline)
        trainer.set_weights({name: self.task.pace.head_start * values for name, values in fitted.items()})
        options = {"callbacks": [chooser, *(callbacks or ())], "checkpoint": unfinished.checkpoint, "resume": True}
        try:
            fit_quietly(trainer, training, epochs=epochs, **options)
        except DivergenceError as problem:
            self.say(f"{stage.name} diverged: {problem}")
        finally:
            if chooser.choices:
                self.best.offer(stage.name, trainer, chooser)

    def _score(self, trainer: Predicting) -> Score:
        return self.task.judge(trainer, self.task.for_training(self.parts.validation)).score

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
        return min(max(int((deadline - monotonic()) / (SLACK * steps * (monotonic() - began))), 0), stage.epochs)
