"""FOMO: each cell of a grid says which class of object has its centre there, if any."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain.data.boxes import as_corners, present
from ontrain.formats.editor import Editor
from ontrain.formats.packed import task_metadata
from ontrain.model.head.new_scores import layers_behind
from ontrain.model.model import Model
from ontrain.passes.outputs import logits_of
from ontrain.tasks.detection.detector import MOST_FOUND, RARE, Detector, Found, softmax

_OBJECT_WEIGHT = 10  # of a cell with a centre, against an empty one


class Grid(Detector):
    title, finds_points = "a grid of centres", True

    @staticmethod
    def suits(model: Model) -> bool:
        shapes = [port.shape for port in model.uncut().outputs]
        return (
            len(shapes) == 1
            and len(shapes[0]) == 3
            and min(shapes[0]) > 1
            and 4 * shapes[0][0] <= max(model.inputs[0].shape)
        )

    def __init__(self, model: Model) -> None:
        whole = model.uncut()
        graph, labels = whole.network.graph, whole.source.packed_labels
        self.model = whole.with_ports([logits_of(graph, graph.outputs[0])[0]], whole.network.input_shapes)
        rows, columns, channels = whole.outputs[0].shape
        self._sides, self.classes, self.labels = np.array([columns, rows]), channels - 1, labels and labels[1:]

    def with_classes(self, names: Sequence[str], crowd: int) -> Model:
        graph, starts = self.model.network.graph, np.array([0] + [RARE] * len(names))

        def finish(editor: Editor) -> None:
            task_metadata.describe_mask(editor.metadata(), ["background", *names])

        return self.model.with_new_scores(
            {each.index: starts for each in layers_behind(graph, graph.outputs[0])}, finish
        )

    def loss(self, outputs: Any, boxes: np.ndarray) -> tuple[float, Any]:
        wanted = np.zeros(outputs.shape[:3], np.intp)
        for cells, (classes, corners) in zip(wanted, map(present, boxes), strict=True):
            x, y = np.minimum((corners[:, :2] + corners[:, 2:]) / 2 * self._sides, self._sides - 1).astype(np.intp).T
            cells[y, x] = classes + 1
        truth, chances = wanted[..., None] == np.arange(outputs.shape[-1]), softmax(outputs)
        weights = np.where(wanted > 0, _OBJECT_WEIGHT, 1)[..., None] / wanted.size
        return -float((weights * truth * np.log(chances + 1e-30)).sum()), (chances - truth) * weights

    def found(self, outputs: Sequence[np.ndarray]) -> Found:
        """The cells that score higher than those around them."""
        scores = softmax(outputs[0])[..., 1:]
        around = np.lib.stride_tricks.sliding_window_view(np.pad(scores, [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
        y, x, classes = np.nonzero(scores >= around.max((-2, -1)))
        best = np.argsort(-scores[y, x, classes], kind="stable")[:MOST_FOUND]
        corners = as_corners((np.column_stack([x, y]) + 0.5) / self._sides, 1 / self._sides)
        return Found(classes[best], scores[y, x, classes][best], corners[best])
