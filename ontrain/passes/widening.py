"""From the graph that decodes one token to one that takes a whole sequence, and has no cache.

Every tensor that differs by token gets a first axis for the tokens. A cache becomes the keys or values of the sequence
itself, so its axis of cells, which is followed through the operators, gets the sequence's length.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ontrain.graph import Graph, Operator, Shape, Tensor
from ontrain.ops import Node, op_of
from ontrain.ops.common.elementwise import Elementwise
from ontrain.passes.expand import Rewriter
from ontrain.passes.shapes import infer


class _Value(NamedTuple):
    """What has become of a tensor."""

    number: int
    is_wide: bool = False  # it has the axis of tokens
    cells: int | None = None  # the axis of a cache's cells, counted from the end


def widened(graph: Graph, tokens: int, caches: Collection[int], known: Mapping[int, np.ndarray], length: int) -> Graph:
    """`graph` ends in the logits. `known` has, for each token, the tensors that depend only on its position."""
    widener = _Widener(graph, caches, known, length)
    rewriter, (logits,) = widener.rewriter, graph.outputs
    rewriter.origin, rewriter.tensors[tokens] = graph.operators[0], replace(graph.tensors[tokens], shape=(1, length))
    widener.values[tokens] = _Value(widener.reshaped(tokens, (length, *graph.tensors[tokens].shape)), True)
    for operator in graph.operators:
        widener.take(operator)
    shape = {"new_shape": (1, length, graph.tensors[logits].shape[-1])}
    rewriter.operators.append(
        last := Operator(rewriter.origin.index, "RESHAPE", (widener.values[logits].number,), (logits,), shape)
    )
    infer(last, rewriter.tensors)
    return replace(rewriter.finish(), inputs=(tokens,))


def _integers(*values: int) -> np.ndarray:
    return np.array(values, np.int32)


class _Widener:
    def __init__(self, graph: Graph, caches: Collection[int], known: Mapping[int, np.ndarray], length: int) -> None:
        self._graph, self._caches, self._known, self._length = graph, caches, known, length
        self.rewriter = Rewriter(graph)
        self.values = {number: _Value(self._constant(values), True) for number, values in known.items()}
        self._shortened: dict[tuple[int, int], _Value] = {}

    def _constant(self, values: np.ndarray) -> int:
        return self.rewriter.new_tensor(Tensor("by position", values.shape, values.dtype.name, values))

    def reshaped(self, number: int, shape: Sequence[int]) -> int:
        tensor = self.rewriter.tensors[number]
        if tensor.shape == tuple(shape):
            return number
        return self.rewriter.add("RESHAPE", number, _integers(*shape), dtype=tensor.dtype)

    def take(self, operator: Operator) -> None:
        self.rewriter.origin, op = operator, op_of(operator.kind)
        if self.values.keys().isdisjoint(operator.inputs) and set(self._caches).isdisjoint(operator.inputs):
            return self.rewriter.operators.append(operator)
        node, given = Node(operator, self._graph.tensors), [self.values.get(n, _Value(n)) for n in operator.inputs]
        has_cells = any(value.cells is not None for value in given)
        rule = _view if op.is_view else _elementwise if isinstance(op, Elementwise) else _OVER_CELLS.get(operator.kind)
        rule = rule or (None if has_cells else _OVER_TOKENS.get(operator.kind))
        reads_cache = operator.kind != "DYNAMIC_UPDATE_SLICE" and not set(self._caches).isdisjoint(operator.inputs)
        if rule is None or reads_cache:
            raise node.unsupported("it cannot be made to take a whole sequence")
        self.values.update(zip(operator.outputs, rule(self, node, given), strict=True))

    def shape(self, shape: Shape, is_wide: bool, cells: int | None) -> Shape:
        """What a tensor's shape in decode becomes."""
        sizes = list(shape)
        if cells is not None:
            sizes[cells] = self._length
        return (self._length,) * is_wide + tuple(sizes)

    def again(self, node: Node, inputs: Sequence[Any], like: _Value, **options: Any) -> list[_Value]:
        """The same operator, with these operands and changed options. Its results are as wide and long as `like`."""
        rewriter = self.rewriter
        numbers = tuple(each.number if isinstance(each, _Value) else self._constant(each) for each in inputs)
        outputs = tuple(rewriter.new_tensor(replace(tensor, data=None)) for tensor in node.outputs)
        operator = replace(node.operator, inputs=numbers, outputs=outputs, options={**node.operator.options, **options})
        infer(operator, rewriter.tensors, fold=False)
        rewriter.operators.append(operator)
        shapes = (self.shape(tensor.shape, like.is_wide, like.cells) for tensor in node.outputs)
        return [like._replace(number=self.reshaped(n, shape)) for n, shape in zip(outputs, shapes, strict=True)]

    def of_rank(self, value: _Value, rank: int) -> _Value:
        """With axes of 1 behind that of the tokens, so that it broadcasts as it did in decode."""
        shape = self.rewriter.tensors[value.number].shape
        if not value.is_wide:
            return value
        return value._replace(
            number=self.reshaped(value.number, (shape[0], *[1] * (rank + 1 - len(shape)), *shape[1:]))
        )

    def shortened(self, node: Node, slot: int, value: _Value, cells: int) -> _Value:
        """A mask, for the sequence's own cells. It is kept once along any axis along which it is the same."""
        shape = node.shape(slot)
        if value.cells == cells or len(shape) < -cells or shape[cells] == 1:
            return value
        if (data := self.rewriter.tensors[value.number].data) is None or value.cells is not None:
            raise node.unsupported("it joins the cache with something that is not a mask")
        if (value.number, cells) not in self._shortened:
            data = data.take(range(self._length), cells)
            for axis in range(1, data.ndim):
                data = first if ((first := data.take([0], axis)) == data).all() else data
            self._shortened[value.number, cells] = value._replace(number=self._constant(data))
        return self._shortened[value.number, cells]

    def cache(self, node: Node, given: list[_Value]) -> list[_Value]:
        (cache, _, start), update, shape = node.operator.inputs, given[1], node.shape(0)
        axes = [axis for axis, (whole, part) in enumerate(zip(shape, node.shape(1), strict=True)) if part != whole]
        is_cache = cache in self._caches and start in self._known and update.is_wide and len(axes) == 1
        if (
            not is_cache
            or node.shape(1)[axes[0]] != 1
            or self._known[start][:, axes[0]].tolist() != [*range(self._length)]
        ):
            raise node.unsupported("it does not write one cell of a cache, at the token's position")
        order = list(range(len(shape) + 1))
        order[0], order[axes[0] + 1] = order[axes[0] + 1], 0
        joined, cells = self.rewriter.add("TRANSPOSE", update.number, _integers(*order)), axes[0] - len(shape)
        return [_Value(self.reshaped(joined, self.shape(shape, False, cells)), False, cells)]


