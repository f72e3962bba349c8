"""Mixup (Zhang, Cisse, Dauphin and Lopez-Paz): each sample and its target are blended with another of the batch."""

from collections.abc import Iterator

import numpy as np

from ontrain.data.batching.batches import MIXING, Advance, Batch
from ontrain.data.batching.layout import Layout
from ontrain.data.targets import Targets, classes_of
from ontrain.data.values import widened
from ontrain.errors import OptionError
from ontrain.graph.quantization import CODE_RANGES


def check_mixable(layout: Layout) -> None:
    for port in layout.inputs:
        if not port.dtype.startswith("float") and not (port.quantization and port.dtype in CODE_RANGES):
            raise OptionError(f"mixup blends values, and input {port.name!r} takes {port.dtype} numbers, such as ids")
    if any(expected.are_free for expected in layout.expected):
        raise OptionError("mixup needs a built-in loss, since it must know what the targets mean")
    if any(expected.void for expected in layout.expected):
        raise OptionError("mixup cannot blend labels that are to be ignored")


def mixed(batches: Iterator[Advance], layout: Layout, alpha: float, seed: int) -> Iterator[Advance]:
    """Shares are drawn from Beta(alpha, alpha), by the seed and the batch's position alone."""
    for batch, passes, offset in batches:
        random = np.random.default_rng([seed, MIXING, passes, offset])
        shares, partners = random.beta(alpha, alpha, batch.size), random.permutation(batch.size)
        yield blended(batch, layout, np.maximum(shares, 1 - shares).astype(np.float32), partners), passes, offset


def blended(batch: Batch, layout: Layout, shares: np.ndarray, partners: np.ndarray) -> Batch:
    """A sample counts by its weight in the blend's target, so one that weighs nothing teaches nothing."""

    def blend(values: np.ndarray) -> np.ndarray:
        own = widened(shares, values.ndim)
        return own * values + (1 - own) * values[partners]

    targets, weights = [], list(batch.weights or [None] * len(batch.targets))
    for position, (given, expected) in enumerate(zip(batch.targets, layout.expected, strict=True)):
        values = _as_values(given, expected)
        if weights[position] is None:
            targets.append(blend(values))
            continue
        weight = widened(weights[position], values.ndim)
        total, weights[position] = blend(weight), blend(weights[position])
        targets.append(blend(np.where(weight == 0, 0, values) * weight) / np.where(total == 0, 1, total))
    inputs = [blend(array.astype(np.float32, copy=False)) for array in batch.inputs]
    return Batch(inputs, targets, weights if batch.weights else None, batch.indices)


def _as_values(given: np.ndarray, expected: Targets) -> np.ndarray:
    is_number = expected.are_class_numbers(given)
    return (given[..., None] == np.arange(classes_of(expected.output)) if is_number else given).astype(np.float32)
