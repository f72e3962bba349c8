"""SSD and EfficientDet: for each anchor, scores and a box that is coded against the anchor's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from ontrain.data.boxes import as_corners, overlaps, present
from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.formats import schema
from ontrain.formats.editor import Editor
from ontrain.formats.packed import detector_options, task_metadata
from ontrain.formats.packed.metadata import VALUE_LABELS
from ontrain.graph.quantization import real_values
from ontrain.model.head.new_scores import layers_behind
from ontrain.model.model import Model
from ontrain.passes.outputs import logits_of
from ontrain.passes.weights import route_to
from ontrain.tasks.detection.detector import (
    LEAST_SCORE,
    MOST_FOUND,
    RARE,
    Detector,
    Found,
    logistic,
    softmax,
    suppressed,
)

POST_PROCESSING = "TFLite_Detection_PostProcess"
_ROLES = ("location", "category", "score", "number of detections")  # of its outputs
_SCALES = ("x_scale", "y_scale", "w_scale", "h_scale")
_MATCHED, _IGNORED, _NEGATIVES = 0.5, 0.4, 3  # two overlaps, and the hard negatives for each match
_ALPHA = 0.5  # of focal loss, whose exponent is 2
_YX = [1, 0, 3, 2]


class Anchored(Detector):
    title = "anchors"

    @staticmethod
    def suits(model: Model) -> bool:
        has_operator = any(each.kind == POST_PROCESSING for each in model.source.graph.operators)
        return has_operator or task_metadata.custom(model.source.metadata(), detector_options.NAME) is not None

    def __init__(self, model: Model) -> None:
        whole = model.uncut()
        graph, metadata = whole.network.graph, whole.source.metadata()
        self._operator = next((each for each in whole.network.stored.operators if each.kind == POST_PROCESSING), None)
        try:
            boxes, scores = self._of_operator(whole) if self._operator else self._of_metadata(whole)
            self._scales = np.array([float(self._options[name]) for name in _SCALES], np.float32)
            self.classes, count = int(self._options["num_classes"]), len(self._anchors)
            shapes = [graph.tensors[number].shape for number in (boxes, scores)]
            self._offset = shapes[1][-1] - self.classes
            if not (self._scales > 0).all() or not (self._anchors[:, 2:] > 0).all() or self._offset not in (0, 1):
                raise ValueError("its scales, anchors or classes make no sense")
        except (KeyError, IndexError, TypeError, ValueError, AssertionError) as problem:
            raise ModelError(f"the detector's settings are damaged: {problem!r}") from None
        if shapes[0] != (1, count, 4) or shapes[1][:2] != (1, count):
            raise UnsupportedModelError(f"the detector has {count} anchors, and boxes and scores of {shapes}")
        self._logits, squash = logits_of(graph, scores)
        self._is_softmax = squash is not None and squash.kind == "SOFTMAX"
        self.model = whole.with_ports([boxes, self._logits], whole.network.input_shapes)
        self.labels = (metadata.labels(VALUE_LABELS) or metadata.labels() or ())[-self.classes :] or None
        self._corners = as_corners(self._anchors[:, :2], self._anchors[:, 2:])

    def _of_operator(self, model: Model) -> tuple[int, int]:
        assert self._operator is not None
        file, (boxes, scores, anchors) = model.network.stored, self._operator.inputs
        self._options = dict(flexbuffers.Loads(self._operator.options["custom"]))
        self._anchors = real_values(file.tensors[route_to(file, anchors)[0]]).reshape(-1, 4)[:, _YX]
        return boxes, scores

    def _of_metadata(self, model: Model) -> tuple[int, int]:
        stored = detector_options.read(
            bytes((task_metadata.custom(model.source.metadata(), detector_options.NAME) or {})["data"])
        )
        if not stored["decoding"].get("exponential_sizes") or len(model.outputs) != 2:
            raise UnsupportedModelError("only a detector with two outputs and logarithmic sizes is supported")
        self._options = stored["decoding"] | {"num_classes": stored["decoding"]["classes"]}
        anchors = stored["ssd"]["fixed"]["anchors"]
        self._anchors = np.array([[each.get(name, 0) for name in "xywh"] for each in anchors], np.float32)
        names = [each.get("name") for each in model.source.metadata().main["outputs"]]
        boxes, scores = (model.network.graph.outputs[names.index(role)] for role in ("location", "score"))
        return boxes, scores

    def with_classes(self, names: Sequence[str], crowd: int) -> Model:
        graph, offset = self.model.network.graph, max(self._offset, int(self._is_softmax))
        starts = np.array([0.0 if self._is_softmax else 2 * RARE] * offset + [RARE] * len(names))
        width = self.classes + self._offset
        layers = layers_behind(graph, self._logits)
        biases = {each.index: np.tile(starts, graph.tensors[each.outputs[0]].shape[-1] // width) for each in layers}

        def finish(editor: Editor) -> None:
            roles = (
                self._edit_operator(editor, len(names), crowd)
                if self._operator
                else self._edit_metadata(editor, len(starts))
            )
            labels = names if self._operator else ["background"] * offset + list(names)
            task_metadata.describe_detections(editor.metadata(), roles, labels)

        return self.model.with_new_scores(biases, finish)

    def _edit_operator(self, editor: Editor, classes: int, crowd: int) -> list[str]:
        assert self._operator is not None
        stored, most = editor.operators[self._operator.index], self._options["max_detections"]
        options = self._options | {"num_classes": classes}
        if crowd > most:  # or some of a photo's objects could never be found
            options["max_detections"] = max(MOST_FOUND, crowd)
            for number in stored.outputs:
                if len(shape := schema.numbers(editor.tensors[number].shape)) > 1:
                    editor.set_shape(number, [shape[0], shape[1] // most * options["max_detections"], *shape[2:]])
        stored.customOptions = schema.as_bytes(bytes(flexbuffers.Dumps(options)))
        roles = dict(zip(stored.outputs, _ROLES, strict=False))
        return [roles.get(number, "other") for number in editor.subgraph.outputs]

    def _edit_metadata(self, editor: Editor, classes: int) -> list[str]:
        entry = task_metadata.custom(editor.metadata(), detector_options.NAME) or {}
        stored = detector_options.read(bytes(entry["data"]))
        stored["decoding"]["classes"] = classes
        entry["data"] = schema.as_bytes(detector_options.write(stored))
        return [each["name"] for each in editor.metadata().main["outputs"]]

    def _matched(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each anchor, its class from 1, or 0 for none and -1 if that is in doubt; and its box, coded."""
        (classes, corners), anchors = present(boxes), self._anchors
        if not len(classes):
            return np.zeros(len(anchors), np.intp), np.zeros((len(anchors), 4), np.float32)
        shares = overlaps(corners, self._corners)
        nearest, best = shares.argmax(0), shares.max(0)
        nearest[shares.argmax(1)], best[shares.argmax(1)] = np.arange(len(classes)), 1  # every box gets an anchor
        centres, sizes = (corners[nearest, :2] + corners[nearest, 2:]) / 2, corners[nearest, 2:] - corners[nearest, :2]
        codes = np.hstack([(centres - anchors[:, :2]) / anchors[:, 2:], np.log(sizes / anchors[:, 2:])]) * self._scales
        return np.where(best >= _MATCHED, classes[nearest] + 1, -1 * (best >= _IGNORED)), codes[:, _YX]

    def loss(self, outputs: Any, boxes: np.ndarray) -> tuple[float, Any]:
        (codes, logits), (classes, wanted) = outputs, map(np.array, zip(*map(self._matched, boxes), strict=True))
        count = max(int((classes > 0).sum()), 1)
        errors = (codes - wanted) * (classes > 0)[..., None]
        slopes = errors.clip(-1, 1)  # of Huber's loss
        value, gradient = (_hard_negatives if self._is_softmax else _focal)(
            logits, classes + (classes > 0) * (self._offset - 1), classes
        )
        return (value + float((slopes * (errors - slopes / 2)).sum())) / count, [slopes / count, gradient / count]

    def found(self, outputs: Sequence[np.ndarray]) -> Found:
        (codes, logits), anchors, options = outputs, self._anchors, self._options
        codes = codes[:, _YX] / self._scales
        corners = as_corners(
            anchors[:, :2] + codes[:, :2] * anchors[:, 2:], anchors[:, 2:] * np.exp(codes[:, 2:].clip(max=10))
        )
        scores = (softmax if self._is_softmax else logistic)(logits)[:, self._offset :]
        most, least = options.get("max_detections", MOST_FOUND), max(options.get("nms_score_threshold", 0), LEAST_SCORE)
        return suppressed(
            scores, corners, options.get("nms_iou_threshold", 0.5), most, options.get("use_regular_nms", False), least
        )


