"""YOLOv8 and its kin: each cell of three grids gives scores, and a box that the graph decodes itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.data.boxes import areas, as_corners, overlaps, present
from ontrain.data.geometry import geometry_of
from ontrain.formats.editor import Editor
from ontrain.formats.packed.metadata import AXIS_LABELS
from ontrain.graph import Graph
from ontrain.model.head.new_scores import layers_behind
from ontrain.model.model import Model
from ontrain.passes.outputs import before_copies, logits_of
from ontrain.tasks.detection.detector import MOST_FOUND, RARE, Detector, Found, logistic, suppressed
from ontrain.training.trainer import Trainer

_STRIDES, _BEST_CELLS, _OVERLAP, _BOX_WEIGHT = (8, 16, 32), 10, 0.7, 5.0


def _cells(model: Model) -> np.ndarray:
    """The centre of each, and its width and height."""
    geometry, rows = geometry_of(model.inputs[0].shape), []
    for stride in _STRIDES if geometry else ():
        assert geometry is not None
        y, x = np.indices((ceil_div(geometry.height, stride), ceil_div(geometry.width, stride))).reshape(2, -1) + 0.5
        rows.append(np.column_stack([x, y, x * 0 + 1, y * 0 + 1]) * stride / ([geometry.width, geometry.height] * 2))
    return np.vstack([np.zeros((0, 4)), *rows]).astype(np.float32)


def _logits(graph: Graph) -> int | None:
    """Of the scores that are joined to the boxes."""
    joined = graph.producers.get(before_copies(graph, graph.outputs[0]))
    number, squash = logits_of(graph, joined.inputs[-1]) if joined and joined.kind == "CONCATENATION" else (0, None)
    return number if squash else None


class AnchorFree(Detector):
    title = "cells of three grids, with no anchors"

    @staticmethod
    def suits(model: Model) -> bool:
        whole = model.uncut()
        shapes = [port.shape for port in whole.outputs]
        if len(shapes) != 1 or len(shapes[0]) != 2 or shapes[0][1] != len(_cells(whole)):
            return False
        logits = _logits(graph := whole.network.graph)
        return logits is not None and graph.tensors[logits].shape == (1, shapes[0][0] - 4, shapes[0][1])

    def __init__(self, model: Model) -> None:
        whole = model.uncut()
        graph = whole.network.graph
        self.model = whole.with_ports([graph.outputs[0], _logits(graph)], whole.network.input_shapes)
        self.classes, self._cells, self.labels = (
            whole.outputs[0].shape[0] - 4,
            _cells(whole),
            whole.source.packed_labels,
        )
        reads_softmax = {
            each.index for op in graph.operators if op.kind == "SOFTMAX" for each in graph.consumers[op.outputs[0]]
        }
        self.frozen = tuple(each.name for each in whole.network.weights if each.layer in reads_softmax)  # 0, 1, ... 15
        blank = np.zeros((1, *whole.inputs[0].shape), np.float32)
        centres = Trainer(whole, loss="mse", trainable="none", batch_size=1).predict(blank)[0, :2]
        geometry = geometry_of(whole.inputs[0].shape)
        assert geometry is not None
        self._units = np.array([geometry.width, geometry.height] * 2 if centres.mean() > 2 else [1] * 4, np.float32)

    def with_classes(self, names: Sequence[str], crowd: int) -> Model:
        graph = self.model.network.graph
        layers = layers_behind(graph, graph.outputs[1])
        widths = [graph.tensors[each.outputs[0]].shape[-1] for each in layers]
        scoring = [each for each, width in zip(layers, widths, strict=True) if width == self.classes]
        scoring = scoring[1::2] if len(scoring) > len(_STRIDES) else scoring  # as many classes as a box has values

        def finish(editor: Editor) -> None:
            editor.metadata().set_outputs([{"name": "boxes and scores"}], names, 0, AXIS_LABELS)

        return self.model.with_new_scores({each.index: np.full(len(names), RARE) for each in scoring}, finish)

    def _corners(self, joined: np.ndarray) -> np.ndarray:
        places = joined[:4].T / self._units
        return as_corners(places[:, :2], places[:, 2:])

    def _assigned(self, corners: np.ndarray, scores: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A box gets the cells within it that already find it best. Each has its wanted scores and corners."""
        (classes, true), wanted = present(boxes), np.zeros_like(scores)
        if not len(classes):
            return wanted, corners
        centres, reach = self._cells[:, :2], self._cells[0, 2:] / 2  # so that the smallest box has a cell too
        middles = (true[:, None, :2] + true[:, None, 2:]) / 2
        is_inside = (np.abs(centres - middles) <= np.maximum(true[:, None, 2:] - middles, reach)).all(-1)
        shares = overlaps(true, corners)
        fitness = is_inside * (np.sqrt(scores[classes]) * shares**6 + 1e-30)
        is_taken = is_inside & (fitness >= np.sort(fitness, 1)[:, -_BEST_CELLS, None])
        owner = np.where(is_taken, shares, -1).argmax(0)
        is_taken &= owner == np.arange(len(classes))[:, None]
        fitness *= is_taken
        aims = fitness / (fitness.max(1, keepdims=True) + 1e-37) * (shares * is_taken).max(1, keepdims=True).clip(0.1)
        wanted[classes[owner], np.arange(len(owner))] = aims.max(0)
        return wanted, true[owner]

    def loss(self, outputs: Any, boxes: np.ndarray) -> tuple[float, Any]:
        joined, logits = outputs
        corners, scores = np.array(list(map(self._corners, joined))), logistic(logits)
        wanted, true = map(np.array, zip(*map(self._assigned, corners, scores, boxes), strict=True))
        total, (distances, slopes) = max(float(wanted.sum()), 1), generalized_distance(corners, true)
        weights, gradient = _BOX_WEIGHT * wanted.sum(1) / total, np.zeros_like(joined)
        by_place = np.concatenate([slopes[..., 2:] + slopes[..., :2], (slopes[..., 2:] - slopes[..., :2]) / 2], -1)
        gradient[:, :4] = (by_place * weights[..., None] / self._units).swapaxes(1, 2)
        value = (np.logaddexp(0, logits) - wanted * logits).sum() / total + (weights * distances).sum()
        return float(value), [gradient, (scores - wanted) / total]

    def found(self, outputs: Sequence[np.ndarray]) -> Found:
        return suppressed(outputs[0][4:].T, self._corners(outputs[0]), _OVERLAP, MOST_FOUND, by_class=True)


def generalized_distance(corners: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """1 less the generalized IoU (Rezatofighi and others, 2019), and its gradient for the corners."""
    outward = np.array([-1, -1, 1, 1], corners.dtype)
    is_within = corners * outward < true * outward

    def area_and_slopes(box: np.ndarray, follows: Any) -> tuple[np.ndarray, np.ndarray]:
        sides = (box[..., 2:] - box[..., :2]).clip(0)
        return areas(box)[..., None] + 1e-12, np.tile(sides[..., ::-1] * (sides > 0), 2) * outward * follows

    shared, d_shared = area_and_slopes(np.where(is_within, corners, true), is_within)
    hull, d_hull = area_and_slopes(np.where(is_within, true, corners), ~is_within)
    own, d_own = area_and_slopes(corners, True)
    union, d_union = own + areas(true)[..., None] - shared + 1e-12, d_own - d_shared
    slopes = (shared * d_union / union - d_shared) / union + (union * d_hull / hull - d_union) / hull
    return (2 - shared / union - union / hull)[..., 0], slopes
