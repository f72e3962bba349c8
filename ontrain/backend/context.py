"""`BackendContext`: turns a graph and an objective into programs, and registers all of their tensors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from ontrain.backend.flow import Flow
from ontrain.backend.memory_planner import aligned
from ontrain.backend.program import LOSS, OUTPUT, Program
from ontrain.backend.recorder import Recorder
from ontrain.backend.schedule import Schedule
from ontrain.backend.segments import split_into_segments
from ontrain.backend.store import Store
from ontrain.backend.tensor_registry import TensorRegistry
from ontrain.graph import Graph
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.products import fetch_weights_early
from ontrain.kernels.calls.views import Buffer, Kind, View
from ontrain.kernels.target import OVERREAD_BYTES, Target


@dataclass(frozen=True)
class Strategy:
    """How a step is spread over threads and memory."""

    teams: int  # each takes its own samples, with its own arena and copy of the gradient
    members: int  # the threads of a team, which share each call
    micro_batch: int  # the invocations that a team takes at once
    batch: int  # and in a usual step
    segments: int = 1  # all but the last are computed again in backward

    @property
    def threads(self) -> int:
        return self.teams * self.members


class Task(Protocol):
    """What the trainer adds around the graph. It hands over its calls just as operators do."""

    seeds: Collection[int]  # the tensors that its losses give a gradient

    def feed(self, emitter: Emitter, position: int, target: View) -> None:
        """Fill one of the graph's inputs."""

    def score(self, schedule: Schedule, training: bool) -> None:
        """Work out losses and metrics, and in training their gradients."""

    def fetch(self, schedule: Schedule) -> None:
        """Hand the outputs to the caller."""


class BackendContext:
    """Nothing here allocates, so a plan can be examined or refused first."""

    def __init__(
        self, graph: Graph, store: Store, task: Task, strategy: Strategy, planner: str | None, target: Target
    ) -> None:
        self.graph, self.store, self.task, self.strategy, self.planner = graph, store, task, strategy, planner
        self.target, self.registry = target, TensorRegistry()

    def _forward(self, flow: Flow) -> Schedule:
        strategy = self.strategy
        recorder = Recorder(self.store, strategy.micro_batch, strategy.batch, strategy.members, self.target)
        schedule = Schedule(flow, recorder, self.task.feed)
        schedule.forward(self.graph.operators)
        recorder.phase = LOSS
        return schedule

    def _program(self, recorder: Recorder) -> Program:
        program = Program(recorder.calls, recorder.lasting_buffers, in_place=self.planner != "bump")
        fetch_weights_early(call.arguments for call in program.calls)
        return program

    @cached_property
    def training(self) -> Program:
        """Forward, loss and backward for one micro-batch."""
        flow = Flow(self.graph, self.store.gradients, self.task.seeds)
        schedule = self._forward(flow)
        self.task.score(schedule, training=True)
        schedule.backward(split_into_segments(flow, self.strategy.segments))
        return self._program(schedule.recorder)

    @cached_property
    def inference(self) -> Program:
        """Forward, with the calls of both evaluation and prediction; a run leaves out one or the other."""
        schedule = self._forward(Flow(self.graph))
        self.task.score(schedule, training=False)
        schedule.recorder.phase = OUTPUT
        self.task.fetch(schedule)
        return self._program(schedule.recorder)

    def plan(self) -> None:
        self.training.place(self.planner)
        self.inference.place(self.planner, enough=self.training.arena_bytes)

    @property
    def arena_bytes(self) -> int:
        return max(self.training.arena_bytes, self.inference.arena_bytes)

    def small_tensors(self, programs: Sequence[Program]) -> list[Buffer]:
        """The constants that these programs read, and all control words."""
        read = {buffer for program in programs for call in program.calls for buffer in call.reads}
        return [buffer for buffer in self.store.values if buffer in read or buffer.kind == Kind.CONTROL]

    def lasting_bytes(self, programs: Sequence[Program]) -> dict[Kind, int]:
        """All but the arenas."""
        store, teams = self.store, self.strategy.teams
        sizes = {
            Kind.CONSTANT: store.weight_bytes - store.trainable_bytes + OVERREAD_BYTES,
            Kind.TRAINABLE: store.trainable_bytes,
            Kind.GRADIENT: teams * store.trainable_bytes,
            Kind.OPTIMIZER_STATE: store.state.buffer.bytes,
            Kind.CONTROL: 0,
        }
        for buffer in self.small_tensors(programs):
            sizes[buffer.kind] += aligned(buffer.bytes) * (teams if buffer in store.per_team else 1)
        return sizes

    @property
    def total_bytes(self) -> int:
        return (
            sum(self.lasting_bytes((self.training, self.inference)).values()) + self.strategy.teams * self.arena_bytes
        )

    def register_tensors(self) -> None:
        for buffer in (*self.store.named_blocks(), *self.small_tensors((self.training, self.inference))):
            self.registry.register(buffer, "whole run")
        for name, program in (("", self.training), ("inference", self.inference)):
            for buffer in program.lifetimes:
                self.registry.register(buffer, program.lifetime_in_words(buffer), name)
