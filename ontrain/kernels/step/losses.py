"""Losses and metrics, with Keras' formulas. A metric is a loss with no gradient.

Predictions, targets and gradients are dense rows. A part adds to its own total, which `summarize` gathers and clears.
"""

from typing import Any

from ontrain.kernels.arguments import Arguments, DoublesIn, DoublesOut, In, IntsIn, Out, Static, WordsIn, Work
from ontrain.kernels.jit import lanes
from ontrain.kernels.jit.compiler import inline, kernel
from ontrain.kernels.jit.lanes import where
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    chosen_formula,
    exp,
    first_lanes,
    formula,
    inside,
    lane_sum,
    load,
    load_first,
    log,
    present,
    share,
    splat,
    store_first,
)
from ontrain.kernels.softmax import largest_logit
from ontrain.kernels.step.control import BAD_DATA, LOSS, SAMPLES, TOTAL
from ontrain.kernels.step.handles import ADDRESS, SPAN, floats_of
from ontrain.kernels.target import LINE

EPSILON = 1e-7  # Keras keeps probabilities this far from 0 and 1
SAMPLE_COUNT, WHOLE_LOSS, FIRST_SCORE = range(3)  # in the running sums
_STRETCH = 4096  # cells summed at a time, so that their float32 sum stays accurate


def _huber(p: Any, y: Any, _: Any, delta: Any) -> tuple[Any, Any]:
    slope = lanes.clip(p - y, -delta, delta)
    return slope * (p - y - 0.5 * slope), slope


def _binary_from_logits(z: Any, y: Any, *_: Any) -> tuple[Any, Any]:
    return lanes.softplus(z) - where(y == 0, 0, z * y), lanes.logistic(z) - y


def _binary(p: Any, y: Any, *_: Any) -> tuple[Any, Any]:
    q = lanes.clip(p, EPSILON, 1 - EPSILON)
    value = -y * lanes.log(q) - (1 - y) * lanes.log1p(-q)
    return value, lanes.inside(p, EPSILON, 1 - EPSILON, (q - y) / (q * (1 - q)))


def _focused(plain: tuple[Any, Any], p: Any, slope: Any, y: Any, alpha: Any, gamma: Any) -> tuple[Any, Any]:
    """`slope` is that of the probability p. A negative alpha turns class balancing off."""
    miss = y * (1 - p) + (1 - y) * p
    factor = lanes.power(miss, gamma) * where(alpha < 0, 1, y * alpha + (1 - y) * (1 - alpha))
    return factor * plain[0], factor * (plain[1] + where(miss > 0, gamma * plain[0] * (1 - 2 * y) * slope / miss, 0))


def _binary_focal_from_logits(z: Any, y: Any, alpha: Any, gamma: Any) -> tuple[Any, Any]:
    p = lanes.logistic(z)
    return _focused(_binary_from_logits(z, y), p, p * (1 - p), y, alpha, gamma)


# (prediction, target, alpha, gamma) -> (value, gradient) for one cell.
_CELL_LOSSES: dict[str, Any] = {
    "squared_error": lambda p, y, *_: ((p - y) * (p - y), 2 * (p - y)),
    "absolute_error": lambda p, y, *_: (abs(p - y), lanes.sign(p - y)),
    "huber": _huber,
    "binary": _binary,
    "binary_from_logits": _binary_from_logits,
    "binary_focal": lambda p, y, alpha, gamma: _focused(_binary(p, y), p, 1, y, alpha, gamma),
    "binary_focal_from_logits": _binary_focal_from_logits,
    "binary_accuracy": lambda p, y, threshold, _: (where(where(p > threshold, 1, 0) == where(y > 0.5, 1, 0), 1, 0), 0),
}
_cell_loss = chosen_formula(_CELL_LOSSES.__getitem__, 4, 2)


def _focal(log_p: Any, y: Any, alpha: Any, gamma: Any) -> tuple[Any, Any]:
    miss = -lanes.expm1(log_p)
    factor = -y * alpha * lanes.power(miss, gamma)
    slope = factor * (1 - where(miss > 0, gamma * log_p * (1 - miss) / miss, 0))
    return where(y == 0, 0, factor * log_p), where(y == 0, 0, slope)  # a masked class has a logit of -inf


def _kl(log_p: Any, y: Any, *_: Any) -> tuple[Any, Any]:
    return where(y > 0, y * (lanes.log(lanes.at_least(y, 1e-30)) - log_p), 0), -y


