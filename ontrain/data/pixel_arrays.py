"""Pictures among the arrays that a trainer is given, which all get one range."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ontrain.data.arrays import Converted, Quantized, read
from ontrain.data.geometry import Geometry, channels_last, geometry_of, scaled
from ontrain.data.lazy import spread
from ontrain.data.pixel_range import BYTES, USUAL, Range, only_range, recorded_range, stated_range
from ontrain.data.ports import position_of
from ontrain.formats.conventions import Conventions, picture_inputs
from ontrain.formats.packed.metadata import METADATA_NAME, same_range
from ontrain.graph import Port, Shape
from ontrain.model.model import Model

_SAMPLES_LOOKED_AT = 32
_FEWEST_PICTURES, _ROWS_LOOKED_AT = 8, 4
_REPEATS_LOOKED_AT = 64
_SMALLEST_SIDE = 8  # of a plane of numbers that is taken for a grey picture with nothing else to say so


def holds_pixels(array: Any, port: Port, stated: Range | None, is_picture: bool) -> bool:
    """Whether an array has pixel values from 0 to 255, and not small whole numbers that mean themselves.

    `stated` is the file's range, and `is_picture` says that the input is known to take pictures.
    """
    geometry = geometry_of(port.shape)
    if geometry is None or not len(array):
        return False
    is_picture |= len(port.shape) > 2 and geometry.channels == 3 and min(geometry.height, geometry.width) > 1
    planes = geometry_of(tuple(array.shape[1:])) if len(array.shape) > 2 else geometry if len(port.shape) > 1 else None
    is_plane_of_bytes = array.dtype == np.uint8 and planes and min(planes.height, planes.width) >= _SMALLEST_SIDE
    if not (is_picture or is_plane_of_bytes):
        return False
    values = read(array, spread(len(array), _SAMPLES_LOOKED_AT))
    peak = values.max()
    if array.dtype == np.uint8 and is_picture:
        return bool(peak != 1)  # black and white, as 0 and 1
    if not (values.min() >= 0 and peak <= 255 and (values == np.round(values)).all()):
        return False
    beyond = 127 if stated is None else max(np.max(stated) * 1.25, 1)
    return bool(peak > (min(beyond, 127) if is_picture else beyond))


class PixelInputs:
    """Gives pictures the range of those that were trained on, or else the file's."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._ports = [model.inputs[position] for position in picture_inputs(model.network.stored)]
        self.has_pictures = bool(self._ports)
        self._stated = {port: stated_range(model, port) for port in model.inputs if geometry_of(port.shape)}
        self.trained: Range | None = None
        self._last_shape: Shape = ()
        self._repeats = 0

    def in_range(self, given: Any, port: Port) -> Any:
        """The array for this input, rescaled if it holds pictures in another range."""
        if port not in self._stated:
            return given
        if not isinstance(given, Quantized) and not isinstance(getattr(given, "dtype", None), np.dtype):
            with contextlib.suppress(ValueError, TypeError, RuntimeError):  # the layout says what is wrong
                given = np.asarray(given)  # a list of pictures, or another library's tensor
        own = _own_range(given)
        if own is None and not _is_whole(given):
            return given
        geometry, wanted = geometry_of(port.shape), self._wanted(port)
        if geometry is None or math.prod(given.shape[1:]) != math.prod(port.shape):
            return given  # for the layout to refuse
        if own is not None:
            return given if wanted is None or same_range(own, wanted) else _rescaled(given, own, wanted, geometry)
        is_picture = recorded_range(self._model, port) is not None or (port in self._ports and bool(self.trained))
        if wanted is None and (found := self._stated[port]):
            wanted = found.range
        if wanted is None or same_range(wanted, BYTES):
            return given
        if holds_pixels(given, port, wanted, is_picture):
            return _rescaled(given, BYTES, wanted, geometry)
        # Another object, so that the layout lets no later array of bytes through unseen.
        return given.view() if isinstance(given, np.ndarray) else given

    def range_of(self, x: Any) -> Range | None:
        """The range that training on these inputs uses, where they say it or their values show it."""
        if not self._ports or (geometry := geometry_of((port := self._ports[0]).shape)) is None:
            return None
        given = self._first_picture(x)
        if (own := _own_range(given)) is not None:
            return only.range if (only := only_range(port)) else own
        # A file that tells apps nothing is left so: values cannot show that they are pictures.
        has_metadata = METADATA_NAME in self._model.source.entries or self._model.conventions.input_range is not None
        if not has_metadata or only_range(port) or not isinstance(given, np.ndarray) or given.dtype.kind not in "fiu":
            return None
        fits = len(given.shape) > 1 and given.size and math.prod(given.shape[1:]) == math.prod(port.shape)
        if not fits or min(len(port.shape), geometry.width) < 2:
            return None
        if _is_whole(given) and (self.trained or self._stated[port]):
            return None
        self._repeats = self._repeats + 1 if given.shape == self._last_shape else 0
        self._last_shape = given.shape
        if self._repeats > _REPEATS_LOOKED_AT and self._repeats % _REPEATS_LOOKED_AT:
            return None  # looking at every batch would slow the steps of a small model
        pictures = channels_last(np.asarray(given[spread(len(given), _FEWEST_PICTURES)]), geometry)
        rows = pictures[:, :: max(geometry.height // _ROWS_LOOKED_AT, 1)].astype(np.float32)
        return _shown_range(rows) if np.isfinite(rows).all() else None

    def _wanted(self, port: Port) -> Range | None:
        only = only_range(port)
        return only.range if only else self.trained if port in self._ports else None

    def _first_picture(self, x: Any) -> Any:
        inputs = self._model.inputs
        position = inputs.index(self._ports[0])
        if isinstance(x, Mapping):
            return next((array for name, array in x.items() if position_of(name, inputs) == position), None)
        return x[position] if isinstance(x, list | tuple) and len(x) == len(inputs) else x


def _own_range(array: Any) -> Range | None:
    own = getattr(array, "conventions", None)
    return own.input_range if isinstance(own, Conventions) else None


def _is_whole(array: Any) -> bool:
    dtype = getattr(array, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "iu" and len(array.shape) > 1 and not np.ma.is_masked(array)


def _rescaled(array: Any, source: Range, wanted: Range, geometry: Geometry) -> Converted:
    low, high = (np.asarray(end, np.float64) for end in source)

    def convert(chosen: np.ndarray, indices: np.ndarray) -> np.ndarray:
        pixels = channels_last(chosen, geometry)
        pixels = pixels if source == BYTES else (pixels - low) * (255 / (high - low))
        return scaled(pixels, wanted, geometry).reshape(chosen.shape)

    return Converted(array, tuple(array.shape[1:]), convert)


def _shown_range(rows: np.ndarray) -> Range | None:
    """The one usual range on whose 256 levels these rows of pictures lie, or else that they just fill."""
    exact, filled = [], []
    for usual in USUAL:
        low, high = (np.asarray(end, np.float32) for end in usual)
        if low.size in (1, rows.shape[-1]):
            levels = (rows - low) * (255 / (high - low))
            least, most, nearest = levels.min(), levels.max(), np.rint(levels)
            if least < -0.01 or most > 255.01:
                continue
            # Fewer levels, or values with no likeness to their neighbours, could be anything.
            if abs(levels - nearest).max() < 0.01 and len(np.unique(nearest)) >= 16:
                exact.append(usual)
            elif len(rows) >= _FEWEST_PICTURES and least < 40 and most > 200:
                filled += [usual] if np.diff(levels, axis=2).std() < levels.std() else []
    found = exact or filled
    return found[0] if len(found) == 1 else None
