"""Moving with a flipped or cropped picture all that is laid out over it: masks, maps and their weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain._startup import frozen
from ontrain.data.arrays import read, varies
from ontrain.data.batching.layout import Layout
from ontrain.data.geometry import Geometry, geometry_of
from ontrain.data.jitter import Jitter
from ontrain.data.lazy import spread
from ontrain.data.targets import Targets
from ontrain.errors import DataError
from ontrain.graph import Port, Shape

_SMALLEST_SIDE = 8  # of a plane that is taken for a map: a smaller one may as well be a list of points
_CELLS_LOOKED_AT = 1 << 20


@frozen
class Mover:
    """Moves samples that are laid out over a picture. Only `smooth` ones are blended, so that labels survive."""

    jitter: Jitter
    geometry: Geometry
    smooth: bool

    def __call__(self, batch: np.ndarray, indices: np.ndarray, seed: int) -> np.ndarray:
        height, width = self.geometry.height, self.geometry.width
        planes = batch.reshape(
            len(batch), *((-1, height, width, 1) if self.geometry.channels_first else (1, height, width, -1))
        )
        moved = np.empty(planes.shape, np.float32 if self.smooth else batch.dtype)
        for position, index in enumerate(indices.tolist()):
            move, plane = self.jitter.draw(seed, index), planes[position]
            if move.share < 1:
                plane = self._cropped(self._cropped(plane, 1, move.top, move.share), 2, move.left, move.share)
            moved[position] = plane[:, :, ::-1] if move.mirrored else plane
        return moved.reshape(batch.shape)

    def _cropped(self, plane: np.ndarray, axis: int, start: float, share: float) -> np.ndarray:
        size = plane.shape[axis]
        centres = start * size + (np.arange(size) + 0.5) * share
        if not self.smooth:
            return plane.take(centres.astype(np.intp), axis, mode="clip")
        before = np.floor(centres - 0.5).astype(np.intp)
        weight = (centres - 0.5 - before).astype(np.float32).reshape(-1, *(1,) * (3 - axis))
        return plane.take(before, axis, mode="clip") * (1 - weight) + plane.take(before + 1, axis, mode="clip") * weight


def movers_for(layout: Layout, inputs: Sequence[Any], targets: Any, weights: Any) -> dict[int, Mover]:
    """By its id, what moves each array along with the first jittered input. An array that needs none is left out."""
    lead = next((array for array in inputs if getattr(array, "jitter", None)), None)
    if lead is None:
        if any(getattr(array, "jitter", None) for array in targets or ()):
            raise DataError("the targets are flipped or cropped and the inputs are not: ask for it with the inputs")
        return {}
    follower = _Follower(lead)
    for slot, array in enumerate(targets or ()):
        expected = layout.expected[0 if layout.is_joint else slot]
        weight = weights[slot] if weights else None
        follower.add_target(array, expected, "the targets" if layout.is_joint else expected.title, weight)
    moves_targets = follower.has_maps
    for port, array in zip(layout.inputs, inputs, strict=True):
        follower.add_input(array, port, moves_targets)
    if follower.movers and lead.jitter.rotate:
        raise DataError("masks and maps cannot be turned with their pictures: leave out rotate")
    return follower.movers


class _Follower:
    def __init__(self, lead: Any) -> None:
        picture = geometry_of(tuple(lead.shape[1:]))
        assert picture is not None
        self._jitter, self._picture = lead.jitter, picture
        self.movers: dict[int, Mover] = {}
        self.has_maps = False

    def add_input(self, array: Any, port: Port, moves_targets: bool) -> None:
        if self._moves_itself(array):
            return
        if laid := self._laid_out(port.shape):
            self.movers[id(array)] = Mover(self._jitter, laid, _has_fractions(_some_of(array)))
        elif moves_targets and math.prod(port.shape) > 1 and not _is_yes_or_no(_some_of(array)):
            raise _unknown(f"input {port.name!r}", port.shape)

    def add_target(self, array: Any, expected: Targets, what: str, weight: Any) -> None:
        if self._moves_itself(array):
            self.has_maps = True
            laid = self._laid_out(tuple(array.shape[1:]))
        else:
            laid = self._add_values(array, expected, what, weight)
        if laid and weight is not None and math.prod(weight.shape[1:]) > 1:
            cells = math.prod(weight.shape[1:])
            if cells % (laid.height * laid.width) == 0 and len(weight.shape) > 1 + laid.channels_first:
                self.movers[id(weight)] = Mover(self._jitter, laid, False)
            elif not (laid.channels_first and cells == laid.channels):
                raise _unknown("the sample weights", tuple(weight.shape[1:]))

    def _add_values(self, array: Any, expected: Targets, what: str, weight: Any) -> Geometry | None:
        shape, values = tuple(array.shape[1:]), _some_of(array)
        are_numbers = expected.are_class_numbers(array)
        laid = self._laid_out(expected.output.shape if are_numbers else shape)
        if laid and not (are_numbers and laid.channels_first) and not self._may_hold_places(values, laid, are_numbers):
            has_weights = weight is not None and math.prod(weight.shape[1:]) > 1
            smooth = expected.may_be_blended(values) and not has_weights and _has_fractions(values)
            self.movers[id(array)] = Mover(self._jitter, laid, smooth)
            self.has_maps = True
            return laid
        if not _is_about_the_whole(values, shape, expected, are_numbers):
            raise _unknown(what, shape)
        return None

    def _moves_itself(self, array: Any) -> bool:
        """The caller's own lazy array knows best what it does with a seed."""
        return varies(array) and getattr(array, "jitter", None) in (None, self._jitter)

    def _laid_out(self, shape: Shape) -> Geometry | None:
        """How a sample lies over the picture, at any resolution."""
        picture = self._picture
        while len(shape) > 3 and shape[0] == 1:
            shape = shape[1:]
        if len(shape) in (1, 2) and shape[0] == picture.height * picture.width >= _SMALLEST_SIDE**2:
            return Geometry(picture.height, picture.width, math.prod(shape[1:]))
        if len(shape) == 2:
            plane = Geometry(shape[0], shape[1], 1)
            is_map = _is_large(plane) or shape == (picture.height, picture.width)
            return plane if is_map and self._skew(plane) < 1 else None
        if len(shape) != 3:
            return None
        ways = [Geometry(shape[0], shape[1], shape[2]), Geometry(shape[1], shape[2], shape[0], True)]
        like, other = ways[::-1] if picture.channels_first else ways
        if _is_large(other) and self._skew(other) < min(self._skew(like), 1):
            return other
        return like if _is_large(like) or (min(like.height, like.width) > 1 and self._skew(like) < 1) else None

    def _skew(self, plane: Geometry) -> float:
        """How far its proportions are from the picture's. Rounding each side explains up to 1."""
        height, width = self._picture.height, self._picture.width
        return abs(plane.height * width - plane.width * height) / (height + width)

    def _may_hold_places(self, values: np.ndarray, laid: Geometry, are_numbers: bool) -> bool:
        """Directions have a sign, and a detector's grid has marks beside offsets. Moving either is not enough."""
        if are_numbers or laid.channels == 1 or values.dtype.kind not in "fi":
            return False
        channels = np.moveaxis(values.reshape(len(values), laid.channels, -1), 1, 2) if laid.channels_first else values
        channels = channels.reshape(-1, laid.channels)
        is_picture = laid.channels == 3 or laid.channels == self._picture.channels
        if _has_fractions(channels[channels < 0]) and not is_picture:
            return True
        marks = ((channels == 0) | (channels == 1)).all(0) & channels.any(0)
        return not is_picture and bool(marks.any()) and _has_fractions(channels[:, ~marks])


