"""Memory planners: pure functions from sizes and lifetimes to offsets in one arena."""

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

ALIGNMENT = 64
_CLOSE_ENOUGH = 1.02  # times the lower bound
_EFFORT = 40_000  # placements that the default planner may spend on improving a plan


class Claim(NamedTuple):
    """`size` bytes, a multiple of ALIGNMENT, needed from call `first` to call `last`, both included."""

    size: int
    first: int
    last: int


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def extent(claims: Sequence[Claim], offsets: Sequence[int]) -> int:
    return max((offset + claim.size for claim, offset in zip(claims, offsets, strict=True)), default=0)


def bytes_alive(claims: Sequence[Claim]) -> np.ndarray:
    """At each call. No plan is smaller than the largest of these."""
    changes = [0] * (max((claim.last for claim in claims), default=0) + 2)
    for size, first, last in claims:
        changes[first] += size
        changes[last + 1] -= size
    return np.cumsum(changes)


def bump(claims: Sequence[Claim]) -> list[int]:
    """Each after the last, with no reuse."""
    return np.cumsum([0, *(claim.size for claim in claims)])[:-1].tolist()


def first_fit(claims: Sequence[Claim]) -> list[int]:
    """In order of first use, each in the lowest gap among those alive."""
    offsets = [0] * len(claims)
    alive: list[tuple[int, int, int]] = []
    for n in sorted(range(len(claims)), key=lambda n: claims[n].first):
        size, first, last = claims[n]
        alive = [block for block in alive if block[2] >= first]
        for start, stop, _ in alive:
            if start - offsets[n] >= size:
                break
            offsets[n] = stop
        bisect.insort(alive, (offsets[n], offsets[n] + size, last))
    return offsets


def wic(claims: Sequence[Claim]) -> list[int]:
    """Weighted interval colouring: largest first, each in the lowest gap that its placed rivals leave."""
    return _place(claims, sorted(range(len(claims)), key=lambda n: -claims[n].size))


def best(claims: Sequence[Claim], enough: int = 0) -> list[int]:
    """The smallest of `first_fit`, `wic` and other orders. It stops early at a plan of `enough` bytes or fewer."""
    bound = int(bytes_alive(claims).max())
    offsets = first_fit(claims)
    if extent(claims, offsets) <= max(bound, enough):
        return offsets
    offsets = min(offsets, wic(claims), key=lambda plan: extent(claims, plan))
    # Long-lived first stacks the activations of a backward pass with no holes. Whatever then ends up too high
    # moves ahead in the queue.
    priority = np.array([(claim.last - claim.first + 1.0) * claim.size**0.1 for claim in claims])
    sizes = np.array([claim.size for claim in claims])
    rounds = min(max(_EFFORT // len(claims), 2), 120)
    for attempt in range(rounds):
        if extent(claims, offsets) <= max(bound * _CLOSE_ENOUGH, enough):
            break
        if attempt == rounds // 2:
            priority = sizes.astype(float)
        plan = _place(claims, np.argsort(-priority, kind="stable").tolist())
        offsets = min(offsets, plan, key=lambda plan: extent(claims, plan))
        priority[plan + sizes > bound * _CLOSE_ENOUGH] *= 1.5
    return offsets


def _place(claims: Sequence[Claim], order: Sequence[int]) -> list[int]:
    sizes, firsts, lasts = np.array([claims[n] for n in order], np.int64).reshape(-1, 3).T.copy()
    starts, offsets = np.zeros(len(order), np.int64), [0] * len(order)
    for placed, n in enumerate(order):
        size, first, last = claims[n]
        rivals = ((firsts[:placed] <= last) & (lasts[:placed] >= first)).nonzero()[0]
        if len(rivals):
            rivals = rivals[starts[rivals].argsort()]
            lows = starts[rivals]
            if lows[0] < size:
                tops = np.maximum.accumulate(lows + sizes[rivals])
                gaps = (lows[1:] - tops[:-1] >= size).nonzero()[0]
                starts[placed] = offsets[n] = int(tops[gaps[0] if len(gaps) else -1])
    return offsets


PLANNERS: dict[str, Callable[[Sequence[Claim]], list[int]]] = {"bump": bump, "first_fit": first_fit, "wic": wic}
