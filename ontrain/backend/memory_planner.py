"""Gives every tensor of a registry its offset. The planners are pure functions of sizes and lifetimes."""

import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ontrain.backend.tensor_registry import Block, Entry, TensorRegistry, padded_bytes
from ontrain.kernels.calls.views import Buffer, Kind
from ontrain.kernels.target import OVERREAD_BYTES

_CLOSE_ENOUGH = 1.02  # times the lower bound
_EFFORT = 40_000  # placements that the default planner may spend on improving a plan
_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 120
_SIZE_EXPONENT = 0.1  # in a claim's priority, size does little more than break ties between lifetimes
_PROMOTION = 1.5  # multiplies the priority of a claim that ended up above the lower bound
_WHOLE_RUN_KINDS = (Kind.CONSTANT, Kind.TRAINABLE, Kind.GRADIENT, Kind.OPTIMIZER_STATE, Kind.CONTROL)


class Claim(NamedTuple):
    """`size` bytes, with padding, needed from call `first` to call `last`, both included."""

    size: int
    first: int
    last: int


class ArenaPlanner:
    """Plans one program's tensors. Those that take one another's place make one claim."""

    def __init__(self, registry: TensorRegistry, program: str) -> None:
        self.entries = registry.in_arena(program)
        self._claims: list[Claim] = []
        self._claim_of: dict[Buffer, int] = {}
        for entry in self.entries:
            assert entry.lifetime is not None
            if entry.replaces is None:
                self._claim_of[entry.buffer] = len(self._claims)
                self._claims.append(Claim(padded_bytes(entry.buffer), entry.lifetime.first, entry.lifetime.last))
            else:
                n = self._claim_of[entry.buffer] = self._claim_of[entry.replaces]
                self._claims[n] = self._claims[n]._replace(last=entry.lifetime.last)
        alive = bytes_alive(self._claims)
        self.lower_bound, self._peak = int(alive.max()), int(alive.argmax())

    def alive_at_peak(self) -> list[Entry]:
        """One tensor for each claim that is alive when most bytes are."""
        peak = self._peak
        alive = (each for each in self.entries if each.lifetime and each.lifetime.first <= peak <= each.lifetime.last)
        return list({self._claim_of[entry.buffer]: entry for entry in alive}.values())

    def place(self, planner: str | None, enough: int = 0) -> int:
        """Write the offsets into the registry, and return the bytes that they take."""
        offsets = PLANNERS[planner](self._claims) if planner else best(self._claims, enough)
        for entry in self.entries:
            entry.offset = offsets[self._claim_of[entry.buffer]]
        return extent(self._claims, offsets)


def plan_whole_run(registry: TensorRegistry) -> None:
    """Lay the tensors outside the arena one after another, in the order in which they were registered.

    A block that was planned earlier may be allocated by now, so latecomers get a new one.
    """
    planned = {entry.block for entry in registry if entry.offset is not None}
    ends: dict[Block, int] = {}
    for entry in registry:
        if entry.program is None and entry.offset is None:
            if entry.block in planned:
                entry.block = entry.block._replace(name=f"{entry.block.name} {len(planned)}")
            if entry.is_overlay:
                entry.offset = 0
            else:
                entry.offset = ends.get(entry.block, 0)
                ends[entry.block] = entry.offset + padded_bytes(entry.buffer)


def whole_run_bytes(registry: TensorRegistry, teams: int) -> dict[Kind, int]:
    """All but the arenas. The margin that kernels may read past the last tensor counts as a constant."""
    sizes = dict.fromkeys(_WHOLE_RUN_KINDS, 0) | {Kind.CONSTANT: OVERREAD_BYTES}
    for entry in registry:
        if entry.program is None and not entry.is_overlay:
            sizes[entry.buffer.kind] += padded_bytes(entry.buffer) * (teams if entry.block.per_team else 1)
    return sizes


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
    priority = np.array([(claim.last - claim.first + 1.0) * claim.size**_SIZE_EXPONENT for claim in claims])
    sizes = np.array([claim.size for claim in claims])
    rounds = min(max(_EFFORT // len(claims), _FEWEST_ROUNDS), _MOST_ROUNDS)
    for attempt in range(rounds):
        if extent(claims, offsets) <= max(bound * _CLOSE_ENOUGH, enough):
            break
        if attempt == rounds // 2:
            priority = sizes.astype(float)
        plan = _place(claims, np.argsort(-priority, kind="stable").tolist())
        offsets = min(offsets, plan, key=lambda plan: extent(claims, plan))
        priority[plan + sizes > bound * _CLOSE_ENOUGH] *= _PROMOTION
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
