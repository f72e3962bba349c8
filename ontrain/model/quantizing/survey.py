"""One pass over the calibration samples, for all that an export has to know about the trained model."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ontrain.graph import Tensor
from ontrain.graph.quantization import range_of
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, Probe, computable, source_weights
from ontrain.model.quantizing.headroom import with_room
from ontrain.model.quantizing.layer_inputs import LayerInputs
from ontrain.model.storing.feedback import Moments
from ontrain.model.storing.ranges import Span, movable_tensors
from ontrain.passes.dependence import ahead_of_layers, downstream

_CELLS_FOR_SPREAD = 1 << 14  # of each tensor, from each group of samples
_FEWEST_ROWS = 8  # that can show a change of scale
_SHRUNK, _GROWN = 0.5, 1.25  # gains between these are no change of scale
_UNSEEN = 4  # a range that rests on n samples alone is widened by this over n
_WELL_FILLED = 0.75  # of a range, by samples that stand for all that the source answered
_MOST_ROOM = 8  # a range grows with its tensor up to this many times the measured width


class _Statistics:
    """One tensor's values under the trained weights, beside those under the source's."""

    def __init__(self, tensor: Tensor) -> None:
        assert tensor.quantization is not None
        self._old, self._scale = range_of(tensor), float(tensor.quantization.scale[0])
        self._ends = np.zeros((2, 2))  # trained and source; lowest and highest
        self._cells = self._rows = 0
        self._clipped = 0.0  # the squared error that the old range would cause
        self._sums: np.ndarray | float = 0.0  # by channel: of each, of their squares, and of their product

    def add(self, trained: np.ndarray, source: np.ndarray | None) -> None:
        low, high = self._extend(0, trained)
        self._cells += trained.size
        for end, is_passed, beyond in ((0, low < self._old[0], np.less), (1, high > self._old[1], np.greater)):
            if is_passed:
                outside = trained[beyond(trained, self._old[end])].astype(np.float64)
                self._clipped += float(np.square(outside - self._old[end]).sum())
        if source is not None:
            self._extend(1, source)
            channels = trained.shape[-1] if trained.ndim > 1 else 1
            stride = max(min(trained.size // _CELLS_FOR_SPREAD, trained.size // channels // _FEWEST_ROWS), 1) | 1
            new, old = (each.reshape(-1, channels)[::stride].astype(np.float64) for each in (trained, source))
            self._rows += len(new)
            self._sums = self._sums + np.array([each.sum(0) for each in (new, old, new * new, old * old, new * old)])

    def _extend(self, which: int, values: np.ndarray) -> np.ndarray:
        ends = self._ends[which]
        ends[:] = np.minimum(ends[0], values.min()), np.maximum(ends[1], values.max())
        return ends

    def _gain(self) -> float:
        """The factor by which training has changed the scale. Both the extremes and the spread must show it."""
        widths = self._ends[:, 1] - self._ends[:, 0]
        if self._rows < _FEWEST_ROWS or not (np.isfinite(widths).all() and widths.all()):
            return 1.0
        new, old, *products = np.asarray(self._sums) / self._rows
        pairs = zip(products, (new * new, old * old, new * old), strict=True)
        new_variance, old_variance, shared = (float((product - means).sum()) for product, means in pairs)
        if old_variance <= 1e-10 * products[1].sum() or new_variance <= 0:
            return 1.0
        least, most = sorted((float(widths[0] / widths[1]), math.sqrt(new_variance / old_variance)))
        if most < _SHRUNK:
            return most
        # Values that have nothing to do with the source's say nothing about the room that they need.
        if least > _GROWN and shared**2 > new_variance * old_variance / 2:
            return max(min(least, _MOST_ROOM * widths[0] / (self._old[1] - self._old[0])), 1.0)
        return 1.0

    def span(self) -> Span:
        low, high = self._ends[0].tolist()
        return Span(low, high, self._gain())

    def shows_little(self) -> bool:
        """Whether the samples leave much of the old range unused, under either set of weights."""
        return bool(np.diff(self._ends).min() < _WELL_FILLED * (self._old[1] - self._old[0]))

    def is_worth_clipping(self) -> bool:
        """A wider range makes every step coarser, which a few outliers are not worth."""
        (low, high), (old_low, old_high) = self._ends[0].tolist(), self._old
        widening = (max(high, old_high) - min(low, old_low)) / (old_high - old_low)
        coarsening = self._cells * (widening * widening - 1) * self._scale**2 / 12  # a uniform error's variance
        return 0 < self._clipped <= coarsening < math.inf


class Survey(NamedTuple):
    spans: dict[int, Span]  # what each quantized tensor must hold
    outliers: set[int]  # tensors between layers that are better off clipping than with such a range
    roomy: dict[int, Span]  # wider spans, where ordinary inputs that the samples lack would otherwise be clipped
    moments: dict[str, Moments]  # the inputs of each rounded kernel that has changed


def survey(
    model: Model,
    weights: Mapping[str, np.ndarray],
    changed: Collection[str],
    fresh: set[int],
    samples: Invocations,
) -> Survey:
    """`model` is not cut, and `weights` has all of its weights. The old ranges of the `fresh` tensors mean nothing."""
    file, real, at_hand = model.network.stored, model.network.graph, computable(model.network.graph)
    moved = [weight for weight in model.network.weights if weight.name in changed]
    coded = [weight for weight in moved if file.tensors[weight.tensor].dtype != "float32"]
    layers = LayerInputs(real, coded, at_hand, len(samples))
    statistics = {number: _Statistics(file.tensors[number]) for number in movable_tensors(file) if number in at_hand}
    compared = sorted((downstream(file, moved) - fresh).intersection(statistics))
    if not (wanted := [*statistics, *layers.tensors]):
        return Survey({}, set(), {}, {})
    trained = Probe(real, wanted, weights)
    source = Probe(real, compared, source_weights(model.network)) if compared else None
    # The extremes of a tensor that no layer follows are answers, such as the one place where an object is.
    inner = ahead_of_layers(file) - fresh
    with np.errstate(over="ignore", invalid="ignore"):  # a range that is not finite is refused by name
        for inputs in samples.in_groups(trained.invocations_at_once):
            new, old = trained(inputs), source(inputs) if source else {}
            layers.add(new)
            for number, each in statistics.items():
                each.add(new[number], old.get(number))
        spans = {number: each.span() for number, each in statistics.items()}
        outliers = {
            n for n in inner.intersection(statistics) if spans[n].gain == 1 and statistics[n].is_worth_clipping()
        }
        unsure = {number: spans[number] for number in compared if statistics[number].shows_little()}
        roomy = with_room(file, unsure, trained, source, samples) if source else {}
    room = 1 + _UNSEEN / samples.count
    spans.update({n: Span(room * spans[n].low, room * spans[n].high, gain=0) for n in fresh.intersection(spans)})
    return Survey(spans, outliers, roomy, {name: each for name, each in layers.moments.items() if each.is_finite})
