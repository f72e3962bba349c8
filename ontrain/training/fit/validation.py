"""Dividing what `fit` was given into the samples that are trained on and those that validate."""

from typing import Any

from ontrain.data.batching.class_weights import ClassWeights
from ontrain.data.batching.layout import Layout
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.split import split
from ontrain.data.batching.streams import Stream
from ontrain.data.described import check_agreement
from ontrain.errors import DataError, OptionError
from ontrain.formats.conventions import Conventions
from ontrain.training.fit.arguments import FitArguments
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.intake import Intake, open_samples


def training_and_validation(
    engine: Engine, intake: Intake, samples: Samples | Stream, arguments: FitArguments
) -> tuple[Samples | Stream, Samples | Stream | None]:
    """Call this once any checkpoint is loaded, since that brings the seed and may settle the losses."""
    model, conventions = engine.settings.model, intake.conventions.current
    held_out, share = arguments.validation_data, arguments.validation_split
    samples.layout, class_weight = intake.layout.taking_voids_of(arguments.class_weight)
    if held_out is not None and share:
        raise OptionError("give validation_split or validation_data, not both")
    if held_out is None and arguments.validation_steps and not share:
        raise OptionError("validation_steps needs validation_split or validation_data")
    validation = None if held_out is None else _open_validation(samples.layout, held_out, conventions)
    if share:
        if isinstance(samples, Stream):
            raise OptionError("validation_split needs arrays; with a stream, give validation_data")
        samples, validation = split(samples, share, engine.seed, model.network.samples_per_invocation)
    if class_weight is not None:
        samples.reweigh = ClassWeights(class_weight, samples, conventions.labels or model.labels)
    _check(samples, "training", "steps_per_epoch", arguments, engine.session.unit)
    _check(validation, "validation", "validation_steps", arguments, engine.session.unit)
    return samples, validation


def _open_validation(layout: Layout, held_out: Any, conventions: Conventions) -> Samples | Stream:
    # A list is a stream if all its items are pairs or triples, and otherwise means what a tuple does.
    is_arrays = isinstance(held_out, tuple) or (isinstance(held_out, list) and not all(map(_is_batch, held_out)))
    if hasattr(held_out, "shape") or (is_arrays and len(held_out) not in (2, 3)):
        raise OptionError("validation_data is (x, y), (x, y, sample_weight), or a stream of batches")
    sides = held_out if is_arrays else (held_out, None)
    try:
        check_agreement(conventions, *sides[:2])
        return open_samples(layout, *sides)
    except DataError as problem:
        raise DataError(f"validation_data: {problem}") from None


def _is_batch(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) in (2, 3)


def _check(samples: Samples | Stream | None, purpose: str, steps: str, arguments: FitArguments, unit: int) -> None:
    """Refuse now what would fail only at the end of an epoch."""
    is_one_shot = isinstance(samples, Stream) and samples.is_one_shot
    if is_one_shot and getattr(arguments, steps) is None and arguments.epochs > 1:
        raise OptionError(
            f"an iterator can be read only once, and there are {arguments.epochs} epochs: pass a function that "
            f"returns a new one, or give {steps} if it is endless"
        )
    if isinstance(samples, Samples) and (len(samples) % unit or arguments.batch_size % unit):
        raise DataError(
            f"the file has a fixed batch of {unit} whose samples it may mix, so the batch size "
            f"({arguments.batch_size}) and the number of {purpose} samples ({len(samples)}) must be "
            f"multiples of {unit}"
        )
