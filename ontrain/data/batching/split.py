"""Holding samples out for validation."""

import math

import numpy as np

from ontrain.data.arrays import read_in_parts
from ontrain.data.batching.batches import SPLITTING
from ontrain.data.batching.samples import Samples
from ontrain.errors import DataError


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
    for expected, targets in zip(samples.layout.expected, samples.targets, strict=False):
        shape = tuple(targets.shape[1:])
        if math.prod(shape) == 1 and (not expected.are_free or targets.dtype.kind in "biuf"):
            numbers = np.concatenate([part.ravel() for part in read_in_parts(targets, samples.rows)])
            is_class = expected.classify or expected.are_class_numbers(targets)
            # Under another loss, a few whole numbers that each recur are classes too.
            if is_class or (
                (numbers == np.round(numbers * 1.0)).all() and len(np.unique(numbers)) ** 2 <= len(numbers)
            ):
                return np.round(numbers * 1.0)
        elif not expected.are_free and shape == expected.output.shape and math.prod(shape[:-1]) == 1:
            found = []
            for part in read_in_parts(targets, samples.rows):
                if not expected.classify and not (((part == 0) | (part == 1)).all() and (part.sum(-1) == 1).all()):
                    break
                found.append(part.argmax(-1).ravel())
            else:
                return np.concatenate(found)
    return np.zeros(len(samples))
