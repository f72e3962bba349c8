"""All the machine code that a job can need, found without its data. A device with no compiler must lack none."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ontrain.data.geometry import geometry_of
from ontrain.errors import Error
from ontrain.kernels.cropping import crop_variant
from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.machine.cores import LARGEST_POOL
from ontrain.kernels.target import HOST, Target
from ontrain.model.model import Model
from ontrain.model.probe import noting_variants
from ontrain.tasks.class_order import answering_trainer
from ontrain.tasks.layer_evidence import ChannelSampler, convolutions, layers_of
from ontrain.training.default_losses import FAMILIES, squash_of
from ontrain.training.exporting import warm_up_export
from ontrain.training.metrics import get_metric
from ontrain.training.settings import Settings
from ontrain.training.step.session import Session
from ontrain.training.trainer import Trainer

_USUAL_MOST_THREADS = 8  # of a device whose cores are not known


def for_training(trainer: Trainer, target: Target) -> list[Variant]:
    """To train and export as this trainer would, and to measure the model before and after."""
    engine = trainer.parts.engine
    settings, model = engine.settings, trainer.model
    written = model.reloaded(model.source.data) if model.network.new_head else model  # only a file rounds a new head
    measuring = replace(settings, model=written, trainable=(), quantization_aware=model.network.is_quantized)
    machines, variants = _machines(settings, target), []
    for kind in (settings, measuring):
        for machine in machines:
            variants += _variants(kind, machine)
        for other in _as_data_may_settle(kind):
            with contextlib.suppress(Error):  # it does not suit the output, so no data will lead to it
                variants += _variants(other, machines[-1])
    if engine.calibration is not None:
        with noting_variants(target) as exporting:
            warm_up_export(model, engine.for_export(), trainer.trainable)
        variants += exporting
    return variants


def for_reading(model: Model, target: Target) -> list[Variant]:
    """To crop pictures, and to ask the model for their range and for the order of its classes."""
    geometries = [geometry for port in model.inputs if (geometry := geometry_of(port.shape))]
    variants = [crop_variant(target)] if geometries else []

    def add(trainer: Trainer) -> None:
        settings = trainer.parts.engine.settings
        for machine in _machines(settings, target):
            variants.extend(_variants(settings, machine, only_predicts=True))

    with contextlib.suppress(Error):  # then the readers cannot ask it either
        if len(model.inputs) == 1 and geometries and (layers := convolutions(model, layers_of(model))):
            add(ChannelSampler(model, layers, geometries[0]).trainer)
    with contextlib.suppress(Error):
        if not model.labels:
            add(answering_trainer(model, model.outputs[0]))
    return variants


def _machines(settings: Settings, target: Target) -> list[dict[str, Any]]:
    """A session's options on each machine that `target` may be. One with fewer cores than `threads` uses its own."""
    if target.tuning == HOST:
        return [{}]
    most = min(settings.threads or _USUAL_MOST_THREADS, LARGEST_POOL)
    return [{"target": target, "threads": threads} for threads in range(1, most + 1)]


def _variants(settings: Settings, machine: dict[str, Any], only_predicts: bool = False) -> list[Variant]:
    return Session(settings.model, **settings.session_options() | machine).variants(only_predicts)


def _as_data_may_settle(settings: Settings) -> Iterator[Settings]:
    """The targets have a say in a loss that was left out, and data with classes brings accuracy."""
    others = []
    if "loss" in settings.left_out:
        undecided = [position for position in settings.losses if not squash_of(settings.model, position)]
        settled = (settings.with_losses({position: family}) for position in undecided for family in FAMILIES)
        others = [each for each in settled if each.losses != settings.losses]
    yield from others
    if "metrics" in settings.left_out:
        yield from (
            replace(each, metrics=(get_metric("accuracy"),)) for each in (settings, *others) if not each.metrics
        )
