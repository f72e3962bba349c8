"""Random flips and crops of a picture."""

import numbers
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ontrain.errors import OptionError


class Move(NamedTuple):
    """The part that is kept, in shares of the picture's sides."""

    left: float
    top: float
    share: float
    mirrored: bool


@dataclass(frozen=True)
class Jitter:
    flip: bool = False
    crop: float | None = None  # the smallest share of each side that a random crop keeps

    def __post_init__(self) -> None:
        if self.crop is not None and not (isinstance(self.crop, numbers.Real) and 0 < self.crop <= 1):
            raise OptionError(f"crop is the smallest share of a side to keep, above 0 and up to 1, not {self.crop!r}")

    def __bool__(self) -> bool:
        return bool(self.flip) or self.crop not in (None, 1)

    def draw(self, seed: int, index: int) -> Move:
        """It depends on nothing else, so that a picture and its mask get the same."""
        size, left, top, coin = np.random.default_rng([seed, index]).random(4).tolist()
        share = (self.crop or 1) + (1 - (self.crop or 1)) * size
        return Move(left * (1 - share), top * (1 - share), share, bool(self.flip) and coin < 0.5)
