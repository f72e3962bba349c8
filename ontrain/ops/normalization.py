"""Normalizations, spelled with reductions and elementwise arithmetic."""

import math
from collections.abc import Sequence

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.facts import BYTES, Fused, RangeRule, Scales, Types, Weights
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, reshaped
from ontrain.ops.registry import integer_forms, register

X, GAMMA, BETA = range(3)
_SMALLEST_LENGTH = 1e-6


def _reduced(add: Add, kind: str, x: int, axes: Sequence[int]) -> int:
    return add(kind, x, np.array(axes, np.int32), keep_dims=True)


@register("L2_NORMALIZATION")
class L2Normalization(Op):
    types = Types(BYTES | {"float32"})
    scales = Scales(RangeRule.FIXED_RESULT, results={"int8": (2**-7, 0), "uint8": (2**-7, 128)})
    activation = Fused.REFUSED
    options_table = "L2NormOptions"
    limits = "Along the last axis. A length counts as at least 0.000001, as in LiteRT"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(X)
        if not node.shape(X):
            raise node.malformed("its input is a scalar")
        return [node.shape(X)]

    def keeps_samples_apart(self, node: Node) -> bool:
        return len(node.shape(X)) > 1

    def expand(self, node: Node, add: Add) -> list[int] | None:
        x = node.operator.inputs[X]
        squares = add("MAXIMUM", _reduced(add, "SUM", add("SQUARE", x), [-1]), np.array(_SMALLEST_LENGTH**2, "f4"))
        return [add("MUL", x, add("RSQRT", squares))]


class _ScaledNorm(Op):
    """x / sqrt(mean(x^2) + epsilon) * gamma + beta, with a gamma and a beta for each channel or one for all."""

    centers: bool

    def axes(self, node: Node) -> tuple[int, Sequence[int]]:
        """The axis of the channels, and those that a mean runs over."""
        raise NotImplementedError

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(X, GAMMA, BETA)
        channels = node.shape(X)[self.axes(node)[0]]
        for slot in node.slots[1:]:
            if (size := node.input(slot).size) not in (1, channels):
                raise node.malformed(f"its input {slot} has {size} cells, but there are {channels} channels")
        if not 0 <= (epsilon := node.option("epsilon")) < math.inf:
            raise node.malformed(f"its epsilon is {epsilon}")
        return [node.shape(X)]

    def keeps_samples_apart(self, node: Node) -> bool:
        return len(node.shape(X)) > 1 and not any(node.is_computed(slot) for slot in node.slots[1:])

    def expand(self, node: Node, add: Add) -> list[int] | None:
        (channel_axis, axes), x = self.axes(node), node.operator.inputs[X]
        by_channel = (-1, *[1] * (len(node.shape(X)) - 1 - channel_axis))
        if self.centers:
            x = add("SUB", x, _reduced(add, "MEAN", x, axes))
        variance = add("ADD", _reduced(add, "MEAN", add("SQUARE", x), axes), np.array(node.option("epsilon"), "f4"))
        y = add("MUL", x, add("RSQRT", variance))
        for slot in node.slots[1:]:
            y = add("MUL" if slot == GAMMA else "ADD", y, reshaped(add, node.operator.inputs[slot], by_channel))
        return [y]


@register("INSTANCE_NORM")
class InstanceNorm(_ScaledNorm):
    operands = (3, 3)
    weights = Weights({GAMMA: "gamma", BETA: "beta"})
    centers = True
    limits = "Circle only. Over [images, height, width, channels], or [images, channels, length]"

    def axes(self, node: Node) -> tuple[int, Sequence[int]]:
        if (rank := len(node.shape(X))) not in (3, 4):
            raise node.malformed(f"its input has shape {list(node.shape(X))}, but must have 3 or 4 dimensions")
        return (3, (1, 2)) if rank == 4 else (1, (2,))


@register("RMS_NORM")
class RmsNorm(_ScaledNorm):
    operands = (2, 3)
    weights = Weights({GAMMA: "gamma"})
    centers = False
    limits = "Circle only. Along the last axis; the beta of early files is applied, and does not train"

    def axes(self, node: Node) -> tuple[int, Sequence[int]]:
        if not (rank := len(node.shape(X))):
            raise node.malformed("its input is a scalar")
        return rank - 1, (rank - 1,)


integer_forms("L2_NORMALIZATION", (2, "1.14.0"), result_span=(-1, 1))
