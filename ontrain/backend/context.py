"""`BackendContext`: where layers, losses and optimizers ask for tensors, and hand in their kernel calls."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ontrain._startup import frozen
from ontrain.backend.parameters import Parameters
from ontrain.backend.program import Call, Program
from ontrain.backend.tensor_registry import ARENA, CONSTANTS, Block, Entry, TensorRegistry
from ontrain.graph import Operator, Tensor
from ontrain.kernels.arguments import Arguments
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.products import fetch_weights_early
from ontrain.kernels.calls.views import FLOAT32, INT64, Buffer, Kind, View
from ontrain.kernels.jit.compiler import Kernel
from ontrain.kernels.step.control import CONTROL_SIZE
from ontrain.kernels.step.runner import EVERY_MICRO_BATCH, SHARED
from ontrain.kernels.target import Target
from ontrain.ops import OPS


@frozen
class Strategy:
    """How a step is spread over threads and memory."""

    teams: int  # each takes its own samples, with its own arena and copy of the gradient
    members: int  # the threads of a team, which share each call
    micro_batch: int  # the invocations that a team takes at once
    batch: int  # and in a usual step
    segments: int = 1  # all but the last are computed again in backward
    group: int = 1  # invocations that batch norm takes together: the two counts above are multiples of it

    @property
    def threads(self) -> int:
        return self.teams * self.members


class BackendContext(Emitter):
    """Registers every tensor that it hands out. Nothing is allocated, so a plan can be examined or refused first.

    Each candidate strategy has a context and a registry of its own, in which the `parameters` already stand.
    """

    def __init__(
        self,
        registry: TensorRegistry,
        parameters: Parameters,
        strategy: Strategy,
        target: Target,
        planner: str | None = None,
    ) -> None:
        self.registry, self.parameters, self.strategy = registry, parameters, strategy
        self.target, self.planner = target, planner
        self.samples, self.batch, self.threads = strategy.micro_batch, strategy.batch, strategy.members
        self.operator: Operator | None = None  # whose calls come next
        self.phase, self._is_shared = "", False
        self._control = registry.register_words("control", np.zeros(CONTROL_SIZE))
        self._constants: dict[object, Buffer] = {}
        self._constant_numbers = itertools.count()
        self._begin(Program(""))

    def _begin(self, program: Program) -> None:
        self._program = program
        self._requested: list[Buffer] = []
        self._lasting: set[Buffer] = set()
        self._times_named: Counter[tuple[Kind, str]] = Counter()

    @contextmanager
    def recording(self, name: str, threads: int | None = None) -> Iterator[Program]:
        """The calls of this block make a program. `threads` share each of them: by default, a team's members."""
        self._begin(program := Program(name))
        self.threads = threads or self.strategy.members
        yield program
        program.drop_dead_calls()
        fetch_weights_early(call.arguments for call in program.calls)
        self._keep_live_tensors(program)
        self._begin(Program(""))

    def _keep_live_tensors(self, program: Program) -> None:
        lifetimes = program.lifetimes(self._lasting)
        replaces = program.in_place(lifetimes) if self.planner != "bump" else {}
        for buffer, lifetime in lifetimes.items():
            self.registry.set_lifetime(buffer, lifetime, replaces.get(buffer))
        read = {buffer for call in program.calls for buffer in call.reads}
        for buffer in self._requested:
            if buffer not in lifetimes and buffer not in read:
                self.registry.drop(buffer)

    @contextmanager
    def in_phase(self, phase: str, operator: Operator | None = None, is_shared: bool = False) -> Iterator[None]:
        """Says whose calls these are. They are shared by all samples if no input of the model affects them."""
        outer = self.phase, self.operator, self._is_shared
        self.phase, self.operator, self._is_shared = phase, operator, is_shared
        yield
        self.phase, self.operator, self._is_shared = outer

    def call(
        self,
        kernel: Kernel,
        arguments: Arguments,
        parts: int = 1,
        *,
        flops: int = 0,
        cadence: int = EVERY_MICRO_BATCH,
        overwrites: Sequence[Buffer] = (),
    ) -> None:
        cadence = SHARED if self._is_shared and cadence == EVERY_MICRO_BATCH else cadence
        call = Call(kernel, arguments, parts, cadence, self.phase, self.operator, flops, overwrites)
        self._program.calls.append(call)

    def graph_tensor(self, number: int, kind: Kind, shape: Sequence[int], per_sample: bool, dtype: np.dtype) -> View:
        """An activation, or its gradient. It has a new place, and a new name, each time that it is computed."""
        name = f"t{number}"
        if earlier := self._count_name(kind, name):
            name += f"#{earlier + 1}"
        return self._in_arena(name, kind, shape, per_sample, dtype)

    def scratch(self, shape: Sequence[int], per_sample: bool = False, dtype: np.dtype = FLOAT32) -> View:
        operator = self.operator
        name = f"@{operator.index if operator else self.phase}"
        name += f"-{self._count_name(Kind.LAYER_SCOPE, name)}"
        owner = type(OPS[operator.kind]).__name__ if operator else self.phase.capitalize()
        return self._in_arena(name, Kind.LAYER_SCOPE, shape, per_sample, dtype, owner)

    def lasting(self, shape: Sequence[int]) -> View:
        view = self.scratch(shape)
        self._lasting.add(view.buffer)
        return view

    def constant(self, values: np.ndarray) -> View:
        dtype = INT64 if values.dtype == INT64 else FLOAT32
        return self._constant((values.dtype, values.tobytes()), values.shape, dtype, lambda: values)

    def graph_constant(self, tensor: Tensor, dtype: np.dtype) -> View:
        data = tensor.data
        assert data is not None
        return self._constant((tensor, dtype), data.shape, dtype, lambda: data)

    def made_once(self, key: Hashable, shape: Sequence[int], make: Callable[[], np.ndarray]) -> View:
        return self._constant(key, shape, FLOAT32, make)

    def as_stored(self, codes: np.ndarray) -> View:
        key = "stored", codes.ctypes.data, codes.nbytes
        if (buffer := self._constants.get(key)) is None or buffer not in self.registry:
            buffer = self._constants[key] = Buffer(f"c{next(self._constant_numbers)}", Kind.CONSTANT, codes.nbytes // 4)
            self._register(Entry(buffer, Block(buffer.name), lent=codes))
        return View.of(buffer, (buffer.size,))

    def _constant(self, key: Hashable, shape: Sequence[int], dtype: np.dtype, make: Callable[[], np.ndarray]) -> View:
        buffer = self._constants.get(key)
        if buffer is None or buffer not in self.registry:
            buffer = Buffer(f"c{next(self._constant_numbers)}", Kind.CONSTANT, math.prod(shape), dtype)
            self._register(Entry(buffer, CONSTANTS, initial=make))
            self._constants[key] = buffer
        return View.of(buffer, shape)

    @property
    def control(self) -> View:
        return self._control

    def _count_name(self, kind: Kind, name: str) -> int:
        earlier = self._times_named[kind, name]
        self._times_named[kind, name] = earlier + 1
        return earlier

    def _in_arena(
        self, name: str, kind: Kind, shape: Sequence[int], per_sample: bool, dtype: np.dtype, owner: str = ""
    ) -> View:
        buffer = Buffer(name, kind, math.prod(shape) * (self.samples if per_sample else 1), dtype, owner)
        self._register(Entry(buffer, ARENA, self._program.name))
        return View.of(buffer, shape, per_sample)

    def _register(self, entry: Entry) -> None:
        self.registry.register(entry)
        self._requested.append(entry.buffer)