def _is_large(plane: Geometry) -> bool:
    return min(plane.height, plane.width) >= _SMALLEST_SIDE


def _is_about_the_whole(values: np.ndarray, shape: Shape, expected: Targets, are_numbers: bool) -> bool:
    """Whether these are classes of the whole picture, which a flip or a crop leaves as they are."""
    if are_numbers or values.dtype.kind not in "biuf":
        return math.prod(shape) == 1
    if sum(size > 1 for size in shape) > 1:
        return False
    if expected.pick_one_class or _is_yes_or_no(values):
        return True
    if math.prod(shape) == 1:
        return expected.are_free and values.dtype.kind in "iu"
    return bool(values.min() >= 0 and np.allclose(values.reshape(len(values), -1).sum(1), 1, atol=0.01))


def _some_of(array: Any) -> np.ndarray:
    return read(array, spread(len(array), max(_CELLS_LOOKED_AT // max(math.prod(array.shape[1:]), 1), 8)))


def _has_fractions(values: np.ndarray) -> bool:
    """Values that are not finite mark cells as void, and must not be blended either."""
    return values.dtype.kind == "f" and bool(np.isfinite(values).all() and (values != np.round(values)).any())


def _is_yes_or_no(values: np.ndarray) -> bool:
    """Void marks, such as -1, 255 and NaN, aside."""
    return not ((values > 0) & (values != 1) & (values != 255)).any() and not ((values < 0) & (values != -1)).any()


def _unknown(what: str, shape: Shape) -> DataError:
    return DataError(
        f"flips and crops move the picture, and nothing tells how {what}, with samples shaped {shape}, must change "
        "with it, as coordinates would. Classes, masks, heat maps and pictures can follow it. "
        "Train without flips and crops"
    )
