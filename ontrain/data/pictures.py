"""Giving pictures the size, channels, layout and value range that a model's input takes."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from ontrain._extras import require
from ontrain.data.described import described
from ontrain.data.geometry import MODES, Geometry, geometry_of
from ontrain.data.jitter import Jitter, Move
from ontrain.data.lazy import LazyArray, spread
from ontrain.data.pixel_range import Found, Range, checked_range, describe_range, only_range
from ontrain.errors import DataError, OptionError
from ontrain.formats.conventions import ROUNDING_LEVELS, Conventions
from ontrain.formats.packed.metadata import same_range
from ontrain.graph import Port

_log = logging.getLogger(__name__)

Examples = Callable[[int], np.ndarray]  # up to so many pictures, as bytes shaped (count, height, width, channels)


class Ranges(Protocol):
    """What the readers of pictures ask about a model's range of pixel values."""

    def stated(self, port: Port) -> Found | None:
        """What the file says, or earlier data was given."""

    def recorded(self, port: Port) -> bool:
        """Whether that shows the input to be a picture."""

    def find(self, port: Port, examples: Examples) -> Found:
        """The same, or else what the model's layers show. Where that is not clear, an error."""


RangeSource = Ranges | None


class PictureSource(Protocol):
    """Pictures as they are stored."""

    def __len__(self) -> int: ...

    def pixels(self, index: int, geometry: Geometry, move: Move | None) -> np.ndarray:
        """Bytes shaped (height, width, channels), cropped but not yet mirrored."""

    def content(self, index: int) -> bytes:
        """What tells this picture from any other, without decoding it."""


def pillow() -> ModuleType:
    return require("PIL.Image", "images", "Reading and resizing images")


@dataclass(frozen=True)
class PictureOptions:
    input_range: Range | None = None
    flip: bool = False
    crop: float | None = None

    def __post_init__(self) -> None:
        Jitter(self.flip, self.crop)
        if self.input_range is not None:
            checked_range(self.input_range)

    @property
    def jitter(self) -> Jitter:
        return Jitter(self.flip, self.crop)


class Pictures(LazyArray):
    """Pictures as a model takes them. They carry their range as `conventions`, and so do rows taken from them."""

    def __init__(self, source: PictureSource, port: Port, options: PictureOptions, ranges: RangeSource) -> None:
        super().__init__((len(source), *port.shape), self._batch)
        geometry = geometry_of(port.shape)
        if geometry is None:
            raise DataError(f"input {port.name!r} takes samples shaped {port.shape}, which are not images")
        self._source, self._geometry, self.jitter, self.varies = source, geometry, options.jitter, bool(options.jitter)
        self.input_range, reason = self._choose_range(port, options.input_range, ranges)
        if np.size(self.input_range[0]) not in (1, geometry.channels):
            count = np.size(self.input_range[0])
            raise OptionError(f"the input range is for {count} channels, but {port.name!r} has {geometry.channels}")
        self.conventions = Conventions(input_range=self.input_range)
        _log.info(f"input range: {describe_range(self.input_range)}, {reason}")
        _log.info(f"images are resized to {geometry}")

    def __getitem__(self, key: Any) -> np.ndarray:
        return described(super().__getitem__(key), self.conventions)

    def augmented(self, indices: np.ndarray, seed: int) -> np.ndarray:
        """The samples with flips and crops, each of which depends on its index and the seed alone."""
        return self._batch(np.asarray(indices), seed if self.varies else None)

    def fingerprint(self) -> str:
        """The same for the same pictures in the same order, read in the same way."""
        digest = hashlib.sha256(f"{describe_range(self.input_range)} {self.jitter}".encode())
        for index in range(len(self)):
            digest.update(self._source.content(index))
        return digest.hexdigest()

    def _choose_range(self, port: Port, given: Range | None, ranges: RangeSource) -> Found:
        if only := only_range(port):
            if given is not None and not same_range(only.range, given, ROUNDING_LEVELS):
                raise OptionError(
                    f"apps give the uint8 input {port.name!r} the pixel bytes themselves, which stand for "
                    f"{describe_range(only.range)}, so the file would not answer as it was trained. "
                    f"Leave the input range {describe_range(given)} out"
                )
            return only
        if given is not None:
            return Found(checked_range(given), "as asked")
        if ranges is None:
            raise OptionError(f"give the range of pixel values that {port.name!r} takes")
        return ranges.find(port, self._examples)

    def _examples(self, count: int) -> np.ndarray:
        return np.array([self._source.pixels(n, self._geometry, None) for n in spread(len(self), count).tolist()])

    def _batch(self, indices: np.ndarray, seed: int | None = None) -> np.ndarray:
        batch = np.empty((len(indices), *self.shape[1:]), np.float32)
        for position, index in enumerate(indices.tolist()):
            move = None if seed is None else self.jitter.draw(seed, index)
            pixels = self._source.pixels(index, self._geometry, move)
            pixels = pixels[:, ::-1] if move and move.mirrored else pixels
            batch[position] = scaled(pixels, self.input_range, self._geometry).reshape(self.shape[1:])
        return batch


def scaled(pixels: np.ndarray, value_range: Range, geometry: Geometry) -> np.ndarray:
    """Pixel values whose channels come last, as real values whose channels are where `geometry` has them."""
    low, high = (np.asarray(end, np.float64) for end in value_range)
    values = (pixels * ((high - low) / 255) + low).astype(np.float32)
    return np.moveaxis(values, -1, -3) if geometry.channels_first else values


def fitted(image: Any, geometry: Geometry, move: Move | None) -> np.ndarray:
    """A Pillow image of 8 bits, as `PictureSource.pixels` gives it."""
    library, mode = pillow(), MODES[geometry.channels]
    if image.has_transparency_data and mode != "RGBA":
        # The colour under a transparent pixel is arbitrary: show white there, as viewers do.
        image = library.alpha_composite(library.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image, box = image if image.mode == mode else image.convert(mode), None
    if move is not None:
        shares = np.minimum([move.left, move.top, move.left + move.share, move.top + move.share], 1)
        box = tuple(shares * (image.size * 2))
    image = image.resize((geometry.width, geometry.height), library.BILINEAR, box)
    return np.asarray(image).reshape(geometry.height, geometry.width, geometry.channels)


def least_side(geometry: Geometry, move: Move | None) -> int:
    """To which a photo may be reduced before it is resized, with no loss that shows."""
    return math.ceil(2 * max(geometry.height, geometry.width) / (move.share if move else 1))