def _focal(logits: np.ndarray, columns: np.ndarray, classes: np.ndarray) -> tuple[float, np.ndarray]:
    signs = np.where(
        (columns[..., None] == np.arange(logits.shape[-1])) & (classes > 0)[..., None], np.float32(1), np.float32(-1)
    )
    wrong, surprise = logistic(-signs * logits), np.logaddexp(0, -signs * logits)
    weights = _ALPHA * wrong**2 * (classes >= 0)[..., None]
    return float((weights * surprise).sum()), -signs * weights * (wrong + 2 * (1 - wrong) * surprise)


def _hard_negatives(logits: np.ndarray, columns: np.ndarray, classes: np.ndarray) -> tuple[float, np.ndarray]:
    """Cross-entropy of the matches, and of the empty anchors that are most wrong."""
    truth, chances = columns.clip(0)[..., None] == np.arange(logits.shape[-1]), softmax(logits)
    losses = -np.log((chances * truth).sum(-1) + 1e-30)
    ranks = np.argsort(np.argsort(np.where(classes == 0, -losses, math.inf), 1), 1)
    counted = (classes > 0) | ((classes == 0) & (ranks < _NEGATIVES * (classes > 0).sum(1, keepdims=True).clip(1)))
    return float((losses * counted).sum()), (chances - truth) * counted[..., None]
