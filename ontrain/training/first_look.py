"""What a trainer takes from its data before any step: the conventions, and the losses that were left out."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.data.arrays import Arrays, Layout, read
from ontrain.data.batches import Samples, Stream
from ontrain.data.lazy import selected
from ontrain.formats.conventions import Conventions
from ontrain.training.calibration import Calibration
from ontrain.training.default_losses import family_for
from ontrain.training.evaluation import open_data
from ontrain.training.session import Session
from ontrain.training.state import flatten

if TYPE_CHECKING:
    from ontrain.training.trainer import Trainer

_MOST_SAMPLES = 256
_MOST_CELLS = 1 << 22


def conventions_of(*sides: Any) -> Conventions:
    """Those that the readers have put on any of these arrays, or lists or dicts of arrays."""
    found = Conventions()
    for side in sides:
        for array in side.values() if isinstance(side, Mapping) else side if type(side) in (list, tuple) else [side]:
            if isinstance(own := getattr(array, "conventions", None), Conventions):
                found = found.updated(own)
    return found


def open_settled(trainer: Trainer, x: Any, y: Any, sample_weight: Any, is_for_training: bool) -> Samples | Stream:
    """The data, once its targets have settled the default losses. Only training settles them for good."""
    model, settings, is_settled = trainer.model, trainer._settings, trainer._are_losses_settled
    any_values = Layout(model.inputs, model.outputs, dict.fromkeys(settings.losses, "values"))
    data = open_data(trainer._layout if is_settled else any_values, x, y, sample_weight)
    if isinstance(data, Stream) and is_for_training:
        data.notice = trainer._note_conventions
    if is_settled:
        return data
    families = _families(trainer, data)
    with trainer._guard.soon():
        use_losses(trainer, families)
        trainer._are_losses_settled = is_for_training
    if isinstance(data, Samples):
        return open_data(trainer._layout, x, y, sample_weight)
    data.layout = trainer._layout
    return data


def use_losses(trainer: Trainer, families: Mapping[int, str]) -> None:
    """Go on, from the same state, with these kinds of loss in the place of the defaults."""
    settings, old = trainer._settings.with_losses(families), trainer._session
    if settings.losses != trainer._settings.losses:
        changes = {name: settings.session_options()[name] for name in ("losses", "metrics")}
        new = Session(trainer.model, **trainer._session_options | changes | {"optimizer": old.optimizer})
        for view, array in zip(_all_state(new), _all_state(old), strict=True):
            view[...] = array
        new.step = old.step
        if (calibration := trainer._calibration) is not None:
            trainer._calibration = Calibration(trainer.model, new, trainer.batch_size).taken_up(*calibration.saved())
        trainer._settings, trainer._session = settings, new
        trainer._connect()
    trainer._are_losses_settled = True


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

    return {at: family_for(model, at, read(array, rows), answers) for at, array in enumerate(source.targets)}
