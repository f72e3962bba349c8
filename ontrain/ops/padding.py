"""PAD and PADV2: a constant border."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls.elementwise import copy, pad
from ontrain.ops.facts import CODES, FLOATS, INDICES, RangeRule, Scales, Trait, Types
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op, known
from ontrain.ops.registry import integer_forms, register

_TYPES = Types(FLOATS | CODES | INDICES | {"bool", "int4"}, indices=INDICES | {"int8", "int16"})


def _amounts(node: Node) -> list[tuple[int, int]]:
    return node.paddings(1, len(node.shape(0)))


@register("PAD", types=_TYPES, traits=Trait.CARRIES_PIXELS)
@register("PADV2", types=replace(_TYPES, value_slots=(0, 2)))
class Pad(Op):
    operands = (2, 3)
    scales = Scales(RangeRule.SHARED)
    is_padding = True
    limits = "No gradient reaches the filler"

    def shapes(self, node: Node) -> list[Shape]:
        amounts = _amounts(node)
        node.same_type(0, 2)
        if node.has(2) and node.input(2).size != 1:
            raise node.malformed(f"its filler has shape {list(node.shape(2))}, but must be one number")
        return [tuple(size + sum(amount) for size, amount in zip(node.shape(0), amounts, strict=True))]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        if (values := known(node)) is None or not node.shape(0):
            return None
        return [np.pad(values[0], _amounts(node), constant_values=values[2].item() if node.has(2) else 0)]

    def differentiable(self, node: Node) -> Collection[int]:
        return (0,)

    def keeps_samples_apart(self, node: Node) -> bool:
        return _amounts(node)[:1] == [(0, 0)]

    def forward(self, layer: Layer) -> None:
        filler = layer.input(2).reshape() if layer.node.has(2) else None
        pad(layer, layer.input(0), layer.output(), [before for before, _ in _amounts(layer.node)], filler)

    def backward(self, layer: Layer) -> None:
        dy = layer.output_gradient()
        inner = tuple(slice(a, size - b) for size, (a, b) in zip(dy.shape, _amounts(layer.node), strict=True))
        copy(layer, dy[inner], layer.gradient(0))


integer_forms("PAD PADV2", (2, "1.14.0"), (3, "2.4.0"))
