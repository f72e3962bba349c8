"""One graph under one strategy: its programs are recorded in a context, and their tensors planned."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from ontrain.backend.context import BackendContext
from ontrain.backend.flow import Flow
from ontrain.backend.harness import Harness
from ontrain.backend.memory_planner import ArenaPlanner, plan_whole_run, whole_run_bytes
from ontrain.backend.program import BACKWARD, FORWARD, LOSS, OUTPUT, Call, Program
from ontrain.backend.schedule import Schedule
from ontrain.backend.segments import split_into_segments
from ontrain.backend.tensor_registry import TRAINING


class GraphPlan:
    """A program is recorded when it is first asked for, so a strategy that cannot fit is given up early.

    Several graphs can share a context, and with it their weights and arena. If it `pauses`, training hands the
    outputs back before the loss, and can be run as two halves.
    """

    def __init__(self, context: BackendContext, harness: Harness, segments: int = 1, pauses: bool = False) -> None:
        self.context, self.harness, self._segments, self.pauses = context, harness, segments, pauses
        self._planners: dict[str, ArenaPlanner] = {}
        self.arena_bytes = 0  # until it is placed

    @cached_property
    def training(self) -> Program:
        """Forward, loss and backward for one micro-batch."""
        harness = self.harness
        flow = Flow(harness.graph, self.context.parameters.gradients, harness.seeds, harness.differentiated)
        with self._scored(TRAINING, flow) as (program, schedule):
            schedule.backward(split_into_segments(flow, self._segments))
            with self.context.in_phase(BACKWARD):
                harness.after_backward(schedule)
        return program

    @property
    def unbroken(self) -> list[Call]:
        """The calls of training with no pause, which take any number of micro-batches."""
        return self.training.without(OUTPUT)

    @property
    def halves(self) -> tuple[list[Call], list[Call]]:
        """Those before the pause, and those after it."""
        calls = self.training.calls
        pause = max(n for n, call in enumerate(calls) if call.phase == OUTPUT) + 1
        return calls[:pause], calls[pause:]

    def holds(self, invocations: int) -> bool:
        """Whether training can pause with the activations of so many in its arenas."""
        strategy = self.context.strategy
        return self.pauses and invocations <= strategy.teams * strategy.micro_batch

    @cached_property
    def inference(self) -> Program:
        """Forward, with the calls of both evaluation and prediction; a run leaves out one or the other."""
        with self._scored("inference", Flow(self.harness.graph)) as (program, schedule), self.context.in_phase(OUTPUT):
            self.harness.fetch(schedule)
        return program

    @contextmanager
    def _scored(self, name: str, flow: Flow) -> Iterator[tuple[Program, Schedule]]:
        with self.context.recording(self.harness.prefix + name) as program:
            is_training = name == TRAINING and not self.harness.differentiated
            schedule = Schedule(flow, self.context, self.harness.feed, is_training)
            schedule.forward(flow.graph.operators, FORWARD)
            if self.pauses and name == TRAINING:
                with self.context.in_phase(OUTPUT):
                    self.harness.fetch(schedule)
            with self.context.in_phase(LOSS):
                self.harness.score(schedule, training=name == TRAINING)
            yield program, schedule

    @property
    def programs(self) -> list[Program]:
        return [self.training, self.inference] if self.harness.seeds else [self.inference]

    def planner_of(self, program: Program) -> ArenaPlanner:
        if program.name not in self._planners:
            self._planners[program.name] = ArenaPlanner(self.context.registry, program.name)
        return self._planners[program.name]

    @property
    def arena_lower_bound(self) -> int:
        return self.planner_of(self.training).lower_bound

    def place(self, enough: int = 0) -> None:
        """Give every registered tensor its offset. No effort goes into an arena smaller than `enough` bytes."""
        for program in self.programs:
            size = self.planner_of(program).place(self.context.planner, max(self.arena_bytes, enough))
            self.arena_bytes = max(self.arena_bytes, size)
        plan_whole_run(self.context.registry)

    def total_bytes(self, arena_bytes: int) -> int:
        """Of all that is registered, if an arena takes so much."""
        teams = self.context.strategy.teams
        return sum(whole_run_bytes(self.context.registry, teams).values()) + teams * arena_bytes

    def withdraw(self) -> None:
        """Give up its claim on the arena."""
        for program in self.programs:
            for entry in self.planner_of(program).entries:
                self.context.registry.drop(entry.buffer)
