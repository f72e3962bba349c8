"""What the elementwise operators share: each is a row of `kernels.formulas`, with its value and its gradients."""

from collections.abc import Collection

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels import formulas
from ontrain.kernels.calls.elementwise import compute
from ontrain.ops.common import integers
from ontrain.ops.facts import Result
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, known


class Elementwise(Op):
    operands = (1, 3)
    fuses_clamp = True

    def row(self, node: Node) -> str:
        return node.kind

    def check_types(self, node: Node) -> None:
        node.same_type(*node.slots, result=self.types.result is not Result.BOOL)

    def shapes(self, node: Node) -> list[Shape]:
        count = len(formulas.operands_of(self.row(node)))
        if len(node.operator.inputs) != count:
            raise node.malformed(f"it has {len(node.operator.inputs)} inputs, but takes {count}")
        shape = node.broadcast(*map(node.shape, range(count)))
        self.check_types(node)
        integers.check_constants(node)
        return [shape]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        if (values := known(node)) is None:
            return None
        if self.row(node) in integers.EXACT and integers.is_integer(values[-1].dtype.name):
            return [integers.EXACT[self.row(node)](*values)]
        result = formulas.evaluate(self.row(node), [value.astype(np.float64) for value in values], node.option("alpha"))
        return [result]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        result = integers.spelled(node, add) if integers.is_integer(node.output().dtype) else None
        return None if result is None else [result]

    def differentiable(self, node: Node) -> Collection[int]:
        return [slot for slot, rule in enumerate(formulas.RULES[self.row(node)][1:]) if rule]

    def keeps_samples_apart(self, node: Node) -> bool:
        rank = len(node.output().shape)
        for slot in node.slots:
            shape = node.shape(slot)
            if len(shape) != rank if node.is_computed(slot) else len(shape) == rank and shape[:1] != (1,):
                return False
        return True

    def forward(self, layer: Layer) -> None:
        node = layer.node
        compute(layer, self.row(node), [layer.input(slot) for slot in node.slots], layer.result(), node.option("alpha"))

    def backward(self, layer: Layer) -> None:
        node, dy = layer.node, layer.output_gradient()
        for slot in filter(layer.wants, node.slots):
            name, x = f"{self.row(node)}:{slot}", layer.input(slot)
            if formulas.passes_unchanged(name) and (x.size, x.sample_stride) == (dy.size, dy.sample_stride):
                layer.pass_gradient(slot)
                continue
            views = {"dy": dy, "y": layer.output(), **dict(zip("abc", map(layer.input, node.slots), strict=False))}
            operands = [views[operand] for operand in formulas.operands_of(name)]
            formula = "COPY" if formulas.passes_unchanged(name) else name
            compute(layer, formula, operands, layer.gradient(slot), node.option("alpha"))
