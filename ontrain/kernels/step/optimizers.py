"""From the teams' gradients to new weights: their sum, its norm, clipping, and Keras' update rules.

Every array of weights, gradients or state is a whole number of cache lines long. The weights of pruned layers come
first, in the first `pruned` cells. Among those, a zero stays and nothing else becomes one, so the weights are their
own mask.
"""

import math
from typing import Any

from ontrain.kernels.arguments import (
    Arguments,
    Double,
    DoublesIn,
    DoublesOut,
    In,
    InOut,
    Static,
    WordsIn,
    WordsOut,
    Work,
)
from ontrain.kernels.jit.compiler import kernel, subroutine
from ontrain.kernels.jit.lanes import at_least, sqrt, where
from ontrain.kernels.jit.simd import (
    LANES,
    at,
    chosen_formula,
    clip,
    first_lane,
    fma,
    formula,
    lane_sum,
    load,
    present,
    share,
    splat,
    store,
)
from ontrain.kernels.step.control import (
    APPROVED,
    AVERAGING,
    BAD_DATA,
    DECAY,
    FACTOR,
    LEARNING_RATE,
    LOSS,
    OVERWRITE,
    PULL,
    RATE,
    STEP,
)
from ontrain.kernels.step.handles import floats_of
from ontrain.kernels.target import LINE

_STRETCH = 2048  # floats summed at a time: they stay in L1, and their float32 sum stays accurate
_NEARLY_DENORMAL = 1e-36
_EARLY_STEPS = 8
_root = formula(lambda x: sqrt(x))
_masked = formula(lambda value, weight: where(weight == 0, 0, value))
_with_same_zeros = formula(lambda new, old: where((old == 0) | (new == 0), old, new))


@subroutine
def _sum_of_squares(x: Any, start: int, stop: int) -> float:
    total = 0.0
    for position in range(start, stop, _STRETCH):
        squares = splat(0)
        for j in range(position, min(position + _STRETCH, stop), LINE):
            line = load(x, j) * load(x, j)
            for lane in range(LANES, LINE, LANES):
                line = fma(load(x, j + lane), load(x, j + lane), line)
            squares += line
        total += lane_sum(squares)
    return total


class Reduction(Arguments):
    """Adds the other teams' gradients to the first's, in their order, and leaves each part's sum of squares."""

    gradients: InOut
    size: int
    copy_stride: int  # from one team's copy to the next; 0 if there is nothing to add
    squares: DoublesOut  # [parts]


@kernel
def reduce_gradients(r: Reduction, work: Work) -> None:
    """Assumes that every team that took samples has finished, and a cell of `squares` for each part."""
    start, stop = share(r.size, work.part, work.parts, LINE)
    total = 0.0
    for position in range(start, stop, _STRETCH):
        end = min(position + _STRETCH, stop)
        for team in range(1, work.teams if r.copy_stride else 1):
            for j in range(position, end, LANES):
                store(r.gradients, j, load(r.gradients, j) + load(r.gradients, team * r.copy_stride + j))
        total += _sum_of_squares(r.gradients, position, end)
    r.squares[work.part] = total


class Adjustment(Arguments):
    """Adds the pull towards the anchor, drops the gradient of pruned cells, clips each cell, and sums squares anew."""

    gradients: InOut
    weights: In
    anchor: WordsIn  # a handle, of weights laid out as these are; read only if there is a pull
    size: int
    pruned: int
    largest: float
    squares: DoublesOut  # [parts]
    control: DoublesIn


@kernel
def adjust_gradients(a: Adjustment, work: Work) -> None:
    """Assumes a cell of `squares` for each part, and that the anchor is lent wherever there is a pull."""
    start, stop = share(a.size, work.part, work.parts, LINE)
    pull, total = a.control[PULL], 0.0
    for position in range(start, stop, _STRETCH):
        end = min(position + _STRETCH, stop)
        for j in range(position, end, LANES):
            gradient = load(a.gradients, j)
            if pull:
                gradient += (load(a.weights, j) - load(floats_of(a.anchor), j)) * pull
            if j < a.pruned:
                gradient = _masked(gradient, load(a.weights, j))
            store(a.gradients, j, clip(gradient, -a.largest, a.largest))
        total += _sum_of_squares(a.gradients, position, end)
    a.squares[work.part] = total


class Verdict(Arguments):
    """Approves the update only if the data, the loss and the gradient are all sound."""

    squares: DoublesIn
    parts: int
    largest_norm: float
    control: DoublesOut


