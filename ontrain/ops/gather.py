"""GATHER, GATHER_ND and EMBEDDING_LOOKUP: rows of a table, chosen by constant or computed indices."""

import functools
import math
from collections.abc import Collection

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls.views import dense_strides
from ontrain.kernels.lookup import Gather, Lookup, Scatter, gather, scatter
from ontrain.kernels.step.transfer import LARGEST_WHOLE
from ontrain.ops.facts import CODES, FLOATS, INDICES, RangeRule, Result, Scales, Trait, Types, Weights
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, known, reshaped
from ontrain.ops.registry import integer_forms, register

_PICKING = Types(FLOATS | CODES | INDICES | {"bool", "int4"}, Result.INHERITED, indices=INDICES | {"int16"})


def _check_indices(node: Node, slot: int, sizes: Shape) -> None:
    """`sizes` bound the indices along their last axis, or all of them if there is only one."""
    indices = node.input(slot)
    if not indices.dtype.startswith(("int", "uint")):
        raise node.malformed(f"its indices are {indices.dtype}, but must be integers")
    if indices.data is not None:
        values = indices.data.reshape(-1, len(sizes))
        if (outside := values[(values < 0) | (values >= sizes)]).size:
            raise node.malformed(f"its index {outside[0]} is out of range for {' x '.join(map(str, sizes))} rows")
    if math.prod(sizes) > LARGEST_WHOLE:
        raise node.unsupported(f"its table has more than {LARGEST_WHOLE:,} rows")


@register("GATHER")
class GatherOp(Op):
    operands = (2, 2)
    types = _PICKING
    weights = Weights({0: "embeddings"})
    scales = Scales(RangeRule.SHARED)
    traits = Trait.KEEPS_PROBABILITIES
    limits = f"Any axis, of up to {LARGEST_WHOLE:,} cells, and `batch_dims`. An index out of range is a `DataError`"
    table, indices = 0, 1

    def _axes(self, node: Node) -> tuple[int, int]:
        """How many leading axes the table and the indices share, and the axis that is indexed."""
        table, indices, shared = node.shape(self.table), node.shape(self.indices), node.option("batch_dims")
        axis = node.axis(node.option("axis"), len(table))
        count = shared + len(indices) if shared < 0 else shared
        if not 0 <= count <= min(axis, len(indices)) or table[:count] != indices[:count]:
            raise node.malformed(
                f"its batch_dims of {shared} do not fit axis {axis} of {list(table)} and indices of {list(indices)}"
            )
        return count, axis

    def shapes(self, node: Node) -> list[Shape]:
        (shared, axis), table, indices = self._axes(node), node.shape(self.table), node.input(self.indices)
        node.same_type(self.table)
        _check_indices(node, self.indices, (table[axis],))
        return [table[:axis] + indices.shape[shared:] + table[axis + 1 :]]

    def _sizes(self, node: Node) -> dict[str, int]:
        (shared, axis), table = self._axes(node), node.shape(self.table)
        return {
            "groups": math.prod(table[:shared]),
            "blocks": math.prod(table[shared:axis]),
            "rows": table[axis],
            "width": math.prod(table[axis + 1 :]),
            "picks": math.prod(node.shape(self.indices)[shared:]),
        }

    def fold(self, node: Node) -> list[np.ndarray] | None:
        if (values := known(node)) is None:
            return None
        groups, blocks, rows, width, picks = self._sizes(node).values()
        table = values[self.table].reshape(groups, blocks, rows, width)
        indices = values[self.indices].reshape(groups, 1, picks, 1).astype(np.intp)
        return [np.take_along_axis(table, indices, 2).reshape(node.output().shape)]

    def differentiable(self, node: Node) -> Collection[int]:
        return (self.table,)

    def keeps_samples_apart(self, node: Node) -> bool:
        shared, axis = self._axes(node)
        if not node.is_computed(self.table):
            return axis == 0 and bool(node.shape(self.indices))
        return axis > 0 and (shared > 0) == node.is_computed(self.indices)

    def _lookup(self, layer: Layer, table_stride: int) -> Lookup:
        indices = layer.indices(self.indices)
        return Lookup(
            indices=indices, x_stride=table_stride, index_stride=indices.sample_stride, **self._sizes(layer.node)
        )

    def forward(self, layer: Layer) -> None:
        x, y = layer.input(self.table), layer.output()
        arguments = Gather(x=x, y=y, lookup=self._lookup(layer, x.sample_stride), control=layer.control)
        layer.call(gather, arguments, layer.parts(y.size * layer.samples / 2))

    def backward(self, layer: Layer) -> None:
        dy, dx = layer.output_gradient(), layer.accumulator(self.table)
        arguments = Scatter(dy=dy, dx=dx, lookup=self._lookup(layer, dx.sample_stride))
        layer.call(scatter, arguments, layer.parts(dy.size * layer.samples / 2), flops=dy.size)


