"""Lays a graph out as calls: forward in order, then backward in reverse.

The first writer of a gradient overwrites it, and later ones add to it. The last also applies the gate of the
tensor's fused clamp, so that a ReLU's gradient costs no pass of its own.
"""

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ontrain.backend.context import BackendContext
from ontrain.backend.flow import Flow
from ontrain.backend.program import BACKWARD, INPUT, RECOMPUTE
from ontrain.errors import UnsupportedModelError
from ontrain.graph import Graph, Operator, computed_from
from ontrain.kernels.calls.elementwise import copy, fill
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.views import FLOAT32, INT32, Buffer, Destination, Kind, Range, View
from ontrain.kernels.step.runner import EVERY_MICRO_BATCH, FIRST_ONLY, SHARED
from ontrain.kernels.step.transfer import Conversion, Integers, check_exact, to_indices
from ontrain.ops import OPS, Node
from ontrain.ops.layer import Body, Layer

Feeder = Callable[[Emitter, int, View], None]  # emits the call that fills the graph's n-th input


class Schedule:
    """Values and gradients are kept by root tensor, so a view shares both with its source."""

    def __init__(self, flow: Flow, context: BackendContext, feeder: Feeder, is_training: bool = False) -> None:
        self.is_training = is_training
        self.flow, self.graph, self.context, self._feeder = flow, flow.graph, context, feeder
        self._values: dict[int, Buffer] = {}
        self._indices: dict[int, Buffer] = {}  # the same values as int32, for layers that ask for that
        self._gradients: dict[int, Buffer] = {}  # so far, of tensors whose producers have yet to run backward
        self._gated: set[int] = set()
        self._written: set[str] = set()  # weights whose gradient has a contribution
        self._layers: dict[Operator, _Layer] = {}

    def _view(self, buffer: Buffer, tensor: int) -> View:
        return View.of(buffer, self.graph.tensors[tensor].shape, tensor in self.flow.varying)

    def _new(self, tensor: int, kind: Kind, dtype: np.dtype = FLOAT32) -> Buffer:
        shape, varies = self.graph.tensors[tensor].shape, tensor in self.flow.varying
        buffer = self.context.graph_tensor(tensor, kind, shape, varies, dtype).buffer
        clamp = self._clamp(tensor)
        buffer.has_zeros = clamp is not None and clamp[0] == 0
        return buffer

    def value(self, tensor: int) -> View:
        """As float32. An input is fed, and a constant registered, when it is first asked for."""
        root = self.flow.root(tensor)
        if root not in self._values:
            self._values[root] = self._source(root, FLOAT32)
        return self._view(self._values[root], tensor)

    def indices(self, tensor: int) -> View:
        """As int32. Inputs and constants never pass through float32 on the way."""
        root = self.flow.root(tensor)
        if root not in self._indices:
            is_computed = self._is_computed(root)
            self._indices[root] = self._converted(root) if is_computed else self._source(root, INT32)
        return self._view(self._indices[root], tensor)

    def _is_computed(self, root: int) -> bool:
        return root in self.graph.producers and root not in self.graph.inputs

    def _source(self, root: int, dtype: np.dtype) -> Buffer:
        """A tensor that no operator computes."""
        context, source = self.context, self.graph.tensors[root]
        if root in self.graph.inputs:
            buffer = self._new(root, Kind.ACTIVATION, dtype)
            with context.in_phase(INPUT):
                self._feeder(context, self.graph.inputs.index(root), self._view(buffer, root))
            return buffer
        if source.weight:
            return context.parameters.weights[source.weight].buffer
        return context.graph_constant(source, dtype).buffer

    def _converted(self, root: int) -> Buffer:
        x, y = self.value(root), self._view(self._new(root, Kind.ACTIVATION, INT32), root)
        cadence = EVERY_MICRO_BATCH if x.sample_stride else SHARED
        self.context.call(to_indices, Conversion(x=x, y=y, size=x.size), cadence=cadence)
        return y.buffer

    def _forget(self, tensors: Sequence[int]) -> None:
        for tensor in tensors:
            self._values.pop(tensor, None)
            self._indices.pop(tensor, None)

    def forward(self, operators: Sequence[Operator], phase: str) -> None:
        for operator in operators:
            if not OPS[operator.kind].is_view:
                self._forget(operator.outputs)
                self._values.update({tensor: self._new(tensor, Kind.ACTIVATION) for tensor in operator.outputs})
                self._layers[operator] = _Layer(self, operator)
                self._emit(operator, phase, self._forward)

    def _forward(self, layer: "_Layer") -> None:
        operator = layer.node.operator
        OPS[operator.kind].forward(layer)
        if OPS[operator.kind].may_outgrow and layer.node.output().dtype.endswith(("int32", "int64")):
            y = layer.output()
            layer.call(check_exact, Integers(x=y, size=y.size, operator=operator.index, control=layer.control))

    def backward(self, segments: Sequence[Sequence[Operator]]) -> None:
        """All segments but the last run forward again first, so what they computed need not be kept until now."""
        for position in reversed(range(len(segments))):
            operators = [operator for operator in segments[position] if operator in self.flow.wanted]
            if position < len(segments) - 1:
                self._forget(self.graph.inputs)
                self.forward(operators, RECOMPUTE)
            for operator in reversed(operators):
                self._emit(operator, BACKWARD, self._backward)
        with self.context.in_phase(BACKWARD):
            for name, gradient in self.context.parameters.gradients.items():
                if name not in self._written:
                    fill(self.context, gradient, cadence=FIRST_ONLY)

    def _emit(self, operator: Operator, phase: str, emit: Callable[["_Layer"], None]) -> None:
        try:
            with self.context.in_phase(phase, operator, is_shared=operator.outputs[0] not in self.flow.varying):
                emit(self._layers[operator])
        except UnsupportedModelError as problem:
            raise UnsupportedModelError(f"{operator}: {str(problem).removeprefix(f'{operator}: ')}") from None

    def _backward(self, layer: "_Layer") -> None:
        operator = layer.node.operator
        if self._gradients.keys().isdisjoint(operator.outputs):
            return
        output = operator.outputs[0]
        if (gate := self._gate(output)) and output not in self._gated:
            ungated, self._gradients[output] = self.gradient_so_far(output), self._new(output, Kind.BACK_PROP)
            copy(layer, ungated, Destination(self.gradient_so_far(output), gate=gate))
        OPS[operator.kind].backward(layer)
        for tensor in operator.outputs:
            self._gradients.pop(tensor, None)

    def _clamp(self, root: int) -> Range | None:
        producer = self.graph.producers.get(root)
        return producer.options.get("clamp") if producer else None

    def _gate(self, root: int) -> tuple[Buffer, Range] | None:
        clamp = self._clamp(root)
        return clamp and (self._values[root], clamp)

    def has_gradient(self, tensor: int) -> bool:
        return self.flow.root(tensor) in self._gradients

    def gradient_so_far(self, tensor: int) -> View:
        return self._view(self._gradients[self.flow.root(tensor)], tensor)

    def contribution(self, tensor: int, may_gate: bool = True) -> Destination:
        root = self.flow.root(tensor)
        if name := self.graph.tensors[root].weight:
            buffer, is_first = self.context.parameters.gradients[name].buffer, name not in self._written
            self._written.add(name)
            return Destination(self._view(buffer, tensor), addend=buffer, fresh=is_first)
        previous = self._gradients.get(root)
        if previous is None or list(self._gradients.values()).count(previous) > 1:  # passed on, so it must stay whole
            self._gradients[root] = self._new(root, Kind.BACK_PROP)
        gate = self._gate(root) if may_gate and self.flow.last_writer.get(root) is self.context.operator else None
        (self._gated.add if gate else self._gated.discard)(root)
        return Destination(self.gradient_so_far(tensor), addend=previous, gate=gate)

    def accumulator(self, tensor: int) -> View:
        target = self.contribution(tensor, may_gate=False)
        if target.fresh:
            fill(self.context, target.view, cadence=FIRST_ONLY)
        elif target.addend is None:
            fill(self.context, target.view)
        elif target.addend is not target.view.buffer:
            copy(self.context, replace(target.view, buffer=target.addend), target.view)
        return target.view

    def pass_on(self, gradient: View, tensor: int) -> None:
        root = self.flow.root(tensor)
        if root in self._gradients or self.graph.tensors[root].weight:
            target = self.contribution(tensor)
            copy(self.context, gradient.reshape(*target.view.shape), target)
        else:
            self._gradients[root] = gradient.buffer


