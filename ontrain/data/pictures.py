"""Giving pictures the size, channels, layout and value range that a model's input takes."""

import logging
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from ontrain._extras import require
from ontrain.data.lazy import LazyArray
from ontrain.errors import DataError, OptionError
from ontrain.graph import Port, Shape

_log = logging.getLogger(__name__)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}

Range = tuple[Any, Any]  # what pixel values 0 and 255 become: two numbers, or two sequences with one for each channel
RangeSource = Range | None


def pillow() -> ModuleType:
    return require("PIL.Image", "images", "Reading and resizing images")


@dataclass(frozen=True)
class Geometry:
    height: int
    width: int
    channels: int
    channels_first: bool = False

    def __str__(self) -> str:
        colours = "grey" if self.channels == 1 else _MODES[self.channels]
        return f"{self.height} x {self.width}, {colours}{', channels first' if self.channels_first else ''}"


def geometry_of(shape: Shape) -> Geometry | None:
    """How samples of this shape hold a picture, if they can."""
    while len(shape) > 3 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) == 3 and (shape[2] in (1, 3) or (shape[2] == 4 and shape[0] not in (1, 3))):
        return Geometry(*shape[:2], channels=shape[2])
    if len(shape) == 3 and shape[0] in _MODES:
        return Geometry(*shape[1:], channels=shape[0], channels_first=True)  # type: ignore[misc]
    if len(shape) == 2:
        return Geometry(shape[0], shape[1], 1)
    if len(shape) == 1 and shape[0] >= 64 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        return Geometry(side, side, 1)
    return None


@dataclass(frozen=True)
class PictureOptions:
    input_range: Range | None = None
    flip: bool = False
    crop: float | None = None  # the smallest share of each side that a random crop keeps

    def __post_init__(self) -> None:
        if self.crop is not None and not (isinstance(self.crop, numbers.Real) and 0 < self.crop <= 1):
            raise OptionError(f"crop is the smallest share of a side to keep, above 0 and up to 1, not {self.crop!r}")

    @property
    def varies(self) -> bool:
        return bool(self.flip) or self.crop not in (None, 1)


def choose_range(port: Port, given: Range | None, recorded: Range | None) -> Range:
    """The caller's range, else the metadata's, else the one in which pixels are the input's bytes. It is logged."""
    level = logging.INFO
    if given is not None:
        chosen, source = given, "as asked"
    elif recorded is not None:
        chosen, source = recorded, "from the file's metadata; if that is wrong, give --input-range"
    elif port.dtype in ("uint8", "int8"):
        limits, quantization = np.iinfo(port.dtype), port.quantization
        scale, zero = (float(quantization.scale[0]), int(quantization.zero_point[0])) if quantization else (1.0, 0)
        chosen = (limits.min - zero) * scale, (limits.max - zero) * scale
        source = f"so that pixels go in as the bytes of the {port.dtype} input"
    else:
        chosen, source = (0.0, 1.0), "a guess, since the file does not say; if that is wrong, give --input-range"
        level = logging.WARNING
    _log.log(level, f"input range: {describe_range(chosen)}, {source}")
    return chosen


def describe_range(value_range: Range) -> str:
    return " to ".join(",".join(f"{value:.4g}" for value in end) for end in _ends(value_range))


def _ends(value_range: Range) -> tuple[np.ndarray, np.ndarray]:
    try:
        low, high = np.broadcast_arrays(*(np.atleast_1d(np.asarray(end, np.float64)) for end in value_range))
        if low.ndim == 1 and (np.abs([low, high]) < 1e30).all() and (low != high).all():
            return low, high
    except (TypeError, ValueError):
        pass
    raise OptionError(f"an input range is two different finite numbers, such as (-1, 1), not {value_range!r}")


class Pictures(LazyArray):
    """Pictures as a model takes them. `fetch(index, side)` gives a Pillow image, reduced to no less than `side`."""

    def __init__(
        self, count: int, fetch: Callable[[int, int], Any], port: Port, value_range: Range, options: PictureOptions
    ) -> None:
        super().__init__((count, *port.shape), self._batch)
        geometry = geometry_of(port.shape)
        if geometry is None:
            raise DataError(f"input {port.name!r} takes samples shaped {port.shape}, which are not images")
        low, high = _ends(value_range)
        if len(low) not in (1, geometry.channels):
            raise OptionError(f"the input range is for {len(low)} channels, but {port.name!r} has {geometry.channels}")
        self._levels = np.linspace(low, high, 256).astype(np.float32)  # (pixel value, channel)
        self._geometry, self._fetch, self._options = geometry, fetch, options
        self.varies = options.varies
        _log.info(f"images are resized to {geometry}")

    def augmented(self, indices: np.ndarray, seed: int) -> np.ndarray:
        """The samples with flips and crops, each of which depends on its index and the seed alone."""
        return self._batch(np.asarray(indices), seed if self.varies else None)

    def _batch(self, indices: np.ndarray, seed: int | None = None) -> np.ndarray:
        batch = np.empty((len(indices), *self.shape[1:]), np.float32)
        channels = np.arange(self._levels.shape[1])
        for position, index in enumerate(indices.tolist()):
            values = self._levels[self._pixels(index, seed), channels]
            batch[position] = (values.transpose(2, 0, 1) if self._geometry.channels_first else values).reshape(
                self.shape[1:]
            )
        return batch

    def _pixels(self, index: int, seed: int | None) -> np.ndarray:
        geometry, smallest = self._geometry, self._options.crop or 1
        image = self._fetch(index, math.ceil(2 * max(geometry.height, geometry.width) / smallest))
        image = _in_mode(image, _MODES[geometry.channels])
        box, mirrored = None, False
        if seed is not None:
            size, left, top, coin = np.random.default_rng([seed, index]).random(4)
            share = smallest + (1 - smallest) * size
            left, top = left * (1 - share), top * (1 - share)
            box = np.minimum([left, top, left + share, top + share], 1) * (image.size * 2)
            mirrored = self._options.flip and coin < 0.5
        image = image.resize((geometry.width, geometry.height), pillow().BILINEAR, None if box is None else tuple(box))
        pixels = np.asarray(image).reshape(geometry.height, geometry.width, geometry.channels)
        return pixels[:, ::-1] if mirrored else pixels


def _in_mode(image: Any, mode: str) -> Any:
    if image.mode.startswith("I"):  # sixteen bits, which Pillow would clip instead of scaling
        image = pillow().fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.has_transparency_data and mode != "RGBA":
        # The colour under a transparent pixel is arbitrary: show white there, as viewers do.
        image = pillow().alpha_composite(pillow().new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def array_pictures(array: np.ndarray, name: str, port: Port, value_range: Range, options: PictureOptions) -> Pictures:
    """An array of pixel values from 0 to 255, treated as a folder of images is."""
    source = geometry_of(array.shape[1:])
    if source is None:
        raise DataError(f"{name} has samples shaped {array.shape[1:]}, which are not images")
    sizes = (source.height, source.width)

    def fetch(index: int, side: int) -> Any:
        values = np.asarray(array[index])
        with np.errstate(invalid="ignore"):
            pixels = values.astype(np.uint8)
        if (pixels != values).any():
            raise DataError(
                f"{name}, sample {index}: {values[pixels != values][0]} is no pixel value. An input range, flips "
                "and crops apply to whole numbers from 0 to 255"
            )
        pixels = pixels.reshape(-1, *sizes).transpose(1, 2, 0) if source.channels_first else pixels.reshape(*sizes, -1)
        return pillow().fromarray(pixels[..., 0] if source.channels == 1 else pixels)

    return Pictures(len(array), fetch, port, value_range, options)
