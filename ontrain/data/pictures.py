"""Giving pictures the size, channels, layout and value range that a model's input takes."""

import logging
import math
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from ontrain._extras import require
from ontrain._hashing import sha256
from ontrain._parallel import for_each
from ontrain._startup import frozen
from ontrain.data.described import described
from ontrain.data.geometry import MODES, Geometry, channels_last, geometry_of, real_pixels
from ontrain.data.jitter import Jitter
from ontrain.data.lazy import LazyArray, spread
from ontrain.data.picture_store import PictureStore
from ontrain.data.pixel_range import Found, Range, checked_range, describe_range, only_range
from ontrain.errors import DataError, OptionError
from ontrain.formats.conventions import ROUNDING_LEVELS, Conventions
from ontrain.formats.packed.metadata import same_range
from ontrain.graph import Port
from ontrain.kernels.cropping import LEVELS, crop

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

    is_encoded: bool  # so that its pixels are worth keeping

    def __len__(self) -> int: ...

    def threads(self) -> int:
        """How many should read it at once."""

    def pixels(self, index: int, geometry: Geometry, share: float) -> np.ndarray:
        """The whole picture as bytes shaped (rows, columns, channels), fine enough for a crop of `share`."""

    def content(self, index: int) -> bytes:
        """What tells this picture from any other, without decoding it."""


class _Chosen:
    """Some pictures of a source."""

    def __init__(self, source: PictureSource, rows: list[int]) -> None:
        self._source, self._rows, self.is_encoded = source, rows, source.is_encoded

    def __len__(self) -> int:
        return len(self._rows)

    def threads(self) -> int:
        return self._source.threads()

    def pixels(self, index: int, geometry: Geometry, share: float) -> np.ndarray:
        return self._source.pixels(self._rows[index], geometry, share)

    def content(self, index: int) -> bytes:
        return self._source.content(self._rows[index])


def pillow() -> ModuleType:
    return require("PIL.Image", "images", "Reading and resizing images")


@frozen
class PictureOptions:
    input_range: Range | None = None
    flip: bool = False
    crop: float | None = None
    rotate: float = 0
    colour: float = 0

    def __post_init__(self) -> None:
        Jitter(self.flip, self.crop, self.rotate, self.colour)
        if self.input_range is not None:
            checked_range(self.input_range)

    @property
    def jitter(self) -> Jitter:
        return Jitter(self.flip, self.crop, self.rotate, self.colour)


