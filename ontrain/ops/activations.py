"""Activations that stand as operators of their own."""

import numpy as np

from ontrain.ops.common.elementwise import Elementwise
from ontrain.ops.facts import BYTES, CODES, FLOATS, RangeRule, Result, Scales, Trait, Types, Versions, Weights
from ontrain.ops.facts.activations import CLAMPS
from ontrain.ops.node import Node
from ontrain.ops.op import Add, known
from ontrain.ops.registry import integer_forms, register


@register("CLAMP")
class Clamp(Elementwise):
    """A standalone activation is a copy with a fused one, so both take their gradient through the same gate."""

    internal = True
    fuses_clamp = False  # it has one already

    def row(self, node: Node) -> str:
        return "COPY"


@register("RELU")
@register("RELU6", clamp=CLAMPS["RELU6"])
@register("RELU_N1_TO_1", clamp=CLAMPS["RELU_N1_TO_1"], types=Types(FLOATS | BYTES, only_as_codes=CODES))
@register(
    "RELU_0_TO_1",
    clamp=CLAMPS["RELU_0_TO_1"],
    types=Types(BYTES | {"float32"}, only_as_codes=CODES),
    versions=Versions("2.10.0"),
)
class Relu(Clamp):
    types = Types(FLOATS | CODES, only_as_codes=CODES)
    internal = False
    clamp: tuple[float, float] = CLAMPS["RELU"]
    traits = Trait.CLAMPS | Trait.KEEPS_PROBABILITIES
    limits = "The gradient passes where the output is strictly inside the range"

    def fold(self, node: Node) -> list[np.ndarray] | None:
        return (values := known(node)) and [np.clip(values[0], *self.clamp)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        return [add("CLAMP", *node.operator.inputs, dtype=node.output().dtype, clamp=self.clamp)]


@register("LEAKY_RELU")
class LeakyRelu(Elementwise):
    types = Types(CODES | {"float32"}, only_as_codes=CODES)


@register("PRELU")
class Prelu(Elementwise):
    types = Types(FLOATS | CODES, Result.INHERITED, only_as_codes=CODES)
    weights = Weights({1: "alpha"})


@register("ELU")
class Elu(Elementwise):
    types = Types(FLOATS | {"int8"}, only_as_codes=CODES)


@register("GELU")
class Gelu(Elementwise):
    types = Types(FLOATS | CODES, only_as_codes=CODES)

    def row(self, node: Node) -> str:
        return "TANH_GELU" if node.option("approximate") else "GELU"


@register("HARD_SWISH")
class HardSwish(Elementwise):
    types = Types(FLOATS | BYTES, only_as_codes=CODES)


@register("LOGISTIC")
class Logistic(Elementwise):
    types = Types(FLOATS | CODES, only_as_codes=CODES)
    scales = Scales(RangeRule.FIXED_RESULT, results=dict.fromkeys(BYTES, (2**-8, None)), symmetric_int16=True)
    traits = Trait.SQUASHES_SCORES | Trait.GIVES_PROBABILITIES | Trait.SATURATES


@register("TANH")
class Tanh(Elementwise):
    types = Types(FLOATS | CODES, only_as_codes=CODES)
    scales = Scales(RangeRule.FIXED_RESULT, symmetric_int16=True)
    traits = Trait.SATURATES


integer_forms("RELU", (2, "2.1.0"), (3, "2.5.0"))
integer_forms("RELU6", (2, "1.14.0"), (3, "2.5.0"))
integer_forms("RELU_N1_TO_1 ELU PRELU HARD_SWISH", (1, "1.15.0"))
integer_forms("RELU_0_TO_1", (1, "2.10.0"))
integer_forms("LEAKY_RELU", (1, "1.13.1"), (2, "2.3.0"))
integer_forms("GELU", (2, "2.9.0"))
integer_forms("LOGISTIC", (2, "1.14.0"), (3, "2.3.0"), result_span=(0, 1))
integer_forms("TANH", (2, "1.14.0"), (3, "2.3.0"), result_span=(-1, 1))
