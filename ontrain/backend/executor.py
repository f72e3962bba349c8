"""Allocates what a context planned, and binds programs to it as tables that compiled code runs."""

import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ontrain.backend.context import BackendContext
from ontrain.backend.memory_planner import ALIGNMENT, aligned
from ontrain.backend.program import IN_ARENA, Call, Program
from ontrain.errors import MemoryBudgetError
from ontrain.kernels import launch, runner
from ontrain.kernels.calls.views import Buffer, Kind, View
from ontrain.kernels.jit import runtime
from ontrain.kernels.target import OVERREAD_BYTES


def _allocate(size: int) -> np.ndarray:
    try:
        raw = np.zeros(size + OVERREAD_BYTES + ALIGNMENT, np.uint8)
    except MemoryError as problem:
        raise MemoryBudgetError(f"the system refused {size:,} bytes; set a memory_budget", size) from problem
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def _words(values: Sequence[int] | Sequence[Sequence[int]]) -> np.ndarray:
    return np.array(values, np.int64)


@dataclass
class Stage:
    """A bound table: its header, and the arrays that the header points into."""

    header: list[int]
    arrays: list[np.ndarray]
    calls: Sequence[Call]

    @property
    def threads(self) -> int:
        return self.header[runner.TEAMS] * self.header[runner.MEMBERS]


class Chain:
    """Stages that run one after another, for one entry into compiled code."""

    def __init__(self, stages: Sequence[Stage], timed: bool = False) -> None:
        self.stages, self._threads = stages, max(stage.threads for stage in stages)
        self.nanoseconds = [np.zeros(len(stage.calls), np.int64) for stage in stages] if timed else []
        self._clock = ctypes.CFUNCTYPE(ctypes.c_int64)(time.perf_counter_ns) if timed else None
        self._entry, self._arrays = launch.serial_entry(), list[np.ndarray]()
        self._serial = self._link(0)
        self._parallel = self._link(launch.launcher_address()) if self._threads > 1 and runtime.pool_is_usable() else 0

    def _link(self, launcher: int) -> int:
        headers = _words([stage.header for stage in self.stages])
        headers[:-1, runner.NEXT] = [header.ctypes.data for header in headers[1:]]
        headers[:, runner.LAUNCHER] = [launcher if stage.threads > 1 else 0 for stage in self.stages]
        if self._clock is not None:
            headers[:, runner.CLOCK] = ctypes.cast(self._clock, ctypes.c_void_p).value
            headers[:, runner.TIMES] = [times.ctypes.data for times in self.nanoseconds]
        start = _words([launch.thread_address(), headers.ctypes.data])
        self._arrays += [headers, start]
        return start.ctypes.data

    def run(self, invocations: int) -> None:
        """Where the pool is busy or lost, this thread does the same parts in turn, with the same result."""
        if not (self._parallel and runtime.call_in_pool(self._threads, self._entry, self._parallel, invocations)):
            self._entry(self._serial, invocations)


