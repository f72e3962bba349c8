"""Allocates the blocks that a registry has planned, and binds stages to them as tables that compiled code runs."""

import ctypes
import functools
import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ontrain.backend.stages import Stage
from ontrain.backend.tensor_registry import ALIGNMENT, ARENA, Block, Place, TensorRegistry
from ontrain.errors import MemoryBudgetError
from ontrain.kernels.arguments import Statics
from ontrain.kernels.calls.views import INT64, Buffer, View
from ontrain.kernels.jit.compiler import Variant, find_kernel
from ontrain.kernels.machine import loading, pool, threads
from ontrain.kernels.step import runner
from ontrain.kernels.target import OVERREAD_BYTES, Target, host


def _allocate(size: int) -> np.ndarray:
    try:
        raw = np.zeros(size + OVERREAD_BYTES + ALIGNMENT, np.uint8)
    except MemoryError as problem:
        raise MemoryBudgetError(f"the system refused {size:,} bytes; set a memory_budget", size) from problem
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


class BoundStage(NamedTuple):
    """The words that `kernels/step/runner.py` reads, and the arrays that they point into."""

    header: list[int]
    table: np.ndarray  # its kernels' addresses are left to the first chain that runs it
    variants: list[Variant]  # for each call
    arrays: list[np.ndarray]

    @property
    def threads(self) -> int:
        return self.header[runner.TEAMS] * self.header[runner.MEMBERS]


@functools.cache
def variant_of(kernel: str, statics: Statics, target: Target) -> Variant:
    return find_kernel(kernel).variant(statics, target)


def variants_for(stages: Sequence[BoundStage], target: Target) -> list[Variant]:
    """All of the machine code that it takes to run these stages."""
    is_parallel = any(stage.threads > 1 for stage in stages)
    kernels = {id(variant): variant for stage in stages for variant in stage.variants}  # a variant is slow to hash
    return [*runner.entries(target, is_parallel), *[pool.server(target)] * is_parallel, *kernels.values()]


class Chain:
    """Bound stages that run one after another, for one entry into compiled code. Making one loads its kernels."""

    def __init__(self, stages: Sequence[BoundStage], timed: bool = False) -> None:
        self._stages, self._threads = stages, max(stage.threads for stage in stages)
        variants = variants_for(stages, host())
        addresses = loading.addresses(variants)
        address_of = dict(zip(map(id, variants), addresses, strict=True))
        for stage in stages:
            stage.table[..., runner.KERNEL] = [address_of[id(variant)] for variant in stage.variants]
        self.nanoseconds = [np.zeros(stage.header[runner.CALLS], INT64) for stage in stages] if timed else []
        self._clock = ctypes.CFUNCTYPE(ctypes.c_int64)(time.perf_counter_ns) if timed else None
        self._headers = self._linked_headers()
        run_stages, run_thread = addresses[:2]
        self._entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(run_stages)  # it releases the GIL
        self._words = np.zeros((2, runner.CHAIN_WORDS), INT64)
        self._words[:, runner.RUN_THREAD], self._words[:, runner.STAGE] = run_thread, self._headers.ctypes.data
        self._serial, self._parallel = self._words[0].ctypes.data, 0
        if self._threads > 1:
            self._words[1, [runner.LAUNCHER, runner.POOL]] = addresses[2], threads.pool_address()
            self._parallel = self._words[1].ctypes.data

    def _linked_headers(self) -> np.ndarray:
        headers = np.array([stage.header for stage in self._stages], INT64)
        headers[:-1, runner.NEXT] = [header.ctypes.data for header in headers[1:]]
        if self._clock is not None:
            headers[:, runner.CLOCK] = ctypes.cast(self._clock, ctypes.c_void_p).value
            headers[:, runner.TIMES] = [times.ctypes.data for times in self.nanoseconds]
        return headers

    def run(self, invocations: int) -> None:
        """Where the pool is busy, this thread does the same parts in turn, with the same result."""
        if not (self._parallel and threads.call_in_pool(self._threads, self._entry, self._parallel, invocations)):
            self._entry(self._serial, invocations)


