"""Holding samples out, so that those which look alike stay on one side."""

import numpy as np

from ontrain.errors import DataError

_WINDOW = 2048  # samples this far apart in the data's order are compared, so that time grows with the count alone
_NEIGHBOURS = 4
_HELD_SHARE = 0.15
_MOST_HELD = 3000  # more would hardly narrow the interval, and are worth more in training
_OVERSHOOT = 1.5  # of a class's quota, to take a group whole


class Groups:
    """Samples that belong together. Each starts alone."""

    def __init__(self, strata: np.ndarray) -> None:
        self._parents, self._sizes = list(range(len(strata))), [1] * len(strata)
        self._strata, self._class_sizes = strata, np.bincount(strata)[strata].tolist()

    def numbers(self) -> np.ndarray:
        return np.unique([self._root(sample) for sample in range(len(self._parents))], return_inverse=True)[1]

    def join_copies(self, points: np.ndarray) -> None:
        first: dict[bytes, int] = {}
        for sample, point in enumerate(points):
            self._join(sample, first.setdefault(point.tobytes(), sample), np.inf)

    def join_near(self, points: np.ndarray, distance: float, largest: float) -> None:
        """The nearest first, while a group has at most the share `largest` of its class.

        `distance` is a share of the usual one between two samples of a class: by that between classes, all trousers
        are near. Without the limit, a chain of small steps could join a whole class, and leave nothing to hold out.
        """
        centred = (points - points.mean(0)).astype(np.float32)
        for first, second in _near_pairs(centred, distance**2 * _usual_squared_distances(centred, self._strata)):
            self._join(first, second, max(2, largest * min(self._class_sizes[first], self._class_sizes[second])))

    def _root(self, sample: int) -> int:
        parents = self._parents
        while parents[sample] != sample:
            parents[sample] = parents[parents[sample]]
            sample = parents[sample]
        return sample

    def _join(self, first: int, second: int, most: float) -> None:
        first, second = self._root(first), self._root(second)
        if first != second and (size := self._sizes[first] + self._sizes[second]) <= most:
            self._parents[second], self._sizes[first] = first, size


def _usual_squared_distances(points: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """For each sample, the mean over the pairs of its class."""
    sizes = np.bincount(strata)
    sums = np.zeros((len(sizes), points.shape[1]), points.dtype)
    np.add.at(sums, strata, points)
    offsets = points - sums[strata] / sizes[strata, None].astype(points.dtype)
    return (2 * np.bincount(strata, np.einsum("ij,ij->i", offsets, offsets)) / np.maximum(sizes - 1, 1))[strata]


def _near_pairs(centred: np.ndarray, limits: np.ndarray) -> list[list[int]]:
    """Those whose squared distance is under the limits of both, the nearest first."""
    squares, pairs, gaps = np.einsum("ij,ij->i", centred, centred), [], []
    step = _WINDOW // 4
    for start in range(0, len(centred), step):
        own, others = slice(start, start + step), slice(start, start + step + _WINDOW)
        apart = squares[own, None] + squares[others] - 2 * centred[own] @ centred[others].T
        apart[np.tri(*apart.shape, dtype=np.bool_)] = np.inf
        count = min(_NEIGHBOURS, apart.shape[1])
        nearest = np.argpartition(apart, count - 1, axis=1)[:, :count]
        found = np.take_along_axis(apart, nearest, 1)
        rows, places = np.nonzero(found < np.minimum(limits[own, None], limits[nearest + start]))
        pairs.append(np.stack([rows, nearest[rows, places]], 1) + start)
        gaps.append(found[rows, places])
    return np.concatenate(pairs)[np.argsort(np.concatenate(gaps), kind="stable")].tolist()


def held_out(groups: np.ndarray, strata: np.ndarray, seed: int) -> np.ndarray:
    """A mask of whole groups that gives each class its share, and leaves each class a group to train on."""
    sizes, count = np.bincount(groups), strata.max() + 1
    pairs, members = np.unique(groups * count + strata, return_counts=True)  # a speaker's group spans the classes
    starts = np.searchsorted(pairs // count, np.arange(1, len(sizes)))
    classes, members_of = np.split(pairs % count, starts), np.split(members, starts)
    quotas = np.bincount(strata) * min(_HELD_SHARE, _MOST_HELD / len(strata))
    taken, left = np.zeros(len(quotas)), np.bincount(pairs % count)
    order, is_held = np.random.default_rng(seed).permutation(len(sizes)), np.zeros(len(sizes), bool)

    def take(group: int) -> None:
        if (left[classes[group]] > 1).all() and not is_held[group]:
            is_held[group] = True
            taken[classes[group]] += members_of[group]
            left[classes[group]] -= 1

    for group in order.tolist():
        has, quota = taken[classes[group]].sum(), quotas[classes[group]].sum()
        if has + 0.5 < quota and has + sizes[group] <= quota * _OVERSHOOT:
            take(group)
    for group in order[np.argsort(sizes[order], kind="stable")].tolist():
        if (taken[classes[group]] < quotas[classes[group]] / 2).any():
            take(group)
    if not is_held.any():
        raise DataError(
            f"none of the {len(strata)} samples can be held out: a class needs two that are not copies of each other"
        )
    return is_held[groups]
