"""How the samples of an array hold a picture."""

import math
from dataclasses import dataclass

from ontrain.graph import Shape

MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # Pillow's, by the number of channels


@dataclass(frozen=True)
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
