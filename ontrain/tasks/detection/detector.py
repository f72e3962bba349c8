"""What the kinds of detector have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ontrain.data.boxes import areas, overlaps
from ontrain.model.model import Model

RARE = -4.6  # the logit of 1%, at which a new class starts, since most places hold nothing
MOST_FOUND, LEAST_SCORE = 100, 1e-3
_CANDIDATES = 1000


class Found(NamedTuple):
    classes: np.ndarray
    scores: np.ndarray
    corners: np.ndarray


class Detector(ABC):
    """`model` is cut to the outputs that `loss` and `found` take."""

    model: Model
    classes: int
    labels: Sequence[str] | None = None
    title: str
    frozen: tuple[str, ...] = ()
    finds_points = False  # and no sizes

    @abstractmethod
    def with_classes(self, names: Sequence[str], crowd: int) -> Model:
        """The whole model with new scores. `crowd` is the most boxes that a photo has."""

    @abstractmethod
    def loss(self, outputs: Any, boxes: np.ndarray) -> tuple[float, Any]: ...

    @abstractmethod
    def found(self, outputs: Sequence[np.ndarray]) -> Found:
        """Of one photo, as the file or its app will decode them."""


def logistic(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def suppressed(
    scores: np.ndarray, corners: np.ndarray, overlap: float, most: int, by_class: bool, least: float = LEAST_SCORE
) -> Found:
    """The best boxes, less those that overlap a better one. `scores` is [boxes, classes]."""
    if by_class:
        boxes, classes = np.nonzero(scores >= least)
    else:
        boxes = np.flatnonzero(scores.max(1) >= least)
        classes = scores[boxes].argmax(1)
    order = np.argsort(-scores[boxes, classes], kind="stable")[:_CANDIDATES]
    boxes, classes, kept = boxes[order], classes[order], list[int]()
    is_open = areas(corners[boxes]) > 0
    while len(kept) < most and is_open.any():
        kept.append(best := int(is_open.argmax()))
        is_near = overlaps(corners[boxes[best], None], corners[boxes])[0] > overlap
        is_open &= ~(is_near & (classes == classes[best]) if by_class else is_near)
        is_open[best] = False
    return Found(classes[kept], scores[boxes[kept], classes[kept]], corners[boxes[kept]])
