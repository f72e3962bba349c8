"""The words through which kernels find the caller's arrays."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from ontrain.backend.executor import Executor
from ontrain.backend.schedule import Schedule
from ontrain.backend.store import Store
from ontrain.errors import DataError
from ontrain.graph import Graph, Port, Shape
from ontrain.graph.quantization import real_range
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import Range, View
from ontrain.kernels.transfer import CLASS_NUMBERS, VALUES, Feed, Fetch, feed, fetch

_SMALL = 4096  # cells: copying so few to where the kernels already point is quicker than asking for their address

# A port's position, the shape and the type of the arrays that can be copied in unchecked, and where to. A plain tuple
# unpacks fastest.
Staged = tuple[int, Shape, np.dtype | None, np.ndarray]
_UNLIMITED = (-math.inf, math.inf)
_NOTHING = np.empty(0, np.float32)


def _unstaged(position: int) -> Staged:
    return position, (), None, _NOTHING


class Ports:
    """One for each of several tensors, with `sizes` cells a sample. Targets may come as numbers of `classes`."""

    def __init__(self, store: Store, name: str, sizes: Sequence[int], classes: Sequence[int] = ()) -> None:
        self.name, self.sizes, self.classes = name, list(sizes), list(classes) or [1] * len(sizes)
        self._view = store.words(name, np.zeros(2 * max(len(sizes), 1), np.int64))
        self.held: list[np.ndarray] = []
        self.staged: list[Staged] = []
        self._count = 0

    def __getitem__(self, position: int) -> View:
        return self._view.shifted(4 * position)

    def connect(self, executor: Executor) -> None:
        self.words = memoryview(executor.copies(self._view)[0])
        self._zeros = np.zeros_like(self.words).data

    def point_at(self, arrays: Sequence[np.ndarray], count: int) -> None:
        """The size checks here are what keeps kernels inside the arrays. This is on the path of every step."""
        if len(arrays) != len(self.sizes):
            raise DataError(f"there are {len(arrays)} arrays of {self.name}, but the model takes {len(self.sizes)}")
        if count != self._count:
            self._count, self.staged = count, [_unstaged(position) for position in range(len(arrays))]
        for position, shape, dtype, copy in self.staged:
            array = arrays[position]
            if array.dtype is dtype and array.shape == shape:
                copy[...] = array
            else:
                self._point_anew(position, array, count)

    def _point_anew(self, position: int, array: np.ndarray, count: int) -> None:
        size, self.staged[position] = self.sizes[position], _unstaged(position)
        if count * size not in (array.size, array.size * self.classes[position]):
            raise DataError(f"{self.name} shaped {array.shape} are not {count} samples of {size} values")
        self.words[2 * position + 1] = VALUES if array.size == count * size else CLASS_NUMBERS
        if array.size > _SMALL:
            self.words[2 * position] = self.hold(array)
            return
        with np.errstate(over="ignore"):
            copy = array.astype(np.float32, order="C", subok=False)
        self.words[2 * position] = copy.ctypes.data
        may_overflow = array.dtype.char in "dg"
        self.staged[position] = position, array.shape, None if may_overflow else array.dtype, copy

    def clear(self) -> None:
        """Point at nothing."""
        self.words[:] = self._zeros
        self.held.clear()

    def receive_into(self, arrays: Sequence[np.ndarray]) -> None:
        """For results: dense float32 arrays of the right sizes, which the caller keeps alive."""
        for position, array in enumerate(arrays):
            self.words[2 * position] = array.ctypes.data

    def hold(self, array: np.ndarray) -> int:
        """The address of the array as dense float32, which stays valid until `held` is cleared."""
        if array.dtype != np.float32 or not array.flags.carray:
            with np.errstate(over="ignore"):
                array = np.require(array, np.float32, ("C", "A"))
        self.held.append(array)
        return array.ctypes.data

    def feed(
        self,
        emitter: Emitter,
        position: int,
        target: View,
        whole: bool = False,
        report: View | None = None,
        limits: Range = _UNLIMITED,
    ) -> None:
        """Bad values are reported in `report`, or else in the control block."""
        arguments = Feed(
            port=self[position],
            y=target,
            size=target.size,
            classes=self.classes[position],
            whole=whole,
            low=limits[0],
            high=limits[1],
            control=report or emitter.control,
        )
        emitter.call(feed, arguments, emitter.parts(target.size * emitter.samples / 2))


def limits_of(port: Port) -> Range:
    """A quantized input holds nothing beyond its range, so whoever runs the file clips to that."""
    return real_range(port.quantization, port.dtype) if port.quantization else _UNLIMITED


class Passage:
    """Takes samples in at a graph's inputs and hands back its first `outputs`: a task with no loss."""

    seeds: Collection[int] = ()
    limits: Sequence[Range] = ()  # for each input, where the inputs are the model's

    def __init__(self, graph: Graph, store: Store, unit: int, outputs: int | None = None, name: str = "") -> None:
        """One invocation holds `unit` samples."""
        self.graph, self.unit, self.fetched = graph, unit, graph.outputs[:outputs]
        self.inputs, self.outputs = (
            Ports(store, name + side, [graph.tensors[number].size // unit for number in numbers])
            for side, numbers in (("inputs", graph.inputs), ("outputs", self.fetched))
        )

    def connect(self, executor: Executor) -> None:
        self.inputs.connect(executor)
        self.outputs.connect(executor)

    def feed(self, emitter: Emitter, position: int, target: View) -> None:
        whole = not self.graph.tensors[self.graph.inputs[position]].dtype.startswith("float")
        self.inputs.feed(emitter, position, target, whole, limits=self.limits[position] if self.limits else _UNLIMITED)

    def score(self, schedule: Schedule, training: bool) -> None:
        """There is nothing to score."""

    def fetch(self, schedule: Schedule) -> None:
        emitter = schedule.recorder
        for position, tensor in enumerate(self.fetched):
            x = schedule.value(tensor)
            arguments = Fetch(x=x, port=self.outputs[position], size=x.size, step=x.sample_stride)
            emitter.call(fetch, arguments, emitter.parts(x.size * emitter.samples / 2))
