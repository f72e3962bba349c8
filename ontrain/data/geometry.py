"""How the samples of an array hold a picture."""

import math

import numpy as np

from ontrain._startup import frozen
from ontrain.data.pixel_range import Range
from ontrain.graph import Shape

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # Pillow's, by the number of channels


@frozen
class Geometry:
    height: int
    width: int
    channels: int
    channels_first: bool = False

    def __str__(self) -> str:
        colours = "grey" if self.channels == 1 else MODES[self.channels]
        return f"{self.height} x {self.width}, {colours}{', channels first' if self.channels_first else ''}"


def geometry_of(shape: Shape) -> Geometry | None:
    """How samples of this shape hold a picture, if they can."""
    while len(shape) > 3 and shape[0] == 1:
        shape = shape[1:]
    if len(shape) == 3 and (shape[2] in (1, 3) or (shape[2] == 4 and shape[0] not in (1, 3))):
        return Geometry(*shape[:2], channels=shape[2])
    if len(shape) == 3 and shape[0] in MODES:
        return Geometry(*shape[1:], channels=shape[0], channels_first=True)  # type: ignore[misc]
    if len(shape) == 2:
        return Geometry(shape[0], shape[1], 1)
    if len(shape) == 1 and shape[0] >= 64 and (side := math.isqrt(shape[0])) ** 2 == shape[0]:
        return Geometry(side, side, 1)
    return None


def channels_last(batch: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Samples as (count, height, width, channels)."""
    sides = (geometry.height, geometry.width)
    if geometry.channels_first:
        return np.moveaxis(batch.reshape(len(batch), -1, *sides), 1, -1)
    return batch.reshape(len(batch), *sides, -1)


def scaled(pixels: np.ndarray, value_range: Range, geometry: Geometry) -> np.ndarray:
    """Pixel values whose channels come last, as real values whose channels are where `geometry` has them."""
    values = real_pixels(pixels, value_range)
    return np.moveaxis(values, -1, -3) if geometry.channels_first else values


def real_pixels(pixels: np.ndarray, value_range: Range) -> np.ndarray:
    low, high = (np.asarray(end, np.float64) for end in value_range)
    return (pixels * ((high - low) / 255) + low).astype(np.float32)