# (log probability, target, alpha, gamma) -> (value, gradient for the log probability) for one class.
_CLASS_LOSSES: dict[str, Any] = {
    "plain": lambda log_p, y, *_: (where(y == 0, 0, -y * log_p), -y),
    "focal": _focal,
    "kl": _kl,
}
_class_loss = chosen_formula(_CLASS_LOSSES.__getitem__, 4, 2)
_clipped = formula(lambda p: lanes.clip(p, EPSILON, 1 - EPSILON))
_weighed = formula(lambda value, weight: where(weight == 0, 0, value * weight))  # even if it is not finite
_ratio = formula(lambda a, b: where(a == 0, 0, a / b))


class Criterion(Arguments):
    """Adds scale * the sum of the weighted losses to the total of its part, and writes their gradient."""

    prediction: In
    gradient: Out  # optional
    weights: WordsIn  # optional: a handle
    rows: int  # in one invocation
    columns: int
    total: DoublesOut
    total_stride: int  # from one part's total to the next
    control: DoublesIn
    scale: float
    gradient_scale: float = 1.0  # times `scale`
    averaged: bool = True  # the gradient is also divided by the number of samples
    keep: float = 1.0  # label smoothing: the target becomes keep * target + spread
    spread: float = 0.0
    alpha: float = 0.0
    gamma: float = 0.0
    formula: Static


class CellCriterion(Criterion):
    target: In


@kernel
def cell_loss(c: CellCriterion, work: Work) -> None:
    """Assumes a dense prediction, target and gradient of one size, and float32 weights that cover the batch."""
    size = c.rows * c.columns
    weighted = present(c.weights) and c.weights[ADDRESS] != 0
    group = c.weights[SPAN] if weighted else 0
    factor = splat(c.scale * c.gradient_scale / (c.control[TOTAL] if c.averaged else 1))
    position, stop = share(size * work.count, work.part, work.parts, LINE)
    value = 0.0
    while position < stop:
        # Runs that share one weight, and are short enough for a float32 sum.
        end, weight, total = min(position + _STRETCH, stop), splat(1), splat(0)
        if group > 1:
            index, used = divmod(work.first * size + position, group)
            end, weight = min(end, position + group - used), splat(floats_of(c.weights)[index])
        for j in range(position, end, LANES):
            if group == 1:
                weight = load_first(floats_of(c.weights), work.first * size + j, end - j)
            loss, slope = _cell_loss(c, load(c.prediction, j), load(c.target, j) * c.keep + c.spread, c.alpha, c.gamma)
            total += first_lanes(_weighed(loss, weight), end - j, 0)
            if present(c.gradient):
                store_first(c.gradient, j, _weighed(slope, weight * factor), end - j)
        value, position = value + lane_sum(total), end
    c.total[work.part * c.total_stride] += value * c.scale


class Block(Arguments):
    """Where a prediction's rows lie among an invocation's, which the targets and the weights have all of."""

    first: int
    among: int


@inline
def _place(block: Any, rows: int, row: int) -> int:
    return row if block.among == rows else row // rows * block.among + block.first + row % rows


class ClassCriterion(Criterion):
    block: Block
    given: WordsIn  # the targets' handle. Distributions are read there; class numbers are in `classes`
    classes: IntsIn  # [rows]
    smoothing: In = None  # [2, columns]: a `keep` and a `spread` for each class, in place of those two
    beta: float = 1.0  # multiplies logits
    from_logits: Static = False


@inline
def _smoothed_targets(c: Any, first_row: int, row: int, j: int) -> Any:
    """Those of one row, from class j on. A one-hot row is only ever made in registers."""
    if c.given[SPAN] > 1:
        lane = c.classes[row] - j
        y = first_lanes(splat(1), lane + 1, 0) - first_lanes(splat(1), lane, 0)
    else:
        y = load_first(floats_of(c.given), (first_row + row) * c.columns + j, c.columns - j)
    if present(c.smoothing):
        return y * load(c.smoothing, j) + load(c.smoothing, c.columns + j)
    return y * c.keep + c.spread


