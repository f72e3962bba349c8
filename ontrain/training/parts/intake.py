"""From what the caller gave to samples. On the way, the first targets settle any loss that was left out."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ontrain.data.arrays import Arrays, is_array, read
from ontrain.data.batching.batches import Batch
from ontrain.data.batching.layout import Layout
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream, is_iterable
from ontrain.data.batching.trained_conventions import TrainedConventions
from ontrain.data.lazy import selected
from ontrain.data.targets import Targets
from ontrain.data.values import widened
from ontrain.errors import DataError
from ontrain.training.default_losses import family_for
from ontrain.training.parts.engine import Engine
from ontrain.training.parts.evaluation import predict

# Of those that are looked at to choose a loss.
_MOST_SAMPLES = 256
_MOST_CELLS = 1 << 22


class Intake:
    """The one way in for a trainer's data."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._settings = engine, (settings := engine.settings)
        self.conventions = TrainedConventions(settings.model, [settings.model.outputs[at] for at in settings.losses])
        # Pictures show their range by their values, unless they are flat.
        self.looks_at_values = self.conventions.pixels.has_pictures and any(
            len(port.shape) > 1 for port in settings.model.inputs
        )
        self.are_losses_settled = "loss" not in settings.left_out
        self._layout = settings.layout(self.conventions.pixels)

    @property
    def layout(self) -> Layout:
        """That of the engine's present losses."""
        if (settings := self._engine.settings) is not self._settings:
            self._layout, self._settings = settings.layout(self.conventions.pixels), settings
        return self._layout

    def samples(
        self, x: Any, y: Any, sample_weight: Any = None, class_weight: Any = None, *, for_training: bool
    ) -> Samples | Stream:
        """Only samples `for_training` settle the losses for good. Of `class_weight`, only its void labels count."""
        is_settled, conventions = self.are_losses_settled, self.conventions if for_training else None
        layout, _ = (self.layout if is_settled else self._layout_for_any_loss()).taking_voids_of(class_weight)
        samples = open_samples(layout, x, y, sample_weight, conventions)
        if is_settled:
            return samples
        families = _loss_families(self._engine, samples)
        with self._engine.guard.soon():
            self._engine.change_losses(families)
            self.are_losses_settled = for_training
        layout, _ = self.layout.taking_voids_of(class_weight)
        if isinstance(samples, Samples):
            return open_samples(layout, x, y, sample_weight)
        samples.layout = layout  # a stream cannot be opened twice
        return samples

    def samples_without_targets(self, x: Any) -> Samples:
        layout = self.layout
        return Samples(layout, layout.arrange_inputs(x))

    def batch(self, x: Any, y: Any, sample_weight: Any) -> Batch:
        """All these samples, to be trained on at once."""
        if not self.are_losses_settled and y is not None:
            self.samples(x, y, sample_weight, for_training=True)
        if type(x) is not np.ndarray or type(y) is not np.ndarray:
            self.conventions.note(x, y)
        return self.layout.batch(x, y, sample_weight)

    def _layout_for_any_loss(self) -> Layout:
        model = self._settings.model
        expected = {position: Targets(model.outputs[position]) for position in self._settings.losses}
        return Layout(model.inputs, model.outputs, expected, pixels=self.conventions.pixels)


def open_samples(
    layout: Layout, x: Any, y: Any, sample_weight: Any = None, conventions: TrainedConventions | None = None
) -> Samples | Stream:
    """Arrays, checked once if they are in memory; or, with no `y`, a stream, whose batches `conventions` note."""
    if isinstance(x, str | bytes) or hasattr(x, "__fspath__"):
        raise DataError(f"expected arrays or a stream of batches, not {type(x).__name__}; load a file's data first")
    are_arrays = is_array(x) or isinstance(x, Mapping) or (isinstance(x, list | tuple) and all(map(is_array, x)))
    if y is None and are_arrays and isinstance(x, tuple) and len(x) == len(layout.inputs) + 1 and not layout.is_joint:
        raise DataError("x and y are two arguments, not one tuple")
    if y is not None or are_arrays:
        if isinstance(x, Iterator):
            raise DataError("a stream gives its own targets: yield (x, y) batches, and pass no y")
        return Samples(layout, *layout.arrange(x, y, sample_weight))
    if sample_weight is not None:
        raise DataError("a stream gives its own weights: yield (x, y, sample_weight) batches")
    if not is_iterable(x) and not callable(x):
        raise DataError(f"expected arrays or a stream of (x, y) batches, not {type(x).__name__}")
    return Stream(layout, x, conventions)


def _loss_families(engine: Engine, samples: Samples | Stream) -> dict[int, str]:
    """The kind of loss for each output, by evenly spaced rows or a stream's first batch."""
    seen = samples if isinstance(samples, Samples) else next(samples.preview(1), None)
    if seen is None:
        return {}
    model, total, multiple = engine.settings.model, len(seen.inputs[0]), engine.session.unit
    cells = sum(math.prod(port.shape) for port in model.outputs)
    count = max(min(total, _MOST_SAMPLES, _MOST_CELLS // max(cells, 1)) // multiple, 1) * multiple
    rows = np.linspace(0, total - 1, count).round().astype(np.int64)

    @functools.cache
    def answers() -> Arrays:
        return predict(engine, Samples(samples.layout, [selected(array, rows) for array in seen.inputs]))

    return {at: family_for(model, at, _targets(seen, at, rows), answers) for at in range(len(seen.targets))}


def _targets(samples: Samples | Batch, position: int, rows: np.ndarray) -> np.ndarray:
    """These rows, with 0 for a void label, which a weight of 0 marks and which must have no say."""
    targets = read(samples.targets[position], rows)
    if not samples.weights or samples.weights[position] is None:
        return targets
    weights = read(samples.weights[position], rows)
    counts = widened(np.asarray(weights.any(tuple(range(targets.ndim, weights.ndim)))), targets.ndim)
    return np.where(counts | ((targets >= 0) & (targets <= 1)), targets, 0)
