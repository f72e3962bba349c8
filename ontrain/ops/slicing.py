"""Operators whose output is one strided view of their input, copied out."""

from ontrain.graph import Shape
from ontrain.kernels.calls.views import View
from ontrain.ops.common.movement import Movement, Route, cells
from ontrain.ops.facts import ALL_TYPES, CODES, FLOATS, INDICES, Trait, Types
from ontrain.ops.node import Node
from ontrain.ops.registry import integer_forms, register


class _Selection(Movement):
    traits = Trait.KEEPS_PROBABILITIES | Trait.CARRIES_PIXELS

    def selected(self, node: Node, x: View) -> View:
        """Check the operator, and give the view of `x` that is its output."""
        raise NotImplementedError

    def result_shapes(self, node: Node) -> list[Shape]:
        return [self.selected(node, cells(node.shape(0))).shape]

    def routes(self, node: Node) -> list[Route]:
        source = self.selected(node, cells(node.shape(0)))
        return [Route(source, cells(source.shape))]


@register("TRANSPOSE")
class Transpose(_Selection):
    operands = (2, 2)
    types = Types(ALL_TYPES, indices={"int32"})
    traits = _Selection.traits | Trait.TRANSPOSES

    def _order(self, node: Node) -> list[int]:
        rank = len(node.shape(0))
        order = [node.axis(axis, rank) for axis in node.vector(1, rank)]
        if len(set(order)) < rank:
            raise node.malformed(f"{order} is not a permutation of its axes")
        return order

    def selected(self, node: Node, x: View) -> View:
        return x.transpose(*self._order(node))

    def keeps_samples_apart(self, node: Node) -> bool:
        return self._order(node)[:1] == [0]


@register("REVERSE_V2")
class Reverse(_Selection):
    operands = (2, 2)
    types = Types(FLOATS | CODES | INDICES | {"bool", "int4"}, indices={"int32"})

    def selected(self, node: Node, x: View) -> View:
        rank = len(x.shape)
        axes = [node.axis(axis, rank) for axis in node.vector(1)]
        if len(set(axes)) < len(axes):
            raise node.malformed(f"its axes {axes} name one twice")
        return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(rank))]

    def keeps_samples_apart(self, node: Node) -> bool:
        return all(axis % len(node.shape(0)) for axis in node.vector(1))


@register("SLICE")
class Slice(_Selection):
    operands = (3, 3)
    types = Types(ALL_TYPES, indices=INDICES)
    traits = _Selection.traits | Trait.PRECEDES_BIAS
    limits = "The bounds must be constant"

    def selected(self, node: Node, x: View) -> View:
        begins, sizes = (node.vector(slot, len(x.shape)) for slot in (1, 2))
        spans = []
        for begin, size, whole in zip(begins, sizes, x.shape, strict=True):
            end = whole if size == -1 else begin + size
            if not 0 <= begin <= end <= whole:
                raise node.malformed(f"sizes {sizes} from {begins} on do not lie within {list(x.shape)}")
            spans.append(slice(begin, end))
        return x[tuple(spans)]

    def keeps_samples_apart(self, node: Node) -> bool:
        return node.vector(1)[:1] == [0] and node.vector(2)[0] == -1


@register("STRIDED_SLICE")
class StridedSlice(_Selection):
    operands = (4, 4)
    types = Types(ALL_TYPES, indices={"int32"})
    traits = _Selection.traits | Trait.PRECEDES_BIAS | Trait.KEEPS_SIGNS
    limits = "All masks, and `offset`. The bounds must be constant"

    def selected(self, node: Node, x: View) -> View:
        begins = node.vector(1)
        ends, strides = (node.vector(slot, len(begins)) for slot in (2, 3))
        masks = {
            name: {n for n in range(min(len(begins), 32)) if node.option(f"{name}_mask") >> n & 1}
            for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        }
        skipped = len(x.shape) - len(begins) + len(masks["ellipsis"] | masks["new_axis"])
        if len(masks["ellipsis"]) > 1:
            raise node.malformed("it has more than one ellipsis")
        if skipped < 0:
            raise node.malformed(f"it cuts {len(x.shape) - skipped} axes, but its input has {len(x.shape)}")
        index: list[slice | int | None] = []
        for n, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
            if n in masks["ellipsis"]:
                index += [slice(None)] * skipped
            elif n in masks["new_axis"]:
                index.append(None)
            elif stride == 0:
                raise node.malformed(f"its strides {strides} hold a zero")
            else:
                size = x.shape[len(index) - index.count(None)]
                start = slice(None if n in masks["begin"] else begin, None, stride).indices(size)[0]
                if n not in masks["shrink_axis"]:
                    if node.option("offset"):  # a distance from the start, which never wraps around
                        end = start + end if start + end >= 0 else -size - 1
                    stop = None if n in masks["end"] else end
                    index.append(slice(start, stop, stride) if start >= 0 else slice(0, 0))
                elif 0 <= start < size:
                    index.append(start)
                else:
                    raise node.malformed(f"it takes cell {begin} of an axis that has {size}")
        return x[tuple(index)]

    def keeps_samples_apart(self, node: Node) -> bool:
        if not node.shape(0) or not (strides := node.vector(3)):
            return bool(node.shape(0))
        ellipsis, new_axis, shrink, begin, end = (
            node.option(f"{name}_mask") & 1 for name in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        )
        if ellipsis:
            return len(strides) <= len(node.shape(0))
        return bool(end and (begin or node.vector(1)[0] == 0)) and strides[0] == 1 and not (new_axis or shrink)


integer_forms("SLICE", (2, "1.14.0"), (4, "2.4.0"))
integer_forms("STRIDED_SLICE", (2, "1.14.0"), (2, "1.14.0"))
integer_forms("TRANSPOSE", (2, "1.14.0"), (5, "2.4.0"))
