"""`MemoryPlan`: where every byte goes."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ontrain._startup import frozen
from ontrain.backend.graph_plan import GraphPlan
from ontrain.backend.memory_planner import whole_run_bytes
from ontrain.backend.plot import draw_arena
from ontrain.backend.program import IN_ARENA, RECOMPUTE
from ontrain.backend.strategy import mebibytes
from ontrain.backend.tensor_registry import Entry, padded_bytes


@frozen
class PlannedTensor:
    """A tensor in the arena, alive from call `first` to call `last` of a training step's micro-batch."""

    name: str  # t<number in the file>, or @<operator>-<number> for a layer's own; #2 marks a second lifetime
    kind: str
    bytes: int
    offset: int
    first: int
    last: int
    replaces: str | None = None  # the operand whose place it takes at `first`, in an operator that works in place
    dtype: str = "float32"


@dataclass(frozen=True, repr=False)
class MemoryPlan:
    """All the tensor memory that a trainer holds. The caller's data and the interpreter are not part of it."""

    total_bytes: int
    bytes_by_kind: Mapping[str, int]  # they add up to the total; an arena's kinds are as at its fullest moment
    arena_bytes: int  # this and the next two are for one arena
    no_reuse_bytes: int
    lower_bound_bytes: int  # the most bytes alive at once
    arenas: int
    threads: int
    micro_batch: int  # the samples that go through an arena at once
    recomputed_operators: int
    planner: str
    tensors: tuple[PlannedTensor, ...]

    def to_dict(self) -> dict[str, Any]:
        plain = dataclasses.asdict(self)
        return {**plain, "tensors": list(plain["tensors"])}

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the arena, offset against time, into an image file. Needs the "plot" extra."""
        title = f"{mebibytes(self.arena_bytes)} arena ({mebibytes(self.no_reuse_bytes)} with no reuse), "
        draw_arena(self.tensors, self.lower_bound_bytes, title + f"of {mebibytes(self.total_bytes)} in all", path)

    def __repr__(self) -> str:
        return (
            f"<ontrain.MemoryPlan {mebibytes(self.total_bytes)}, {self.arenas} x {mebibytes(self.arena_bytes)} arena>"
        )

    def __str__(self) -> str:
        from tabulate import tabulate  # here, since it would add 3 MiB to every process that trains

        kinds = [*self.bytes_by_kind.items(), ("total", self.total_bytes)]
        rows = [(kind, mebibytes(size), f"{size / self.total_bytes:.0%}") for kind, size in kinds if size]
        facts = [
            ("threads", self.threads),
            ("arenas", f"{self.arenas} of {mebibytes(self.arena_bytes)} ({self.planner} planner)"),
            ("lower bound", mebibytes(self.lower_bound_bytes)),
            ("with no reuse", mebibytes(self.no_reuse_bytes)),
            ("micro-batch", self.micro_batch),
            ("recomputed operators", self.recomputed_operators),
        ]
        table = tabulate(rows, ("kind", "size", "share"), colalign=("left", "right", "right"))
        return f"{table}\n\n{tabulate(facts, tablefmt='plain', disable_numparse=True)}"


def describe(plan: GraphPlan) -> MemoryPlan:
    """A report of what the registry holds, once the plan is placed."""
    registry, strategy = plan.context.registry, plan.context.strategy
    arenas = list(map(plan.planner_of, plan.programs))
    fullest = max(arenas, key=lambda each: each.lower_bound)
    sizes = {str(kind): size for kind, size in whole_run_bytes(registry, strategy.teams).items()}
    sizes.update(dict.fromkeys(map(str, IN_ARENA), 0))
    for entry in fullest.alive_at_peak():
        sizes[entry.buffer.kind] += strategy.teams * padded_bytes(entry.buffer)
    sizes["gaps"] = strategy.teams * (plan.arena_bytes - fullest.lower_bound)
    return MemoryPlan(
        total_bytes=plan.total_bytes(plan.arena_bytes),
        bytes_by_kind=sizes,
        arena_bytes=plan.arena_bytes,
        no_reuse_bytes=max(sum(padded_bytes(entry.buffer) for entry in arena.entries) for arena in arenas),
        lower_bound_bytes=fullest.lower_bound,
        arenas=strategy.teams,
        threads=strategy.threads,
        micro_batch=strategy.micro_batch * plan.harness.unit,
        recomputed_operators=len({call.operator for call in plan.training.calls if call.phase == RECOMPUTE}),
        planner=plan.context.planner or "default",
        tensors=tuple(map(_planned_tensor, plan.planner_of(plan.training).entries)),
    )


def _planned_tensor(entry: Entry) -> PlannedTensor:
    buffer, lifetime, replaces = entry.buffer, entry.lifetime, entry.replaces.name if entry.replaces else None
    assert lifetime is not None and entry.offset is not None
    kind, dtype = str(buffer.kind), buffer.dtype.type.__name__
    return PlannedTensor(buffer.name, kind, buffer.bytes, entry.offset, lifetime.first, lifetime.last, replaces, dtype)
