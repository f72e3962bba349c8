"""The recipe for a language model: check it, train adapters, and write those that do best on held-out examples."""

import math
import os
from collections.abc import Sequence
from time import monotonic
from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain._files import PathLike
from ontrain.data.dataset import Dataset
from ontrain.data.readers.text.dialect import Dialect
from ontrain.data.readers.text.sequences import UNSCORED, Tokens, as_dataset
from ontrain.errors import DivergenceError, OptionError
from ontrain.model.adapting.lora import WithLora
from ontrain.model.export import export_bytes, format_for, write_file
from ontrain.model.model import Model
from ontrain.passes.attention import projections
from ontrain.tasks.fine_tuning.job import SLACK, Job, fit_quietly, learned_weights
from ontrain.tasks.fine_tuning.unfinished import Unfinished
from ontrain.tasks.language.examples import Examples, read_examples
from ontrain.tasks.language.models import Extent, Speaker, of_length
from ontrain.tasks.language.result import Adapted
from ontrain.training.fit.callbacks.base import Callback, Logs
from ontrain.training.losses import SparseCategoricalCrossentropy
from ontrain.training.optimizers import Adam
from ontrain.training.rate_schedules import CosineDecay
from ontrain.training.trainer import Trainer

LOSS = SparseCategoricalCrossentropy(ignore_class=UNSCORED)
_BATCH, _RATE, _WARM_UP = 4, 2e-3, 0.1
_SEEN, _MOST_EPOCHS = 600, 10  # examples, over all the epochs of a small set
_SAMPLES, _SAMPLE_TOKENS, _LEAD = 3, 24, 16  # the last is how much of a plain text is its prompt


def adapt(
    model: Model, extent: Extent, data: PathLike, job: Job, tokenizer: PathLike | None, length: int | None
) -> Adapted:
    if job.dtype is not None:
        raise OptionError("a language model is written in its own types, so leave out dtype")
    if model.network.has_other_inputs:
        raise OptionError("give fine_tune the model as it was loaded, and the length of a sequence as length=")
    format_for(model, job.output)
    dialect = Dialect.of(model.source.bundle, tokenizer)
    examples = read_examples(data, dialect, extent, length, job.seed)
    job.say(f"{len(examples.training):,} examples train and {len(examples.held_out):,} are held out")
    source = _with_adapters(of_length(model, extent, examples.length), job)
    prompts = sorted(examples.held_out, key=lambda each: len(each.prompt))[:_SAMPLES]
    began = monotonic()
    before = _answers(model, extent, dialect, prompts, job)
    training = _Training(source, examples, job)
    try:
        training.run(job.deadline - SLACK * (monotonic() - began))  # the written file takes as long to judge
    except KeyboardInterrupt:
        if training.write():
            job.say(f"wrote {os.fspath(job.output)}, the best so far. The same call carries on")
        raise
    written, best = training.finish(), training.best
    del training  # so that two plans never hold their memory at once
    perplexity, accuracy = measured(of_length(written, extent, examples.length), best.held_out, threads=job.threads)
    samples = [
        {"prompt": _text(dialect, _prompt(each)), "wanted": _wanted(dialect, each), "before": old, "after": new}
        for each, old, new in zip(prompts, before, _answers(written, extent, dialect, prompts, job), strict=True)
    ]
    return Adapted(
        output=os.fspath(job.output),
        perplexity=perplexity,
        source_perplexity=_perplexity(best.losses[0]),
        accuracy=accuracy,
        held_out=len(examples.held_out),
        epochs=list(map(_perplexity, best.losses[1:])),
        samples=samples,
        choices=job.choices,
        seconds=job.seconds,
    )


def _with_adapters(model: Model, job: Job) -> Model:
    if not model.network.adapters:
        model = model.with_lora(targets="attention" if projections(model.network.graph) else "all")
    rank = next(rewrite.rank for rewrite, *_ in model.lineage.applied if isinstance(rewrite, WithLora))
    layers = {name.partition("/")[0] for name in model.network.adapters}
    job.say(f"adapters of rank {rank} on {len(layers)} layers, over sequences of {model.inputs[0].shape[0]} tokens")
    return model


