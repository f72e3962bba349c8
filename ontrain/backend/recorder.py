"""Takes down kernel calls and the scratch tensors that they ask for."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ontrain.backend.program import Call
from ontrain.backend.store import Store
from ontrain.graph import Operator
from ontrain.kernels.arguments import Arguments
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import FLOAT32, Buffer, Kind, View
from ontrain.kernels.jit.compiler import Kernel
from ontrain.kernels.runner import EVERY_MICRO_BATCH, SHARED
from ontrain.kernels.target import Target
from ontrain.ops import OPS


class Recorder(Emitter):
    """`phase`, `operator` and `shared` say whose calls come next."""

    def __init__(self, store: Store, samples: int, batch: int, threads: int, target: Target) -> None:
        self.store, self.samples, self.batch, self.threads = store, samples, batch, threads
        self.target = target
        self.calls: list[Call] = []
        self.lasting_buffers: set[Buffer] = set()
        self.phase = ""
        self.operator: Operator | None = None
        self.shared = False  # no input of the model affects them
        self._names: Counter[tuple[Kind, str]] = Counter()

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
        cadence = SHARED if self.shared and cadence == EVERY_MICRO_BATCH else cadence
        self.calls.append(Call(kernel, arguments, parts, cadence, self.phase, self.operator, flops, overwrites))

    def new_tensor(
        self, name: str, kind: Kind, shape: Sequence[int], per_sample: bool, dtype: np.dtype = FLOAT32
    ) -> View:
        """A name that is taken gets a number: a tensor has a new place each time it is computed."""
        number = self._names[kind, name]
        self._names[kind, name] += 1
        if kind == Kind.LAYER_SCOPE:
            owner = type(OPS[self.operator.kind]).__name__ if self.operator else self.phase.capitalize()
            name = f"{name}-{number}"
        else:
            owner, name = "", f"{name}#{number + 1}" if number else name
        size = math.prod(shape) * (self.samples if per_sample else 1)
        return View.of(Buffer(name, kind, size, dtype, owner), shape, per_sample)

    def scratch(self, shape: Sequence[int], per_sample: bool = False, dtype: np.dtype = FLOAT32) -> View:
        return self.new_tensor(
            f"@{self.operator.index if self.operator else self.phase}", Kind.LAYER_SCOPE, shape, per_sample, dtype
        )

    def lasting(self, shape: Sequence[int]) -> View:
        view = self.scratch(shape)
        self.lasting_buffers.add(view.buffer)
        return view

    def constant(self, values: np.ndarray) -> View:
        return self.store.constant(values)

    @property
    def control(self) -> View:
        return self.store.control