@kernel
def judge(v: Verdict, work: Work) -> None:
    """Assumes one part, after the loss is summarized and the squares are summed."""
    total = 0.0
    for part in range(v.parts):
        total += v.squares[part]
    norm = first_lane(_root(total))
    v.control[FACTOR] = v.largest_norm / norm if norm > v.largest_norm else 1.0
    v.control[APPROVED] = norm < math.inf and -math.inf < v.control[LOSS] < math.inf and v.control[BAD_DATA] == 0


class Advance(Arguments):
    """Counts an approved update, and works out what depends on its number or on the learning rate."""

    clock: WordsOut
    beta_1: Double = 0.0  # these two correct the bias of moments that started at 0
    beta_2: Double = 0.0
    weight_decay: Double = 0.0
    ema_momentum: Double = 0.0
    overwrite_every: int = 0  # 0 for never
    control: DoublesOut


@kernel
def advance(a: Advance, work: Work) -> None:
    """Assumes one part, after `judge`, and betas below 1."""
    if not a.control[APPROVED]:
        return
    number, rate = a.clock[STEP] + 1, a.control[LEARNING_RATE]
    correction = math.sqrt(1 - a.beta_2 ** float(number)) / (1 - a.beta_1 ** float(number))
    a.control[RATE], a.control[DECAY] = rate * correction, rate * a.weight_decay
    a.control[AVERAGING] = a.ema_momentum if number > 1 else 0.0
    a.control[OVERWRITE] = a.overwrite_every > 0 and number % a.overwrite_every == 0
    a.clock[STEP] = number


class Clipping(Arguments):
    gradient: InOut  # of one weight
    size: int
    largest_norm: float


@kernel
def clip_norm(c: Clipping, work: Work) -> None:
    """Assumes one part, and zeros in the padding that `size` includes."""
    norm = first_lane(_root(_sum_of_squares(c.gradient, 0, c.size)))
    if norm > c.largest_norm:
        for j in range(0, c.size, LANES):
            store(c.gradient, j, load(c.gradient, j) * (c.largest_norm / norm))


def _momentum(nesterov: bool) -> Any:
    def rule(g: Any, state: Any, rate: Any, momentum: Any, *_: Any) -> tuple[Any, ...]:
        velocity = state[0] * momentum - g * rate
        return velocity * momentum - g * rate if nesterov else velocity, velocity

    return rule


def _adam(g: Any, state: Any, rate: Any, forget_m: Any, forget_v: Any, epsilon: Any) -> tuple[Any, ...]:
    m, v = state[0] + (g - state[0]) * forget_m, state[1] + (g * g - state[1]) * forget_v
    return -(m * rate) / (sqrt(v) + epsilon), m, v


def _amsgrad(g: Any, state: Any, rate: Any, forget_m: Any, forget_v: Any, epsilon: Any) -> tuple[Any, ...]:
    _, m, v = _adam(g, state, rate, forget_m, forget_v, epsilon)
    largest = at_least(v, state[2])
    return -(m * rate) / (sqrt(largest) + epsilon), m, v, largest


def _rmsprop(centered: bool, with_momentum: bool) -> Any:
    def rule(g: Any, state: Any, rate: Any, forget: Any, momentum: Any, epsilon: Any) -> tuple[Any, ...]:
        kept = [state[0] + (g * g - state[0]) * forget]
        variance = kept[0]
        if centered:
            kept.append(state[1] + (g - state[1]) * forget)
            variance = variance - kept[1] * kept[1]
        step = rate * g / sqrt(where(variance < 0, 0, variance) + epsilon)
        if with_momentum:
            step = momentum * state[len(kept)] + step
            kept.append(step)
        return -step, *kept

    return rule


def _adadelta(g: Any, state: Any, rate: Any, forget: Any, _: Any, epsilon: Any) -> tuple[Any, ...]:
    squares = state[0] + (g * g - state[0]) * forget
    step = -sqrt(state[1] + epsilon) * g / sqrt(squares + epsilon)
    return rate * step, squares, state[1] + (step * step - state[1]) * forget


# (gradient, state, rate, first, second, epsilon) -> (change of the weight, new state...)
_RULES = {
    "sgd": lambda g, _, rate, *__: (-(g * rate),),
    "momentum": _momentum(False),
    "nesterov": _momentum(True),
    "adam": _adam,
    "amsgrad": _amsgrad,
    "rmsprop": _rmsprop(False, False),
    "rmsprop_centered": _rmsprop(True, False),
    "rmsprop_momentum": _rmsprop(False, True),
    "rmsprop_centered_momentum": _rmsprop(True, True),
    "adadelta": _adadelta,
}


