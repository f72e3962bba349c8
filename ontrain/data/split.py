"""Holding samples out for validation, and weighting classes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.data.arrays import read
from ontrain.data.batches import SPLITTING, Batch, Samples, Stream
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port

_CELLS_AT_ONCE = 1 << 20


def split(samples: Samples, share: float, seed: int, multiple: int = 1) -> tuple[Samples, Samples]:
    """Training and validation parts; the size of the second is a multiple of `multiple`.

    Each class gives its share, and any class with two samples or more is in both parts.
    """
    count = len(samples)
    if count < 2 * multiple:
        raise DataError(f"validation_split needs at least {2 * multiple} samples, and there are {count}")
    order = np.random.default_rng([seed, SPLITTING]).permutation(count)
    _, classes, sizes = np.unique(_strata(samples)[order], return_inverse=True, return_counts=True)
    least = int((sizes > 1).sum())
    wanted = max(round(count * share / multiple), math.ceil(least / multiple), 1) * multiple
    wanted = min(wanted, (count - max(len(sizes), multiple)) // multiple * multiple) or multiple
    # A class's samples take evenly spaced turns to be held out, but its first goes before all and its last after.
    rank = np.empty(count)
    rank[np.argsort(classes, kind="stable")] = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    turn = np.where(rank == sizes[classes] - 1, 2, np.where(rank == 0, -1, (rank + 0.5) / sizes[classes]))
    by_turn = order[np.argsort(turn, kind="stable")]
    return samples.subset(np.sort(by_turn[wanted:])), samples.subset(np.sort(by_turn[:wanted]))


def _strata(samples: Samples) -> np.ndarray:
    """A class for each sample, where the targets have one; else the same number for all."""
    layout = samples.layout
    for port, rule, targets in zip(layout.outputs, layout.rules, samples.targets, strict=False):
        shape = tuple(targets.shape[1:])
        if math.prod(shape) == 1 and (rule != "free" or targets.dtype.kind in "biuf"):
            numbers = np.concatenate([part.ravel() for part in _parts(targets, samples.rows)])
            is_class = rule in ("classes", "binary") or (rule == "values" and shape != port.shape)
            # Under another loss, a few whole numbers that each recur are classes too.
            if is_class or (
                (numbers == np.round(numbers * 1.0)).all() and len(np.unique(numbers)) ** 2 <= len(numbers)
            ):
                return np.round(numbers * 1.0)
        elif rule != "free" and shape == port.shape and math.prod(shape[:-1]) == 1:
            found = []
            for part in _parts(targets, samples.rows):
                if rule == "values" and not (((part == 0) | (part == 1)).all() and (part.sum(-1) == 1).all()):
                    break
                found.append(part.argmax(-1).ravel())
            else:
                return np.concatenate(found)
    return np.zeros(len(samples))


def _parts(array: Any, rows: np.ndarray) -> Iterator[np.ndarray]:
    step = max(_CELLS_AT_ONCE // max(math.prod(array.shape[1:]), 1), 1)
    for start in range(0, len(rows), step):
        yield read(array, rows[start : start + step])


class ClassWeights:
    """Turns `class_weight` into each batch's sample weights."""

    def __init__(self, given: Any, data: Samples | Stream, labels: Sequence[str] | None) -> None:
        layout = data.layout
        if len(layout.outputs) > 1 or layout.rules[0] == "free":
            raise OptionError("class_weight needs one output with a built-in loss; use sample_weight otherwise")
        self._port: Port = layout.outputs[0]
        self._is_binary = self._port.shape[-1:] in ((), (1,))
        self._table = np.ones(2 if self._is_binary else self._port.shape[-1], np.float32)
        if isinstance(given, str) and given == "balanced":
            self._balance(data)
        elif isinstance(given, Mapping):
            for key, weight in given.items():
                self._set(key, weight, labels or ())
        elif isinstance(given, list | tuple | np.ndarray) and np.shape(given) == self._table.shape:
            for number, weight in enumerate(given):
                self._set(number, weight, ())
        else:
            raise OptionError(f'class_weight is a dict by class, {len(self._table)} weights, or "balanced"')

    def __call__(self, batch: Batch) -> Batch:
        weights = self._table.take(self._classes(batch.targets[0]), mode="clip")  # a void label has no weight anyway
        if batch.weights is not None and (given := batch.weights[0]) is not None:
            rank = max(weights.ndim, given.ndim)
            weights, given = (array.reshape(array.shape + (1,) * (rank - array.ndim)) for array in (weights, given))
            weights = weights * given
        return batch._replace(weights=[weights])

    def _classes(self, targets: np.ndarray) -> np.ndarray:
        if self._is_binary:
            return np.where((targets >= 0) & (targets <= 1), targets > 0.5, -1)
        if targets.shape[1:] == self._port.shape:
            return targets.argmax(-1)
        return np.where((targets >= 0) & (targets < len(self._table)), targets * 1.0, -1).astype(np.intp)

    def _set(self, key: Any, weight: Any, labels: Sequence[str]) -> None:
        number = labels.index(key) if isinstance(key, str) and key in labels else key
        if not isinstance(number, int | float | np.number) or number not in range(len(self._table)):
            raise OptionError(f"class_weight names class {key!r}, but the classes are 0 to {len(self._table) - 1}")
        if not isinstance(weight, int | float | np.integer | np.floating) or not 0 <= weight < 1e30:
            raise OptionError(f"the weight of class {key!r} must be finite and not negative, not {weight!r}")
        self._table[int(number)] = weight

    def _balance(self, data: Samples | Stream) -> None:
        """Give each class that occurs the same total weight, with a mean of 1."""
        if isinstance(data, Stream):
            raise OptionError('class_weight="balanced" cannot count the classes of a stream; give the weights')
        counts = np.zeros(len(self._table))
        for part in _parts(data.targets[0], data.rows):
            classes = self._classes(part).ravel()
            counts += np.bincount(
                classes[(classes >= 0) & ~np.isin(classes, data.layout.ignored[0])], minlength=len(counts)
            )
        present = counts > 0
        self._table[present] = counts.sum() / (present.sum() * counts[present])
