"""Softmax and its logarithm along the last axis."""

import math
from typing import Any

from ontrain.kernels.arguments import Arguments, In, Out, Static, Work
from ontrain.kernels.jit.compiler import inline, kernel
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
    store,
    store_first,
    vectors,
)

_TOGETHER = 16  # rows go through each pass together, so that none waits for its own maximum or sum


class Softmax(Arguments):
    x: In
    y: Out
    rows: int  # in one invocation
    columns: int
    beta: float
    logarithm: Static


@inline
def largest_logit(x: Any, columns: int, beta: Any) -> Any:
    last = (columns - 1) // LANES * LANES
    top = larger(splat(-math.inf), first_lanes(load(x, last) * beta, columns - last, -math.inf))
    for j in range(0, last, LANES):
        top = larger(top, load(x, j) * beta)
    return lane_max(top)


@kernel
def softmax(s: Softmax, work: Work) -> None:
    """Assumes dense rows of at least one column."""
    columns = s.columns
    start, stop = share(s.rows * work.count, work.part, work.parts, 1)
    whole, tops, factors = columns - columns % LANES, vectors(_TOGETHER), vectors(_TOGETHER)
    for first in range(start, stop, _TOGETHER):
        rows = min(_TOGETHER, stop - first)
        for r in range(rows):
            tops[r] = splat(largest_logit(at(s.x, (first + r) * columns), columns, s.beta))
        for r in range(rows):
            x, y, top, total = at(s.x, (first + r) * columns), at(s.y, (first + r) * columns), tops[r], splat(0)
            for j in range(0, whole, LANES):
                value = exp(load(x, j) * s.beta - top)
                total += value
                if not s.logarithm:
                    store(y, j, value)
            if whole < columns:
                value = exp(load(x, whole) * s.beta - top)
                total += first_lanes(value, columns - whole, 0)
                if not s.logarithm:
                    store_first(y, whole, value, columns - whole)
            factors[r] = total
        for r in range(rows):
            total = splat(lane_sum(factors[r]))
            factors[r] = log(total) if s.logarithm else 1 / total
        for r in range(rows):
            x, y, top, factor = at(s.x, (first + r) * columns), at(s.y, (first + r) * columns), tops[r], factors[r]
            for j in range(0, columns, LANES):
                value = load(x, j) * s.beta - top - factor if s.logarithm else load(y, j) * factor
                store_first(y, j, value, columns - j)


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
