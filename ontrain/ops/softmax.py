"""SOFTMAX and LOG_SOFTMAX along the last axis."""

import math
from typing import Any

from ontrain.graph import Shape
from ontrain.kernels.calls.elementwise import copy
from ontrain.kernels.softmax import Softmax, SoftmaxGradient, softmax, softmax_gradient
from ontrain.ops.facts import BYTES, CODES, FLOATS, RangeRule, Scales, Trait, Types, Versions
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import integer_forms, register


def _settings(node: Node) -> dict[str, Any]:
    *leading, columns = node.shape(0)
    logarithm = node.kind == "LOG_SOFTMAX"
    beta = _beta(node)
    return {"rows": math.prod(leading), "columns": columns, "beta": beta, "logarithm": logarithm}


def _beta(node: Node) -> float:
    """A runtime reads a softmax with no options as having a beta of 0."""
    return 1.0 if node.kind == "LOG_SOFTMAX" else node.option("beta", 0.0)


@register(
    "SOFTMAX",
    types=Types(FLOATS | CODES, other_results=dict.fromkeys(BYTES, frozenset({"int16"}))),
    scales=Scales(RangeRule.FIXED_RESULT, results={"int8": (2**-8, -128)}, symmetric_int16=True),
    versions=Versions("1.5.0 1.14.0 2.3.0", {"int8": 2, "int16": 3}),
    traits=Trait.SQUASHES_SCORES | Trait.GIVES_PROBABILITIES | Trait.SATURATES,
)
@register(
    "LOG_SOFTMAX",
    types=Types(BYTES | {"float32"}),
    scales=Scales(RangeRule.FIXED_RESULT, results={"int8": (2**-4, 127), "uint8": (2**-4, 255)}),
    traits=Trait.SQUASHES_SCORES,
)
class SoftmaxOp(Op):
    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0)
        if not node.shape(0):
            raise node.malformed("its input is a scalar")
        if not math.isfinite(beta := _beta(node)):
            raise node.malformed(f"its beta is {beta}")
        return [node.shape(0)]

    def keeps_samples_apart(self, node: Node) -> bool:
        return len(node.shape(0)) > 1

    def forward(self, layer: Layer) -> None:
        x = layer.input(0)
        arguments = Softmax(x=x, y=layer.output(), **_settings(layer.node))
        layer.call(softmax, arguments, layer.parts(2 * x.size * layer.samples), flops=4 * x.size)

    def backward(self, layer: Layer) -> None:
        y, target = layer.output(), layer.gradient(0)
        direct = target.addend is None and target.gate is None
        dx = target.view if direct else layer.scratch(y.shape, per_sample=bool(y.sample_stride))
        arguments = SoftmaxGradient(y=y, dy=layer.output_gradient(), dx=dx, **_settings(layer.node))
        layer.call(softmax_gradient, arguments, layer.parts(y.size * layer.samples), flops=4 * y.size)
        if not direct:
            copy(layer, dx, target)


integer_forms("SOFTMAX", (2, "1.14.0"), (3, "2.3.0"), result_span=(0, 1))
integer_forms("LOG_SOFTMAX", (2, "1.14.0"), result_span=(-255 / 16, 1 / 16))