class Pictures(LazyArray):
    """Pictures as a model takes them. They carry their range as `conventions`, and so do rows taken from them."""

    def __init__(self, source: PictureSource, port: Port, options: PictureOptions, ranges: RangeSource) -> None:
        super().__init__((len(source), *port.shape), self._batch)
        geometry = geometry_of(port.shape)
        if geometry is None:
            raise DataError(f"input {port.name!r} takes samples shaped {port.shape}, which are not images")
        self._source, self._geometry, self.jitter, self.varies = source, geometry, options.jitter, bool(options.jitter)
        self._port = port
        self._stores: dict[float, PictureStore] = {}  # by the smallest share that is cropped from their pictures
        self.input_range, reason = self._choose_range(port, options.input_range, ranges)
        if np.size(self.input_range[0]) not in (1, geometry.channels):
            count = np.size(self.input_range[0])
            raise OptionError(f"the input range is for {count} channels, but {port.name!r} has {geometry.channels}")
        levels = np.broadcast_to(np.arange(LEVELS)[:, None], (LEVELS, geometry.channels))
        self._table = np.ascontiguousarray(real_pixels(levels, self.input_range).T)
        self.conventions = Conventions(input_range=self.input_range)
        if not isinstance(source, _Chosen):
            _log.info(f"input range: {describe_range(self.input_range)}, {reason}")
            _log.info(f"images are resized to {geometry}")

    def __getitem__(self, key: Any) -> np.ndarray:
        return described(super().__getitem__(key), self.conventions)

    def augmented(self, indices: np.ndarray, seed: int) -> np.ndarray:
        """The samples with their jitter, which for each depends on its index and the seed alone."""
        return self._batch(np.asarray(indices), seed if self.varies else None, will_return=True)

    def part(self, rows: np.ndarray, jitter: Jitter) -> "Pictures":
        """These pictures, still unread, with another jitter."""
        options = PictureOptions(self.input_range, **asdict(jitter))
        return Pictures(_Chosen(self._source, rows.tolist()), self._port, options, None)

    def fingerprint(self) -> str:
        """The same for the same pictures in the same order, read in the same way."""
        digest = sha256(f"{describe_range(self.input_range)} {self.jitter}".encode())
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
        geometry, indices = self._geometry, spread(len(self), count).tolist()
        return np.array([_resized(self._source.pixels(index, geometry, 1), geometry) for index in indices])

    def _batch(self, indices: np.ndarray, seed: int | None = None, will_return: bool = False) -> np.ndarray:
        geometry, chosen = self._geometry, indices.tolist()
        batch = np.empty((len(chosen), *self.shape[1:]), np.float32)
        pictures = channels_last(batch, geometry) if chosen else batch
        share = 1 if seed is None else float(self.jitter.crop or 1)
        store = self._store(share)

        def fill(position: int) -> None:
            index = chosen[position]
            if store is None or (pixels := store.get(index)) is None:
                pixels = self._source.pixels(index, geometry, share)
                if store is not None:
                    store.offer(index, pixels, will_return)
            if share == 1:
                pixels = _resized(pixels, geometry)
            if seed is None:
                for channel, table in enumerate(self._table):
                    pictures[position, ..., channel] = table.take(pixels[..., channel])
            else:
                self._jittered(pixels, pictures[position], seed, index)

        are_kept = store is not None and all(index in store for index in chosen)
        for_each(fill, len(chosen), 1 if are_kept else self._source.threads())
        return batch

    def _jittered(self, pixels: np.ndarray, result: np.ndarray, seed: int, index: int) -> None:
        jitter, table = self.jitter, self._table
        if jitter.rotate:
            pixels = _turned(pixels, jitter.angle(seed, index))
        if jitter.colour:
            table = np.ascontiguousarray(real_pixels(jitter.levels(seed, index, len(table)), self.input_range).T)
        crop(pixels, table, result, *jitter.draw(seed, index))

    def _store(self, share: float) -> PictureStore | None:
        if not self._source.is_encoded:
            return None
        if share not in self._stores or self._stores[share].process != os.getpid():
            self._stores[share] = PictureStore(len(self))
        return self._stores[share]


def as_image(pixels: np.ndarray) -> Any:
    return pillow().fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _as_pixels(image: Any) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)


def _resized(pixels: np.ndarray, geometry: Geometry) -> np.ndarray:
    if pixels.shape[:2] == (geometry.height, geometry.width):
        return pixels  # which needs no Pillow
    return _as_pixels(as_image(pixels).resize((geometry.width, geometry.height), pillow().BILINEAR))


def _turned(pixels: np.ndarray, degrees: float) -> np.ndarray:
    """The corners get the mean colour of the top and bottom edges, which on a plain ground is the ground's."""
    ground = tuple(pixels[[0, -1]].mean((0, 1)).round().astype(int).tolist())
    return _as_pixels(as_image(pixels).rotate(degrees, pillow().BILINEAR, fillcolor=ground))


def reduced(image: Any, geometry: Geometry, share: float) -> np.ndarray:
    """A Pillow image of 8 bits, as `PictureSource.pixels` gives it, and no larger than it need be."""
    library, mode, size = pillow(), MODES[geometry.channels], (geometry.width, geometry.height)
    if image.has_transparency_data and mode != "RGBA":
        # The colour under a transparent pixel is arbitrary: show white there, as viewers do.
        image = library.alpha_composite(library.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == mode else image.convert(mode)
    if share < 1:
        # The crop has a bilinear filter of its own. A second one would blur, which a bicubic one does not.
        needed = tuple(math.ceil(min(side / share, own)) for side, own in zip(size, image.size, strict=True))
        image = image.resize(needed, library.BICUBIC)
    elif math.prod(image.size) > math.prod(size):
        image = image.resize(size, library.BILINEAR)
    return _as_pixels(image)


def least_side(geometry: Geometry, share: float) -> int:
    """To which a photo may be reduced before it is resized, with no loss that shows."""
    return math.ceil(min(2 * max(geometry.height, geometry.width) / share, sys.maxsize))
