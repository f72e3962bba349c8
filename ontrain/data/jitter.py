"""Random flips, crops, turns and colours of a picture."""

import numbers
from dataclasses import field
from typing import NamedTuple

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import OptionError

_TURNING, _COLOURING = 1, 2
_TINT = 0.25  # of `colour`, by which one channel's gain differs from another's


class Move(NamedTuple):
    """The part that is kept, in shares of the picture's sides."""

    left: float
    top: float
    share: float
    mirrored: bool


@frozen
class Jitter:
    flip: bool = False
    crop: float | None = None  # the smallest share of each side that a random crop keeps
    rotate: float = field(default=0, repr=False)  # the largest turn either way, in degrees
    colour: float = field(default=0, repr=False)  # the largest relative change of brightness and of contrast

    def __post_init__(self) -> None:
        if not (isinstance(self.rotate, numbers.Real) and 0 <= self.rotate <= 180):
            raise OptionError(f"rotate is the largest turn in degrees, from 0 to 180, not {self.rotate!r}")
        if not (isinstance(self.colour, numbers.Real) and 0 <= self.colour < 1):
            raise OptionError(f"colour is the largest relative change, from 0 to below 1, not {self.colour!r}")
        if self.crop is not None and not (isinstance(self.crop, numbers.Real) and 0 < self.crop <= 1):
            raise OptionError(f"crop is the smallest share of a side to keep, above 0 and up to 1, not {self.crop!r}")

    def __bool__(self) -> bool:
        return bool(self.flip or self.rotate or self.colour) or self.crop not in (None, 1)

    def __str__(self) -> str:
        """Checkpoints hold a digest of this."""
        return repr(self) + (f" {float(self.rotate)} {float(self.colour)}" if self.rotate or self.colour else "")

    def angle(self, seed: int, index: int) -> float:
        return float(np.random.default_rng([seed, index, _TURNING]).uniform(-self.rotate, self.rotate))

    def levels(self, seed: int, index: int, channels: int) -> np.ndarray:
        """What each pixel value becomes, shaped (256, channels). A fourth channel is opacity, and stays."""
        brightness, contrast, *tints = np.random.default_rng([seed, index, _COLOURING]).uniform(-1, 1, 5) * self.colour
        levels = np.repeat(np.arange(256.0)[:, None], channels, 1)
        gains = (1 + brightness) * (1 + _TINT * np.array(tints) if channels > 1 else 1)
        levels[:, :3] = (((levels[:, :3] - 127.5) * (1 + contrast) + 127.5) * gains).clip(0, 255)
        return levels

    def draw(self, seed: int, index: int) -> Move:
        """It depends on nothing else, so that a picture and its mask get the same."""
        size, left, top, coin = np.random.default_rng([seed, index]).random(4).tolist()
        share = (self.crop or 1) + (1 - (self.crop or 1)) * size
        return Move(left * (1 - share), top * (1 - share), share, bool(self.flip) and coin < 0.5)