def _prompt(example: Tokens) -> list[int]:
    return example.ids[: max(min(_LEAD, len(example.ids) // 2), 1)].tolist() if example.is_document else example.prompt


def _text(dialect: Dialect, ids: Sequence[int]) -> str:
    return dialect.tokenizer.decode([number for number in ids if number not in dialect.stops])


def _wanted(dialect: Dialect, example: Tokens) -> str:
    first = len(_prompt(example))
    return _text(dialect, example.ids[first:][example.is_scored[first:].cumprod() > 0][:_SAMPLE_TOKENS].tolist())


def _answers(model: Model, extent: Extent, dialect: Dialect, examples: Sequence[Tokens], job: Job) -> list[str]:
    prompts = list(map(_prompt, examples))
    speaker = Speaker(model, extent, max(map(len, prompts)) + _SAMPLE_TOKENS, job.threads)
    job.say(speaker.check(examples[0].ids.tolist()))
    return [_text(dialect, speaker.greedy(prompt, _SAMPLE_TOKENS, dialect.stops)) for prompt in prompts]


def _trainer(model: Model, **options: Any) -> Trainer:
    return Trainer(model, loss=LOSS, metrics=["accuracy"], **{"batch_size": _BATCH, **options})


def measured(model: Model, data: Dataset, **options: Any) -> tuple[float, float]:
    """The perplexity, and how often the likeliest token is right."""
    figures = _figures(_trainer(model, trainable="none", **options), data)
    return _perplexity(figures["loss"]), figures["accuracy"]


def _figures(trainer: Trainer, data: Dataset) -> dict[str, float]:
    """Means over all the tokens that are scored, where `evaluate` alone would take each batch's."""
    counts = (data.y[:] != UNSCORED).sum(1)
    each = [trainer.evaluate(data.x[row : row + 1], data.y[row : row + 1]) for row in range(len(data))]
    return {name: float(np.average([own[name] for own in each], weights=counts)) for name in each[0]}


def _perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))


class _Best(Callback):
    """Keeps the adapters with the least held-out loss, which at first are none. It also stops at the deadline."""

    def __init__(self, held_out: Dataset) -> None:
        self.held_out, self.deadline = held_out, math.inf
        self.losses: list[float] = []
        self.weights: dict[str, np.ndarray] = {}

    def offer(self, trainer: Trainer) -> None:
        loss = _figures(trainer, self.held_out)["loss"]
        if self.losses and loss < min(self.losses):
            self.weights = learned_weights(trainer)
        self.losses.append(loss)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if monotonic() > self.deadline:
            self.stop_training()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.offer(self.trainer)  # type: ignore[arg-type]
        logs["val_perplexity"] = _perplexity(self.losses[-1])
        if min(self.losses[-2:]) > min(self.losses):
            self.stop_training()

    def get_state(self) -> dict[str, Any]:
        return {"losses": self.losses, **self.weights}

    def set_state(self, state: dict[str, Any]) -> None:
        self.losses, self.weights = list(state["losses"]), {name: state[name] for name in state if name != "losses"}


class _Training:
    def __init__(self, model: Model, examples: Examples, job: Job) -> None:
        self._model, self._job = model, job
        self._data, held_out = (as_dataset(part, examples.length) for part in (examples.training, examples.held_out))
        self._trainer = _trainer(model, seed=job.seed, threads=job.threads, optimizer=Adam(_RATE, global_clipnorm=1.0))
        self._unfinished = Unfinished(job.output, model, [self._data, held_out], job.seed)
        self._trainer.warmup()
        self.best, began = _Best(held_out), monotonic()
        self.best.offer(self._trainer)
        self._seconds_to_judge = monotonic() - began
        job.say(f"the source: held-out perplexity {_perplexity(self.best.losses[0]):.4g}")

    def run(self, deadline: float) -> None:
        job, whole = self._job, ceil_div(len(self._data), _BATCH)
        self.best.deadline = deadline - self._seconds_to_judge
        if steps := self._unfinished.planned():
            job.say(f"carrying on from {self._unfinished.checkpoint}")
        elif steps := self._steps_within(deadline, whole):
            self._unfinished.begin(steps)
        else:
            return job.say("there is no time left to train")
        epochs, warming = max(steps // whole, 1), round(_WARM_UP * steps)
        self._trainer.learning_rate = CosineDecay(_RATE, max(steps - warming, 1), warmup_steps=warming)
        job.say(f"training for {steps:,} steps of {_BATCH}: Adam at {_RATE:g}, with warm-up and cosine decay")
        options = {"checkpoint": self._unfinished.checkpoint, "checkpoint_every": 50, "resume": True}
        callbacks = [self.best, *(job.callbacks or ())]
        try:
            fit_quietly(
                self._trainer,
                self._data,
                epochs=epochs,
                steps_per_epoch=min(steps, whole),
                callbacks=callbacks,
                **options,
            )
        except DivergenceError as problem:
            job.say(f"training diverged: {problem}")
        except KeyboardInterrupt:
            self.best.offer(self._trainer)
            raise

    def _steps_within(self, deadline: float, whole: int) -> int:
        """So that the rate's decay ends in time. A step takes a sequence two and a half times as long as judging."""
        epochs = min(ceil_div(_SEEN, len(self._data)), _MOST_EPOCHS)
        step = self._seconds_to_judge * (2.5 * _BATCH / len(self.best.held_out) + 1 / whole)
        steps = int(min(max(deadline - monotonic() - self._seconds_to_judge, 0) / (SLACK * step), epochs * whole))
        return steps // whole * whole or steps

    def write(self, even_unchanged: bool = False) -> bytes | None:
        if not (self.best.weights or even_unchanged):
            return None
        data = export_bytes(self._model, self.best.weights, format=format_for(self._model, self._job.output))
        write_file(self._model, self._job.output, data)
        return data

    def finish(self) -> Model:
        """The model in the file that is written."""
        if not self.best.weights:
            self._job.say("training has not helped on the held-out examples, so the source is written as it is")
        data = self.write(even_unchanged=True)
        assert data is not None
        self._unfinished.remove()
        return self._model.reloaded(data)
