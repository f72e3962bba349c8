"""What is known of operators that cannot run. A class that runs one takes the place of its entry here."""

from collections.abc import Mapping

from ontrain.graph import Operator
from ontrain.ops.facts import Fused, RangeRule, Scales
from ontrain.ops.registry import Unsupported, register


def _compiled_for(target: str) -> str:
    return f"its layers were compiled for {target}; train the file that they were compiled from"


@register("edgetpu-custom-op", cause=_compiled_for("the Edge TPU"))
@register("ethos-u", cause=_compiled_for("Arm's Ethos-U"))
@register("DISPATCH_OP", cause=_compiled_for("an NPU"))
@register("NeutronGraph", cause=_compiled_for("NXP's Neutron"))
class Compiled(Unsupported):
    """A custom operator into which a compiler has turned a network, weights and all."""


@register("LSTM", "SVDF", scales=Scales(RangeRule.ALL_FIXED))
@register("RNN", "BIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_LSTM")
@register("UNIDIRECTIONAL_SEQUENCE_RNN", options_table="SequenceRNNOptions")
class Recurrent(Unsupported):
    activation = Fused.INNER


@register("WHILE", "IF")
class Opaque(Unsupported):
    scales = Scales(RangeRule.ALL_FIXED)


@register("VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE")
class Variable(Opaque):
    cause = "it keeps state between invocations, so train it over clips, with for_sequences(N) or --length N"


@register("SCATTER_ND", "TOPK_V2")
class Copying(Unsupported):
    scales = Scales(RangeRule.SHARED)


@register("L2_POOL_2D")
class L2Pool2D(Unsupported):
    options_table = "Pool2DOptions"


@register("STABLEHLO_COMPOSITE")
class Composite(Unsupported):
    """Its body runs in its place."""

    cause = "its body cannot be read"

    def roles(self, operator: Operator) -> Mapping[int, str]:
        return {1: "gamma", 2: "beta"} if operator.options.get("name", "").endswith("_norm") else {}


@register("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")
class Random(Unsupported):
    options_table = "RandomOptions"
