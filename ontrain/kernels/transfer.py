"""Copies between the caller's arrays and the arena, one micro-batch at a time."""

import math

from ontrain.kernels.arguments import Arguments, DoublesOut, In, Out, WordsIn, Work
from ontrain.kernels.control import BAD_DATA, INEXACT
from ontrain.kernels.jit.compiler import kernel
from ontrain.kernels.jit.simd import LANES, at, clip, floats_at, lane_sum, load, load_first, share, splat, store_first
from ontrain.kernels.target import LINE

# A port is two words that Python sets before each call: the address of float32 values, and what they are.
ADDRESS, FORM = range(2)
VALUES, CLASS_NUMBERS = range(2)
LARGEST_WHOLE = 2**24  # integers travel as floats, which hold them exactly up to here


class Feed(Arguments):
    port: WordsIn
    y: Out
    size: int  # of one invocation
    classes: int  # the size of the last axis
    whole: bool  # only integers are allowed
    low: float = -math.inf  # values are clipped to this range
    high: float = math.inf
    control: DoublesOut


@kernel
def feed(f: Feed, work: Work) -> None:
    """Copy values in, or expand class numbers to one-hot rows, and report any that are not finite or out of range."""
    source, bad = floats_at(f.port[ADDRESS]), False
    if f.port[FORM] == CLASS_NUMBERS:
        rows = f.size // f.classes
        start, stop = share(rows * work.count, work.part, work.parts, 1)
        for j in range(start * f.classes, stop * f.classes, LANES):
            store_first(f.y, j, splat(0), stop * f.classes - j)
        for row in range(start, stop):
            number = source[work.first * rows + row]
            if 0 <= number < f.classes and int(number) == number:
                f.y[row * f.classes + int(number)] = 1
            else:
                bad = True
    else:
        source, poison = at(source, work.first * f.size), splat(0)
        start, stop = share(f.size * work.count, work.part, work.parts, LINE)
        for j in range(start, stop, LANES):
            value = load_first(source, j, stop - j)
            store_first(f.y, j, clip(value, f.low, f.high), stop - j)
            poison += value * 0
        bad = lane_sum(poison) != 0
        if f.whole:
            for j in range(start, stop):
                bad |= not (-LARGEST_WHOLE < source[j] < LARGEST_WHOLE and int(source[j]) == source[j])
    if bad:
        f.control[BAD_DATA] = 1


class Integers(Arguments):
    x: In
    size: int
    operator: int  # that computed them
    control: DoublesOut


@kernel
def check_exact(i: Integers, work: Work) -> None:
    """Report a result that may have been rounded, or is no number."""
    exact = True
    for j in range(i.size * work.count):
        exact &= abs(i.x[j]) < LARGEST_WHOLE
    if not exact and not i.control[BAD_DATA]:
        i.control[BAD_DATA] = INEXACT + i.operator


class Fetch(Arguments):
    x: In
    port: WordsIn
    size: int
    step: int  # from one invocation to the next in x: 0 for a result that no input affects


@kernel
def fetch(f: Fetch, work: Work) -> None:
    start, stop = share(f.size, work.part, work.parts, LINE)
    for n in range(work.count):
        target = at(floats_at(f.port[ADDRESS]), (work.first + n) * f.size)
        for j in range(start, stop, LANES):
            store_first(target, j, load(f.x, n * f.step + j), stop - j)


class Stash(Arguments):
    """Set a micro-batch aside, after those before it, for a call that runs once for `capacity` invocations."""

    x: In
    y: Out
    size: int
    capacity: int


@kernel
def stash(s: Stash, work: Work) -> None:
    target, size = at(s.y, work.done % s.capacity * s.size), s.size * work.count
    for j in range(0, size, LANES):
        store_first(target, j, load(s.x, j), size - j)
