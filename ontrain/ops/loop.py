"""LOOP: a body that runs a fixed number of times, as `passes/loops.py` makes it of a WHILE.

Its inputs are so many `sequences`, of which each iteration takes one row; so many `states`; and values that stay.
Its outputs are the last states, and then the rows that the iterations gave, stacked. The body's are in the same order.
Only the states are kept for backward, which computes the rest of each iteration again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ontrain.graph import Shape
from ontrain.kernels.calls.elementwise import copy, fill
from ontrain.kernels.calls.views import View
from ontrain.kernels.looping import Mark, RowCopy, copy_row, mark
from ontrain.kernels.step.runner import CLOSES_LOOP, OPENS_LOOP
from ontrain.ops.facts import RangeRule, Scales
from ontrain.ops.layer import Body, Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import register


@register("LOOP")
class Loop(Op):
    operands = (1, 4096)
    scales = Scales(RangeRule.ALL_FIXED)
    internal = True

    def shapes(self, node: Node) -> list[Shape]:
        (body,), states = node.operator.bodies, node.option("states")
        shapes = [body.tensors[number].shape for number in body.outputs]
        return shapes[:states] + [(node.option("iterations"), *shape) for shape in shapes[states:]]

    def differentiable(self, node: Node) -> list[int]:
        return [slot for slot in node.slots if node.input(slot).dtype.startswith("float")]

    def forward(self, layer: Layer) -> None:
        (sequences, states, staying), count = _operands(layer), layer.node.option("iterations")
        rows, present = _like(layer, [each[0] for each in sequences]), _like(layer, states)
        history = layer.saved["history"] = [layer.scratch((count, *each.shape), per_sample=True) for each in states]
        for first, state in zip(states, present, strict=True):
            copy(layer, first, state)
        with _repeated(layer):
            for source, target in zip([*sequences, *present], [*rows, *history], strict=True):
                _copy_row(layer, source, target)
            results = _body(layer, [*rows, *present], staying).results
            for slot in range(len(states), len(results)):
                _copy_row(layer, results[slot], layer.output(slot))
            buffers, following = {state.buffer for state in present}, results[: len(states)]
            for position, result in enumerate(following):
                if result.buffer in buffers:  # one state becomes another, which is about to be overwritten
                    (following[position],) = _like(layer, [result])
                    copy(layer, result, following[position])
            for result, state in zip(following, present, strict=True):
                copy(layer, result, state)
        for slot, state in enumerate(present):
            copy(layer, state, layer.output(slot))

    def backward(self, layer: Layer) -> None:
        (sequences, states, staying), slots = _operands(layer), range(len(layer.node.operator.inputs))
        moving = _like(layer, [*(each[0] for each in sequences), *states])
        carried = dict(zip(slots[len(sequences) :], _like(layer, states), strict=False))  # the states' gradients
        for output, target in enumerate(carried.values()):
            _copy_or_clear(layer, layer.output_gradient(output) if layer.has_output_gradient(output) else None, target)
        stacked = [n for n in range(len(states), len(layer.node.operator.outputs)) if layer.has_output_gradient(n)]
        seeds = dict(zip(stacked, _like(layer, [layer.output(n)[0] for n in stacked]), strict=True))
        sums = {slot: layer.accumulator(slot) for slot in slots if layer.wants(slot) and slot not in carried}
        with _repeated(layer):
            sources = [*sequences, *layer.saved["history"], *map(layer.output_gradient, stacked)]
            for source, target in zip(sources, [*moving, *seeds.values()], strict=True):
                _copy_row(layer, source, target, backwards=True)
            body = _body(layer, moving, staying, wanted=[*sums, *carried])
            in_place = {slot: view for slot, view in sums.items() if slot >= len(moving)}
            for slot, gradient in body.gradients(dict(enumerate(carried.values())) | seeds, in_place).items():
                if slot in carried:
                    _copy_or_clear(layer, gradient, carried[slot])
                elif gradient and slot not in in_place:
                    _copy_row(layer, gradient, sums[slot], backwards=True, adds=True)
        for slot in filter(layer.wants, carried):
            copy(layer, carried[slot], layer.gradient(slot))


def _operands(layer: Layer) -> tuple[list[View], list[View], list[View]]:
    views, first = list(map(layer.input, layer.node.slots)), layer.node.option("sequences")
    last = first + layer.node.option("states")
    return views[:first], views[first:last], views[last:]


def _like(layer: Layer, views: list[View]) -> list[View]:
    return [layer.scratch(view.shape, per_sample=True) for view in views]


def _copy_or_clear(layer: Layer, source: View | None, target: View) -> None:
    if source is None:
        return fill(layer, target)
    copy(layer, source, target)


def _body(layer: Layer, moving: list[View], staying: list[View], wanted: list[int] | None = None) -> Body:
    return layer.run_body(layer.node.operator.bodies[0], [*moving, *staying], wanted or [])


@contextmanager
def _repeated(layer: Layer) -> Iterator[None]:
    arguments = Mark(iterations=layer.node.option("iterations"))
    layer.call(mark, arguments, cadence=OPENS_LOOP)
    yield
    layer.call(mark, arguments, cadence=CLOSES_LOOP)


def _copy_row(layer: Layer, x: View, y: View, backwards: bool = False, adds: bool = False) -> None:
    """The one of the two that has an axis more gives or takes the row of this iteration."""
    size, reads_row = min(x.size, y.size), len(x.shape) > len(y.shape)
    whole, step = x if reads_row else y, -size if backwards else size
    row = replace(whole, offset=whole.offset + (whole.size - size) * backwards)
    x, y = (row, y) if reads_row else (x, row)
    arguments = RowCopy(
        x=x,
        y=y,
        addend=y if adds else None,
        size=size,
        x_sample=x.sample_stride,
        y_sample=y.sample_stride,
        x_iteration=step * reads_row,
        y_iteration=step * (not reads_row),
        adds=adds,
    )
    layer.call(copy_row, arguments)
