"""RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR over x[images, height, width, channels], one axis after the other."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls.views import Destination, View
from ontrain.kernels.resampling import Resample, resample
from ontrain.ops.facts import ALL_TYPES, CODES, RangeRule, Result, Scales, Trait, Types
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op
from ontrain.ops.registry import integer_forms, register

_LONGEST_SIDE = 2**20


class _Matrix(NamedTuple):
    """Cell targets[n] of the result takes weights[n] of cell sources[n]."""

    targets: np.ndarray
    sources: np.ndarray
    weights: np.ndarray

    def transposed(self) -> "_Matrix":
        return _Matrix(self.sources, self.targets, self.weights)


def _matrix(node: Node, axis: int) -> _Matrix:
    """Positions are worked out in float32, as in LiteRT, since rounding decides which neighbour is the nearest."""
    old, new, corners = node.shape(0)[axis], node.output().shape[axis], bool(node.option("align_corners"))
    scale = np.float32(old - 1) / np.float32(new - 1) if corners and new > 1 else np.float32(old) / np.float32(new)
    half, targets = np.float32(0.5 * node.option("half_pixel_centers")), np.arange(new)
    positions = (targets.astype(np.float32) + half) * scale
    if node.kind == "RESIZE_NEAREST_NEIGHBOR":
        nearest = np.floor(positions.astype(np.float64) + 0.5 * corners).astype(np.int64)
        return _Matrix(targets, np.minimum(nearest, old - 1), np.ones(new, np.float32))
    positions = np.clip(positions - half, 0, old - 1)
    below = positions.astype(np.int64)
    share = (positions - below).astype(np.float32)
    both = _Matrix(np.tile(targets, 2), np.concatenate([below, below + 1]), np.concatenate([1 - share, share]))
    return _Matrix(*(column[both.weights > 0] for column in both))


def _apply(layer: Layer, matrix: _Matrix, axis: int, x: View, target: Destination) -> None:
    y, order = target.view, np.lexsort((matrix.sources, matrix.targets))
    blocks, width = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    arguments = Resample(
        x=x,
        y=y,
        starts=layer.constant(np.searchsorted(matrix.targets[order], np.arange(y.shape[axis] + 1)).astype(np.int64)),
        sources=layer.constant(matrix.sources[order].astype(np.int64)),
        weights=layer.constant(matrix.weights[order]),
        blocks=blocks,
        x_rows=x.shape[axis],
        y_rows=y.shape[axis],
        width=width,
        then=target.epilogue(),
    )
    cost = blocks * len(order) * width
    layer.call(resample, arguments, layer.parts(cost * layer.samples / 4), flops=2 * cost)


def _resize(layer: Layer, matrices: dict[int, _Matrix], x: View, target: Destination) -> None:
    """The pass along the width has only the channels to fill its vectors, so it gets the image with fewer rows."""
    axes = [axis for axis in ((2, 1) if x.shape[1] < target.view.shape[1] else (1, 2)) if axis in matrices]
    if len(axes) == 2:
        shape = [target.view.shape[axis] if axis == axes[0] else size for axis, size in enumerate(x.shape)]
        between = layer.scratch(shape, per_sample=bool(x.sample_stride))
        _apply(layer, matrices[axes[0]], axes[0], x, Destination(between))
        x = between
    _apply(layer, matrices[axes[-1]], axes[-1], x, target)


def _matrices(node: Node) -> dict[int, _Matrix]:
    """For the axes on which anything changes."""
    found = {axis: _matrix(node, axis) for axis in (1, 2)}
    return {
        axis: matrix
        for axis, matrix in found.items()
        if node.shape(0)[axis] != node.output().shape[axis] or (matrix.sources != matrix.targets).any()
    }


@register("RESIZE_BILINEAR", types=Types(CODES | {"float32"}, Result.INHERITED, indices={"int32"}))
@register(
    "RESIZE_NEAREST_NEIGHBOR",
    types=Types(ALL_TYPES - {"float64", "int4", "int64"}, Result.INHERITED, indices={"int32"}),
)
class Resize(Op):
    operands = (2, 2)
    scales = Scales(RangeRule.SHARED)
    traits = Trait.RESAMPLES | Trait.KEEPS_PROBABILITIES | Trait.CARRIES_PIXELS
    limits = f"`align_corners`, `half_pixel_centers` or neither. The size must be constant, up to {_LONGEST_SIDE:,}"

    def shapes(self, node: Node) -> list[Shape]:
        (images, *old, channels), new = node.shape(0, rank=4), node.vector(1, 2)
        if min(new) < 1:
            raise node.malformed(f"its size is {new}, but must be positive")
        if node.kind == "RESIZE_BILINEAR":
            node.floats(0)
            if node.option("align_corners") and node.option("half_pixel_centers"):
                raise node.malformed("it has both align_corners and half_pixel_centers")
        node.same_type(0)
        if max(*old, *new) > _LONGEST_SIDE:
            raise node.unsupported(f"a side is longer than {_LONGEST_SIDE:,} cells")
        return [(images, *new, channels)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        return None if _matrices(node) else [node.operator.inputs[0]]

    def differentiable(self, node: Node) -> Collection[int]:
        return (0,)

    def keeps_samples_apart(self, node: Node) -> bool:
        return True

    def forward(self, layer: Layer) -> None:
        _resize(layer, _matrices(layer.node), layer.input(0), Destination(layer.output()))

    def backward(self, layer: Layer) -> None:
        matrices = {axis: matrix.transposed() for axis, matrix in _matrices(layer.node).items()}
        _resize(layer, matrices, layer.output_gradient(), layer.gradient(0))


integer_forms("RESIZE_BILINEAR", (2, "1.14.0"), (4, "2.5.0"))
integer_forms("RESIZE_NEAREST_NEIGHBOR", (2, "1.14.0"), (4, "2.4.0"))
