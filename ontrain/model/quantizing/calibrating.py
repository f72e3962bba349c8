"""One pass of samples through a float model, for the ranges of its tensors and the inputs of its kernels."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.graph import Weight
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, Probe, computable, source_weights
from ontrain.model.quantizing.layer_inputs import LayerInputs
from ontrain.model.storing.feedback import Moments

_CELLS_KEPT = 1 << 16  # of each tensor
_SHARES = np.geomspace(1, 0.2, 24)  # of an extreme, at which a range may end


class Values(NamedTuple):
    """What a tensor held."""

    low: float
    high: float
    drawn: np.ndarray  # some of its cells


class Calibration(NamedTuple):
    values: dict[int, Values]
    moments: dict[str, Moments]


def calibrate(model: Model, tensors: Iterable[int], kernels: Collection[Weight], samples: Invocations) -> Calibration:
    real, random = model.network.graph, np.random.default_rng(0)
    layers = LayerInputs(real, kernels, computable(real), len(samples))
    ends = {number: np.zeros(2) for number in tensors}
    drawn: dict[int, list[np.ndarray]] = {number: [] for number in ends}
    if ends or layers.tensors:
        probe = Probe(real, [*ends, *layers.tensors], source_weights(model.network))
        for inputs in samples.in_groups(probe.invocations_at_once):
            results = probe(inputs)
            with np.errstate(over="ignore", invalid="ignore"):
                layers.add(results)
            for number, extremes in ends.items():
                cells, count = results[number].ravel(), ceil_div(_CELLS_KEPT * len(results[number]), len(samples))
                extremes[:] = np.minimum(extremes[0], cells.min()), np.maximum(extremes[1], cells.max())
                drawn[number].append(cells if cells.size <= count else cells[random.integers(cells.size, size=count)])
    values = {n: Values(float(low), float(high), np.concatenate(drawn[n])) for n, (low, high) in ends.items()}
    return Calibration(values, {name: each for name, each in layers.moments.items() if each.is_finite})


def whole_range(members: Sequence[Values]) -> tuple[float, float]:
    return min(each.low for each in members), max(each.high for each in members)


def clipped_range(members: Sequence[Values], steps: int) -> tuple[float, float]:
    """The one with the least squared error, from clipping and rounding together. Zeros are exact, so do not count."""
    (low, high), cells = whole_range(members), np.concatenate([each.drawn for each in members]).astype(np.float64)
    lows, highs = low * _SHARES, high * _SHARES
    below, above = _clipping(-cells, -lows), _clipping(cells, highs)
    rounding = np.count_nonzero(cells) * np.square((highs - lows[:, None]) / steps) / 12
    at_low, at_high = np.unravel_index(np.argmin(rounding + below[:, None] + above), rounding.shape)
    return float(lows[at_low]), float(highs[at_high])


def _clipping(cells: np.ndarray, tops: np.ndarray) -> np.ndarray:
    """The squared error from each top."""
    return np.square((cells[cells > tops.min()] - tops[:, None]).clip(0)).sum(1)