def _rule_named(name: str) -> Any:
    def apply(g: Any, first: Any, second: Any, third: Any, *settings: Any) -> tuple[Any, ...]:
        change, *state = _RULES[name](g, (first, second, third), *settings)
        # The state of a dead unit decays into denormals, which many processors handle a hundred times slower.
        return change, *(where(abs(value) < _NEARLY_DENORMAL, 0, value) for value in state), *[0] * (3 - len(state))

    return apply


_apply_rule = chosen_formula(_rule_named, 8, 4)


class Update(Arguments):
    weights: InOut
    gradients: InOut
    state: InOut  # [slots, size]
    size: int
    pruned: int = 0
    first: float = 0.0
    second: float = 0.0
    epsilon: float = 0.0
    control: DoublesIn
    ends: WordsIn = None  # optional: where each stretch of cells with a rate of its own ends
    shares: In = None  # optional: of the learning rate, for each stretch
    formula: Static
    slots: Static


@kernel
def update(u: Update, work: Work) -> None:
    """Assumes that `judge` and `advance` have run, and a rule with just so many `slots`, of at most three.

    Any `ends` rise, in whole lines, to `size`.
    """
    if not u.control[APPROVED]:
        return
    rate, factor, decay = splat(u.control[RATE]), splat(u.control[FACTOR]), splat(u.control[DECAY])
    first, second, third = u.state, at(u.state, u.size), at(u.state, 2 * u.size)
    start, stop = share(u.size, work.part, work.parts, LINE)
    stretch = 0
    for j in range(start, stop, LANES):
        change, a, b, c = _apply_rule(
            u,
            load(u.gradients, j) * factor,
            load(first, j) if u.slots > 0 else rate,
            load(second, j) if u.slots > 1 else rate,
            load(third, j) if u.slots > 2 else rate,
            rate,
            u.first,
            u.second,
            u.epsilon,
        )
        weight = load(u.weights, j)
        moved = weight - weight * decay + change
        if present(u.ends):
            while j >= u.ends[stretch]:
                stretch += 1
            moved = weight + (change - weight * decay) * splat(u.shares[stretch])
        store(u.weights, j, _with_same_zeros(moved, weight) if j < u.pruned else moved)
        if u.slots > 0:
            store(first, j, a)
        if u.slots > 1:
            store(second, j, b)
        if u.slots > 2:
            store(third, j, c)


class Averaging(Arguments):
    weights: InOut
    average: InOut
    size: int
    pruned: int
    control: DoublesIn


@kernel
def follow_weights(a: Averaging, work: Work) -> None:
    """Assumes that `advance` and `update` have run."""
    if not a.control[APPROVED]:
        return
    kept, taken, overwrites = splat(a.control[AVERAGING]), splat(1 - a.control[AVERAGING]), a.control[OVERWRITE] != 0
    start, stop = share(a.size, work.part, work.parts, LINE)
    for j in range(start, stop, LANES):
        weight = load(a.weights, j)
        average = load(a.average, j) * kept + weight * taken
        if j < a.pruned:
            average = _with_same_zeros(average, weight)
        store(a.average, j, average)
        if overwrites:
            store(a.weights, j, average)


class Following(Arguments):
    """Moves a quantized range after a step. It grows at once, so that nothing stays clipped, and shrinks slowly."""

    ends: InOut  # the highest value, and the negated lowest
    extremes: In  # the same two, as the first team saw them
    team_stride: int
    kept: float  # the shares of the old end and of the extreme, in an end that shrinks
    taken: float
    control: DoublesIn


@kernel
def follow_range(f: Following, work: Work) -> None:
    """Where no team took samples, as when the caller gave the gradient, there is nothing to follow.

    Assumes one part, after `judge`.
    """
    if not f.control[APPROVED] or not work.teams:
        return
    for end in range(2):
        latest = first_lane(splat(0))
        for team in range(work.teams):
            latest = max(latest, f.extremes[team * f.team_stride + end])
        f.ends[end] = max(latest, f.kept * f.ends[end] + f.taken * latest)


class Moving(Arguments):
    """Moves a statistic towards a batch's. In the first steps it forgets sooner, so that its start does not linger."""

    values: InOut
    tally: InOut  # [2, size]: sums, and what each is to be divided by. It is used only once
    size: int
    momentum: float
    clock: WordsIn
    control: DoublesIn


@kernel
def follow_statistic(m: Moving, work: Work) -> None:
    """Assumes one part, after `advance`."""
    if not m.control[APPROVED]:
        return
    kept = min(m.momentum, (m.clock[STEP] - 1) / (m.clock[STEP] + _EARLY_STEPS))
    for j in range(m.size):
        total, count = m.tally[j], m.tally[m.size + j]
        if count > 0 and -math.inf < total < math.inf:
            m.values[j] = kept * m.values[j] + (1 - kept) * total / count
        m.tally[m.size + j] = 0
