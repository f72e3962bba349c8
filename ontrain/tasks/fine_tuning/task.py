"""What is to be learned: the data, and a model whose head fits it."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ontrain._files import PathLike
from ontrain._startup import frozen
from ontrain.data.classes import listed
from ontrain.data.dataset import Dataset, as_list
from ontrain.data.jitter import Jitter
from ontrain.data.pictures import Pictures
from ontrain.data.targets import class_count
from ontrain.errors import DataError, OptionError
from ontrain.model.head.classes import Labels
from ontrain.model.model import Model
from ontrain.tasks.classes import numbered_for, own_labels
from ontrain.tasks.photos import read_images
from ontrain.tasks.tables import read_table
from ontrain.training.default_losses import BINARY, CLASSES, family_of, usual_loss

Say = Callable[[str], None]
_FOLDERS = {"train": ("train", "training"), "validation": ("val", "valid", "validation"), "test": ("test", "testing")}


@frozen
class Task:
    model: Model
    data: Dataset
    validation: Dataset | None = None  # the data's own folders, if it has them
    test: Dataset | None = None

    @property
    def is_regression(self) -> bool:
        return self.data.classes is None

    @property
    def has_new_head(self) -> bool:
        return bool(self.model.network.new_head)


def read_task(model: Model, path: PathLike, say: Say, input_range: Any, target_column: Any) -> Task:
    if len(model.outputs) != 1:
        raise OptionError(f"fine-tuning needs a model with one output, and this has {len(model.outputs)}: use train")
    if not os.path.isdir(path):
        if input_range is not None:
            raise OptionError(f"an input range is for a folder of photos, and {os.fspath(path)} is none")
        return _table_task(model, path, say, target_column)
    if target_column is not None:
        raise OptionError(f"a target column is for a table, and {os.fspath(path)} is a folder")
    folders = _folders(Path(path))
    data = read_images(folders.pop("train"), model, classes="data", input_range=input_range)
    if data.classes is None:
        raise DataError(f"{os.fspath(path)} needs a subfolder of photos for each class")
    model, data = _with_head(model, data, say)
    options: dict[str, Any] = {"classes": data.classes, "input_range": data.input_range}
    return Task(model, data, **{part: read_images(folder, model, **options) for part, folder in folders.items()})


def _folders(top: Path) -> dict[str, Path]:
    inside = {each.name.lower(): each for each in _subfolders(top)}
    found = {part: inside[name] for part, names in _FOLDERS.items() for name in names[::-1] if name in inside}
    # Among vehicles, "train" is a class: it holds photos instead of folders, or has only classes beside it.
    if "train" not in found or (len(found) == 1 and len(inside) > 1):
        return {"train": top}
    return found if _subfolders(found["train"]) else {"train": top}


def _subfolders(folder: Path) -> list[Path]:
    return [each for each in folder.iterdir() if each.is_dir() and not each.name.startswith((".", "__", "@"))]


def _table_task(model: Model, path: PathLike, say: Say, target_column: Any) -> Task:
    data = read_table(path, model, target_column=target_column, classes="data")
    if data.y is None:
        raise OptionError(f"name the targets of {os.fspath(path)} with --target-column (target_column=)")
    if data.classes is None:
        values, size = np.asarray(data.y[:]).reshape(len(data), -1), math.prod(model.outputs[0].shape)
        family = family_of(usual_loss(model, 0))
        is_whole = values.shape[1] == 1 and (values == values.round()).all()
        if is_whole and (size > 1 or family == BINARY):
            numbers, y = np.unique(values.ravel(), return_inverse=True)
            data = replace(data, y=y, classes=tuple(str(int(number)) for number in numbers))
        elif values.shape[1] != size or family == CLASSES:
            raise DataError(
                f"the table has {values.shape[1]} target values a row, which are not classes, and the model "
                f"{'picks a class' if family == CLASSES else f'gives {size}'}"
            )
        else:
            say("the targets are values, so this is regression, with the model's own head")
            return Task(model, data)
    return Task(*_with_head(model, data, say))


def _with_head(model: Model, data: Dataset, say: Say) -> tuple[Model, Dataset]:
    """The data has its classes in its own order, and gets those of the model that is returned."""
    names = data.classes or ()
    if len(names) < 2:
        raise DataError("the data has one class, and a classifier needs at least two")
    if own := _in_own_classes(model, data):
        say(f"keeping the head, since the {len(names)} classes are the file's own")
        return model, own
    say(f"making a head for {len(names)} classes: {listed(names)}")
    model = model.with_new_head(names)
    if math.prod(model.outputs[0].shape) != len(names):
        raise DataError(f"the model gives {model.outputs[0].shape} scores for a sample, and the data has one class")
    return model, numbered_for(data, model, "model")


def _in_own_classes(model: Model, data: Dataset) -> Dataset | None:
    output, names = model.outputs[0], data.classes or ()
    if len(names) != class_count(output) or math.prod(output.shape) > len(names):
        return None
    labels = Labels(own_labels(model, output))
    if len(labels) and not all(map(labels.find, names)) and not labels.are_class_numbers(names, len(names)):
        return None
    try:
        return numbered_for(data, model, "model")
    except DataError:  # its answers do not show that it knows these classes
        return None


def part(data: Dataset, rows: np.ndarray, jitter: Jitter | None = None) -> Dataset:
    """These samples; photos stay unread, and vary in training by `jitter`."""
    x = [each.part(rows, jitter or Jitter()) if isinstance(each, Pictures) else each[rows] for each in as_list(data.x)]
    names = [data.names[row] if data.names else f"row {row + 1}" for row in rows.tolist()]
    return replace(data, x=x if isinstance(data.x, list) else x[0], y=data.y[rows], names=names)