def _view(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    (number, is_wide, cells), old, new = given[0], node.shape(0), node.output().shape
    if cells is not None:
        fits = (n for n in range(-len(new), 0) if (new[n], math.prod(new[n:])) == (old[cells], math.prod(old[cells:])))
        if (cells := next(fits, None)) is None:
            raise node.unsupported("it joins the cache's cells with another axis")
    return [_Value(w.reshaped(number, w.shape(new, is_wide, cells)), is_wide, cells)]


def _elementwise(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    cells = next((value.cells for value in given if value.cells is not None), None)
    if cells is not None:
        given = [w.shortened(node, slot, value, cells) for slot, value in enumerate(given)]
    inputs = [w.of_rank(value, len(node.output().shape)) for value in given]
    return w.again(node, inputs, _Value(0, any(value.is_wide for value in given), cells))


def _transpose(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    x, rank = given[0], len(node.shape(0))
    order = [node.axis(axis, rank) for axis in node.vector(1)]
    cells = None if x.cells is None else order.index(x.cells + rank) - rank
    wide = _integers(0, *(axis + 1 for axis in order)) if x.is_wide else _integers(*order)
    return w.again(node, [x, wide], x._replace(cells=cells))


def _broadcast(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    x, shape = given[0], node.output().shape
    return w.again(node, [w.of_rank(x, len(shape)), _integers(*w.shape(shape, x.is_wide, x.cells))], x)


def _product(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    a, b = given
    along_columns = b.cells == (-2 if node.option("adjoint_rhs") else -1)
    like = _Value(0, a.is_wide or b.is_wide, -1 if along_columns else None)
    return w.again(node, [w.of_rank(value, len(node.output().shape)) for value in given], like)


def _as_it_is(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    """For what treats each row, or each index, on its own."""
    slot = int(node.kind == "GATHER")
    if (
        any(value.is_wide for value in given[:slot] + given[slot + 1 :])
        or node.option("axis")
        or node.option("batch_dims")
    ):
        raise node.unsupported("it cannot be made to take a whole sequence")
    return w.again(node, given, given[slot])


def _later(node: Node, axis: int, rank: int) -> int:
    return node.axis(axis, rank) + 1


def _slice(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    return w.again(node, [given[0], _integers(0, *node.vector(1)), _integers(-1, *node.vector(2))], given[0])


def _strided_slice(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    bounds = [_integers(first, *node.vector(slot)) for slot, first in ((1, 0), (2, 0), (3, 1))]
    masks = {name: value << 1 for name, value in node.operator.options.items() if name.endswith("_mask")}
    whole = {name: masks.get(name, 0) | 1 for name in ("begin_mask", "end_mask")}
    return w.again(node, [given[0], *bounds], given[0], **masks | whole)


def _reduce(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    axes = (_later(node, axis, len(node.shape(0))) for axis in node.integers(1).ravel().tolist())
    return w.again(node, [given[0], _integers(*axes)], given[0])


def _join(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    def wide(slot: int, value: _Value) -> _Value:
        shape, dtype = _integers(*w.shape(node.shape(slot), True, None)), node.input(slot).dtype
        return value if value.is_wide else _Value(w.rewriter.add("BROADCAST_TO", value.number, shape, dtype=dtype))

    axis = _later(node, node.option("axis"), len(node.output().shape))
    return w.again(node, [wide(slot, value) for slot, value in enumerate(given)], _Value(0, True), axis=axis)


def _cut(w: _Widener, node: Node, given: list[_Value]) -> list[_Value]:
    if node.kind == "UNPACK":
        return w.again(node, given, given[0], axis=_later(node, node.option("axis"), len(node.shape(0))))
    data, slot = (1, 0) if node.kind == "SPLIT" else (0, 2)
    axis = _integers(_later(node, node.integer(slot), len(node.shape(data))))
    return w.again(node, [*given[:slot], axis, *given[slot + 1 :]], given[data])


_Rule = Callable[[_Widener, Node, list[_Value]], list[_Value]]
_OVER_CELLS: dict[str, _Rule] = {
    "DYNAMIC_UPDATE_SLICE": _Widener.cache,
    "TRANSPOSE": _transpose,
    "BROADCAST_TO": _broadcast,
    "BATCH_MATMUL": _product,
    "SOFTMAX": _as_it_is,
}
_OVER_TOKENS: dict[str, _Rule] = {
    **dict.fromkeys(("FULLY_CONNECTED", "EMBEDDING_LOOKUP", "GATHER", "L2_NORMALIZATION"), _as_it_is),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), _reduce),
    **dict.fromkeys(("CONCATENATION", "PACK"), _join),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _cut),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
}
