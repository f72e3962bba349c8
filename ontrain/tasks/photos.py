"""A folder of photos, as a model takes them."""

from ontrain.data.dataset import Dataset
from ontrain.data.pictures import Examples, PictureOptions, RangeSource
from ontrain.data.pixel_range import Found, Range, recorded_range, stated_range
from ontrain.data.readers.images import image_dataset
from ontrain.data.readers.opening import FilePath
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.tasks.classes import Classes, check_arguments, numbered_for
from ontrain.tasks.range_evidence import shown_range


def read_images(
    folder: FilePath,
    model: Model,
    *,
    classes: Classes = "model",
    input_range: Range | None = None,
    flip: bool = False,
    crop: float | None = None,
    rotate: float = 0,
    colour: float = 0,
) -> Dataset:
    """A folder with a subfolder of images for each class, in the size, channels and layout that `model` takes.

    `classes` says how the classes are numbered: as in the "model", as in a list of the model's class names, or in
    the "data"'s own sorted order, for a new head. `input_range` is what pixel values 0 and 255 become. In training,
    `flip` mirrors half of the images, `crop` keeps a random part with at least that share of each side, `rotate`
    turns by up to so many degrees, and `colour` changes brightness and contrast by up to that share.
    """
    check_arguments(model, classes)
    model.network.check_static()
    if len(model.inputs) != 1:
        raise DataError(f"a folder of images fills one input, but the model has {len(model.inputs)}")
    options = PictureOptions(input_range, flip, crop, rotate, colour)
    data = image_dataset(folder, model.inputs[0], options, range_source(model))
    return numbered_for(data, model, classes)


def range_source(model: Model) -> RangeSource:
    """What the readers of pictures ask for the model's range. All that one of these is asked about get one answer."""
    return _Ranges(model)


class _Ranges:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._shown: dict[str, Found] = {}

    def stated(self, port: Port) -> Found | None:
        return self._shown.get(port.name) or stated_range(self._model, self._own(port))

    def recorded(self, port: Port) -> bool:
        return port.name in self._shown or recorded_range(self._model, self._own(port)) is not None

    def find(self, port: Port, examples: Examples) -> Found:
        if found := self.stated(port):
            return found
        self._model.source.check_metadata("give the range with --input-range (input_range=)")
        if (found := shown_range(self._model, self._own(port), examples)) is None:
            raise OptionError(
                f"the file does not say what range of pixel values {port.name!r} takes, and its layers do not show it "
                "clearly. Give the range that the model was trained with, as --input-range or input_range=. "
                "Usual ones are 0 1, -1 1 and 0 255, and ImageNet's is -2.118,-2.036,-1.804 2.249,2.429,2.640"
            )
        self._shown[port.name] = found
        return found

    def _own(self, port: Port) -> Port:
        """A model with a new head has ports of its own, with the same names."""
        return port if port in self._model.inputs else next(own for own in self._model.inputs if own.name == port.name)
