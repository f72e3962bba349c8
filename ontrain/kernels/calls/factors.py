"""A matrix product as two factors and their axes, and the walks that the kernels take along those."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ontrain._arithmetic import ceil_div, round_up
from ontrain.kernels.calls.axes import Axis
from ontrain.kernels.calls.views import View
from ontrain.kernels.packing import Walk

A, B, C = range(3)  # the places of an axis's strides


def axis(size: int, a: int = 0, b: int = 0, c: int = 0) -> Axis:
    """An axis of a product, with its strides in A, B and C."""
    return Axis(size, (a, b, c))


def sample_axis(a: View | None = None, b: View | None = None, c: View | None = None) -> Axis:
    strides = tuple(view.sample_stride if view else 0 for view in (a, b, c))
    return Axis(1, strides, any(strides))


class Factors(NamedTuple):
    """C[batch, rows, columns] = A[batch, rows, depth] B[batch, depth, columns], with at most three axes in a list."""

    a: View
    b: View
    batch: list[Axis]
    rows: list[Axis]
    depth: list[Axis]
    columns: Axis
    samples: int

    def length(self, axes: Sequence[Axis]) -> int:
        return math.prod(each.length(self.samples) for each in axes)

    @property
    def multiplications(self) -> int:
        return self.length([*self.batch, *self.rows, *self.depth, self.columns])

    @property
    def flops(self) -> int:
        """For one invocation."""
        return 2 * self.multiplications // self.samples


def even_block(size: int, most: int, grain: int = 1) -> int:
    """The size of the fewest equal blocks of about `most` at most, rounded up to the grain."""
    return round_up(ceil_div(size, ceil_div(size, most)), grain)


def walk(axes: list[Axis]) -> Walk:
    """The samples, if they are there, must be the outer of the three axes, and the inner one is best long."""
    first, rest, single = axes[:1], axes[1:], axis(1)
    if first and first[0].per_sample and not rest:
        size, strides, _ = first[0]
        levels = [Axis(1, tuple(stride * size for stride in strides)), single, Axis(size, strides)]
    elif first and first[0].per_sample:
        levels = first + [single] * (3 - len(axes)) + rest
    else:
        levels = [single] * (3 - len(axes)) + axes
    a, b, c = zip(*(level.strides for level in levels), strict=True)
    return Walk(sizes=[level.size for level in levels], a=a, b=b, c=c, per_sample=bool(first) and first[0].per_sample)
