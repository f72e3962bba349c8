"""Telling a pruned layer's zeros from those that are there by chance."""

import math
from collections.abc import Collection

import numpy as np

from ontrain.graph import Tensor, Weight
from ontrain.graph.quantization import is_quantized, steps_from_zero
from ontrain.model.model import Model

_FEWEST_ZEROS = 4
_LEAST_SHARE = 0.01
_FAINT = 1 / 16  # of the most steps from zero in a layer
_TINY = 1e-37
_PATTERNS = ((2, 4), (4, 8), (1, 2))  # so many zeros at least, in every group of so many


def pruned_weights(model: Model, trainable: Collection[str]) -> set[str]:
    """Those that train and were pruned: cell by cell, in a pattern or by whole channels; then with their biases."""
    found: set[str] = set()
    kernels = [weight for weight in model.network.weights if weight.layer is not None and not weight.is_bias]
    cells, dead_units = sum(math.prod(weight.shape) for weight in kernels), {}
    for weight in kernels:
        if weight.name in trainable and len(weight.shape) > 1 and weight.name not in model.network.new_head:
            values = model.network.initial_values(weight)
            if _is_pruned(values, weight, model.network.stored_form(weight), cells):
                found.add(weight.name)
                dead_units[weight.layer] = [~_rows(values, axis).any(1) for axis in (0, -1)]
    for bias in model.network.weights:
        if bias.is_bias and bias.name in trainable and bias.layer in dead_units:
            zeros = model.network.initial_values(bias).ravel() == 0
            if zeros.any() and any(np.array_equal(zeros, dead) for dead in dead_units[bias.layer]):
                found.add(bias.name)
    return found


def _rows(values: np.ndarray, axis: int) -> np.ndarray:
    return values.reshape(len(values), -1) if axis == 0 else values.reshape(-1, values.shape[-1]).T


def _is_pruned(values: np.ndarray, weight: Weight, tensor: Tensor, cells_in_model: int) -> bool:
    zeros = values.size - np.count_nonzero(values)
    if tensor.is_sparse:
        return bool(zeros)
    if zeros < max(_FEWEST_ZEROS, _LEAST_SHARE * values.size) or zeros == values.size:
        return False
    magnitudes = np.abs(values[values != 0])
    if not magnitudes.min() < magnitudes.max():  # set by hand to start from, as an identity is
        return False
    steps = _steps_from_zero(tensor, values)
    is_rounded = steps is not None or tensor.dtype != "float32"
    strong, in_channels = [], 0
    for axis in (0, -1):
        # Training lets some channels decay. Rounding makes zeros of those, but leaves as many that are only faint.
        peaks = _rows(np.abs(values) if steps is None else steps, axis).max(1)
        strong.append(peaks > (0 if steps is None else _FAINT * peaks.max()))
        empty, weak = int((peaks == 0).sum()), int((~strong[-1]).sum())
        if 2 * empty > weak:
            in_channels += empty * values.size // len(peaks)
    enough = min(values.size / 2, _LEAST_SHARE * cells_in_model) if is_rounded else 1
    if in_channels >= enough and not weight.name.endswith("embeddings"):  # whose empty rows are for unseen words
        return True
    live = values[strong[0]][..., strong[1]]
    return _has_pattern(live) or _exceeds_chance(live, None if steps is None else steps[strong[0]][..., strong[1]])


def _has_pattern(live: np.ndarray) -> bool:
    """Whether every group has its zeros, which at their share could not have come about by chance."""
    zeros = live == 0
    share = zeros.mean()
    for least, size in _PATTERNS:
        chance = sum(math.comb(size, n) * share**n * (1 - share) ** (size - n) for n in range(least, size + 1))
        fits = live.shape[-1] % size == 0 and chance ** (live.size // size) < 1e-6
        if fits and (zeros.reshape(-1, size).sum(1) >= least).all():
            return True
    return False


def _exceeds_chance(live: np.ndarray, steps: np.ndarray | None) -> bool:
    """Whether there are far more zeros than the cells that lie one and two steps from zero lead one to expect."""
    zeros, by_chance = live.size - int(np.count_nonzero(live)), 0.0
    if steps is not None:
        ones, twos = (np.count_nonzero(steps == n) / 2 for n in (1, 2))
        by_chance = ones * max(ones / (twos + 1), 1)
    return zeros >= max(_FEWEST_ZEROS, _LEAST_SHARE * live.size, 2 * by_chance + 4 * math.sqrt(by_chance))


def _steps_from_zero(tensor: Tensor, values: np.ndarray) -> np.ndarray | None:
    """Each cell's place on the grid that it was rounded to, which a float file made from a quantized one also has."""
    sizes = np.abs(values)
    if is_quantized(tensor) and (given := tensor.quantization):
        return steps_from_zero(sizes, given)
    grids = [sizes[sizes > 0].min()]
    for others in (range(1, values.ndim), range(values.ndim - 1)):
        grids += [sizes.max(tuple(others), keepdims=True) / highest for highest in (127, 7)]
    for grid in grids:
        with np.errstate(over="ignore", invalid="ignore"):
            steps = sizes / np.maximum(grid, _TINY)
            if steps.max() < 256 and np.mean(np.abs(steps - np.rint(steps)) > 0.01) < 0.1 * np.mean(steps > 0):
                return np.rint(steps)
    return None
