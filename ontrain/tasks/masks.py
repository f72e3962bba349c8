"""Photos with masks, for a model that gives each pixel a class."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ontrain.data.dataset import Dataset
from ontrain.data.lazy import LazyArray
from ontrain.data.pictures import PictureOptions, pillow
from ontrain.data.pixel_range import Range
from ontrain.data.readers.annotations.masks import VOID, Masks, has_masks, read_masked
from ontrain.data.readers.folders import within
from ontrain.data.readers.opening import FilePath, reading
from ontrain.errors import DataError, UnsupportedModelError
from ontrain.formats.editor import Editor
from ontrain.formats.packed import task_metadata
from ontrain.graph import Port
from ontrain.model.head.new_scores import layers_behind
from ontrain.model.model import Model
from ontrain.passes.outputs import logits_of
from ontrain.tasks.classes import check_arguments
from ontrain.tasks.fine_tuning.heads import kept_numbers
from ontrain.tasks.fine_tuning.judging import MISTAKES, Judgement, Predicting, Score, as_deployed
from ontrain.tasks.fine_tuning.page import COLOURS
from ontrain.tasks.fine_tuning.task import Options, Task
from ontrain.tasks.photos import PlacesTask, photos_of
from ontrain.training.losses import BinaryCrossentropy, CategoricalCrossentropy

_SIDE, _AT_ONCE = 192, 8


def read_masks(
    folder: FilePath, model: Model, *, input_range: Range | None = None, flip: bool = False, crop: float | None = None
) -> Dataset:
    """Photos beside their masks, or with COCO's polygons. `y` has a class for each of the model's pixels, or 255.

    Classes are numbered by the masks' values, from the lowest. `flip` and `crop` move the masks too.
    """
    check_arguments(model, "data")
    with reading(folder):
        masks = read_masked(Path(folder), _size_of(scoring := _at_logits(model)), model.labels)
    return _dataset(Path(folder), masks, scoring, PictureOptions(input_range, flip, crop), range(len(masks.classes)))


def _at_logits(model: Model) -> Model:
    model.network.check_static()
    model = model.before_decisions()
    graph, shape = model.network.graph, model.outputs[0].shape
    if len(model.outputs) != 1 or len(shape) != 3 or min(shape[:2]) < 2:
        raise UnsupportedModelError(
            f"masks need one output of rows, columns and classes, not {[p.shape for p in model.outputs]}"
        )
    number, squash = logits_of(graph, graph.outputs[0])
    return model.with_ports([number], model.network.input_shapes) if squash else model


def _size_of(model: Model) -> tuple[int, int]:
    height, width, _ = model.outputs[0].shape
    return width, height


def _dataset(top: Path, masks: Masks, model: Model, options: PictureOptions, numbers: Sequence[int]) -> Dataset:
    table = np.full(256, VOID, np.uint8)
    table[: len(numbers)] = numbers
    shape = (len(masks.photos), *model.outputs[0].shape[:2], *[1] * (model.outputs[0].shape[2] == 1))
    y = LazyArray(shape, lambda rows: table[np.array([masks.cells[row] for row in rows])], np.uint8)
    x = photos_of(masks.photos, model, options)
    return Dataset(x, y, tuple(masks.classes), x.input_range, names=[within(top, each) for each in masks.photos])


class MaskTask(PlacesTask):
    name = "masks"

    @classmethod
    def fits(cls, model: Model, path: Path) -> bool:
        shapes = [port.shape for port in model.before_decisions().outputs]
        return len(shapes) == 1 and len(shapes[0]) == 3 and min(shapes[0][:2]) > 1 and path.is_dir() and has_masks(path)

    @classmethod
    def read(cls, model: Model, path: Path, options: Options) -> Task:
        options.refuse_all_but(cls.name, "input_range")
        scoring = _at_logits(model)
        masks, channels = read_masked(path, _size_of(scoring), model.labels), scoring.outputs[0].shape[-1]
        if len(names := masks.classes) < 2:
            raise DataError(f"the masks in {path} have one class")
        labels = model.source.packed_labels if channels > 1 else None
        if (numbers := kept_numbers(names, labels, max(channels, 2), options)) is None:
            scoring, numbers = _at_logits(_with_head(scoring, names)), list(range(len(names)))
        else:
            names = labels or [dict(zip(numbers, names, strict=True)).get(n, str(n)) for n in range(max(channels, 2))]
            if not labels and options.new_head is not False:
                scoring = scoring.described(partial(task_metadata.describe_mask, labels=names[-channels:]))
        data = _dataset(path, masks._replace(classes=names), scoring, PictureOptions(options.input_range), numbers)
        return cls.in_parts(scoring, data, masks.parts)

    def loss(self, trains_deeply: bool) -> Any:
        """The head takes a built-in loss, behind which the frozen layers run only once."""
        kind = BinaryCrossentropy if self.model.outputs[0].shape[-1] == 1 else CategoricalCrossentropy
        return cross_entropy_and_dice if trains_deeply else kind(from_logits=True, ignore_class=VOID)

    def deployed(self, written: Model, **options: Any) -> Predicting:
        return as_deployed(_at_logits(written), **options)

    def judge(self, trainer: Predicting, data: Dataset) -> Judgement:
        names, worst = data.classes or (), list[dict[str, Any]]()
        counts = np.zeros((len(data), 3, len(names)))  # of each photo and class: right, true and chosen pixels
        for start in range(0, len(data), _AT_ONCE):
            answers = _with_background(trainer.predict(data.x[start : start + _AT_ONCE])).argmax(-1)
            for row, (chosen, truth) in enumerate(zip(answers, data.y[start : start + _AT_ONCE], strict=True), start):
                true, said = (each.ravel()[truth.ravel() != VOID] for each in (truth, chosen))
                counts[row] = [np.bincount(each, minlength=len(names)) for each in (true[true == said], true, said)]
                own = _mean_iou(counts[row])
                entry = {"sample": row, "name": (data.names or ())[row], "actual": "", "confidence": None}
                worst.append(entry | {"predicted": f"mean IoU {own:.1%}", "iou": own, "shown": chosen.astype(np.uint8)})
            worst = sorted(worst, key=lambda each: each["iou"])[:MISTAKES]
        totals = counts.sum(0)
        classes = [
            {
                "class": n,
                "name": name,
                "samples": int((counts[:, 1, n] > 0).sum()),
                "iou": None if math.isnan(iou) else iou,
            }
            for n, (name, iou) in enumerate(zip(names, _ious(totals).tolist(), strict=True))
        ]
        score = Score.of_whole("mean_iou", len(data), lambda weights: _mean_iou(np.tensordot(weights, counts, 1)))
        return Judgement(score, classes, worst)

    def picture(self, data: Dataset, mistake: dict[str, Any]) -> Any:
        """The photo twice: under its true mask, and under the model's."""
        library, photo = pillow(), self.as_seen(data, mistake["sample"], _SIDE)
        palette, both = np.resize(np.array(COLOURS, np.uint8), (256, 3)), library.new("RGB", (2 * _SIDE, _SIDE))
        palette[0], palette[VOID] = 0, 255
        for n, mask in enumerate((data.y[mistake["sample"]].reshape(mistake["shown"].shape), mistake["shown"])):
            colours = library.fromarray(palette[mask]).resize(photo.size, library.NEAREST)
            both.paste(library.blend(photo, colours, 0.5), (n * _SIDE, 0))
        return both

    def output_meaning(self, port: Port) -> str:
        names = self.data.classes or ()
        if port.dtype in ("int32", "int64"):
            return f"for each pixel, the number of one of {', '.join(names)}"
        return f"for each pixel, {super().output_meaning(port) if port.shape[-1] > 1 else f'the score of {names[1]}'}"


