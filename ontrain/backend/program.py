"""A list of kernel calls, and the lifetimes and places of the short-lived tensors that they name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ontrain.backend import memory_planner
from ontrain.backend.memory_planner import Claim
from ontrain.graph import Operator
from ontrain.kernels.arguments import Arguments
from ontrain.kernels.calls.views import Buffer, Kind
from ontrain.kernels.jit.compiler import Kernel

IN_ARENA = (Kind.ACTIVATION, Kind.BACK_PROP, Kind.LAYER_SCOPE)
INPUT, FORWARD, LOSS, OUTPUT, BACKWARD, RECOMPUTE, REDUCE, UPDATE = (
    "input",
    "forward",
    "loss",
    "output",
    "backward",
    "recompute",
    "reduce",
    "update",
)


@dataclass(eq=False)
class Call:
    kernel: Kernel
    arguments: Arguments
    parts: int
    cadence: int
    phase: str
    operator: Operator | None
    flops: int
    overwrites: Sequence[Buffer]
    reads: list[Buffer] = field(init=False)
    writes: list[Buffer] = field(init=False)

    def __post_init__(self) -> None:
        self.reads = [view.buffer for view in self.arguments.pointers("in", "inout")]
        self.writes = [view.buffer for view in self.arguments.pointers("out", "inout")]


class Program:
    """`calls` without those whose results nothing reads. `lasting` tensors live from the first call to the last."""

    def __init__(self, calls: Sequence[Call], lasting: Collection[Buffer] = (), in_place: bool = True) -> None:
        self.calls = _needed(calls)
        self.lifetimes: dict[Buffer, tuple[int, int]] = {}
        for n, call in enumerate(self.calls):
            for buffer in call.writes + call.reads:
                if buffer.kind in IN_ARENA:
                    first = self.lifetimes.get(buffer, (n, n))[0]
                    self.lifetimes[buffer] = (0, len(self.calls) - 1) if buffer in lasting else (first, n)
        self.replaces = self._in_place() if in_place else {}
        self.offsets: dict[Buffer, int] = {}
        self.arena_bytes = 0

    def _in_place(self) -> dict[Buffer, Buffer]:
        """The results that take the place of an operand which nothing reads again."""
        replaces = {}
        for n, call in enumerate(self.calls):
            if call.overwrites and self.lifetimes.get(call.writes[0], (-1, -1))[0] == n:
                for buffer in call.overwrites:
                    first, last = self.lifetimes.get(buffer, (n, -1))
                    if first < last == n:
                        replaces[call.writes[0]] = buffer
                        break
        return replaces

    @cached_property
    def _claims(self) -> tuple[list[Claim], dict[Buffer, int]]:
        claims: list[Claim] = []
        claim_of: dict[Buffer, int] = {}
        for buffer, (first, last) in self.lifetimes.items():
            if buffer in self.replaces:
                n = claim_of[buffer] = claim_of[self.replaces[buffer]]
                claims[n] = claims[n]._replace(last=last)
            else:
                claim_of[buffer] = len(claims)
                claims.append(Claim(memory_planner.aligned(buffer.bytes), first, last))
        return claims, claim_of

    @cached_property
    def lower_bound(self) -> int:
        return int(memory_planner.bytes_alive(self._claims[0]).max())

    def alive_at_peak(self) -> list[Buffer]:
        peak = int(memory_planner.bytes_alive(self._claims[0]).argmax())
        alive = [buffer for buffer, (first, last) in self.lifetimes.items() if first <= peak <= last]
        return list({self._claims[1][buffer]: buffer for buffer in alive}.values())

    def place(self, planner: str | None, enough: int = 0) -> None:
        claims, claim_of = self._claims
        offsets = memory_planner.PLANNERS[planner](claims) if planner else memory_planner.best(claims, enough)
        self.offsets = {buffer: offsets[n] for buffer, n in claim_of.items()}
        self.arena_bytes = memory_planner.extent(claims, offsets)

    def lifetime_in_words(self, buffer: Buffer) -> str:
        first, last = (self.calls[n].phase for n in self.lifetimes[buffer])
        return first if first == last else f"{first} to {last}"


def _needed(calls: Sequence[Call]) -> list[Call]:
    wanted: set[Buffer] = set()
    kept = []
    for call in reversed(calls):
        if not call.writes or any(buffer in wanted or buffer.kind not in IN_ARENA for buffer in call.writes):
            kept.append(call)
            wanted.update(call.reads)
    return kept[::-1]
