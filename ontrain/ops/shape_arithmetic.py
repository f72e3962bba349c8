"""Operators whose values follow from shapes and constants alone, and so are folded when a model is loaded."""

import math
from collections.abc import Collection

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.graph import Shape
from ontrain.kernels.calls.elementwise import copy
from ontrain.ops.facts import INDICES, Result, Trait, Types
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import register

_LONGEST_RANGE = 2**22


class _Known(Op):
    limits = "Folded when the model is loaded"
    takes_empty = True

    def value(self, node: Node) -> np.ndarray:
        """The output, or what broadcasts to it."""
        raise NotImplementedError

    def shapes(self, node: Node) -> list[Shape]:
        value = self.value(node)
        if node.output().dtype not in ("int32", "int64"):
            raise node.malformed(f"its output is {node.output().dtype}, but must be int32 or int64")
        return [value.shape]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return [self.value(node)]

    def differentiable(self, node: Node) -> Collection[int]:
        return ()

    def forward(self, layer: Layer) -> None:
        """For a result that was too large to fold."""
        copy(layer, layer.constant(self.value(layer.node).astype(np.float32)), layer.output())


@register("SHAPE", traits=Trait.READS_ONLY_SHAPE)
@register("RANK")
class ShapeOf(_Known):
    def value(self, node: Node) -> np.ndarray:
        return np.array(node.shape(0) if node.kind == "SHAPE" else len(node.shape(0)), np.int64)


@register("BROADCAST_ARGS")
class BroadcastArgs(_Known):
    operands = (2, 2)

    def value(self, node: Node) -> np.ndarray:
        return np.array(node.broadcast(node.sizes(0), node.sizes(1)), np.int64)


@register("ZEROS_LIKE")
class ZerosLike(_Known):
    types = Types(INDICES | {"float32"}, Result.INHERITED)

    def shapes(self, node: Node) -> list[Shape]:
        node.same_type(0)
        return [node.shape(0)]

    def value(self, node: Node) -> np.ndarray:
        return np.zeros(())

    def keeps_samples_apart(self, node: Node) -> bool:
        return True


@register("RANGE")
class Range(_Known):
    operands = (3, 3)
    limits = f"Folded when the model is loaded; up to {_LONGEST_RANGE:,} cells"

    def _progression(self, node: Node) -> tuple[np.ndarray, np.ndarray, int]:
        """The first value, the delta and the count."""
        if node.same_type(0, 1, 2) == "bool" or any(node.input(slot).size != 1 for slot in range(3)):
            raise node.malformed("its start, limit and step must each be one number")
        if any(node.input(slot).data is None for slot in range(3)):
            raise node.unsupported("its start, limit and step must be constant")
        start, limit, delta = (np.reshape(np.asarray(node.input(slot).data), ()) for slot in range(3))
        if (
            not np.isfinite([start, limit, delta]).all()
            or delta == 0
            or (start != limit and (start < limit) != (delta > 0))
        ):
            raise node.malformed(f"steps of {delta} never lead from {start} to {limit}")
        if start.dtype.kind == "f":
            with np.errstate(over="ignore"):  # in the tensor's own precision, which decides the count
                count = math.ceil(min(float((limit - start) / delta), _LONGEST_RANGE + 1))
        else:
            count = ceil_div(abs(int(limit) - int(start)), abs(int(delta)))
        if count > _LONGEST_RANGE:
            raise node.unsupported(f"it makes more than {_LONGEST_RANGE:,} cells")
        return start, delta, count

    def shapes(self, node: Node) -> list[Shape]:
        return [(self._progression(node)[2],)]

    def value(self, node: Node) -> np.ndarray:
        start, delta, count = self._progression(node)
        terms = np.full(count, delta)
        terms[:1] = start
        return np.cumsum(terms, dtype=terms.dtype)  # LiteRT adds the delta again and again, with that rounding