def _with_head(scoring: Model, names: Sequence[str]) -> Model:
    """One channel stays one for two classes."""
    layers = layers_behind(scoring.network.graph, scoring.network.graph.outputs[0])
    if not layers:
        raise UnsupportedModelError("no layer makes the model's scores, so it cannot be given other classes")
    count = 1 if (len(names), scoring.outputs[0].shape[-1]) == (2, 1) else len(names)

    def finish(editor: Editor) -> None:
        task_metadata.describe_mask(editor.metadata(), names[-count:])

    return scoring.with_new_scores({layer.index: np.zeros(count) for layer in layers}, finish)


def _with_background(logits: np.ndarray) -> np.ndarray:
    return np.concatenate([np.zeros_like(logits), logits], -1) if logits.shape[-1] == 1 else logits


def _ious(counts: np.ndarray) -> np.ndarray:
    right, true, chosen = counts
    return right / np.where(true + chosen > 0, true + chosen - right, np.nan)


def _mean_iou(counts: np.ndarray) -> float:
    """Over the classes that are there, or are said to be."""
    return float(np.nanmean(_ious(counts))) if counts.any() else 1.0


def cross_entropy_and_dice(logits: np.ndarray, masks: np.ndarray) -> tuple[float, np.ndarray]:
    """Dice is over the whole batch and the classes that it has, so that a small class counts as much as a large one."""
    scores = np.ascontiguousarray(_with_background(logits).reshape(-1, max(logits.shape[-1], 2)).T)
    truth = masks.reshape(1, -1) == np.arange(len(scores))[:, None]
    counted, sizes = truth.any(0), truth.sum(1, keepdims=True)
    scores -= scores.max(0)
    chances = np.exp(scores)
    totals, pixels = chances.sum(0), max(int(sizes.sum()), 1)
    chances *= counted / totals
    shared, both = 2 * (chances * truth).sum(1, keepdims=True) + 1, chances.sum(1, keepdims=True) + sizes + 1
    shares = (sizes > 0) / max(np.count_nonzero(sizes), 1)
    value = (np.log(totals) @ counted - (scores * truth).sum()) / pixels + (shares * (1 - shared / both)).sum()
    pulls = (shares * shared / both**2).astype(scores.dtype) - truth * (2 * shares / both).astype(scores.dtype)
    gradient = (chances - truth) / pixels + chances * (pulls - (pulls * chances).sum(0))
    return float(value), gradient[-logits.shape[-1] :].T.reshape(logits.shape)
