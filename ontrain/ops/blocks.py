"""Operators that trade blocks of space for channels, or for images of a batch."""

import itertools
import math
from dataclasses import replace

from ontrain.graph import Shape
from ontrain.kernels.calls.views import View
from ontrain.ops.common.movement import Movement, Route, along, cells
from ontrain.ops.facts import ALL_TYPES, BYTES, FLOATS, INDICES, Trait, Types
from ontrain.ops.node import Node
from ontrain.ops.registry import integer_forms, register

_MOST_BLOCKED_AXES = 3


@register("SPACE_TO_DEPTH", types=Types(BYTES | INDICES | {"float32"}), traits=Trait.KEEPS_PROBABILITIES)
@register(
    "DEPTH_TO_SPACE", types=Types(BYTES | INDICES | FLOATS), traits=Trait.KEEPS_PROBABILITIES | Trait.PRECEDES_BIAS
)
class SpaceAndDepth(Movement):
    def result_shapes(self, node: Node) -> list[Shape]:
        (images, height, width, channels), block = node.shape(0, rank=4), node.positive("block_size")
        if node.kind == "SPACE_TO_DEPTH" and not (height % block or width % block):
            return [(images, height // block, width // block, channels * block**2)]
        if node.kind == "DEPTH_TO_SPACE" and not channels % block**2:
            return [(images, height * block, width * block, channels // block**2)]
        raise node.malformed(f"its input of shape {list(node.shape(0))} does not divide into blocks of {block}")

    def routes(self, node: Node) -> list[Route]:
        gathers, block = node.kind == "SPACE_TO_DEPTH", node.option("block_size")
        images, height, width, channels = node.shape(0) if gathers else node.output().shape
        space = cells((images, height // block, block, width // block, block, channels)).transpose(0, 1, 3, 2, 4, 5)
        return [Route(space, cells(space.shape)) if gathers else Route(cells(space.shape), space)]

    def keeps_samples_apart(self, node: Node) -> bool:
        return True


def _rectangles(start: int, size: int, block: int) -> list[tuple[range, range]]:
    """`size` cells from `start` on, in a grid with rows of `block`, as the (rows, columns) of up to three boxes."""
    boxes, stop = [], start + size
    while start < stop:
        row, column = divmod(start, block)
        rows, columns = max((stop - start) // block if column == 0 else 1, 1), min(block - column, stop - start)
        boxes.append((range(row, row + rows), range(column, column + columns)))
        start += rows * columns
    return boxes


def _folded(view: View, axis: int, start: int, rows: int, columns: int) -> View:
    """Cells of an axis from `start` on, as two axes."""
    stride = view.strides[axis]
    return replace(
        view.shifted(start * stride),
        shape=(*view.shape[:axis], rows, columns, *view.shape[axis + 1 :]),
        strides=(*view.strides[:axis], columns * stride, stride, *view.strides[axis + 1 :]),
    )


@register("SPACE_TO_BATCH_ND")
@register("BATCH_TO_SPACE_ND", traits=Trait.KEEPS_PROBABILITIES | Trait.PRECEDES_BIAS)
class SpaceAndBatch(Movement):
    """batch[phase..., image, cell..., rest] = space[image, cell * block + phase - margin..., rest]."""

    operands = (3, 3)
    types = Types(ALL_TYPES, indices={"int32"})
    limits = f"Blocks over 1 to {_MOST_BLOCKED_AXES} axes"

    def _blocks(self, node: Node) -> list[tuple[int, int, int]]:
        """For each blocked axis: the block's size, and the cells padded or cropped before and after."""
        blocks = node.vector(1)
        if not 0 < len(blocks) < len(node.shape(0)) or min(blocks) < 1:
            raise node.malformed(f"its blocks {blocks} do not fit its input of shape {list(node.shape(0))}")
        if len(blocks) > _MOST_BLOCKED_AXES:
            raise node.unsupported(f"it has blocks over more than {_MOST_BLOCKED_AXES} axes")
        return [(block, *margins) for block, margins in zip(blocks, node.paddings(2, len(blocks)), strict=True)]

    def result_shapes(self, node: Node) -> list[Shape]:
        blocks, shape = self._blocks(node), list(node.shape(0))
        phases, to_batch = math.prod(block for block, _, _ in blocks), node.kind == "SPACE_TO_BATCH_ND"
        shape[0], left_over = (shape[0] * phases, 0) if to_batch else divmod(shape[0], phases)
        for axis, (block, before, after) in enumerate(blocks, start=1):
            if to_batch:
                shape[axis], rest = divmod(shape[axis] + before + after, block)
                left_over += rest
            else:
                shape[axis] = shape[axis] * block - before - after
        if left_over or min(shape) < 0:
            raise node.malformed(
                f"its input of shape {list(node.shape(0))} does not divide into blocks of {node.vector(1)} "
                f"with margins of {node.integers(2).tolist()}"
            )
        return [tuple(shape)]

    def routes(self, node: Node) -> list[Route]:
        blocks, to_batch = self._blocks(node), node.kind == "SPACE_TO_BATCH_ND"
        space_shape, batch_shape = (node.shape(0), node.output().shape)[:: 1 if to_batch else -1]
        count, rest = len(blocks), math.prod(space_shape[len(blocks) + 1 :])
        grid = cells((*(block for block, _, _ in blocks), space_shape[0], *batch_shape[1 : count + 1], rest))
        grid = grid.transpose(count, *(n for axis in range(count) for n in (count + 1 + axis, axis)), 2 * count + 1)
        choices = [_rectangles(before, space_shape[n + 1], block) for n, (block, before, _) in enumerate(blocks)]
        routes = []
        for boxes in itertools.product(*choices):
            space, batch = cells((*space_shape[: count + 1], rest)), grid
            for n, ((rows, columns), (block, before, _)) in enumerate(zip(boxes, blocks, strict=True)):
                space = _folded(space, 2 * n + 1, rows.start * block + columns.start - before, len(rows), len(columns))
                batch = batch[(*along(2 * n + 1, slice(rows.start, rows.stop)), slice(columns.start, columns.stop))]
            routes.append(Route(space, batch) if to_batch else Route(batch, space))
        return routes


integer_forms("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", (2, "1.14.0"), (4, "2.12.0"))
integer_forms("SPACE_TO_DEPTH", (2, "1.14.0"))
integer_forms("DEPTH_TO_SPACE", (2, "2.5.0"))
