"""What a loss takes as the right answers for an output."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ontrain.data import values
from ontrain.graph import Port, Shape
from ontrain.kernels.calls.views import FLOAT32, INT32


def classes_of(output: Port) -> int:
    """The size of its last axis."""
    return output.shape[-1] if output.shape else 1


@dataclass(frozen=True)
class Targets:
    """A real value for each cell of the output. Class numbers, where they are given, stand for one-hot rows."""

    family: ClassVar[str] = "values"
    dtype: ClassVar[np.dtype] = FLOAT32  # in the arena

    output: Port
    void: tuple[int, ...] = ()  # the labels that stand for no answer

    @property
    def shape(self) -> Shape:
        """That of one sample's, in the arena."""
        return self.output.shape

    def are_class_numbers(self, given: np.ndarray) -> bool:
        return given.shape[1:] != self.output.shape

    def bounds(self, given: np.ndarray) -> values.Bounds:
        """What a batch of them must keep to."""
        return values.for_target(self.output, self.are_class_numbers(given), self.family == "binary", self.void)

    def find_void(self, given: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Which of a batch are void labels, or are unusable and weigh nothing."""
        return values.void_cells(given, self.bounds(given), weights)


class BinaryTargets(Targets):
    """A probability for each cell of the output."""

    family = "binary"


class ClassTargets(Targets):
    """A class number for each row of the output. Distributions, where they are given, are read where they lie."""

    family = "classes"
    dtype = INT32

    @property
    def shape(self) -> Shape:
        return self.output.shape[:-1]

    def find_void(self, given: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """A distribution is void as a whole, as its likeliest class is."""
        if self.are_class_numbers(given):
            return super().find_void(given, weights)
        void = values.void_cells(given, self.bounds(given)._replace(ignored=()), weights).any(-1)
        return np.asarray(void | np.isin(given.argmax(-1), self.void) if self.void else void)
