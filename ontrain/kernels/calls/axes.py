"""The loops of a walk over several tensors at once."""

from collections.abc import Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    """A loop, and the stride that it takes in each tensor."""

    size: int
    strides: tuple[int, ...]
    per_sample: bool = False  # it repeats for each invocation in the micro-batch

    def length(self, samples: int) -> int:
        return self.size * samples if self.per_sample else self.size


def merged(axes: Sequence[Axis], samples: int) -> list[Axis]:
    """The same walk in as few axes as can be. An axis for the samples must come first."""
    kept: list[Axis] = []
    for axis in axes:
        if axis.length(samples) == 1:
            continue
        if kept and all(
            outer == inner * axis.size for outer, inner in zip(kept[-1].strides, axis.strides, strict=True)
        ):
            kept[-1] = Axis(kept[-1].size * axis.size, axis.strides, kept[-1].per_sample)
        else:
            kept.append(axis)
    return kept
