"""A folder of photos, as a model takes them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div, round_up
from ontrain.data.dataset import Dataset
from ontrain.data.geometry import channels_last, geometry_of
from ontrain.data.jitter import Jitter
from ontrain.data.pictures import Examples, PictureOptions, Pictures, RangeSource, as_image
from ontrain.data.pixel_range import Found, Range, describe_range, recorded_range, stated_range
from ontrain.data.readers.folders import part_folders
from ontrain.data.readers.image_files import ImageFiles
from ontrain.data.readers.images import image_dataset
from ontrain.data.readers.opening import FilePath
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.tasks.classes import Classes, check_arguments, numbered_for
from ontrain.tasks.fine_tuning.heads import with_head
from ontrain.tasks.fine_tuning.judging import Score
from ontrain.tasks.fine_tuning.pace import Pace
from ontrain.tasks.fine_tuning.task import HELD_PARTS, Options, Task, part
from ontrain.tasks.range_evidence import shown_range

_THUMBNAIL = 96
_SNAPSHOTS = Jitter(flip=True, crop=0.82, colour=0.3)
_FRAMED_ALIKE = Jitter(crop=0.92, colour=0.25)
_PLACES = Jitter(crop=0.8, colour=0.4)
_SMALL_BATCH, _SMALL_SET = 16, 2000
_USUAL_ERROR = 0.25  # of a head on features that suit
_FEW, _HEAD_PHOTOS = 8, 1500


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


class PhotoTask(Task):
    name = "photos"
    pace = Pace(first_layer=0.05, narrow=math.inf, bias=4, head=2, head_start=0.3, clipnorm=1, drift=7)

    @classmethod
    def fits(cls, model: Model, path: Path) -> bool:
        return path.is_dir()

    @classmethod
    def read(cls, model: Model, path: Path, options: Options) -> Task:
        options.refuse_all_but(cls.name, "input_range")
        folders = part_folders(path)
        data = read_images(folders.pop("train"), model, classes="data", input_range=options.input_range)
        if data.classes is None:
            raise DataError(f"{path} needs a subfolder of photos for each class")
        model, data = with_head(model, data, options)
        given: dict[str, Any] = {"classes": data.classes, "input_range": data.input_range}
        validation, test = (read_images(folders[n], model, **given) if n in folders else None for n in HELD_PARTS)
        return cls(model, data, validation, test)

    def deep_batch_size(self, samples: int) -> int:
        """A few photos gain from more steps. Many have enough, and larger batches are faster."""
        small = round_up(_SMALL_BATCH, self.model.network.samples_per_invocation)
        return min(small, self.batch_size) if samples < _SMALL_SET else self.batch_size

    def lengthening(self, head: Score) -> float:
        """The worse the source's features suit the data, the more they must change."""
        return 1 if self.has_places else min(max((1 - head.value) / _USUAL_ERROR, 1), 2)

    def variation(self, bears_mirrors: bool) -> tuple[Jitter, str]:
        jitter = _SNAPSHOTS if bears_mirrors else _FRAMED_ALIKE
        if self.has_places:
            jitter = replace(_PLACES, flip=bears_mirrors)
        return jitter, f"{'flips, ' * jitter.flip}crops to {jitter.crop}, colour {jitter.colour}"

    def input_meaning(self, port: Port) -> str:
        return f"a picture stretched to {geometry_of(port.shape)}; 0..255 is {describe_range(self.data.x.input_range)}"

    def picture(self, data: Dataset, mistake: dict[str, Any]) -> Any:
        return self.as_seen(data, mistake["sample"], _THUMBNAIL)

    def as_seen(self, data: Dataset, row: int, side: int) -> Any:
        """A sample as the model gets it, as a square Pillow image."""
        geometry, (low, high) = geometry_of(data.x.shape[1:]), map(np.asarray, data.x.input_range)
        assert geometry is not None
        values = channels_last(np.asarray(data.x[row : row + 1]), geometry)[0]
        pixels = ((values - low) * 255 / (high - low)).round().clip(0, 255).astype(np.uint8)
        return as_image(pixels).convert("RGB").resize((side, side))


class PlacesTask(PhotoTask):
    """A photo has many targets, so batches are small and epochs few."""

    has_places, calibrating, pace = True, 64, Pace()

    @classmethod
    def in_parts(cls, model: Model, data: Dataset, parts: Sequence[str], **others: Any) -> Task:
        """`parts` has each photo's. Without "train", the next one is the data."""
        rows = {name: np.flatnonzero(np.array(parts) == name) for name in dict.fromkeys(parts)}
        own = rows.pop(next(name for name in ("train", *HELD_PARTS) if name in rows))
        validation, test = (part(data, rows[name]) if name in rows else None for name in HELD_PARTS)
        return cls(model, part(data, own), validation, test, **others)

    @property
    def batch_size(self) -> int:
        return round_up(_FEW, self.model.network.samples_per_invocation)

    def head_epochs(self, samples: int) -> int:
        return min(ceil_div(_HEAD_PHOTOS, samples), 40)

    def deep_epochs(self, samples: int) -> int:
        return min(max(round(300 / math.sqrt(samples)), 2), 60)


def photos_of(paths: Sequence[Path], model: Model, options: PictureOptions) -> Pictures:
    model.network.check_static()
    if len(model.inputs) != 1:
        raise DataError(f"photos fill one input, but the model has {len(model.inputs)}")
    return Pictures(ImageFiles(paths), model.inputs[0], options, range_source(model))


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
