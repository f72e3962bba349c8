"""The training and validation parts of the data that `fit` is given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ontrain.data.arrays import Layout
from ontrain.data.batches import Samples, Stream
from ontrain.data.described import check_agreement
from ontrain.data.split import ClassWeights, split
from ontrain.errors import DataError, OptionError
from ontrain.formats.conventions import Conventions
from ontrain.training.evaluation import open_data
from ontrain.training.fit.fit_options import FitOptions

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

Data = Samples | Stream


def parts_of(
    trainer: Trainer, data: Data, held_out: Any, class_weight: Any, options: FitOptions
) -> tuple[Data, Data | None]:
    """Call this once any checkpoint is loaded, since that brings the seed and may settle the losses."""
    data.layout, class_weight = trainer._layout.taking_voids_of(class_weight)
    if held_out is not None and options.validation_split:
        raise OptionError("give validation_split or validation_data, not both")
    if held_out is None and options.validation_steps and not options.validation_split:
        raise OptionError("validation_steps needs validation_split or validation_data")
    validation = None if held_out is None else _open_validation(data.layout, held_out, trainer._conventions)
    if options.validation_split:
        if isinstance(data, Stream):
            raise OptionError("validation_split needs arrays; with a stream, give validation_data")
        data, validation = split(
            data, options.validation_split, trainer._seed, trainer.model.network.samples_per_invocation
        )
    if class_weight is not None:
        data.reweigh = ClassWeights(class_weight, data, trainer._conventions.labels or trainer.model.labels)
    _check(data, "training", "steps_per_epoch", options, trainer._session.unit)
    _check(validation, "validation", "validation_steps", options, trainer._session.unit)
    return data, validation


def _open_validation(layout: Layout, given: Any, conventions: Conventions) -> Data:
    # A list is a stream if all its items are pairs or triples, and otherwise means what a tuple does.
    is_arrays = isinstance(given, tuple) or (isinstance(given, list) and not all(map(_is_batch, given)))
    if hasattr(given, "shape") or (is_arrays and len(given) not in (2, 3)):
        raise OptionError("validation_data is (x, y), (x, y, sample_weight), or a stream of batches")
    arguments = given if is_arrays else (given, None)
    try:
        check_agreement(conventions, *arguments[:2])
        return open_data(layout, *arguments)
    except DataError as problem:
        raise DataError(f"validation_data: {problem}") from None


def _is_batch(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) in (2, 3)


def _check(part: Data | None, purpose: str, steps: str, options: FitOptions, unit: int) -> None:
    """Refuse now what would fail only at the end of an epoch."""
    if isinstance(part, Stream) and part.is_one_shot and getattr(options, steps) is None and options.epochs > 1:
        raise OptionError(
            f"an iterator can be read only once, and there are {options.epochs} epochs: pass a function that "
            f"returns a new one, or give {steps} if it is endless"
        )
    if isinstance(part, Samples) and (len(part) % unit or options.batch_size % unit):
        raise DataError(
            f"the file has a fixed batch of {unit} whose samples it may mix, so the batch size ({options.batch_size}) "
            f"and the number of {purpose} samples ({len(part)}) must be multiples of {unit}"
        )