@kernel
def class_loss(c: ClassCriterion, work: Work) -> None:
    """Cross-entropy over the last axis: of softmax(beta * logits), or of probabilities that it first normalizes.

    Assumes dense rows, targets that `feed_classes` has seen, and float32 weights that each span whole rows.
    """
    columns, value = c.columns, 0.0
    weighted = present(c.weights) and c.weights[ADDRESS] != 0
    factor = c.scale * c.gradient_scale / (c.control[TOTAL] if c.averaged else 1)
    start, stop = share(c.rows * work.count, work.part, work.parts, 1)
    for row in range(start, stop):
        x, dx = at(c.prediction, row * columns), at(c.gradient, row * columns)
        weight, first, place = 1.0, work.first * c.block.among, _place(c.block, c.rows, row)
        if weighted:
            weight = floats_of(c.weights)[(first + place) * columns // c.weights[SPAN]]
        top = splat(largest_logit(x, columns, c.beta)) if c.from_logits else splat(0)
        norm, total, slopes = splat(0), splat(0), splat(0)
        for j in range(0, columns, LANES):
            norm += first_lanes(exp(load(x, j) * c.beta - top) if c.from_logits else load(x, j), columns - j, 0)
        norm = splat(lane_sum(norm))
        log_norm = log(norm)
        for j in range(0, columns, LANES):
            log_p = load(x, j) * c.beta - top - log_norm if c.from_logits else log(_clipped(load(x, j) / norm))
            loss, slope = _class_loss(c, log_p, _smoothed_targets(c, first, place, j), c.alpha, c.gamma)
            if not c.from_logits:
                slope = inside(load(x, j) / norm, EPSILON, 1 - EPSILON, slope)
            total, slopes = total + first_lanes(loss, columns - j, 0), slopes + first_lanes(slope, columns - j, 0)
            if present(c.gradient):
                store_first(dx, j, slope, columns - j)
        value += lane_sum(total) * weight if weight else 0.0
        if present(c.gradient):
            slopes = lane_sum(slopes) / norm
            for j in range(0, columns, LANES):
                if c.from_logits:
                    slope = (load(dx, j) - exp(load(x, j) * c.beta - top) * slopes) * c.beta
                else:
                    slope = _ratio(load(dx, j), load(x, j)) - slopes
                store_first(dx, j, _weighed(slope, factor * weight), columns - j)
    c.total[work.part * c.total_stride] += value * c.scale


class Ranking(Arguments):
    """Counts the rows whose true class is among the k best. With k = 0 it must be the first best, as argmax has it."""

    prediction: In
    classes: IntsIn  # [rows]
    weights: WordsIn = None  # a handle; rows that weigh 0 do not count
    block: Block
    rows: int
    columns: int
    k: int
    total: DoublesOut
    total_stride: int
    scale: float


@kernel
def ranking(r: Ranking, work: Work) -> None:
    """Assumes classes below `columns`. One that is negative has been reported, and counts as the first."""
    hits, weighted = 0, present(r.weights) and r.weights[ADDRESS] != 0
    start, stop = share(r.rows * work.count, work.part, work.parts, 1)
    for row in range(start, stop):
        place = _place(r.block, r.rows, row)
        cell = (work.first * r.block.among + place) * r.columns
        if weighted and floats_of(r.weights)[cell // r.weights[SPAN]] == 0:
            continue
        x, truth, ahead = at(r.prediction, row * r.columns), max(r.classes[place], 0), 0
        for j in range(r.columns):
            ahead += (x[j] > x[truth]) | ((x[j] == x[truth]) & (j < truth) & (r.k == 0))
        hits += (ahead < max(r.k, 1)) & (x[truth] == x[truth])
    r.total[work.part * r.total_stride] += hits * r.scale


class Summary(Arguments):
    """Gathers every thread's totals into the step's loss and the running sums, and clears them."""

    totals: DoublesOut  # [threads, total_stride]
    threads: int
    total_stride: int
    scores: int
    rules: DoublesIn  # [scores, 2]: its weight in the loss, and 1 if it is a mean over samples
    sums: DoublesOut  # the number of samples, then the loss and each score, each times its number of samples
    control: DoublesOut


@kernel
def summarize(s: Summary, work: Work) -> None:
    """Assumes one part, and that every team has finished."""
    loss, total, counts = 0.0, s.control[TOTAL], s.control[BAD_DATA] == 0
    for score in range(s.scores):
        value = 0.0
        for position in range(score, s.threads * s.total_stride, s.total_stride):
            value, s.totals[position] = value + s.totals[position], 0
        if s.rules[2 * score + 1]:
            value /= total
        if s.rules[2 * score]:
            loss += s.rules[2 * score] * value
        if counts:
            s.sums[FIRST_SCORE + score] += value * total
    s.control[LOSS] = loss
    if counts:
        s.sums[SAMPLE_COUNT] += s.control[SAMPLES]
        s.sums[WHOLE_LOSS] += loss * total
