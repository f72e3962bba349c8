"""Samples that are held out together."""

from collections.abc import Hashable, Iterable

import numpy as np


def numbered_groups(keys: Iterable[Hashable]) -> np.ndarray:
    """A number for each sample, which is the same for equal keys."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def in_first_groups(groups: np.ndarray, order: np.ndarray, quota: float) -> np.ndarray:
    """A mask of as many groups of this order as reach the quota of samples, and never of all that there are."""
    count = int(np.searchsorted(np.bincount(groups)[order].cumsum(), quota)) + 1
    return np.isin(groups, order[: min(count, int(groups.max()))])
