"""Average precision, as COCO defines it: at ten overlaps from 0.5 to 0.95, each a mean over 101 levels of recall."""

from collections.abc import Sequence

import numpy as np

from ontrain.data.boxes import overlaps
from ontrain.tasks.detection.detector import MOST_FOUND, Found

OVERLAPS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)


def hits(found: Found, classes: np.ndarray, corners: np.ndarray, by_centre: bool = False) -> np.ndarray:
    """[found, overlaps]: whether each takes a true box that no better one has. They come with the best first."""
    if by_centre:
        centres = (found.corners[:, None, :2] + found.corners[:, None, 2:]) / 2
        off = np.abs(2 * centres - corners[:, :2] - corners[:, 2:]) / (corners[:, 2:] - corners[:, :2])
        shares = np.where(off.max(-1) <= 1, 2 - off.max(-1), 0)
    else:
        shares = overlaps(found.corners.astype(np.float64), corners.astype(np.float64))
    shares = shares * (found.classes[:, None] == classes)
    result, is_free = np.zeros((len(shares), len(OVERLAPS)), bool), np.ones((len(OVERLAPS), len(classes)), bool)
    for n in np.flatnonzero(shares.max(1, initial=0) >= OVERLAPS[0]).tolist():
        result[n] = (open_shares := shares[n] * is_free).max(1) >= OVERLAPS
        is_free[result[n], open_shares.argmax(1)[result[n]]] = False
    return result


class Precision:
    def __init__(self, found: Sequence[Found], taken: Sequence[np.ndarray], truths: np.ndarray) -> None:
        """For each photo: what was found, its `hits`, and the count of true boxes in each class."""
        photos = np.repeat(np.arange(len(found)), [len(each.scores) for each in found])
        classes, scores = (np.concatenate([each[n] for each in found]) for n in (0, 1))
        ranks = np.concatenate([(each.classes[:, None] == each.classes).cumsum(1).diagonal() for each in found])
        order = np.argsort(-scores, kind="stable")
        rows = [order[(classes[order] == n) & (ranks[order] <= MOST_FOUND)] for n in range(truths.shape[1])]
        everything = np.concatenate(taken)
        self._truths, self._by_class = truths, [(photos[own], everything[own]) for own in rows]

    def by_class(self, overlap: int = 0, weights: np.ndarray | None = None) -> np.ndarray:
        """NaN for a class with no true box. `overlap` is a position in OVERLAPS, and `weights` counts the photos."""
        weights = np.ones(len(self._truths)) if weights is None else weights
        figures = np.full(len(self._by_class), np.nan)
        for n, total in enumerate(weights @ self._truths):
            photos, taken = self._by_class[n]
            right, said = (weights[photos] * taken[:, overlap]).cumsum(), weights[photos].cumsum()
            precisions = np.append(np.maximum.accumulate((right / np.maximum(said, 1))[::-1])[::-1], 0)
            figures[n] = precisions[np.searchsorted(right / total, _RECALLS)].mean() if total else np.nan
        return figures

    def mean(self, overlap: int = 0, weights: np.ndarray | None = None) -> float:
        figures = self.by_class(overlap, weights)
        return 0.0 if np.isnan(figures).all() else float(np.nanmean(figures))