class _Body(Schedule):
    """A loop's body. Its calls are all of the phase that the loop is in."""

    def __init__(self, outer: Schedule, graph: Graph, inputs: Sequence[View], wanted: Collection[int]) -> None:
        self._wanted = {n: graph.inputs[n] for n in wanted if graph.tensors[graph.inputs[n]].dtype.startswith("float")}
        flow = Flow(graph, (), graph.outputs, list(self._wanted.values()))
        flow.varying = computed_from(graph, [n for n, x in zip(graph.inputs, inputs, strict=True) if x.sample_stride])
        super().__init__(flow, outer.context, lambda *_: None, outer.is_training)
        self._values = {number: view.buffer for number, view in zip(graph.inputs, inputs, strict=True)}
        self.forward(graph.operators, outer.context.phase)
        self.results = list(map(self.value, graph.outputs))

    def _is_computed(self, root: int) -> bool:
        return root in self.graph.producers or root in self.graph.inputs

    def gradients(self, seeds: Mapping[int, View], sums: Mapping[int, View]) -> dict[int, View | None]:
        self._gradients = {self.graph.inputs[position]: view.buffer for position, view in sums.items()}
        for position, seed in seeds.items():
            if (output := self.graph.outputs[position]) in self.flow.carrying:
                copy(self.context, seed, self.contribution(output, may_gate=False))
        for operator in reversed(self.graph.operators):
            if operator in self.flow.wanted:
                self._emit(operator, BACKWARD, self._backward)
        return {n: self.gradient_so_far(x) if self.has_gradient(x) else None for n, x in self._wanted.items()}


