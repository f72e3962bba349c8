"""What the operators that only move cells share: each lists its strided copies, and the rest follows from those."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls.elementwise import copy, fill
from ontrain.kernels.calls.views import Buffer, Destination, Kind, View
from ontrain.ops.facts import RangeRule, Scales
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, reshaped

_NOWHERE = Buffer("", Kind.CONSTANT, 0)


class Route(NamedTuple):
    """Cells of one input, and where they go in one output. The source broadcasts to the target."""

    source: View
    target: View
    slot: int = 0
    output: int = 0


def cells(shape: Sequence[int]) -> View:
    """The layout of a tensor, from which a route picks cells."""
    return View.of(_NOWHERE, shape)


def along(axis: int, item: slice | int) -> tuple[slice | int, ...]:
    return (*[slice(None)] * axis, item)


def _placed(picked: View, tensor: View) -> View:
    return View(tensor.buffer, picked.shape, picked.strides, tensor.offset + picked.offset, tensor.sample_stride)


def _in_array(picked: View, array: np.ndarray) -> np.ndarray:
    strides = [stride * array.itemsize for stride in picked.strides]
    return np.lib.stride_tricks.as_strided(array.reshape(-1)[picked.offset :], picked.shape, strides)


def _walk(view: View) -> tuple[int, list[tuple[int, int]]]:
    return view.offset, [(size, stride) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1]


class Movement(Op):
    """Cells of an output that no route reaches are zero."""

    scales = Scales(RangeRule.SHARED)

    def moved(self, node: Node) -> Sequence[int]:
        """The inputs whose cells move; the others say how."""
        return (0,)

    def result_shapes(self, node: Node) -> list[Shape]:
        """Check all but the types, and return the shape of each output."""
        raise NotImplementedError

    def routes(self, node: Node) -> list[Route]:
        """In the order of their inputs. The outputs have their shapes by now."""
        raise NotImplementedError

    def shapes(self, node: Node) -> list[Shape]:
        shapes = self.result_shapes(node)
        node.same_type(*self.moved(node))
        return shapes

    def _routes(self, node: Node) -> list[Route]:
        return [route for route in self.routes(node) if route.target.size]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        if any(node.input(slot).data is None and node.input(slot).size for slot in self.moved(node)):
            return None
        results = [np.zeros(tensor.shape, tensor.dtype) for tensor in node.outputs]
        for source, target, slot, output in self._routes(node):
            _in_array(target, results[output])[...] = _in_array(source, np.asarray(node.input(slot).data))
        return results

    def expand(self, node: Node, add: Add) -> list[int] | None:
        """Where every cell stays in its place, nothing need be copied."""
        if len(routes := self._routes(node)) != 1:
            return None
        (source, target, slot, _), result = routes[0], node.output()
        if node.input(slot).size == source.size == result.size and _walk(source) == _walk(target):
            return [reshaped(add, node.operator.inputs[slot], result.shape, result.dtype)]
        return None

    def differentiable(self, node: Node) -> Collection[int]:
        return self.moved(node)

    def forward(self, layer: Layer) -> None:
        routes = self._routes(layer.node)
        if sum(route.target.size for route in routes) < layer.output().size:
            fill(layer, layer.output())
        for source, target, slot, output in routes:
            copy(layer, _placed(source, layer.input(slot)), _placed(target, layer.output(output)))

    def backward(self, layer: Layer) -> None:
        live = [r for r in self._routes(layer.node) if layer.wants(r.slot) and layer.has_output_gradient(r.output)]
        by_slot = {slot: list(group) for slot, group in itertools.groupby(live, lambda route: route.slot)}
        for slot in filter(layer.wants, self.moved(layer.node)):
            routes = by_slot.get(slot, [])
            if sum(route.source.size for route in routes) == layer.node.input(slot).size:  # each cell once
                dx = layer.gradient(slot)
            else:
                so_far = layer.accumulator(slot)
                dx = Destination(so_far, addend=so_far.buffer)
            for source, target, _, output in routes:
                copy(layer, _placed(target, layer.output_gradient(output)), dx.at(_placed(source, dx.view)))
