"""Joining tensors along an axis, and cutting one into several."""

import itertools
from collections.abc import Sequence

from ontrain.graph import Shape
from ontrain.ops.common.movement import Movement, Route, along, cells
from ontrain.ops.facts import CODES, FLOATS, INDICES, Fused, Result, Trait, Types
from ontrain.ops.node import Node
from ontrain.ops.op import Add
from ontrain.ops.registry import integer_forms, register

_MOST_PIECES = 4096


def _spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class _Join(Movement):
    operands = (1, _MOST_PIECES)
    traits = Trait.KEEPS_PROBABILITIES
    limits = f"Up to {_MOST_PIECES:,} inputs"

    def axis(self, node: Node) -> int:
        return node.axis(node.option("axis"), len(node.shape(0)) + (node.kind == "PACK"))

    def moved(self, node: Node) -> Sequence[int]:
        return range(len(node.operator.inputs))

    def keeps_samples_apart(self, node: Node) -> bool:
        return self.axis(node) > 0 and all(node.is_computed(slot) for slot in node.slots)


@register("CONCATENATION")
class Concatenation(_Join):
    types = Types(FLOATS | CODES | INDICES | {"bool", "int4", "uint32"})
    activation = Fused.REFUSED
    takes_empty = True

    def result_shapes(self, node: Node) -> list[Shape]:
        axis, shapes = self.axis(node), [node.shape(slot) for slot in self.moved(node)]
        for shape in shapes:
            if len(shape) != len(shapes[0]) or _resized(shape, axis) != _resized(shapes[0], axis):
                raise node.malformed(f"it cannot join {list(shapes[0])} and {list(shape)} along axis {axis}")
        return [_resized(shapes[0], axis, sum(shape[axis] for shape in shapes))]

    def routes(self, node: Node) -> list[Route]:
        axis, y = self.axis(node), cells(node.output().shape)
        spans = _spans([node.shape(slot)[axis] for slot in node.slots])
        return [Route(cells(node.shape(slot)), y[along(axis, span)], slot) for slot, span in enumerate(spans)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        filled = [node.operator.inputs[slot] for slot in node.slots if node.input(slot).size]
        if len(filled) < len(node.slots):
            return [add(node.kind, *filled, dtype=node.output().dtype, axis=self.axis(node))]
        return super().expand(node, add)


@register("PACK")
class Pack(_Join):
    types = Types(CODES | INDICES | {"float32", "uint32"})

    def result_shapes(self, node: Node) -> list[Shape]:
        axis, shape, count = self.axis(node), node.shape(0), len(node.operator.inputs)
        if node.option("values_count") != count:
            raise node.malformed(f"its values_count is {node.option('values_count')}, but it has {count} inputs")
        for other in map(node.shape, range(count)):
            if other != shape:
                raise node.malformed(f"its inputs must have one shape, but have {list(shape)} and {list(other)}")
        return [(*shape[:axis], count, *shape[axis:])]

    def routes(self, node: Node) -> list[Route]:
        axis, x, y = self.axis(node), cells(node.shape(0)), cells(node.output().shape)
        return [Route(x, y[along(axis, slot)], slot) for slot in node.slots] if y.size else []


class _Cut(Movement):
    traits = Trait.KEEPS_PROBABILITIES
    limits = f"Up to {_MOST_PIECES:,} outputs"
    data_slot = 0

    def axis(self, node: Node) -> int:
        raise NotImplementedError

    def sizes(self, node: Node, whole: int) -> list[int]:
        """Of the pieces, along the axis."""
        raise NotImplementedError

    def count(self, node: Node, option: str) -> int:
        if (count := node.positive(option)) != len(node.operator.outputs):
            raise node.malformed(f"its {option} is {count}, but it has {len(node.operator.outputs)} outputs")
        if count > _MOST_PIECES:
            raise node.unsupported(f"it has more than {_MOST_PIECES:,} outputs")
        return count

    def moved(self, node: Node) -> Sequence[int]:
        return (self.data_slot,)

    def result_shapes(self, node: Node) -> list[Shape]:
        axis, shape = self.axis(node), node.shape(self.data_slot)
        return [_resized(shape, axis, size) for size in self.sizes(node, shape[axis])]

    def routes(self, node: Node) -> list[Route]:
        axis, x = self.axis(node), cells(node.shape(self.data_slot))
        pieces = [x[along(axis, span)] for span in _spans(self.sizes(node, x.shape[axis]))]
        return [Route(piece, cells(piece.shape), self.data_slot, output) for output, piece in enumerate(pieces)]

    def keeps_samples_apart(self, node: Node) -> bool:
        return self.axis(node) > 0


@register("SPLIT")
class Split(_Cut):
    operands = (2, 2)
    types = Types(CODES | INDICES | {"float32"}, Result.INHERITED, indices=INDICES, value_slots=(1,))
    data_slot = 1

    def axis(self, node: Node) -> int:
        return node.axis(node.integer(0), len(node.shape(1)))

    def sizes(self, node: Node, whole: int) -> list[int]:
        if whole % (count := self.count(node, "num_splits")):
            raise node.malformed(f"it cannot split {whole} cells evenly in {count}")
        return [whole // count] * count


@register("SPLIT_V")
class SplitV(_Cut):
    operands = (3, 3)
    types = Types(CODES | INDICES | {"float32"}, Result.INHERITED, indices=INDICES)
    limits = f"Up to {_MOST_PIECES:,} outputs, none of them empty"

    def axis(self, node: Node) -> int:
        return node.axis(node.integer(2), len(node.shape(0)))

    def sizes(self, node: Node, whole: int) -> list[int]:
        asked = node.vector(1, self.count(node, "num_splits"))
        rest = whole - sum(size for size in asked if size != -1)
        sizes = [rest if size == -1 else size for size in asked]
        if asked.count(-1) > 1 or min(sizes) < 0 or sum(sizes) != whole:
            raise node.malformed(f"it cannot split {whole} cells into {asked[:16]}")
        return sizes


@register("UNPACK")
class Unpack(_Cut):
    types = Types(FLOATS | CODES | {"bool", "int32"})

    def axis(self, node: Node) -> int:
        return node.axis(node.option("axis"), len(node.shape(0)))

    def sizes(self, node: Node, whole: int) -> list[int]:
        if (count := self.count(node, "num")) != whole:
            raise node.malformed(f"its num is {count}, but its axis has {whole} cells")
        return [1] * count

    def result_shapes(self, node: Node) -> list[Shape]:
        axis = self.axis(node)
        return [_resized(shape, axis) for shape in super().result_shapes(node)]


integer_forms("CONCATENATION PACK", (2, "1.14.0"), (3, "2.3.0"))
integer_forms("SPLIT UNPACK", (2, "1.14.0"), (4, "2.3.0"))
integer_forms("SPLIT_V", (2, "2.3.0"))
