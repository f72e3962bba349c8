"""ARG_MAX and ARG_MIN, spelled with reductions."""

from collections.abc import Collection

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.step.transfer import LARGEST_WHOLE
from ontrain.ops.facts import BYTES, INDICES, Result, Trait, Types
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, known
from ontrain.ops.registry import integer_forms, register


def _axis(node: Node) -> int:
    return node.axis(node.integer(1), len(node.shape(0)))


@register("ARG_MAX", "ARG_MIN")
class ArgExtreme(Op):
    operands = (2, 2)
    types = Types(BYTES | {"float32", "bool", "int32"}, Result.INDEX, indices=INDICES)
    traits = Trait.JUMPS
    limits = "No gradient. A tie goes to the first cell"

    def shapes(self, node: Node) -> list[Shape]:
        axis, shape = _axis(node), node.shape(0)
        if node.output().dtype not in ("int32", "int64"):
            raise node.malformed(f"its output is {node.output().dtype}, but must be int32 or int64")
        if not 0 < shape[axis] <= LARGEST_WHOLE:
            raise node.unsupported(f"its axis has {shape[axis]:,} cells, but must have 1 to {LARGEST_WHOLE:,}")
        return [shape[:axis] + shape[axis + 1 :]]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        find = np.argmax if node.kind == "ARG_MAX" else np.argmin
        return (values := known(node)) and [np.asarray(find(values[0], _axis(node)))]

    def differentiable(self, node: Node) -> Collection[int]:
        return ()

    def keeps_samples_apart(self, node: Node) -> bool:
        return _axis(node) > 0

    def expand(self, node: Node, add: Add) -> list[int] | None:
        x, axis, shape, whole = node.operator.inputs[0], _axis(node), node.shape(0), node.output().dtype
        axes = np.array([axis], np.int32)
        best = add(node.kind.replace("ARG", "REDUCE"), x, axes, dtype=node.input(0).dtype, keep_dims=True)
        numbers = np.arange(shape[axis], dtype=whole).reshape(-1, *[1] * (len(shape) - 1 - axis))
        last = np.array(shape[axis] - 1, whole)
        winners = add("SELECT_V2", add("EQUAL", x, best, dtype="bool"), numbers, last, dtype=whole)
        return [add("REDUCE_MIN", winners, axes, dtype=whole)]


integer_forms("ARG_MAX ARG_MIN", (2, "1.14.0"))
