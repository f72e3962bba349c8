"""A model trained by onert's rules, which its session and its command share."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import ontrain
from ontrain._files import PathLike
from ontrain.errors import Error, OptionError
from ontrain.onert._info import LossKind, Reduction, TrainInfo


class OutOfTurnError(Error, RuntimeError):
    """A call came before one that it depends on."""


class Training:
    """After a step, `losses` has each output's, and `scores` has the metrics that `prepare` was given."""

    def __init__(self, path: PathLike) -> None:
        from ontrain.onert._untying import untied

        self.model = untied(ontrain.load(path))
        recorded = self.model.source.training_defaults
        self.operators: Sequence[int] = recorded.trainable_ops if recorded else ()  # those that train
        self.losses: list[float] = []
        self.scores: list[float] = []
        self._trainer: ontrain.Trainer | None = None
        self._scales: list[float] = []

    @property
    def is_prepared(self) -> bool:
        return self._trainer is not None

    @property
    def trainer(self) -> ontrain.Trainer:
        if self._trainer is None:
            raise OutOfTurnError("call compile, or train_prepare, first")
        return self._trainer

    def prepare(
        self, info: TrainInfo, optimizer_settings: Mapping[str, Any] | None = None, metrics: Sequence[str] = ()
    ) -> None:
        from ontrain.training.selection import reachable_weights

        model = self.model
        reduction, is_squared = info.loss_info.reduction_type, info.loss_info.loss == LossKind.MEAN_SQUARED_ERROR
        loss = ontrain.MeanSquaredError if is_squared else ontrain.CategoricalCrossentropy
        # onert's sum is over samples alone, and Keras' over all but the last axis.
        averages_rows = is_squared and reduction == Reduction.SUM
        self._scales = [1 / math.prod(port.shape[:-1]) if averages_rows else 1.0 for port in model.outputs]
        operators, weights = set(self.operators), reachable_weights(model, range(len(model.outputs)))
        in_layers = [weight for weight in weights if weight.layer is not None]
        names = [weight.name for weight in in_layers if any(index in operators for index, _ in weight.uses)]
        trainer = ontrain.Trainer(
            model,
            loss=loss(reduction=reduction.name.lower()),
            loss_weights=self._scales,
            optimizer=ontrain.Adam(**optimizer_settings) if optimizer_settings else info.opt.name.lower(),
            learning_rate=info.learning_rate,
            batch_size=info.batch_size,
            metrics=metrics,
            trainable=names or "none",
            threads=_threads(),
            keep_zeros=False,
        )
        trainer.warmup()  # so that no step's time includes compiling
        self._trainer = trainer

    def step(self, inputs: Any, expecteds: Any, update: bool) -> None:
        trainer = self.trainer
        engine = trainer.parts.engine
        with engine.guard.lock:
            sums = engine.steps.sums
            sums[...] = 0
            if update:
                trainer.train_step(inputs, expecteds)
            else:
                engine.evaluate(trainer.parts.intake.layout.batch(inputs, expecteds))
            count, _, *totals = sums.tolist()
        self.losses = [scale * total / count for scale, total in zip(self._scales, totals, strict=False)]
        self.scores = [total / count for total in totals[len(self._scales) : len(engine.session.scores.names)]]

    def predict(self, inputs: Any) -> list[np.ndarray]:
        results = self.trainer.predict(inputs)
        return results if isinstance(results, list) else [results]

    def export(self, path: PathLike, with_settings: bool) -> None:
        from ontrain.training.exporting import write_trained

        trainer, training = self.trainer, None
        engine = trainer.parts.engine
        if with_settings:
            training = engine.settings.as_metadata(trainer.optimizer, trainer.learning_rate)
            training = dataclasses.replace(training, trainable_ops=tuple(self.operators))
        with engine.locked():  # onert writes Circle, whatever the file is called
            write_trained(self.model, path, engine.for_export(), engine.calibration, training=training, format="circle")


def _threads() -> int | None:
    given = os.environ.get("NUM_THREADS", "").strip()
    try:
        return max(int(given or 0), 0) or None  # onert's own default is -1
    except ValueError:
        raise OptionError(f"NUM_THREADS must be a whole number, not {given!r}") from None
