"""Operators that use a cell more than once: TILE, BROADCAST_TO, FILL and MIRROR_PAD."""

import itertools
from collections.abc import Sequence

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.common.movement import Movement, Route, cells
from ontrain.ops.facts import ALL_TYPES, INDICES, Result, Trait, Types
from ontrain.ops.node import Node
from ontrain.ops.op import Add
from ontrain.ops.registry import integer_forms, register

_AXES_AT_ONCE = 2  # each axis adds two loops to a tiling, and triples the copies of a mirroring
REFLECT, SYMMETRIC = range(2)


class _ByAxis(Movement):
    """Input 1 has a row for each axis, and the axes can be treated one after another."""

    operands = (2, 2)
    neutral: int  # a row of this leaves its axis alone

    def _changed_axes(self, node: Node) -> list[int]:
        return [axis for axis, row in enumerate(node.integers(1)) if (row != self.neutral).any()]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        if len(axes := self._changed_axes(node)) <= _AXES_AT_ONCE:
            return super().expand(node, add)
        first, then, tensor = node.integers(1), node.integers(1), node.operator.inputs[0]
        first[axes[:-_AXES_AT_ONCE]] = then[axes[-_AXES_AT_ONCE:]] = self.neutral
        for rows in (first, then):
            tensor = add(node.kind, tensor, rows, dtype=node.output().dtype, **node.operator.options)
        return [tensor]

    def keeps_samples_apart(self, node: Node) -> bool:
        return 0 not in self._changed_axes(node)


@register("TILE")
class Tile(_ByAxis):
    types = Types(ALL_TYPES, indices=INDICES)
    traits = Trait.KEEPS_PROBABILITIES
    neutral = 1

    def result_shapes(self, node: Node) -> list[Shape]:
        shape = node.shape(0)
        return [tuple(size * times for size, times in zip(shape, node.sizes(1, len(shape)), strict=True))]

    def routes(self, node: Node) -> list[Route]:
        pairs = list(zip(node.sizes(1), node.shape(0), strict=True))
        return [Route(cells([n for _, size in pairs for n in (1, size)]), cells([n for pair in pairs for n in pair]))]


@register("BROADCAST_TO")
class BroadcastTo(Movement):
    operands = (2, 2)
    types = Types(ALL_TYPES, indices=INDICES)

    def result_shapes(self, node: Node) -> list[Shape]:
        shape = node.sizes(1)
        if node.broadcast(node.shape(0), shape) != shape:
            raise node.malformed(f"it cannot broadcast {list(node.shape(0))} to {list(shape)}")
        return [shape]

    def routes(self, node: Node) -> list[Route]:
        return [Route(cells(node.shape(0)), cells(node.output().shape))]

    def keeps_samples_apart(self, node: Node) -> bool:
        return len(node.shape(0)) == len(node.output().shape) and node.shape(0)[:1] == node.output().shape[:1]


@register("FILL")
class Fill(Movement):
    operands = (2, 2)
    types = Types(ALL_TYPES, Result.INHERITED, indices=INDICES, value_slots=(1,))
    limits = "The shape must be constant; the value may be computed"

    def moved(self, node: Node) -> Sequence[int]:
        return (1,)

    def result_shapes(self, node: Node) -> list[Shape]:
        if node.input(1).size != 1:
            raise node.malformed(f"its value has shape {list(node.shape(1))}, but must be one number")
        return [node.sizes(0)]

    def routes(self, node: Node) -> list[Route]:
        return [Route(cells(()), cells(node.output().shape), 1)]


@register("MIRROR_PAD")
class MirrorPad(_ByAxis):
    types = Types(ALL_TYPES, indices=INDICES)
    needs_options = True
    neutral = 0
    limits = "REFLECT and SYMMETRIC"

    def result_shapes(self, node: Node) -> list[Shape]:
        shape, mode = node.shape(0), node.option("mode")
        if mode not in (REFLECT, SYMMETRIC):
            raise node.malformed(f"its mode is {mode}, which is neither REFLECT nor SYMMETRIC")
        amounts = node.paddings(1, len(shape))
        for size, amount in zip(shape, amounts, strict=True):
            if max(amount) > max(size - (mode == REFLECT), 0):
                raise node.malformed(f"it cannot mirror {max(amount)} cells of an axis that has {size}")
        return [tuple(size + sum(amount) for size, amount in zip(shape, amounts, strict=True))]

    def routes(self, node: Node) -> list[Route]:
        x, y, edge = cells(node.shape(0)), cells(node.output().shape), int(node.option("mode") == REFLECT)
        choices = []  # on each axis: the cells, their direction, and where they go
        for size, (before, after) in zip(x.shape, node.paddings(1, len(x.shape)), strict=True):
            spans = [
                (slice(0, size), 1, slice(before, before + size)),
                (slice(edge, edge + before), -1, slice(0, before)),
                (slice(size - edge - after, size - edge), -1, slice(before + size, None)),
            ]
            choices.append([span for span in spans if span[0].stop > span[0].start])
        return [
            Route(
                x[tuple(source for source, _, _ in block)][
                    tuple(slice(None, None, direction) for _, direction, _ in block)
                ],
                y[tuple(target for _, _, target in block)],
            )
            for block in itertools.product(*choices)
        ]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        """In one go, where the routes would number thousands."""
        if (data := node.input(0).data) is None or not data.ndim or not data.size:
            return super().fold(node)
        amounts = node.paddings(1, data.ndim)
        return [
            np.pad(data, amounts, "reflect") if node.option("mode") == REFLECT else np.pad(data, amounts, "symmetric")
        ]


integer_forms("TILE", (3, "2.8.0"))
integer_forms("MIRROR_PAD", (2, "2.3.0"), (3, "2.12.0"))
integer_forms("BROADCAST_TO", (3, "2.5.0"), (3, "2.5.0"))
