"""Photos with boxes, for a detector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ontrain._extras import require
from ontrain.data.boxes import Boxes, present
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.pictures import PictureOptions
from ontrain.data.pixel_range import Range
from ontrain.data.readers.annotations.boxes import Boxed, has_boxes, read_boxed
from ontrain.data.readers.folders import within
from ontrain.data.readers.opening import FilePath, reading
from ontrain.errors import UnsupportedModelError
from ontrain.graph import Port
from ontrain.model.head.new_scores import layers_behind
from ontrain.model.model import Model
from ontrain.tasks.classes import check_arguments
from ontrain.tasks.detection.anchor_free import AnchorFree
from ontrain.tasks.detection.anchored import Anchored
from ontrain.tasks.detection.detector import Detector
from ontrain.tasks.detection.grid import Grid
from ontrain.tasks.detection.precision import OVERLAPS, Precision, hits
from ontrain.tasks.fine_tuning.heads import kept_numbers
from ontrain.tasks.fine_tuning.judging import MISTAKES, Judgement, Predicting, Score, as_deployed
from ontrain.tasks.fine_tuning.page import COLOURS
from ontrain.tasks.fine_tuning.task import Options, Task
from ontrain.tasks.photos import PlacesTask, photos_of

_KINDS = (Anchored, AnchorFree, Grid)
_SURE, _SIDE, _AT_ONCE = 0.5, 256, 8  # the first is the score from which a box is shown and counted as a mistake


def read_boxes(
    folder: FilePath, model: Model, *, input_range: Range | None = None, flip: bool = False, crop: float | None = None
) -> Dataset:
    """Photos with boxes in the format of Pascal VOC, COCO or YOLO. `flip` and `crop` move the boxes too.

    `y` has a row for each box: its class, and left, top, right and bottom as shares of the sides. Rows of -1 fill up.
    """
    check_arguments(model, "data")
    with reading(folder):
        parts, names = read_boxed(Path(folder))
    photos = [each for own in parts.values() for each in own]
    return _dataset(Path(folder), photos, model, PictureOptions(input_range, flip, crop), names, names)


def _dataset(
    top: Path, photos: list[Boxed], model: Model, options: PictureOptions, keys: Sequence[Any], names: Sequence[str]
) -> Dataset:
    """`keys` has the data's name of each class number."""
    numbers, x = (
        {name: number for number, name in enumerate(keys)},
        photos_of([each.photo for each in photos], model, options),
    )
    rows = [
        np.column_stack([[numbers[name] for name in each.names], each.corners]).astype(np.float32) for each in photos
    ]
    return Dataset(
        x, Boxes(rows, options.jitter), tuple(names), x.input_range, names=[within(top, each.photo) for each in photos]
    )


