"""Copies between the caller's arrays and the arena, one micro-batch at a time.

The arrays are behind handles, and whoever set those has checked their sizes. Values are checked here.
"""

import math
from typing import Any

from ontrain.kernels.arguments import Arguments, DoublesOut, In, IntsOut, Out, WordsIn, Work
from ontrain.kernels.jit.compiler import inline, kernel
from ontrain.kernels.jit.simd import LANES, at, clip, lane_sum, load, load_first, share, splat, store_first
from ontrain.kernels.step.control import BAD_DATA, INEXACT
from ontrain.kernels.step.handles import SPAN, element, floats_of
from ontrain.kernels.target import LINE

LARGEST_WHOLE = 2**24  # operators compute integers as floats, which hold them exactly up to here
NO_INDEX = -1  # stands for a value that cannot be one


@inline
def _is_whole(value: float) -> bool:
    return -LARGEST_WHOLE < value < LARGEST_WHOLE and int(value) == value


@inline
def _as_index(value: float) -> int:
    return int(value) if -LARGEST_WHOLE < value < LARGEST_WHOLE else NO_INDEX


@inline
def _class_number(source: Any, row: int) -> int:
    number = element(source, row)
    return int(number) if 0 <= number < source[SPAN] and int(number) == number else NO_INDEX


@inline
def _limited(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


class Feed(Arguments):
    source: WordsIn  # a handle: of float32 values, or of any type if they are `whole` or class numbers
    y: Out
    size: int  # of one invocation
    whole: bool  # only integers are allowed
    low: float = -math.inf  # values are clipped to this range
    high: float = math.inf
    control: DoublesOut


@kernel
def feed(f: Feed, work: Work) -> None:
    """Copy values in, or expand class numbers to one-hot rows, and report any that are not finite or out of range.

    Assumes a dense `y`, and a span that divides its size.
    """
    classes, bad = f.source[SPAN], False
    if classes > 1:
        rows = f.size // classes
        start, stop = share(rows * work.count, work.part, work.parts, 1)
        for j in range(start * classes, stop * classes, LANES):
            store_first(f.y, j, splat(0), stop * classes - j)
        for row in range(start, stop):
            number = _class_number(f.source, work.first * rows + row)
            if number == NO_INDEX:
                bad = True
            else:
                f.y[row * classes + number] = 1
    elif f.whole:
        start, stop = share(f.size * work.count, work.part, work.parts, LINE)
        for j in range(start, stop):
            value = element(f.source, work.first * f.size + j)
            f.y[j] = _limited(value, f.low, f.high)
            bad |= not _is_whole(value)
    else:
        source, poison = at(floats_of(f.source), work.first * f.size), splat(0)
        start, stop = share(f.size * work.count, work.part, work.parts, LINE)
        for j in range(start, stop, LANES):
            values = load_first(source, j, stop - j)
            store_first(f.y, j, clip(values, f.low, f.high), stop - j)
            poison += values * 0
        bad = lane_sum(poison) != 0
    if bad:
        f.control[BAD_DATA] = 1


class FeedIndices(Arguments):
    source: WordsIn  # a handle, of any type
    y: IntsOut
    size: int  # of one invocation
    low: float = -math.inf
    high: float = math.inf
    control: DoublesOut


@kernel
def feed_indices(f: FeedIndices, work: Work) -> None:
    """Copy whole numbers in, and report any other value.

    Assumes a dense `y`, and a span of 1.
    """
    start, stop = share(f.size * work.count, work.part, work.parts, LINE)
    for j in range(start, stop):
        value = element(f.source, work.first * f.size + j)
        f.y[j] = _as_index(_limited(value, f.low, f.high))
        if not _is_whole(value):
            f.control[BAD_DATA] = 1


class FeedClasses(Arguments):
    source: WordsIn  # a handle: of class numbers of any type, or of a float32 distribution for each row
    y: IntsOut  # [rows]
    rows: int  # of one invocation
    classes: int
    finds_likeliest: bool  # if not, distributions are only checked, and `y` is left as it is
    control: DoublesOut


@kernel
def feed_classes(f: FeedClasses, work: Work) -> None:
    """Copy class numbers in, or find each distribution's first likeliest class. Bad values are reported.

    Assumes a span of `classes` or of 1.
    """
    classes, first, bad = f.classes, work.first * f.rows, False
    start, stop = share(f.rows * work.count, work.part, work.parts, 1)
    if f.source[SPAN] > 1:
        for row in range(start, stop):
            f.y[row] = _class_number(f.source, first + row)
            bad |= f.y[row] == NO_INDEX
    else:
        source, poison = at(floats_of(f.source), first * classes), splat(0)
        for j in range(start * classes, stop * classes, LANES):
            poison += load_first(source, j, stop * classes - j) * 0
        bad = lane_sum(poison) != 0
        for row in range(start, stop if f.finds_likeliest else start):
            chances = at(source, row * classes)
            likeliest, highest = 0, chances[0]
            for j in range(1, classes):
                if chances[j] > highest:
                    likeliest, highest = j, chances[j]
            f.y[row] = likeliest
    if bad:
        f.control[BAD_DATA] = 1


class Conversion(Arguments):
    x: In
    y: IntsOut
    size: int


@kernel
def to_indices(c: Conversion, work: Work) -> None:
    """Assumes one part, and dense tensors."""
    for j in range(c.size * work.count):
        c.y[j] = _as_index(c.x[j])


class Integers(Arguments):
    x: In
    size: int
    operator: int  # that computed them
    control: DoublesOut


@kernel
def check_exact(i: Integers, work: Work) -> None:
    """Report a result that may have been rounded, or is no number.

    Assumes one part, and a dense `x`.
    """
    exact = True
    for j in range(i.size * work.count):
        exact &= abs(i.x[j]) < LARGEST_WHOLE
    if not exact and not i.control[BAD_DATA]:
        i.control[BAD_DATA] = INEXACT + i.operator


class Fetch(Arguments):
    x: In
    result: WordsIn  # a handle, of float32
    size: int
    stride: int  # from one invocation to the next in x: 0 for a result that no input affects
    first: int  # x is the cells from here on, of an invocation's result of `whole` cells
    whole: int


@kernel
def fetch(f: Fetch, work: Work) -> None:
    """Assumes that each invocation of `x` is dense, and a result with room for the whole batch."""
    start, stop = share(f.size, work.part, work.parts, LINE)
    for n in range(work.count):
        out = at(floats_of(f.result), (work.first + n) * f.whole + f.first)
        for j in range(start, stop, LANES):
            store_first(out, j, load(f.x, n * f.stride + j), stop - j)


class Stash(Arguments):
    """Set a micro-batch aside, after those before it, for a call that runs once for `capacity` invocations."""

    x: In
    y: Out
    size: int
    capacity: int


@kernel
def stash(s: Stash, work: Work) -> None:
    """Assumes one part, dense tensors, and a capacity that is a multiple of the micro-batch."""
    out, size = at(s.y, work.done % s.capacity * s.size), s.size * work.count
    for j in range(0, size, LANES):
        store_first(out, j, load(s.x, j), size - j)
