"""Reductions over any set of axes."""

from functools import partial
from typing import Any

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls.elementwise import compute, copy
from ontrain.ops.common import integers
from ontrain.ops.facts import CODES, FLOATS, INDICES, RangeRule, Scales, Trait, Types, Versions
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, known
from ontrain.ops.registry import integer_forms, register

_NUMPY: dict[str, Any] = {
    "MEAN": np.mean,
    "SUM": np.sum,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "REDUCE_PROD": np.prod,
    "REDUCE_ALL": np.all,
    "REDUCE_ANY": np.any,
}


def _axes(node: Node) -> tuple[int, ...]:
    rank = len(node.shape(0))
    return tuple(sorted({node.axis(axis, rank) for axis in node.integers(1).ravel().tolist() if rank}))


def _kept_shape(node: Node) -> Shape:
    axes = _axes(node)
    return tuple(1 if axis in axes else size for axis, size in enumerate(node.shape(0)))


class _Reduction(Op):
    operands = (2, 2)
    types = Types(FLOATS | CODES | INDICES, indices={"int32"})
    options_table = "ReducerOptions"

    def shapes(self, node: Node) -> list[Shape]:
        axes, shape = _axes(node), _kept_shape(node)
        node.same_type(0)
        if node.input(0).size == 0 and node.kind not in ("SUM", "REDUCE_PROD"):
            raise node.unsupported("its input is empty")
        return [shape if node.option("keep_dims") else tuple(n for axis, n in enumerate(shape) if axis not in axes)]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return (values := known(node)) and [
            _NUMPY[node.kind](values[0], _axes(node), keepdims=node.option("keep_dims"))
        ]

    def keeps_samples_apart(self, node: Node) -> bool:
        return 0 not in _axes(node)


@register("SUM", traits=Trait.KEEPS_SIGNS | Trait.CARRIES_VARIANCE, may_outgrow=True)
@register(
    "MEAN",
    scales=Scales(RangeRule.SHARED, symmetric_int16=True),
    versions=Versions("1.6.0 1.14.0 2.4.0", {"int8": 2, "int16": 3}),
    traits=Trait.KEEPS_SIGNS | Trait.CARRIES_VARIANCE | Trait.RESAMPLES | Trait.KEEPS_PROBABILITIES,
)
class Sum(_Reduction):
    def shapes(self, node: Node) -> list[Shape]:
        shapes = super().shapes(node)
        if node.kind == "MEAN" and node.input(0).data is None:
            node.floats(0)
        return shapes

    def expand(self, node: Node, add: Add) -> list[int] | None:
        if not integers.is_integer(dtype := node.output().dtype) or node.option("never_cancels"):
            return None
        # Terms that cancel would hide a partial sum which was too large to be exact.
        (x, axes), zero, wide = node.operator.inputs, np.zeros((), np.int64), partial(add, dtype="int64")
        parts = (wide(side, integers.widened(add, x), zero) for side in ("MAXIMUM", "MINIMUM"))
        total = wide("ADD", *(wide("SUM", part, axes, never_cancels=True, **node.operator.options) for part in parts))
        return [
            integers.wrapped(add, total, dtype) if dtype in integers.NARROW else add("IDENTITY", total, dtype=dtype)
        ]

    def _factor(self, node: Node) -> float:
        return node.output().size / node.input(0).size if node.kind == "MEAN" else 1.0

    def forward(self, layer: Layer) -> None:
        y = layer.output().reshape(*_kept_shape(layer.node))
        compute(layer, "SCALE", [layer.input(0)], y, self._factor(layer.node))

    def backward(self, layer: Layer) -> None:
        dy = layer.output_gradient().reshape(*_kept_shape(layer.node))
        compute(layer, "SCALE", [dy], layer.gradient(0), self._factor(layer.node))


@register("REDUCE_MAX", "REDUCE_MIN")
class Extreme(_Reduction):
    scales = Scales(RangeRule.SHARED)
    traits = Trait.KEEPS_PROBABILITIES
    limits = "Cells that tie share the gradient equally"

    def expand(self, node: Node, add: Add) -> list[int] | None:
        if node.kind == "REDUCE_MAX":
            return None
        (x, axes), dtype = node.operator.inputs, node.output().dtype
        if dtype in integers.NARROW:  # whose negatives would wrap around
            least = add(node.kind, integers.widened(add, x), axes, dtype="int64", **node.operator.options)
            return [add("IDENTITY", least, dtype=dtype)]
        largest = add("REDUCE_MAX", add("NEG", x, dtype=dtype), axes, dtype=dtype, **node.operator.options)
        return [add("NEG", largest, dtype=dtype)]

    def forward(self, layer: Layer) -> None:
        compute(layer, "COPY", [layer.input(0)], layer.output().reshape(*_kept_shape(layer.node)), maximum=True)

    def backward(self, layer: Layer) -> None:
        x, shape = layer.input(0), _kept_shape(layer.node)
        y, dy = layer.output().reshape(*shape), layer.output_gradient().reshape(*shape)
        winners, shares = (layer.scratch(each, per_sample=bool(x.sample_stride)) for each in (x.shape, shape))
        compute(layer, "EQUAL", [x, y], winners)
        copy(layer, winners, shares)
        compute(layer, "DIV", [dy, shares], shares)
        compute(layer, "MUL", [winners, shares], layer.gradient(0))


@register("REDUCE_ALL", "REDUCE_ANY")
class Logical(_Reduction):
    types = Types({"bool"}, indices={"int32"})

    def expand(self, node: Node, add: Add) -> list[int] | None:
        (x, axes), kind = node.operator.inputs, "REDUCE_MIN" if node.kind == "REDUCE_ALL" else "REDUCE_MAX"
        return [add("CAST", add(kind, add("CAST", x), axes, **node.operator.options), dtype="bool")]


@register("REDUCE_PROD")
class Product(_Reduction):
    types = Types(CODES | INDICES | {"float32"}, indices={"int32"})
    limits = "Only in shape arithmetic"

    def shapes(self, node: Node) -> list[Shape]:
        shapes = super().shapes(node)
        if node.input(0).data is None:
            raise node.unsupported("it is supported only on constants and shapes")
        return shapes


integer_forms("MEAN", (2, "1.14.0"), (3, "2.4.0"), rescales=True)
integer_forms("SUM", (2, "1.15.0"))
integer_forms("REDUCE_MAX REDUCE_MIN", (2, "1.14.0"), (3, "2.5.0"))
