"""Softmax and its logarithm along the last axis."""

import math
from typing import Any

from ontrain.kernels.arguments import Arguments, In, Out, Static, Work
from ontrain.kernels.jit.compiler import kernel, subroutine
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    exp,
    first_lanes,
    lane_max,
    lane_sum,
    larger,
    load,
    log,
    share,
    splat,
    store_first,
)


class Softmax(Arguments):
    x: In
    y: Out
    rows: int  # in one invocation
    columns: int
    beta: float
    logarithm: Static


@subroutine
def largest_logit(x: Any, columns: int, beta: Any) -> Any:
    top = splat(-math.inf)
    for j in range(0, columns, LANES):
        top = larger(top, first_lanes(load(x, j) * beta, columns - j, -math.inf))
    return lane_max(top)


@kernel
def softmax(s: Softmax, work: Work) -> None:
    """Assumes dense rows of at least one column."""
    columns = s.columns
    start, stop = share(s.rows * work.count, work.part, work.parts, 1)
    for row in range(start, stop):
        x, y = at(s.x, row * columns), at(s.y, row * columns)
        top, total = largest_logit(x, columns, s.beta), splat(0)
        for j in range(0, columns, LANES):
            value = exp(load(x, j) * s.beta - top)
            total += first_lanes(value, columns - j, 0)
            if not s.logarithm:
                store_first(y, j, value, columns - j)
        total = splat(lane_sum(total))
        factor = log(total) if s.logarithm else 1 / total
        for j in range(0, columns, LANES):
            store_first(y, j, load(x, j) * s.beta - top - factor if s.logarithm else load(y, j) * factor, columns - j)


class SoftmaxGradient(Arguments):
    y: In
    dy: In
    dx: Out
    rows: int
    columns: int
    beta: float
    logarithm: Static


@kernel
def softmax_gradient(s: SoftmaxGradient, work: Work) -> None:
    """Assumes dense rows, and the y that `softmax` gave with the same `beta` and `logarithm`."""
    columns = s.columns
    start, stop = share(s.rows * work.count, work.part, work.parts, 1)
    for row in range(start * columns, stop * columns, columns):
        total = splat(0)
        for j in range(0, columns, LANES):
            dy = load(s.dy, row + j)
            total += first_lanes(dy if s.logarithm else dy * load(s.y, row + j), columns - j, 0)
        total = splat(lane_sum(total))
        for j in range(0, columns, LANES):
            y, dy = load(s.y, row + j), load(s.dy, row + j)
            dx = (dy - exp(y) * total if s.logarithm else y * (dy - total)) * s.beta
            store_first(s.dx, row + j, dx, columns - j)