class Executor:
    """All blocks are cut from one allocation. Those of a graph that is planned later get one more."""

    def __init__(self, registry: TensorRegistry, teams: int, target: Target) -> None:
        self._registry, self._teams, self._target = registry, teams, target
        self._blocks: dict[Block, np.ndarray] = {}  # [teams or 1, bytes]
        self._starts: dict[Block, tuple[int, int]] = {}  # the first copy's address, and the stride to the next
        self.allocate()

    def allocate(self) -> None:
        """Make the planned blocks that do not exist yet, and give their tensors their initial values."""
        for entry in self._registry:
            if entry.lent is not None:
                self._blocks[entry.block] = entry.lent.reshape(1, -1).view(np.uint8)
                self._starts[entry.block] = entry.lent.ctypes.data, 0
        shapes = {
            block: (self._teams if block.per_team else 1, size)
            for block, size in self._registry.block_bytes().items()
            if block not in self._blocks
        }
        memory = _allocate(sum(copies * size for copies, size in shapes.values()))
        for block, (copies, size) in shapes.items():
            self._blocks[block], memory = memory[: copies * size].reshape(copies, size), memory[copies * size :]
            self._starts[block] = self._blocks[block].ctypes.data, size if block.per_team else 0
        for entry in self._registry:
            if entry.block in shapes and entry.initial is not None:
                with np.errstate(over="ignore"):
                    self.copies(entry.buffer)[...] = entry.initial().ravel()

    @property
    def arenas(self) -> np.ndarray:
        """[teams, bytes]"""
        return self.block(ARENA)

    def block(self, block: Block) -> np.ndarray:
        """[teams or 1, bytes], live."""
        return self._blocks[block]

    def place_of(self, live: np.ndarray) -> Place:
        """Of an array that lies in a block's first copy."""
        offsets = ((block, live.ctypes.data - start) for block, (start, _) in self._starts.items())
        return next(Place(block, at) for block, at in offsets if 0 <= at <= self._blocks[block].shape[1] - live.nbytes)

    def copies(self, buffer: Buffer) -> np.ndarray:
        """A tensor's cells, live: [teams or 1, cells]."""
        block, offset = self._registry.place(buffer)
        return self._blocks[block][:, offset : offset + buffer.bytes].view(buffer.dtype)

    def array(self, view: View) -> np.ndarray:
        """A whole tensor, live. Where each team has one, it is the first team's, in which sums end up."""
        return self.copies(view.buffer)[0].reshape(view.shape)

    def bind(self, stage: Stage) -> BoundStage:
        """Give each team a table of the stage's calls and their arguments."""
        calls, arguments = stage.calls, self._arguments(stage)
        table = np.zeros((stage.teams, len(calls), runner.CALL_WORDS), INT64)
        variants = [variant_of(call.kernel, call.statics, self._target) for call in calls]
        table[..., runner.PARTS] = [call.parts for call in calls]
        table[..., runner.CADENCE] = [call.cadence for call in calls]
        starts = INT64.itemsize * np.cumsum([0, *(len(call.words) for call in calls)])[:-1]
        table[..., runner.ARGUMENTS] = [row.ctypes.data + starts for row in arguments]
        members = stage.members
        signals = _allocate(INT64.itemsize * stage.teams * (members + 1) * runner.SIGNAL_WORDS)
        header = [0] * runner.STAGE_WORDS
        header[runner.TABLE], header[runner.CALLS] = table.ctypes.data, len(calls)
        header[runner.TEAMS], header[runner.MEMBERS] = stage.teams, members
        header[runner.MICRO_BATCH], header[runner.SAMPLE_TEAMS] = stage.micro_batch, stage.sample_teams
        header[runner.GROUP] = stage.group
        header[runner.SIGNALS], header[runner.YIELD] = signals.ctypes.data, threads.yield_address()
        return BoundStage(header, table, variants, [arguments, signals, *self._blocks.values()])

    def _arguments(self, stage: Stage) -> np.ndarray:
        """[teams, words], with each place turned into the address of that team's copy."""
        words = list(itertools.chain.from_iterable(call.words for call in stage.calls))
        strides = np.zeros(len(words), INT64)
        for position, word in enumerate(words):
            if isinstance(word, Place):
                start, strides[position] = self._starts[word.block]
                words[position] = start + word.offset
        return np.array(words, INT64) + np.arange(stage.teams)[:, None] * strides
