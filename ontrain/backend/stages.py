"""Planned calls as plain data: names, numbers, and a block and offset for each tensor. No address is in them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ontrain.backend.context import BackendContext
from ontrain.backend.program import Call
from ontrain.backend.tensor_registry import Place, TensorRegistry
from ontrain.kernels.calls.views import View


class PlacedCall(NamedTuple):
    kernel: str  # its path
    statics: tuple[tuple[str, Any], ...]  # they pick the variant to compile
    words: Sequence[int | Place]  # its other arguments, each 64 bits wide
    parts: int
    cadence: int
    phase: str  # this and the rest are for reports
    operator: int | None
    flops: int


class Stage(NamedTuple):
    """Calls that run in one parallel region. A step is a list of stages."""

    calls: tuple[PlacedCall, ...]
    teams: int  # that run the calls
    micro_batch: int  # the invocations that each takes at once; 0 runs the calls once, whatever the samples
    sample_teams: int  # that the batch is shared out among, in this stage or the one before
    group: int = 1  # invocations that one team takes together

    @property
    def members(self) -> int:
        """The threads of a team."""
        return max((call.parts for call in self.calls), default=1)


def over_samples(context: BackendContext, calls: Sequence[Call], teams: int | None = None) -> Stage:
    """Calls that each team, or each of the first `teams`, runs on its micro-batches."""
    strategy, teams = context.strategy, teams or context.strategy.teams
    return Stage(_placed(calls, context.registry), teams, strategy.micro_batch, teams, strategy.group)


def once(context: BackendContext, calls: Sequence[Call]) -> Stage:
    """Calls that follow the teams' work, and that all threads share."""
    return Stage(_placed(calls, context.registry), 1, 0, context.strategy.teams, context.strategy.group)


def _placed(calls: Sequence[Call], registry: TensorRegistry) -> tuple[PlacedCall, ...]:
    def place_of(view: View) -> Any:
        place = registry.place(view.buffer)
        return Place(place.block, place.offset + view.byte_offset) if view.offset else place

    return tuple(
        PlacedCall(
            call.kernel.path,
            call.arguments.statics(),
            call.arguments.encode(place_of),
            call.parts,
            call.cadence,
            call.phase,
            call.operator.index if call.operator else None,
            call.flops,
        )
        for call in calls
    )
