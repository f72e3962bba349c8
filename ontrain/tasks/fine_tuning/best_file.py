"""Each stage ends in a file, which is run as it will be deployed. The best of them is the result."""

import tempfile
import time
from pathlib import Path

from ontrain._files import PathLike
from ontrain.data.dataset import Dataset
from ontrain.data.lazy import spread
from ontrain.errors import DataError, ModelError
from ontrain.model.export import format_for, write_file
from ontrain.tasks.fine_tuning.best_epoch import BestEpoch
from ontrain.tasks.fine_tuning.judging import Judgement
from ontrain.tasks.fine_tuning.parts import Parts
from ontrain.tasks.fine_tuning.result import FineTuned, Outcome
from ontrain.tasks.fine_tuning.task import Say, Task, part
from ontrain.training.trainer import Trainer


class BestFile:
    def __init__(
        self, task: Task, parts: Parts, output: PathLike, dtype: str | None, threads: int | None, say: Say
    ) -> None:
        self._task, self._model, self._parts, self._output = task, task.model, parts, output
        self._dtype, self._threads, self._say = dtype, threads, say
        self._outcomes: list[Outcome] = []
        self._best: tuple[Outcome, bytes, Judgement] | None = None
        self._refusal: Exception | None = None
        self.seconds_to_judge = 0.0

    @property
    def kept(self) -> str | None:
        """The name of the best stage so far."""
        return None if self._best is None else self._best[0].name

    def offer(self, name: str, trainer: Trainer, epochs: BestEpoch | None = None) -> None:
        """With `epochs`, their choices are tried until one is the best so far. The trainer gets their weights."""
        began, last = time.monotonic(), None
        for epoch in epochs.choices if epochs else [None]:
            if epochs and epoch is not None:
                trainer.set_weights(epochs.weights[epoch])
            try:
                data = self._export(trainer)
            except (ModelError, DataError) as problem:
                self._refusal = problem
                self._say(f"{name} gives no file: {problem}")
                continue
            judgement = self._judged(data, self._parts.validation)
            last = Outcome(name, judgement.score, epochs.scores if epochs else [], epoch)
            is_better = last.score.beats(self._best[0].score if self._best else None)
            when = "" if epoch is None else f" after epoch {epoch + 1}"
            self._say(f"{name}{when}: {last.score}{'' if is_better else ', which is no better, and is dropped'}")
            if is_better:
                self._best = last, data, judgement
                break
        if last:
            self._outcomes.append(last)
        self.seconds_to_judge = time.monotonic() - began

    def _judged(self, file: bytes, data: Dataset) -> Judgement:
        return self._task.judge(self._task.deployed(self._model.reloaded(file), threads=self._threads), data)

    def _export(self, trainer: Trainer) -> bytes:
        training, unit = self._parts.training, self._model.network.samples_per_invocation
        rounds = self._dtype != "float32" and (self._dtype is not None or self._model.network.rounds_on_export)
        rounds &= not self._model.network.has_other_inputs
        rows = spread(len(training), max(self._task.calibrating // unit, 1) * unit)
        trainer.parts.intake.conventions.note(training.x, training.y)  # which only `fit` would do by itself
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"stage.{format_for(self._model, self._output)}")
            trainer.export(path, dtype=self._dtype, calibration=part(training, rows).x if rounds else None)
            return path.read_bytes()

    def write(self) -> Outcome:
        if self._best is None:
            raise self._refusal or DataError("no stage gave a file")
        write_file(self._model, self._output, self._best[1])
        return self._best[0]

    def result(self, choices: list[str], began: float) -> FineTuned:
        """Measured on the test folder, which has chosen nothing, if there is one."""
        assert self._best is not None
        _, file, judgement = self._best
        score, classes, mistakes = self._judged(file, self._parts.test) if self._parts.test else judgement
        return FineTuned(
            task=self._task.name,
            output=str(self._output),
            score=score,
            is_optimistic=self._parts.test is None,
            kept=self._best[0].name,
            stages=self._outcomes,
            classes=classes,
            mistakes=mistakes,
            feeding=self._task.feeding(self._model.reloaded(file)),
            choices=choices,
            seconds=time.monotonic() - began,
        )
