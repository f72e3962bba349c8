"""Running a program one operator at a time, to see where values that are not finite come from."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ontrain.backend.context import BackendContext
from ontrain.backend.executor import Chain, Executor
from ontrain.backend.program import INPUT, Call
from ontrain.backend.stages import once, over_samples
from ontrain.kernels.calls.views import Buffer, Kind
from ontrain.kernels.step.runner import CLOSES_LOOP, OPENS_LOOP

_WATCHED = (Kind.ACTIVATION, Kind.BACK_PROP, Kind.GRADIENT)


class Origin(NamedTuple):
    order: int
    phase: str
    operator: int | None  # its index in the file; None for the loss


class Trace:
    """It runs as a `Chain` does, for exactly one whole micro-batch, so that no cell of a tensor is left as garbage.

    An infinity that does no harm, such as a mask's, is traced only as far as it lasts.
    """

    def __init__(
        self, executor: Executor, context: BackendContext, calls: Sequence[Call], then: Sequence[Call] = ()
    ) -> None:
        self._executor = executor
        groups: list[list[Call]] = []
        owner, is_in_loop = None, False
        for call in calls:
            # An input is fed where it is first needed, which may be amid an operator's calls.
            if not groups or (call.phase != INPUT and (call.phase, call.operator) != owner and not is_in_loop):
                groups.append([])
            is_in_loop ^= call.cadence in (OPENS_LOOP, CLOSES_LOOP)
            owner = owner if call.phase == INPUT else (call.phase, call.operator)
            groups[-1].append(call)
        self._groups = [(each, Chain([executor.bind(over_samples(context, each, teams=1))])) for each in groups]
        self._then = Chain([executor.bind(once(context, then))]) if then else None
        self._origins: dict[Buffer, Origin] = {}
        self.reaching: dict[str, Origin] = {}  # by phase, the earliest among what it read

    def run(self, invocations: int) -> None:
        self._origins, self.reaching = {}, {}
        for order, (calls, chain) in enumerate(self._groups):
            chain.run(invocations)
            first, inherited = calls[0], self.earliest(buffer for call in calls for buffer in call.reads)
            if inherited:
                self.reaching[first.phase] = min(self.reaching.get(first.phase, inherited), inherited)
            origin = inherited or Origin(order, first.phase, first.operator.index if first.operator else None)
            for buffer in {buffer for call in calls for buffer in call.writes if buffer.kind in _WATCHED}:
                if np.isfinite(self._executor.copies(buffer)[0]).all():
                    self._origins.pop(buffer, None)
                else:
                    self._origins[buffer] = origin
        if self._then:
            self._then.run(invocations)

    def earliest(self, buffers: Iterable[Buffer]) -> Origin | None:
        return min((self._origins[buffer] for buffer in buffers if buffer in self._origins), default=None)
