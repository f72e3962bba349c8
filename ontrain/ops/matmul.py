"""BATCH_MATMUL: y[..., rows, columns] = a[..., rows, depth] @ b[..., depth, columns], with broadcasting."""

import math

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls.views import View
from ontrain.ops.common.products import Choose, ProductLayer, flipped, matmul
from ontrain.ops.facts import Types, Weights
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.registry import integer_forms, register

_HIGHEST_RANK = 6
_ADJOINTS = ("adjoint_lhs", "adjoint_rhs")


def _as_operand(node: Node, slot: int, view: View) -> View:
    return flipped(view) if node.option(_ADJOINTS[slot]) else view


def _has_depth_last(node: Node, slot: int) -> bool:
    return bool(node.option(_ADJOINTS[slot])) == bool(slot)


@register("BATCH_MATMUL")
class BatchMatMul(ProductLayer):
    operands = (2, 2)
    types = Types(
        kernel_types={
            "float32": {"float32", "int8"},
            "float16": {"float16"},
            "int8": {"int8"},
            "int16": {"int8", "int16"},
        },
        other_results={"int8": {"int32"}},
    )
    weights = Weights({0: "kernel", 1: "kernel"})
    fuses_clamp = can_be_front_end = True
    limits = f"Adjoints and broadcasting, in 2 to {_HIGHEST_RANK} dimensions. Either operand may be a weight"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0, 1)
        a, b = node.shape(0), node.shape(1)
        if min(len(a), len(b)) < 2:
            raise node.malformed(f"its inputs have shapes {list(a)} and {list(b)}, but must be matrices")
        if max(len(a), len(b)) > _HIGHEST_RANK:
            raise node.unsupported(f"it has more than {_HIGHEST_RANK} dimensions")
        (rows, depth), (other_depth, columns) = (
            node.shape(slot)[-2:][:: -1 if node.option(name) else 1] for slot, name in enumerate(_ADJOINTS)
        )
        if depth != other_depth:
            raise node.malformed(f"it cannot multiply matrices of {[rows, depth]} and {[other_depth, columns]}")
        return [(*node.broadcast(a[:-2], b[:-2]), rows, columns)]

    def keeps_samples_apart(self, node: Node) -> bool:
        rank = len(node.output().shape)
        if rank == 2:
            return not (node.is_computed(1) or node.option("adjoint_lhs"))
        for slot in (0, 1):
            shape = node.shape(slot)
            if len(shape) != rank if node.is_computed(slot) else len(shape) == rank and shape[0] != 1:
                return False
        return True

    def forward(self, layer: Layer) -> None:
        a, b = (_as_operand(layer.node, slot, layer.input(slot)) for slot in (0, 1))
        matmul(layer, a, b, layer.result())

    def backward(self, layer: Layer) -> None:
        node, dy = layer.node, layer.output_gradient()
        for slot in filter(layer.wants, (0, 1)):
            other, target = flipped(_as_operand(node, 1 - slot, layer.input(1 - slot))), layer.gradient(slot)
            factors = (other, dy) if slot else (dy, other)
            matmul(layer, *factors, target.at(_as_operand(node, slot, target.view)))

    def output_channels(self, node: Node, slot: int, kernel: Shape) -> int:
        return math.prod(kernel) // kernel[-1 if _has_depth_last(node, slot) else -2]

    def filters(self, node: Node, slot: int, kernel: np.ndarray) -> np.ndarray:
        return super().filters(node, slot, kernel if _has_depth_last(node, slot) else kernel.swapaxes(-1, -2))

    def classes(self, node: Node, kernel: Shape, is_squashed: bool) -> int | None:
        if len(kernel) != self.kernel_rank or node.option("adjoint_lhs"):
            return None
        return kernel[0 if _has_depth_last(node, 1) else 1]

    def by_class(self, node: Node, kernel: np.ndarray) -> np.ndarray:
        return kernel if _has_depth_last(node, 1) else kernel.T

    def factors(self, node: Node, kernel: np.ndarray) -> np.ndarray | None:
        is_one_matrix = math.prod(kernel.shape[:-2]) <= 1
        return self.by_class(node, kernel.reshape(kernel.shape[-2:]))[None] if is_one_matrix else None

    def rows(self, node: Node, x: np.ndarray, factors: Shape, choose: Choose) -> np.ndarray:
        return super().rows(node, x if _has_depth_last(node, 0) else x.swapaxes(-1, -2), factors, choose)


integer_forms("BATCH_MATMUL", (2, "2.3.0"), (3, "2.4.0"))