class Executor:
    """One block holds the weights, the optimizer state, and each team's gradient and arena."""

    def __init__(self, context: BackendContext) -> None:
        self.store, self.strategy, self.arena_bytes = context.store, context.strategy, context.arena_bytes
        store, teams = self.store, self.strategy.teams
        sizes = store.weight_bytes, store.state.buffer.bytes, teams * store.trainable_bytes, teams * self.arena_bytes
        self._weights, self._state, gradients, arenas = np.split(_allocate(sum(sizes)), np.cumsum(sizes[:-1]))
        self._gradients = gradients.reshape(teams, store.trainable_bytes)
        self.arenas = arenas.reshape(teams, self.arena_bytes)
        self._target = context.target
        self._small: dict[Buffer, np.ndarray] = {}

    def _bytes(self, buffer: Buffer) -> np.ndarray:
        """[teams or 1, bytes]"""
        if buffer in self.store.offsets:
            offset = self.store.offsets[buffer]
            blocks = {Kind.GRADIENT: self._gradients, Kind.OPTIMIZER_STATE: self._state[None]}
            return blocks.get(buffer.kind, self._weights[None])[:, offset : offset + buffer.bytes]
        if buffer not in self._small:
            copies = self.strategy.teams if buffer in self.store.per_team else 1
            block = _allocate(copies * aligned(buffer.bytes)).reshape(copies, -1)[:, : buffer.bytes]
            block[:] = np.frombuffer(self.store.values[buffer].tobytes(), np.uint8)
            self._small[buffer] = block
        return self._small[buffer]

    def array(self, view: View) -> np.ndarray:
        """A whole lasting tensor, live. That of a gradient is the first team's, where the sum ends up."""
        return self._bytes(view.buffer)[0].view(np.float32).reshape(view.shape)

    def copies(self, view: View) -> np.ndarray:
        """Control words in their own type, live: [teams or 1, words]."""
        return self._bytes(view.buffer).view(self.store.values[view.buffer].dtype)

    def state_arrays(self) -> np.ndarray:
        """[slots, cells], each laid out as the weights that train are."""
        return self._state.view(np.float32).reshape(len(self.store.slots), self.store.trainable_bytes // 4)

    def over_samples(self, program: Program, leave_out: str = "") -> Stage:
        return self._over(self.arenas, [call for call in program.calls if call.phase != leave_out], program)

    def in_first_arena(self, calls: Sequence[Call], program: Program) -> Stage:
        """Some of a program's calls, for one team."""
        return self._over(self.arenas[:1], calls, program)

    def _over(self, arenas: np.ndarray, calls: Sequence[Call], program: Program) -> Stage:
        assert program.arena_bytes <= self.arena_bytes
        stage = self._bind(calls, program.offsets, arenas, self.strategy.micro_batch)
        stage.header[runner.SAMPLE_TEAMS] = len(arenas)
        return stage

    def cells(self, buffer: Buffer, program: Program) -> np.ndarray:
        """What the first team has in one of a program's tensors, live."""
        if buffer.kind in IN_ARENA:
            return self.arenas[0, program.offsets[buffer] :][: buffer.bytes].view(np.float32)
        return self._bytes(buffer)[0].view(np.float32)

    def once(self, calls: Sequence[Call]) -> Stage:
        """Calls that follow the teams' work, and that all threads share."""
        stage = self._bind(calls, {}, self.arenas[:1], 0)
        stage.header[runner.SAMPLE_TEAMS] = self.strategy.teams
        return stage

    def _bind(self, calls: Sequence[Call], offsets: dict[Buffer, int], arenas: np.ndarray, micro_batch: int) -> Stage:
        starts: dict[Buffer, tuple[int, int]] = {}  # the first team's address, and the step to the next team's
        arena = arenas.ctypes.data, arenas.strides[0]
        hinted = {view.buffer for call in calls for view in call.arguments.pointers("hint")}
        for buffer in hinted.union(*(call.reads + call.writes for call in calls)):
            if buffer.kind in IN_ARENA:
                starts[buffer] = arena[0] + offsets[buffer], arena[1]
            else:
                block = self._bytes(buffer)
                starts[buffer] = block.ctypes.data, block.strides[0] * (len(block) > 1)

        def encoded(team: int) -> np.ndarray:
            def address_of(view: View) -> int:
                start, step = starts[view.buffer]
                return start + team * step + view.byte_offset

            return _words([word for call in calls for word in call.arguments.encode(address_of)])

        first = encoded(0)
        arguments = first + np.arange(len(arenas))[:, None] * (encoded(1) - first if len(arenas) > 1 else 0)
        table = np.zeros((len(arenas), len(calls), runner.CALL_WORDS), np.int64)
        variants = [call.kernel.compiled(call.arguments.statics(), self._target) for call in calls]
        table[..., runner.KERNEL] = [variant.address for variant in variants]
        table[..., runner.PARTS] = [call.parts for call in calls]
        table[..., runner.CADENCE] = [call.cadence for call in calls]
        positions = np.cumsum([0, *(8 * call.arguments.words for call in calls)])[:-1]
        table[..., runner.ARGUMENTS] = [row.ctypes.data + positions for row in arguments]
        members = max((call.parts for call in calls), default=1)
        signals = _allocate(8 * len(arenas) * (members + 1) * runner.SIGNAL_WORDS)
        header = [0] * runner.STAGE_WORDS
        header[runner.TABLE], header[runner.CALLS] = table.ctypes.data, len(calls)
        header[runner.TEAMS], header[runner.MEMBERS], header[runner.MICRO_BATCH] = len(arenas), members, micro_batch
        header[runner.SIGNALS], header[runner.YIELD] = signals.ctypes.data, launch.yield_address()
        return Stage(header, [table, arguments, signals, arenas], calls)
