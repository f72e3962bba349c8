"""A list of kernel calls, and what follows from the tensors that they read and write."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ontrain.backend.tensor_registry import Lifetime
from ontrain.graph import Operator
from ontrain.kernels.arguments import Arguments
from ontrain.kernels.calls.views import Buffer, Kind
from ontrain.kernels.jit.compiler import Kernel
from ontrain.kernels.step.runner import CLOSES_LOOP, OPENS_LOOP

IN_ARENA = (Kind.ACTIVATION, Kind.BACK_PROP, Kind.LAYER_SCOPE)

# The phases of a step.
INPUT, FORWARD, LOSS, OUTPUT = "input", "forward", "loss", "output"
BACKWARD, RECOMPUTE, REDUCE, UPDATE = "backward", "recompute", "reduce", "update"


@dataclass(eq=False)
class Call:
    """The types of a kernel's arguments say what it reads and writes, and each tensor must have that type."""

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
        self.reads, self.writes = [], []
        for role, dtype, view in self.arguments.typed_pointers():
            buffer = view.buffer
            if buffer.dtype != dtype:
                raise TypeError(f"{self.kernel.name} takes {dtype} where it is given {buffer.name}, of {buffer.dtype}")
            if role != "out":
                self.reads.append(buffer)
            if role != "in":
                self.writes.append(buffer)


@dataclass
class Program:
    """Calls that run in order, and whose short-lived tensors share the arena."""

    name: str
    calls: list[Call] = field(default_factory=list)

    def without(self, phase: str) -> list[Call]:
        return [call for call in self.calls if call.phase != phase]

    def loops(self) -> list[tuple[int, int]]:
        """The positions of each loop's two marks. Loops do not nest."""
        marks = [n for n, call in enumerate(self.calls) if call.cadence in (OPENS_LOOP, CLOSES_LOOP)]
        return list(zip(marks[::2], marks[1::2], strict=True))

    def drop_dead_calls(self) -> None:
        """Those whose results nothing reads."""
        wanted: set[Buffer] = set()
        for opening, closing in self.loops():  # an iteration may read what the one before has written
            written: set[Buffer] = set()
            for call in self.calls[opening:closing]:
                wanted.update(set(call.reads) - written)
                written.update(call.writes)
        kept = []
        for call in reversed(self.calls):
            if not call.writes or any(buffer in wanted or buffer.kind not in IN_ARENA for buffer in call.writes):
                kept.append(call)
                wanted.update(call.reads)
        self.calls = kept[::-1]

    def lifetimes(self, lasting: Collection[Buffer]) -> dict[Buffer, Lifetime]:
        """Those of its tensors in the arena, in order of first use. The `lasting` ones live through every call."""
        calls, spans = self.calls, dict[Buffer, list[int]]()
        for n, call in enumerate(calls):
            for buffer in call.writes + call.reads:
                if buffer.kind in IN_ARENA:
                    spans.setdefault(buffer, [n, n])[1] = n
        for opening, closing in self.loops():  # what crosses a mark must outlast every iteration
            for span in spans.values():
                if span[0] < opening < span[1] or span[0] < closing < span[1]:
                    span[:] = min(span[0], opening), max(span[1], closing)
        spans.update({buffer: [0, len(calls) - 1] for buffer in lasting if buffer in spans})
        return {
            buffer: Lifetime(first, last, (calls[first].phase, calls[last].phase))
            for buffer, (first, last) in spans.items()
        }

    def in_place(self, lifetimes: Mapping[Buffer, Lifetime]) -> dict[Buffer, Buffer]:
        """The results that can take the place of an operand which nothing reads again, with that operand."""
        replaces = {}
        for n, call in enumerate(self.calls):
            if call.overwrites and (result := lifetimes.get(call.writes[0])) and result.first == n:
                for buffer in call.overwrites:
                    if (operand := lifetimes.get(buffer)) and operand.first < operand.last == n:
                        replaces[call.writes[0]] = buffer
                        break
        return replaces
