"""What a loss takes as the right answers for an output. Each loss declares one of these classes."""

from typing import Any, ClassVar

import numpy as np

from ontrain._startup import frozen
from ontrain.data import values
from ontrain.graph import Port, Shape


def classes_of(output: Port) -> int:
    """The size of its last axis."""
    return output.shape[-1] if output.shape else 1


@frozen
class Targets:
    """A real value for each cell of the output. Class numbers, where they are given, stand for one-hot rows."""

    dtype: ClassVar[np.dtype] = np.dtype(np.float32)  # in the arena
    are_free: ClassVar[bool] = False  # any array will do, and it has neither bounds nor weights
    classify: ClassVar[bool] = False  # they stand for classes, whatever their values
    pick_one_class: ClassVar[bool] = False  # along the output's last axis
    need_scan: ClassVar[bool] = False  # the kernels would not notice one that is out of bounds

    output: Port
    void: tuple[int, ...] = ()  # the labels that stand for no answer

    @property
    def title(self) -> str:
        return f"the target for {self.output.name!r}"

    @property
    def shape(self) -> Shape:
        """That of one sample's, in the arena."""
        return self.output.shape

    @property
    def given_shapes(self) -> dict[Shape, str]:
        """Those in which one sample's may be given, each with what a message adds to it."""
        shape = self.output.shape
        return {shape: ""} | ({shape[:-1]: " for class numbers"} if classes_of(self.output) > 1 else {})

    @property
    def weight_shapes(self) -> list[Shape]:
        """A weight stands for all the answers under it."""
        return [self.shape[:rank] for rank in range(len(self.shape) + 1)]

    def are_class_numbers(self, given: Any) -> bool:
        return tuple(given.shape[1:]) != self.output.shape

    def are_labels(self, given: Any) -> bool:
        """Whether each value is an answer of its own, and not one class's share of it."""
        return self.are_class_numbers(given) or classes_of(self.output) == 1

    def may_be_blended(self, given: np.ndarray) -> bool:
        """Whether a mean of neighbours among these is an answer too."""
        return True

    def bounds(self, given: Any) -> values.Bounds:
        """What a batch of them must keep to."""
        if not self.are_class_numbers(given):
            return self._cell_bounds()
        last = self.output.shape[-1] - 1
        expected = f"class numbers are whole numbers from 0 to {last}"
        return values.Bounds(self.title, expected, 0, last, whole=True, may_be_void=True, ignored=self.void)

    def find_void(self, given: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Which of a batch are void labels, or are unusable and weigh nothing."""
        return values.void_cells(given, self.bounds(given), weights)

    def _cell_bounds(self) -> values.Bounds:
        return values.Bounds(self.title, values.FINITE, ignored=self.void)


class BinaryTargets(Targets):
    """A probability for each cell of the output."""

    classify = True
    need_scan = True

    def are_labels(self, given: Any) -> bool:
        return True

    def may_be_blended(self, given: np.ndarray) -> bool:
        """Any other value marks a void."""
        return bool(0 <= given.min() <= given.max() <= 1)

    def _cell_bounds(self) -> values.Bounds:
        expected = "binary cross-entropy takes targets from 0 to 1"
        return values.Bounds(self.title, expected, 0, 1, may_be_void=True, ignored=self.void)


class ClassTargets(Targets):
    """A class number for each row of the output. Distributions, where they are given, are read where they lie."""

    dtype = np.dtype(np.int32)
    classify = True
    pick_one_class = True

    @property
    def shape(self) -> Shape:
        return self.output.shape[:-1]

    def may_be_blended(self, given: np.ndarray) -> bool:
        return False

    def find_void(self, given: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """A distribution is void as a whole, as its likeliest class is."""
        if self.are_class_numbers(given):
            return super().find_void(given, weights)
        void = values.void_cells(given, self.bounds(given)._replace(ignored=()), weights).any(-1)
        return np.asarray(void | np.isin(given.argmax(-1), self.void) if self.void else void)


class FreeTargets(Targets):
    """Whatever the user's own loss function takes."""

    are_free = True

    def are_class_numbers(self, given: Any) -> bool:
        return False

    def may_be_blended(self, given: np.ndarray) -> bool:
        return False


def class_count(output: Port) -> int:
    """A single output tells two classes apart."""
    return max(2, output.shape[-1] if output.shape else 1)