@register("EMBEDDING_LOOKUP")
class EmbeddingLookup(GatherOp):
    types = Types(
        other_results=dict.fromkeys(FLOATS | CODES | {"int4"}, FLOATS),
        indices={"int32"},
        lacks={("uint8", "float32"): "a table of uint8 with a zero point"},  # a symmetric one has been read as int8
        value_slots=(1,),
    )
    weights = Weights({1: "embeddings"})
    scales = Scales(signed_hybrid=True)
    traits = Trait.NONE
    limits = f"Up to {LARGEST_WHOLE:,} rows. An index out of range is a `DataError`"
    indices, table = 0, 1

    def _axes(self, node: Node) -> tuple[int, int]:
        if len(table := node.shape(self.table)) < 2:
            raise node.malformed(f"its table has shape {list(table)}, but must have at least 2 dimensions")
        return 0, 0


@register("GATHER_ND")
class GatherNd(Op):
    """The last axis of the indices holds a position on the table's first axes, which becomes one row number."""

    operands = (2, 2)
    types = _PICKING
    scales = Scales(RangeRule.SHARED)
    traits = Trait.KEEPS_PROBABILITIES
    limits = f"The indexed axes have up to {LARGEST_WHOLE:,} cells in all. An index out of range is a `DataError`"

    def _sizes(self, node: Node) -> Shape:
        table, indices = node.shape(0), node.shape(1)
        if not indices or not 0 < indices[-1] <= len(table):
            raise node.malformed(f"its indices of shape {list(indices)} do not fit its table of shape {list(table)}")
        return table[: indices[-1]]

    def shapes(self, node: Node) -> list[Shape]:
        _check_indices(node, 1, sizes := self._sizes(node))
        node.same_type(0)
        return [node.shape(1)[:-1] + node.shape(0)[len(sizes) :]]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return (values := known(node)) and [values[0][tuple(np.moveaxis(values[1], -1, 0))]]

    def differentiable(self, node: Node) -> Collection[int]:
        return (0,)

    def expand(self, node: Node, add: Add) -> list[int] | None:
        sizes, (table, indices), dtype = self._sizes(node), node.operator.inputs, node.output().dtype
        last_axis, whole = np.array([-1], np.int32), functools.partial(add, dtype="int64")
        indices = whole("CAST", indices)
        inside = whole("MINIMUM", whole("MAXIMUM", indices, np.zeros((), np.int64)), np.array(sizes, np.int64) - 1)
        terms = whole("MUL", inside, np.array(dense_strides(sizes), np.int64))
        # A position that is outside on any axis must give a row that GATHER refuses, and not some other row.
        terms = whole(
            "SELECT_V2", add("EQUAL", indices, inside, dtype="bool"), terms, np.array(-math.prod(sizes), "i8")
        )
        rows = reshaped(add, table, (-1, *node.shape(0)[len(sizes) :]), dtype)
        return [add("GATHER", rows, whole("SUM", terms, last_axis, never_cancels=True), dtype=dtype)]


integer_forms("GATHER", (2, "1.14.0"), (4, "2.4.0"))
integer_forms("GATHER_ND", (1, "1.14.0"), (3, "2.5.0"))
