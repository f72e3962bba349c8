"""The grids of quantized tensors, and the forms in which frozen layers pass their codes on."""

from typing import NamedTuple

import numpy as np

from ontrain.kernels.calls.views import Range
from ontrain.kernels.jit.codes import ROUNDER
from ontrain.kernels.rounding import Rounding


class Grid(NamedTuple):
    """The real values that a tensor can hold: `scale` times the whole numbers from `low` to `high`."""

    scale: float
    low: int
    high: int


class Coded(NamedTuple):
    """A tensor on a grid. With `per_word`, each of its float32 cells is really a word of so many codes."""

    grid: Grid
    per_word: int = 0  # or else it holds real values

    @property
    def zero(self) -> int:
        """The code of a real zero. Only bytes are unsigned."""
        return -self.grid.low if self.per_word == 4 else 0

    def rounding(self, clamp: Range | None = None) -> Rounding:
        grid = self.grid
        low, high = np.clip(np.rint(np.array(clamp or (-np.inf, np.inf)) / grid.scale), grid.low, grid.high)
        return Rounding(low=low, high=high, shift=self.zero if self.per_word > 1 else -ROUNDER)
