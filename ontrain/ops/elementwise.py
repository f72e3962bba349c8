"""The elementwise operators, one for each row of `kernels.formulas`, and those that are spelled with them."""

import functools
import math
from collections.abc import Collection

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels import formulas
from ontrain.kernels.calls.loops import compute
from ontrain.kernels.calls.views import Range
from ontrain.ops import integers
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.registry import Add, Op, known, register

CLAMPS: dict[str, Range] = {
    "RELU": (0.0, math.inf),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU6": (0.0, 6.0),
    "RELU_0_TO_1": (0.0, 1.0),
}
FUSED_ACTIVATIONS = (None, "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")  # by the schema's numbers
COMPARISONS = ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")
_VARIANTS = ("COPY", "SCALE", "FILL", "TANH_GELU", "TRUNCATE", "TRUNCATED_DIV", "NOT_ZERO")  # no operator's name


@register(*(kind for kind in formulas.RULES if kind not in (*_VARIANTS, "ROUND_TO_GRID")))
class Elementwise(Op):
    operands = (1, 3)
    fuses_clamp = True

    def row(self, node: Node) -> str:
        if node.kind == "GELU" and node.option("approximate"):
            return "TANH_GELU"
        return "TRUNCATED_DIV" if node.kind == "DIV" and node.output().dtype != "float32" else node.kind

    def check_types(self, node: Node) -> None:
        if node.kind == "SELECT_V2" and node.input(0).dtype != "bool":
            raise node.malformed(f"its condition is {node.input(0).dtype}, not bool")
        node.same_type(*node.slots[node.kind == "SELECT_V2" :], result=node.kind not in COMPARISONS)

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
        for tensor in map(node.input, node.slots):
            computed = tensor.data is None and tensor.weight is None
            if len(tensor.shape) != rank if computed else len(tensor.shape) == rank and tensor.shape[:1] != (1,):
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


@register("ROUND_TO_GRID")
class RoundToGrid(Elementwise):
    internal = True


@register("CLAMP")
class Clamp(Elementwise):
    """A standalone activation is a copy with a fused one, so both take their gradient through the same gate."""

    internal = True

    def row(self, node: Node) -> str:
        return "COPY"


@register(*CLAMPS)
class Activation(Clamp):
    internal = False
    limits = "The gradient passes where the output is strictly inside the range"

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return (values := known(node)) and [np.clip(values[0], *CLAMPS[node.kind])]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        return [add("CLAMP", *node.operator.inputs, dtype=node.output().dtype, clamp=CLAMPS[node.kind])]


@register("CAST")
class Cast(Elementwise):
    limits = "A narrower integer keeps the low bits. No gradient passes through an integer"

    def row(self, node: Node) -> str:
        dtype = node.output().dtype
        return "NOT_ZERO" if dtype == "bool" else "COPY" if dtype.startswith("float") else "TRUNCATE"

    def check_types(self, node: Node) -> None:
        """Any type may become any other."""


@register("SELECT")
class Select(Op):
    operands = (3, 3)

    def _condition(self, node: Node) -> Shape:
        """A vector chooses along the first axis."""
        condition, rank = node.shape(0), len(node.shape(1))
        return condition + (1,) * (rank - 1) if len(condition) == 1 else condition

    def shapes(self, node: Node) -> list[Shape]:
        if node.input(0).dtype != "bool":
            raise node.malformed(f"its condition is {node.input(0).dtype}, not bool")
        node.same_type(1, 2)
        return [node.broadcast(self._condition(node), node.shape(1), node.shape(2))]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return (values := known(node)) and [np.where(values[0].reshape(self._condition(node)), *values[1:])]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        condition, *choices = node.operator.inputs
        condition = add("RESHAPE", condition, np.array(self._condition(node), np.int32), dtype="bool")
        return [add("SELECT_V2", condition, *choices, dtype=node.output().dtype)]


@register("ADD_N")
class AddN(Op):
    operands = (1, 4096)

    def shapes(self, node: Node) -> list[Shape]:
        if len(shapes := set(map(node.shape, range(len(node.operator.inputs))))) > 1:
            raise node.malformed(f"its inputs must have one shape, but have {sorted(map(list, shapes))}")
        node.same_type(*node.slots)
        return [node.shape(0)]

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return (values := known(node)) and [np.sum(values, axis=0)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        return [functools.reduce(lambda a, b: add("ADD", a, b, dtype=node.output().dtype), node.operator.inputs)]
