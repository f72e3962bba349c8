"""The two stages of training: the head alone, and then every layer."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain._startup import frozen
from ontrain.tasks.fine_tuning.parts import Parts
from ontrain.tasks.fine_tuning.task import Task
from ontrain.training.optimizers import Adam
from ontrain.training.rate_schedules import CosineDecay
from ontrain.training.selection import select
from ontrain.training.trainer import Trainer

_SCORE_STEP = 0.5  # the most that one of Adam's steps on the head moves a score
_ADAPTER_RATE = 1e-3
_WARM_UP = 0.1
_AVERAGED = 0.1  # the share of the steps that the average remembers


@frozen
class Stage:
    """What a stage gives to `Trainer` and to `fit`."""

    name: str
    epochs: int
    batch_size: int
    rate: float
    trainable: Any
    layer_rates: dict[str, float] | None = None
    is_averaged: bool = False
    quantization_aware: bool = False
    clipnorm: float | None = None

    def trainer(self, task: Task, samples: int, seed: int, threads: int | None) -> Trainer:
        steps = self.epochs * ceil_div(samples, self.batch_size)
        warming = round(_WARM_UP * steps)
        averaging = {"use_ema": True, "ema_momentum": 1 - 1 / max(_AVERAGED * steps, 1)} if self.is_averaged else {}
        rate = CosineDecay(self.rate, max(steps - warming, 1), warmup_steps=warming)
        return Trainer(
            task.model,
            loss=task.loss(self.is_averaged),
            optimizer=Adam(rate, global_clipnorm=self.clipnorm, **averaging),  # type: ignore[arg-type]
            batch_size=self.batch_size,
            trainable=self.trainable,
            layer_rates=self.layer_rates,
            quantization_aware=self.quantization_aware,
            seed=seed,
            threads=threads,
        )

    def __str__(self) -> str:
        choices = [f"{self.epochs} epochs in batches of {self.batch_size}"]
        choices += [f"Adam at {self.rate:.2g} with warm-up and cosine decay"]
        if self.layer_rates:
            choices += [f"the layers at {min(self.layer_rates.values()):.2g} to 1 times that"]
        choices += [f"gradients clipped to {self.clipnorm}"] * bool(self.clipnorm)
        choices += ["averaged weights"] * self.is_averaged + ["quantization-aware"] * self.quantization_aware
        return f"{self.name}: {', '.join(choices)}"


def head_stage(task: Task, parts: Parts) -> Stage:
    """Adam moves each weight by about the rate, and so a score by the rate times the sum of the features."""
    unit = float(np.asarray(parts.training.y[:]).std()) if task.is_regression else 1.0
    return Stage(
        "the head",
        task.head_epochs(len(parts.training)),
        task.batch_size,
        _SCORE_STEP * (unit or 1) / (parts.feature_sum + 1),
        parts.head,
    )


def deep_stage(task: Task, parts: Parts, weights: Mapping[str, np.ndarray], rounds: bool) -> Stage | None:
    """None if there is only the head.

    A converter folds batch norm into the kernels, which leaves their sizes far apart, so each layer's rate goes by
    the size of its own weights. A wide layer gets less: Adam's steps add up in a sum, where the weights partly cancel.
    The rate also falls towards the input, whose features are the most general.
    """
    pace = task.pace
    if adapters := task.model.network.adapters:
        head = dict.fromkeys(parts.head, head_stage(task, parts).rate / 10)
        return _at_rates("adapters", task, parts, dict.fromkeys(adapters, _ADAPTER_RATE) | head, rounds)
    names = set(select(task.model, range(len(task.model.outputs)), "layers")) - set(task.frozen)
    layers = [own for layer in task.model.layers if (own := [name for name in layer.weights if name in names])]
    if len(layers) < 2:
        return None
    rates: dict[str, float] = {}
    for own, share in zip(layers, np.geomspace(pace.first_layer, 1, len(layers)), strict=True):
        kernel = max((weights[name] for name in own), key=np.size)
        size = float(np.abs(kernel).mean()) * min(math.sqrt(pace.narrow / _fan_in(kernel)), 1)
        for name in own:
            factor = pace.head if name in parts.head else pace.bias if weights[name].ndim == 1 else 1
            rates[name] = pace.rate * share * size * factor
    return _at_rates("all layers", task, parts, rates, rounds)


def _at_rates(name: str, task: Task, parts: Parts, rates: dict[str, float], rounds: bool) -> Stage:
    top = max(rates.values()) or 1.0
    shares = {weight: float(rate / top) for weight, rate in rates.items()}
    epochs, batch = task.deep_epochs(len(parts.training)), task.deep_batch_size(len(parts.training))
    return Stage(name, epochs, batch, top, list(rates), shares, True, rounds, task.pace.clipnorm)


def _fan_in(kernel: np.ndarray) -> float:
    """The terms of one result. A depthwise kernel has its results on the last axis, and any other on the first."""
    return kernel.size / kernel.shape[-1 if kernel.ndim == 4 and len(kernel) == 1 else 0]
