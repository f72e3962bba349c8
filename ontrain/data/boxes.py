"""Boxes as targets. They are left, top, right and bottom, in shares of the picture's sides."""

from collections.abc import Sequence

import numpy as np

from ontrain.data.jitter import Jitter
from ontrain.data.lazy import LazyArray

NO_BOX = -1  # the class of the rows that fill a photo's up to the most that any has
_LEAST_LEFT = 0.3  # of a box's area after a crop


def areas(corners: np.ndarray) -> np.ndarray:
    return (corners[..., 2:] - corners[..., :2]).clip(0).prod(-1)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over the union, for each of the first and each of the second."""
    a, b = first[:, None], second[None]
    width, height = (np.minimum(a[..., n + 2], b[..., n + 2]) - np.maximum(a[..., n], b[..., n]) for n in (0, 1))
    shared = width.clip(0) * height.clip(0)
    return shared / np.maximum(areas(a) + areas(b) - shared, 1e-12)


def as_corners(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)


def present(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes and the corners of one photo's boxes."""
    own = rows[rows[:, 0] != NO_BOX]
    return own[:, 0].astype(np.intp), own[:, 1:]


class Boxes(LazyArray):
    """For each photo, a row for each box: its class and its corners. In training they move with the photo."""

    def __init__(self, boxes: Sequence[np.ndarray], jitter: Jitter, most: int | None = None) -> None:
        super().__init__((len(boxes), most or max(*map(len, boxes), 1), 5), lambda rows: self.augmented(rows, None))
        self._boxes, self.jitter, self.varies = boxes, jitter, bool(jitter)

    def part(self, rows: np.ndarray, jitter: Jitter) -> "Boxes":
        return Boxes([self._boxes[row] for row in rows.tolist()], jitter, self.shape[1])

    def augmented(self, indices: np.ndarray, seed: int | None) -> np.ndarray:
        batch = np.full((len(indices), *self.shape[1:]), NO_BOX, np.float32)
        for rows, index in zip(batch, np.asarray(indices).tolist(), strict=True):
            own = self._boxes[index].copy()
            if seed is not None:
                move = self.jitter.draw(seed, index)
                moved = (own[:, 1:] - [move.left, move.top] * 2) / move.share
                moved = moved[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0] if move.mirrored else moved
                own[:, 1:] = moved.clip(0, 1)
                own = own[areas(own[:, 1:]) >= _LEAST_LEFT * areas(moved)]
            rows[: len(own)] = own
        return batch
