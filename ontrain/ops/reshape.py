"""Operators that change only a shape. Their output is a view of their input."""

import math

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.facts import ALL_TYPES, INDICES, RangeRule, Result, Scales, Trait, Types, Versions
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import integer_forms, register


class _View(Op):
    scales = Scales(RangeRule.SHARED)
    traits = Trait.RESHAPES | Trait.KEEPS_PROBABILITIES | Trait.CARRIES_PIXELS
    is_view = True
    limits = "A view: nothing is copied"

    def new_shape(self, node: Node) -> Shape:
        raise NotImplementedError

    def shapes(self, node: Node) -> list[Shape]:
        shape = self.new_shape(node)
        node.same_type(0)
        return [shape]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        data = node.input(0).data
        return None if data is None else [data.reshape(self.new_shape(node))]

    def keeps_samples_apart(self, node: Node) -> bool:
        return node.shape(0)[:1] == node.output().shape[:1]


@register("IDENTITY")
class Identity(_View):
    """What remains of QUANTIZE and DEQUANTIZE once everything is real."""

    scales = Scales()
    traits = Trait.KEEPS_PROBABILITIES | Trait.CARRIES_PIXELS
    internal = True

    def new_shape(self, node: Node) -> Shape:
        return node.shape(0)

    def shapes(self, node: Node) -> list[Shape]:
        return [node.shape(0)]


@register("RESHAPE")
class Reshape(_View):
    operands = (1, 2)
    types = Types(ALL_TYPES, value_slots=(0,))
    versions = Versions("1.5.0")
    traits = _View.traits | Trait.CARRIES_VARIANCE

    def new_shape(self, node: Node) -> Shape:
        if node.has(1) and len(node.shape(1)) == 1:
            asked = node.integers(1).tolist()
        elif node.has(1) and not node.option("new_shape", ()):
            asked = node.integers(1).ravel().tolist()
        else:
            asked = list(node.option("new_shape", ()))
            asked = [] if asked == [0] else asked  # old converters' way to spell a scalar
        size, named = node.input(0).size, math.prod(size for size in asked if size != -1)
        shape = tuple(size // named if wanted == -1 and named else wanted for wanted in asked)
        if asked.count(-1) > 1 or min(shape, default=0) < 0 or math.prod(shape) != size:
            raise node.malformed(f"it cannot reshape {list(node.shape(0))} to {asked}")
        return shape


@register("SQUEEZE")
class Squeeze(_View):
    types = Types(ALL_TYPES)

    def new_shape(self, node: Node) -> Shape:
        shape = node.shape(0)
        axes = {node.axis(axis, len(shape)) for axis in node.option("squeeze_dims", ())}
        if any(shape[axis] != 1 for axis in axes):
            raise node.malformed(f"it cannot squeeze axes {sorted(axes)} of {list(shape)}")
        return tuple(size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1))

    def keeps_samples_apart(self, node: Node) -> bool:
        return bool(node.option("squeeze_dims", ())) and super().keeps_samples_apart(node)


@register("EXPAND_DIMS")
class ExpandDims(_View):
    operands = (2, 2)
    types = Types(ALL_TYPES, Result.INHERITED, indices=INDICES)

    def new_shape(self, node: Node) -> Shape:
        if (axes := node.integers(1)).size != 1:
            raise node.malformed(f"it takes one axis, but has {axes.size}")
        shape = node.shape(0)
        axis = node.axis(axes.item(), len(shape) + 1)
        return (*shape[:axis], 1, *shape[axis:])


integer_forms("RESHAPE SQUEEZE EXPAND_DIMS", (1, "1.5.0"), (1, "1.5.0"))
