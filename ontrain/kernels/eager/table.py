"""The kernel calls of one pass, as words that lack only the addresses of its arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ontrain._arithmetic import round_up
from ontrain.kernels.arguments import Arguments
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.products import fetch_weights_early
from ontrain.kernels.calls.views import FLOAT32, FLOAT64, INT64, Buffer, Kind, Shape, View
from ontrain.kernels.jit.compiler import Kernel
from ontrain.kernels.machine import loading
from ontrain.kernels.step.control import CONTROL_SIZE
from ontrain.kernels.step.runner import ARGUMENTS, CALL_WORDS, EVERY_MICRO_BATCH, KERNEL, PARTS
from ontrain.kernels.target import LINE, Target

ALIGNMENT = LINE * FLOAT32.itemsize
_NO_BLOCK, _WORDS, _SCRATCH, _FIRST_ARRAY = range(4)  # what a word is an offset into


class Table(NamedTuple):
    """A row for each call, laid out as the runner's are, and then their arguments."""

    calls: int
    most_parts: int
    words: np.ndarray
    blocks: np.ndarray  # for each word
    scratch_bytes: int
    constants: list[np.ndarray]

    def bound(self, scratch: np.ndarray, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """The words with their addresses. `arrays` are the given tensors, then the constants."""
        words = self.words.copy()
        starts = np.array([0, *(array.ctypes.data for array in (words, scratch, *arrays))], INT64)
        words += starts[self.blocks]
        return words


class TableWriter(Emitter):
    """Takes the calls of one invocation, which holds all of a batch."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads, self.samples, self.batch = target, threads, 1, 1
        self._calls: list[tuple[Kernel, Arguments, int]] = []
        self._given: list[Buffer] = []
        self._constants: dict[Buffer, np.ndarray] = {}

    def given(self, shape: Shape) -> View:
        """A tensor that is another array on each run."""
        self._given.append(Buffer("given", Kind.ACTIVATION, math.prod(shape)))
        return View.of(self._given[-1], shape)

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
        self._calls.append((kernel, arguments, parts))

    def scratch(self, shape: Sequence[int], per_sample: bool = False, dtype: np.dtype = FLOAT32) -> View:
        return View.of(Buffer("scratch", Kind.LAYER_SCOPE, math.prod(shape), dtype), shape)

    def lasting(self, shape: Sequence[int]) -> View:
        return self.scratch(shape)

    def constant(self, values: np.ndarray) -> View:
        buffer = Buffer("constant", Kind.CONSTANT, values.size, INT64 if values.dtype == INT64 else FLOAT32)
        self._constants[buffer] = values.astype(buffer.dtype)
        return View.of(buffer, values.shape)

    @property
    def control(self) -> View:
        return self.scratch((CONTROL_SIZE,), dtype=FLOAT64)

    def finish(self) -> Table:
        fetch_weights_early(arguments for _, arguments, _ in self._calls)
        offsets = self._scratch_offsets()
        places = {buffer: (_SCRATCH, offset) for buffer, offset in offsets.items()}
        places |= {buffer: (n, 0) for n, buffer in enumerate([*self._given, *self._constants], _FIRST_ARRAY)}

        def place_of(view: View) -> tuple[int, int]:
            block, offset = places[view.buffer]
            return block, offset + view.byte_offset

        words = [(_NO_BLOCK, 0)] * (len(self._calls) * CALL_WORDS)
        variants = [kernel.variant(arguments.statics(), self.target) for kernel, arguments, _ in self._calls]
        addresses = loading.addresses(variants)
        for n, (_, arguments, parts) in enumerate(self._calls):
            words[n * CALL_WORDS + KERNEL] = _NO_BLOCK, addresses[n]
            words[n * CALL_WORDS + ARGUMENTS] = _WORDS, len(words) * INT64.itemsize
            words[n * CALL_WORDS + PARTS] = _NO_BLOCK, parts
            words += [word if isinstance(word, tuple) else (_NO_BLOCK, word) for word in arguments.encode(place_of)]
        blocks, values = np.array(words, INT64).T
        scratch_bytes = max((offset + buffer.bytes for buffer, offset in offsets.items()), default=0)
        most_parts = max(parts for _, _, parts in self._calls)
        return Table(len(self._calls), most_parts, values, blocks, scratch_bytes, list(self._constants.values()))

    def _scratch_offsets(self) -> dict[Buffer, int]:
        """A stack: each tensor lies above those still in use, so a band of patches takes the place of the last."""
        uses = [
            (n, view.buffer)
            for n, (_, arguments, _) in enumerate(self._calls)
            for _, _, view in arguments.typed_pointers()
            if view.buffer.kind == Kind.LAYER_SCOPE
        ]
        last_use, offsets = {buffer: n for n, buffer in uses}, dict[Buffer, int]()
        for n, buffer in uses:
            if buffer not in offsets:
                ends = (offset + other.bytes for other, offset in offsets.items() if last_use[other] >= n)
                offsets[buffer] = round_up(max(ends, default=0), ALIGNMENT)
        return offsets
