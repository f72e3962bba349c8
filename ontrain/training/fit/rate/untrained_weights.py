"""Telling weights that were only drawn at random from weights that have been trained."""

from collections.abc import Iterable

import numpy as np

_FEWEST = 8  # slices, and values in each, for their spread to mean anything
_BEYOND_CHANCE = 3.0


def look_untrained(weights: Iterable[np.ndarray]) -> bool:
    """Whether most of these values lie in arrays that look like independent draws from one distribution."""
    sizes = [(array.size, _has_structure(array)) for array in weights if array.ndim > 1]
    return 2 * sum(size for size, is_trained in sizes if is_trained) <= sum(size for size, _ in sizes)


def _has_structure(array: np.ndarray) -> bool:
    """Training, and folding a batch norm, make some channels much stronger than others.

    The mean square of n normal draws has a relative variance of 2 / n; that of uniform ones has less.
    """
    for slices in (array.reshape(len(array), -1), array.reshape(-1, array.shape[-1]).T):
        if min(slices.shape) >= _FEWEST:
            strengths = np.einsum("ij,ij->i", slices, slices).astype(np.float64)
            if strengths.var() * slices.shape[1] > 2 * _BEYOND_CHANCE * strengths.mean() ** 2:
                return True
    return False
