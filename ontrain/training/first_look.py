"""What a trainer takes from its data before any step: the conventions, and the losses that were left out."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.data.arrays import Arrays, Layout, read
from ontrain.data.batches import Batch, Samples, Stream
from ontrain.data.classes import class_count
from ontrain.data.described import conventions_on
from ontrain.data.lazy import selected
from ontrain.data.values import widened
from ontrain.formats.conventions import Conventions
from ontrain.training import rebuilding
from ontrain.training.default_losses import family_for
from ontrain.training.evaluation import open_data
from ontrain.training.state import flatten
from ontrain.training.step.session import Session

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_MOST_SAMPLES = 256
_MOST_CELLS = 1 << 22


def conventions_of(trainer: Trainer, x: Any, y: Any) -> Conventions:
    """Those that the readers have put on any of these arrays, or lists or dicts of arrays."""
    found = functools.reduce(Conventions.updated, conventions_on(x, y), Conventions())
    output, *others = trainer._layout.outputs
    fits = found.labels is not None and not others and len(found.labels) == class_count(output)
    return dataclasses.replace(found, input_range=trainer._pixels.range_of(x), labels=found.labels if fits else None)


def open_settled(
    trainer: Trainer, x: Any, y: Any, sample_weight: Any, is_for_training: bool, class_weight: Any = None
) -> Samples | Stream:
    """The data, once its targets have settled the default losses. Only training settles them for good."""
    model, settings, is_settled = trainer.model, trainer._settings, trainer._are_losses_settled
    any_values = Layout(model.inputs, model.outputs, dict.fromkeys(settings.losses, "values"))
    any_values.adapt = trainer._pixels
    data = open_data(
        (trainer._layout if is_settled else any_values).taking_voids_of(class_weight)[0], x, y, sample_weight
    )
    if isinstance(data, Stream) and is_for_training:
        data.notice = trainer._note_conventions
    if is_settled:
        return data
    families = _families(trainer, data)
    with trainer._guard.soon():
        _use_losses(trainer, families)
        trainer._are_losses_settled = is_for_training
    layout, _ = trainer._layout.taking_voids_of(class_weight)
    if isinstance(data, Samples):
        return open_data(layout, x, y, sample_weight)
    data.layout = layout
    return data


def _use_losses(trainer: Trainer, families: Mapping[int, str]) -> None:
    """Go on, from the same state, with these kinds of loss in the place of the defaults."""
    settings, old = trainer._settings.with_losses(families), trainer._session
    session, calibration = rebuilding.parts_for(trainer, settings)
    if session is old:
        return
    for view, array in zip(_all_state(session), _all_state(old), strict=True):
        view[...] = array
    session.step = old.step
    if calibration is not None and trainer._calibration is not None:
        calibration.inherit(trainer._calibration)
    rebuilding.take_over(trainer, settings, session, calibration)


def _all_state(session: Session) -> list[np.ndarray]:
    return [*session.weight_views.values(), *flatten(session.state_views).values(), *session.extra_state.values()]


def _families(trainer: Trainer, data: Samples | Stream) -> dict[int, str]:
    """The kind of loss for each output, by evenly spaced rows or a stream's first batch."""
    source = data if isinstance(data, Samples) else next(data.preview(1), None)
    if source is None:
        return {}
    model, total, multiple = trainer.model, len(source.inputs[0]), trainer._session.unit
    cells = sum(math.prod(port.shape) for port in model.outputs)
    count = max(min(total, _MOST_SAMPLES, _MOST_CELLS // max(cells, 1)) // multiple, 1) * multiple
    rows = np.linspace(0, total - 1, count).round().astype(np.int64)

    @functools.cache
    def answers() -> Arrays:
        results = trainer.predict([selected(array, rows) for array in source.inputs])
        return results if isinstance(results, list) else [results]

    return {at: family_for(model, at, _targets(source, at, rows), answers) for at in range(len(source.targets))}


def _targets(source: Samples | Batch, position: int, rows: np.ndarray) -> np.ndarray:
    """These rows, with 0 for a void label, which a weight of 0 marks and which must have no say."""
    targets = read(source.targets[position], rows)
    if not source.weights or source.weights[position] is None:
        return targets
    weights = read(source.weights[position], rows)
    counts = widened(np.asarray(weights.any(tuple(range(targets.ndim, weights.ndim)))), targets.ndim)
    return np.where(counts | ((targets >= 0) & (targets <= 1)), targets, 0)
