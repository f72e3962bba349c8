"""The public readers of image folders and tables."""

from collections.abc import Sequence
from typing import Literal

from ontrain.data.classes import matched
from ontrain.data.dataset import Dataset
from ontrain.data.images import image_dataset
from ontrain.data.opening import FilePath
from ontrain.data.pictures import PictureOptions, Range
from ontrain.data.table import TableOptions, table_dataset
from ontrain.data.table_layout import Columns
from ontrain.errors import DataError, OptionError
from ontrain.formats.model import Model

Classes = Literal["model", "data"] | Sequence[str]


def read_images(
    folder: FilePath,
    model: Model,
    *,
    classes: Classes = "model",
    input_range: Range | None = None,
    flip: bool = False,
    crop: float | None = None,
) -> Dataset:
    """A folder with a subfolder of images for each class, in the size, channels and layout that `model` takes.

    `classes` says how the classes are numbered: as in the "model", as in a list of the model's class names, or in
    the "data"'s own sorted order, for a new head. `input_range` is what pixel values 0 and 255 become. In training,
    `flip` mirrors half of the images, and `crop` keeps a random part, with at least that share of each side.
    """
    _check(model, classes)
    if len(model.inputs) != 1:
        raise DataError(f"a folder of images fills one input, but the model has {len(model.inputs)}")
    data = image_dataset(folder, model.inputs[0], PictureOptions(input_range, flip, crop), model._source_range)
    return _numbered(data, model, classes)


def read_table(
    path: FilePath,
    model: Model,
    *,
    target_column: Columns | None = None,
    input_columns: Columns | None = None,
    classes: Classes = "model",
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """A CSV or TSV file with a row for each sample, whose columns of numbers fill the model's inputs in order.

    Columns go by name or by number, from 0. `classes` is as for `read_images`, and applies where the targets are
    names. Whether there is a `header`, the `decimal` mark and the `encoding` are found from the file unless given.
    """
    _check(model, classes)
    data = table_dataset(path, model.inputs, TableOptions(target_column, input_columns, header, decimal, encoding))
    return _numbered(data, model, classes)


def _check(model: Model, classes: Classes) -> None:
    if not isinstance(model, Model):
        raise OptionError(f"the second argument is a model from ontrain.load, not {type(model).__name__}")
    is_list = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    if not is_list and not (isinstance(classes, str) and classes in ("model", "data")):
        raise OptionError(f'classes is "model", "data" or a list of names, not {classes!r}')


def _numbered(data: Dataset, model: Model, classes: Classes) -> Dataset:
    if classes == "data" or data.classes is None:
        return data
    return matched(data, model.labels if classes == "model" else classes, model.outputs[0])
