"""What surrounds a graph: the calls that take the caller's arrays in, and hand results back."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from ontrain.backend.schedule import Schedule
from ontrain.backend.tensor_registry import TensorRegistry
from ontrain.graph import Graph, Port
from ontrain.graph.quantization import real_range
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import INT32, INT64, Range, View
from ontrain.kernels.step.handles import HANDLE_WORDS
from ontrain.kernels.step.transfer import Feed, FeedIndices, Fetch, feed, feed_indices, fetch

_UNLIMITED = (-math.inf, math.inf)


class Handles:
    """A handle, as `kernels/step/handles.py` has them, for each of several arrays with `sizes` cells a sample.

    An array may instead hold one class number for so many `classes` of those cells. A `whole` one holds integers.
    """

    def __init__(
        self,
        registry: TensorRegistry,
        name: str,
        sizes: Sequence[int],
        classes: Sequence[int] = (),
        whole: Sequence[bool] = (),
    ) -> None:
        self.name, self.sizes = name, list(sizes)
        self.classes, self.whole = list(classes) or [1] * len(sizes), list(whole) or [False] * len(sizes)
        self.words = registry.register_words(name, np.zeros((max(len(sizes), 1), HANDLE_WORDS), INT64))

    def __getitem__(self, position: int) -> View:
        return self.words[position]

    def feed(
        self, emitter: Emitter, position: int, y: View, limits: Range = _UNLIMITED, report: View | None = None
    ) -> None:
        """Copy a micro-batch into `y`. Bad values are reported in `report`, or else in the control block."""
        source, control, (low, high) = self[position], report or emitter.control, limits
        parts = emitter.parts(y.size * emitter.samples / 2)
        if y.dtype == INT32:
            indices = FeedIndices(source=source, y=y, size=y.size, low=low, high=high, control=control)
            return emitter.call(feed_indices, indices, parts)
        whole = self.whole[position]
        emitter.call(
            feed, Feed(source=source, y=y, size=y.size, whole=whole, low=low, high=high, control=control), parts
        )

    def fetch(self, emitter: Emitter, position: int, x: View, first: int = 0, whole: int = 0) -> None:
        """Copy a micro-batch out of `x`, which may be only the cells from `first` on of results of `whole` cells."""
        arguments = Fetch(
            x=x, result=self[position], size=x.size, stride=x.sample_stride, first=first, whole=whole or x.size
        )
        emitter.call(fetch, arguments, emitter.parts(x.size * emitter.samples / 2))


def limits_of(port: Port) -> Range:
    """A quantized input holds nothing beyond its range, so whoever runs the file clips to that."""
    return real_range(port.quantization, port.dtype) if port.quantization else _UNLIMITED


class Harness:
    """Takes samples in at a graph's inputs, and hands back its outputs. A subclass adds losses."""

    seeds: Collection[int] = ()  # the tensors that losses give a gradient
    differentiated: Collection[int] = ()  # the inputs whose gradient is asked for, in the place of a step

    def __init__(
        self,
        graph: Graph,
        registry: TensorRegistry,
        *,
        unit: int = 1,
        outputs: int | None = None,
        limits: Sequence[Range] = (),
        prefix: str = "",
    ) -> None:
        """One invocation holds `unit` samples. Only the first `outputs` are handed back.

        Where graphs share a registry, the `prefix` tells their tensors and programs apart.
        """
        self.graph, self.unit, self.prefix, self._fetched = graph, unit, prefix, graph.outputs[:outputs]
        self.output_shapes = [graph.tensors[number].shape for number in self._fetched]
        self.limits = limits or [_UNLIMITED] * len(graph.inputs)
        inputs = [graph.tensors[number] for number in graph.inputs]
        whole = [not tensor.dtype.startswith("float") for tensor in inputs]
        self.inputs = Handles(registry, f"{prefix}inputs", [tensor.size // unit for tensor in inputs], whole=whole)
        self.outputs = Handles(registry, f"{prefix}outputs", [graph.tensors[n].size // unit for n in self._fetched])

    def feed(self, emitter: Emitter, position: int, y: View) -> None:
        """Fill one of the graph's inputs."""
        self.inputs.feed(emitter, position, y, self.limits[position])

    def score(self, schedule: Schedule, training: bool) -> None:
        """Work out losses and metrics, and in training their gradients."""

    def fetch(self, schedule: Schedule) -> None:
        """Hand the outputs to the caller."""
        for position, tensor in enumerate(self._fetched):
            self.outputs.fetch(schedule.context, position, schedule.value(tensor))

    def after_backward(self, schedule: Schedule) -> None:
        """Hand any gradients of inputs to the caller."""