class _Layer(Layer):
    """One operator's window on the schedule, and on the context, which has its tensors."""

    def __init__(self, schedule: Schedule, operator: Operator) -> None:
        self._schedule: Schedule = weakref.proxy(schedule)  # a cycle would keep the model's bytes until a collection
        self._context, self._operator = schedule.context, operator
        self.target = self._context.target
        self.node, self.saved = Node(operator, schedule.graph.tensors), {}
        self.samples, self.batch, self.threads = self._context.samples, self._context.batch, self._context.threads
        self.is_training, self.group = schedule.is_training, self._context.strategy.group
        self.clock = self._context.parameters.clock

    def call(self, *arguments: Any, **options: Any) -> None:
        self._context.call(*arguments, **options)

    def scratch(self, shape: Sequence[int], per_sample: bool = False, dtype: np.dtype = FLOAT32) -> View:
        return self._context.scratch(shape, per_sample, dtype)

    def lasting(self, shape: Sequence[int]) -> View:
        return self._context.lasting(shape)

    def constant(self, values: np.ndarray) -> View:
        return self._context.constant(values)

    def made_once(self, key: Hashable, shape: Sequence[int], make: Callable[[], np.ndarray]) -> View:
        return self._context.made_once(key, shape, make)

    def as_stored(self, codes: np.ndarray) -> View:
        return self._context.as_stored(codes)

    @property
    def control(self) -> View:
        return self._context.control

    def input(self, slot: int) -> View:
        return self._schedule.value(self._operator.inputs[slot])

    def indices(self, slot: int) -> View:
        return self._schedule.indices(self._operator.inputs[slot])

    def output(self, slot: int = 0) -> View:
        return self._schedule.value(self._operator.outputs[slot])

    def wants(self, slot: int) -> bool:
        return slot in self._schedule.flow.wanted.get(self._operator, ())

    def output_gradient(self, slot: int = 0) -> View:
        return self._schedule.gradient_so_far(self._operator.outputs[slot])

    def has_output_gradient(self, slot: int) -> bool:
        return self._schedule.has_gradient(self._operator.outputs[slot])

    def gradient(self, slot: int) -> Destination:
        return self._schedule.contribution(self._operator.inputs[slot])

    def accumulator(self, slot: int) -> View:
        return self._schedule.accumulator(self._operator.inputs[slot])

    def pass_gradient(self, slot: int) -> None:
        self._schedule.pass_on(self.output_gradient(), self._operator.inputs[slot])

    def tally(self, slot: int) -> Destination:
        view = self._context.parameters.tallies[self.node.input(slot).weight or ""]
        return Destination(view, addend=view.buffer, fresh=True)

    def run_body(self, graph: Graph, inputs: Sequence[View], wanted: Collection[int]) -> Body:
        return _Body(self._schedule, graph, inputs, wanted)

    def is_only_use(self, slot: int) -> bool:
        graph, tensor = self._schedule.graph, self._operator.inputs[slot]
        return graph.tensors[tensor].weight is not None and len(graph.consumers[tensor]) == 1