def detector_of(model: Model) -> Detector:
    model.network.check_static()
    if kind := next((each for each in _KINDS if each.suits(model)), None):
        return kind(model)
    raise UnsupportedModelError(
        "the model is no detector of a known kind: SSD or EfficientDet, with their anchors in the file; YOLOv8; or FOMO"
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxTask(PlacesTask):
    detector: Detector

    name = "boxes"

    @classmethod
    def fits(cls, model: Model, path: Path) -> bool:
        is_classifier = len(model.outputs) == 1 and sum(size > 1 for size in model.outputs[0].shape) < 2
        return path.is_dir() and not is_classifier and any(kind.suits(model) for kind in _KINDS) and has_boxes(path)

    @classmethod
    def read(cls, model: Model, path: Path, options: Options) -> Task:
        options.refuse_all_but(cls.name, "input_range")
        detector, (parts, names) = detector_of(model), read_boxed(path)
        photos = [each for own in parts.values() for each in own]
        options.say(f"{sum(len(each.names) for each in photos):,} boxes; the detector has {detector.title}")
        if (numbers := kept_numbers(names, detector.labels, detector.classes, options)) is None:
            detector = detector_of(detector.with_classes(names, max(len(each.names) for each in photos)))
            numbers = list(range(len(names)))
        keys = [dict(zip(numbers, names, strict=True)).get(n) for n in range(detector.classes)]
        titles = [
            key or (detector.labels[n] if len(detector.labels or ()) == len(keys) and detector.labels else str(n))
            for n, key in enumerate(keys)
        ]
        data = _dataset(path, photos, detector.model, PictureOptions(options.input_range), keys, titles)
        return cls.in_parts(detector.model, data, [name for name, own in parts.items() for _ in own], detector=detector)

    @property
    def head(self) -> tuple[str, ...]:
        graph = self.model.network.graph
        layers = {layer.index for number in graph.outputs for layer in layers_behind(graph, number)}
        return tuple(
            each.name for each in self.model.network.weights if each.layer in layers and each.name not in self.frozen
        )

    @property
    def frozen(self) -> tuple[str, ...]:
        return self.detector.frozen

    def loss(self, trains_deeply: bool) -> Any:
        return self.detector.loss

    def head_epochs(self, samples: int) -> int:
        return math.ceil(super().head_epochs(samples) / 2)  # behind a function, the frozen layers run in each

    def deployed(self, written: Model, **options: Any) -> Predicting:
        return as_deployed(detector_of(written).model, **options)

    def judge(self, trainer: Predicting, data: Dataset) -> Judgement:
        names, found, taken, mistakes = data.classes or (), [], [], list[dict[str, Any]]()
        truths = np.zeros((len(data), len(names)))
        for start in range(0, len(data), _AT_ONCE):
            outputs = as_list(trainer.predict(data.x[start : start + _AT_ONCE]))
            for row, (boxes, *own) in enumerate(zip(data.y[start : start + _AT_ONCE], *outputs, strict=True), start):
                classes, corners = present(boxes)
                found.append(self.detector.found(own))
                taken.append(hits(found[-1], classes, corners, self.detector.finds_points))
                truths[row], is_sure = np.bincount(classes, minlength=len(names)), found[-1].scores >= _SURE
                right = int(taken[-1][is_sure, 0].sum())
                said = f"{len(classes) - right} missed, {int(is_sure.sum()) - right} false"
                entry = {
                    "sample": row,
                    "name": (data.names or ())[row],
                    "actual": f"{len(classes)} boxes",
                    "predicted": said,
                }
                mistakes.append(
                    entry
                    | {"confidence": None, "wrong": len(classes) + int(is_sure.sum()) - 2 * right, "shown": found[-1]}
                )
        precision = Precision(found, taken, truths)
        others = (
            {}
            if self.detector.finds_points
            else {"map": float(np.mean(list(map(precision.mean, range(len(OVERLAPS))))))}
        )
        score = Score.of_whole("map50", len(data), lambda weights: precision.mean(0, weights), **others)
        rows = [
            {
                "class": n,
                "name": names[n],
                "samples": int(truths[:, n].sum()),
                "ap50": None if math.isnan(figure) else figure,
            }
            for n, figure in enumerate(precision.by_class().tolist())
        ]
        return Judgement(
            score,
            rows,
            sorted((each for each in mistakes if each["wrong"]), key=lambda each: -each["wrong"])[:MISTAKES],
        )

    def picture(self, data: Dataset, mistake: dict[str, Any]) -> Any:
        """True boxes are thin and white, and found ones have their class's colour."""
        image, (classes, scores, corners) = self.as_seen(data, mistake["sample"], _SIDE), mistake["shown"]
        draw = require("PIL.ImageDraw", "images", "a report's pictures").Draw(image)
        for box in present(data.y[mistake["sample"]])[1]:
            draw.rectangle((box * _SIDE).tolist(), outline="white")
        for number, box in zip(classes[scores >= _SURE], corners[scores >= _SURE], strict=True):
            draw.rectangle((box.clip(0, 1) * _SIDE).tolist(), outline=COLOURS[number % len(COLOURS)], width=2)
        return image

    def output_meaning(self, port: Port) -> str:
        return f"as in the source, for the classes {', '.join(self.data.classes or ())}"
