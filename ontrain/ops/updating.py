"""DYNAMIC_UPDATE_SLICE, with which a language model writes its cache. It is spelled with lookups and a choice."""

import functools
from collections.abc import Collection

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.facts import RangeRule, Scales
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, reshaped
from ontrain.ops.registry import register

X, UPDATE, START = range(3)


@register("DYNAMIC_UPDATE_SLICE")
class DynamicUpdateSlice(Op):
    operands = (3, 3)
    scales = Scales(RangeRule.SHARED)
    limits = "The start may be computed, and is moved so that the update fits"

    def shapes(self, node: Node) -> list[Shape]:
        x, update, start = node.shape(X), node.shape(UPDATE), node.input(START)
        node.same_type(X, UPDATE)
        if len(x) != len(update) or any(part > whole for part, whole in zip(update, x, strict=True)):
            raise node.malformed(f"its update of shape {list(update)} does not fit into {list(x)}")
        if start.shape != (len(x),) or not start.dtype.startswith("int"):
            raise node.malformed(f"its start is {start.dtype}{list(start.shape)}, but must be {len(x)} integers")
        return [x]

    def differentiable(self, node: Node) -> Collection[int]:
        return X, UPDATE

    def expand(self, node: Node, add: Add) -> list[int] | None:
        (x, update, starts), shape, dtype = node.operator.inputs, node.shape(X), node.output().dtype
        whole, truth = functools.partial(add, dtype="int32"), functools.partial(add, dtype="bool")

        def within(values: int, last: int) -> int:
            return whole("MINIMUM", whole("MAXIMUM", values, np.zeros((), np.int32)), np.array(last, np.int32))

        covered = None
        for axis, (size, part) in enumerate(zip(shape, node.shape(UPDATE), strict=True)):
            if part < size:
                start = within(whole("SLICE", whole("CAST", starts), *np.array([[axis], [1]], np.int32)), size - part)
                places = whole("SUB", np.arange(size, dtype=np.int32), start)
                nearest = within(places, part - 1)
                update = add("GATHER", update, nearest, dtype=dtype, axis=axis) if part > 1 else update
                inside = reshaped(add, truth("EQUAL", places, nearest), (size, *[1] * len(shape[axis + 1 :])), "bool")
                covered = inside if covered is None else truth("LOGICAL_AND", covered, inside)
        return [update if covered is None else add("SELECT_V2", covered, update, x, dtype=dtype)]
