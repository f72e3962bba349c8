"""The terms of a run: what it was made with, as a checkpoint records it. Resuming compares them."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.data.arrays import read
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.passes.dependence import random_results
from ontrain.training.default_losses import usual_loss
from ontrain.training.fit.arguments import FitArguments
from ontrain.training.fit.checkpoints.digests import checksum, digest
from ontrain.training.losses import Loss
from ontrain.training.settings import Settings

_TARGETS_SUMMED = 16


def terms_of(
    settings: Settings,
    training: Samples | Stream,
    validation: Samples | Stream | None,
    arguments: FitArguments,
    figures: Sequence[str],
    required_options: Sequence[str],
) -> dict[str, Any]:
    weights, class_weight = getattr(training, "weights", None), arguments.class_weight
    stated = _stated(settings, arguments, class_weight=class_weight, sample_weight=weights, validation=validation)
    return _of_the_data(training, validation, arguments) | {
        "figures": figures,
        "stated": [*stated, *required_options],
        "objective": _objective(settings, class_weight),
    }


def _of_the_data(
    training: Samples | Stream, validation: Samples | Stream | None, arguments: FitArguments
) -> dict[str, Any]:
    terms: dict[str, Any] = {"steps_per_epoch": arguments.steps_per_epoch}
    if isinstance(training, Stream):
        return terms | {"samples": "a stream"}
    # These few targets are all that format 1 has, and all that is read of lazy ones when there is no checkpoint.
    rows, targets = training.rows[:: max(len(training) // _TARGETS_SUMMED, 1)], 0
    for array in training.targets:
        targets = checksum(read(array, rows), targets) if np.dtype(array.dtype).kind in "biuf" else targets
    sides = {"inputs": training.inputs, "targets": training.targets, "sample weights": training.weights or ()}
    if isinstance(validation, Samples) and not arguments.validation_split:  # the best epoch so far was chosen by it
        sides["validation data"] = [*validation.inputs, *validation.targets]
    return terms | {
        "samples": len(training),
        "batch_size": arguments.batch_size,
        "shuffle": arguments.shuffle,
        "validation_split": arguments.validation_split,
        "targets": f"{targets:08x}",
        "digests": {
            f"{side} {number}": found
            for side, arrays in sides.items()
            for number, array in enumerate(arrays)
            if (found := digest(array, reads_lazy=arguments.checkpoint is not None or arguments.resume))
        },
    }


def _objective(settings: Settings, class_weight: Any) -> str:
    """A checksum of what the run minimizes."""
    built_in = [loss for loss in settings.losses.values() if isinstance(loss, Loss)]
    weights = sorted(map(str, class_weight.items())) if isinstance(class_weight, Mapping) else class_weight
    return f"{zlib.crc32(repr((built_in, settings.loss_weights, weights)).encode()):08x}"


def _stated(settings: Settings, arguments: FitArguments, **others: Any) -> list[str]:
    """The names of the settings that shape a run and are not at their defaults; each of `others` is, if it is None."""
    names = [name for name, value in others.items() if value is not None]
    names += ["shuffle=False"] * (not arguments.shuffle) + ["steps_per_epoch"] * bool(arguments.steps_per_epoch)
    names += ["keep_zeros=False"] * (not settings.keep_zeros) + ["layer_rates"] * bool(settings.layer_rates)
    names += ["mixup"] * bool(arguments.mixup) + ["dropout"] * bool(random_results(settings.model.network.graph))
    names += ["loss_weights"] * any(weight != 1 for weight in settings.loss_weights.values())
    for position, loss in settings.losses.items():
        if "loss" not in settings.left_out and loss != (usual := usual_loss(settings.model, position)):
            names += [] if isinstance(loss, type(usual)) else ["loss"]
            names += changed_fields(loss) if isinstance(loss, Loss) else []
    return sorted(set(names))


def changed_fields(spec: Any) -> list[str]:
    """Those fields of a loss or an optimizer that are not at their defaults."""
    return [field.name for field in dataclasses.fields(spec) if getattr(spec, field.name) != field.default]
