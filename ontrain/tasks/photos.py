"""A folder of photos, as a model takes them."""

from ontrain.data.dataset import Dataset
from ontrain.data.images import image_dataset
from ontrain.data.opening import FilePath
from ontrain.data.pictures import PictureOptions, Range, RangeSource
from ontrain.errors import DataError
from ontrain.formats.model import Model
from ontrain.tasks.classes import Classes, check_arguments, numbered_for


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
    check_arguments(model, classes)
    if len(model.inputs) != 1:
        raise DataError(f"a folder of images fills one input, but the model has {len(model.inputs)}")
    data = image_dataset(folder, model.inputs[0], PictureOptions(input_range, flip, crop), range_source(model))
    return numbered_for(data, model, classes)


def range_source(model: Model) -> RangeSource:
    """What the readers of pictures ask for the model's range of pixel values."""
    return model._source_range
