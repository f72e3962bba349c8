"""What LiteRT's kernels demand of scales and options, and where they go their own way whatever a .tflite says."""

from dataclasses import replace

import numpy as np

from ontrain.errors import ModelError
from ontrain.graph import ABSENT, Graph, Operator, Tensor
from ontrain.graph.quantization import BIAS_TYPES, bias_scale, is_quantized, symmetric
from ontrain.ops import Node, op_of
from ontrain.ops.facts import Fused
from ontrain.ops.facts.activations import NOT_CLAMPS

_FUSED = "fused_activation_function"
_BIAS_TYPE_CODES = {2: "int32", 4: "int64"}
_BIAS_TOLERANCE = 0.02  # of the result's scale
_SCALE_TOLERANCE = 1e-3


def as_litert_runs(graph: Graph) -> Graph:
    """Without the fused activations that it ignores, and with the scales that it gives to biases."""
    tensors, operators = list(graph.tensors), list(graph.operators)
    for position, operator in enumerate(operators):
        op = op_of(operator.kind)
        if op.activation is Fused.ONLY_CLAMPS and operator.options.get(_FUSED) in NOT_CLAMPS:
            operators[position] = replace(operator, options={**operator.options, _FUSED: 0})
        if (scale := _bias_scale(graph, operator)) is None or _refuses_bias_scale(graph, operator, scale):
            continue
        assert op.weights.bias is not None
        bias = tensors[number := operator.inputs[op.weights.bias]]
        old = bias.quantization
        agrees = old and len(old.scale) in (1, len(scale)) and np.allclose(old.scale, scale, 1e-4, 0)
        if not agrees and len(graph.consumers[number]) == 1 and (len(scale) == 1 or bias.shape == scale.shape):
            tensors[number] = replace(bias, quantization=symmetric(scale))
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


def check_rules(graph: Graph) -> None:
    for operator in graph.operators:
        if cause := _bad_options(graph, operator) or _bad_range(graph, operator) or _bad_layer(graph, operator):
            raise ModelError(f"{operator}: {cause}, which LiteRT refuses")


def _operands(graph: Graph, operator: Operator) -> list[Tensor | None]:
    """The input, kernel and bias of a layer that adds one to its products; for any other operator, three Nones."""
    op, node = op_of(operator.kind), Node(operator, graph.tensors)
    slots = op.weights.input, op.weights.kernel, op.weights.bias
    return [node.optional(slot) if op.adds_bias else None for slot in slots]


def _bias_scale(graph: Graph, operator: Operator) -> np.ndarray | None:
    """The scale at which a quantized layer adds its bias, if it has one."""
    source, kernel, bias = _operands(graph, operator)
    if not (source and kernel and bias and source.quantization and kernel.quantization and bias.dtype in BIAS_TYPES):
        return None
    scale = bias_scale(source.quantization, kernel.quantization)
    return scale.astype(np.float32) if is_quantized(source) and scale.max() < np.finfo(np.float32).max else None


def _refuses_bias_scale(graph: Graph, operator: Operator, scale: np.ndarray) -> bool:
    """Only the kernels with one scale compare the bias's with theirs."""
    source, _, bias = _operands(graph, operator)
    result = graph.tensors[operator.outputs[0]].quantization if operator.outputs else None
    compares = source and len(scale) == 1 and (source.dtype == "uint8" or op_of(operator.kind).scales.checks_bias_scale)
    if not (compares and bias and result):
        return False
    stated = float(bias.quantization.scale[0]) if bias.quantization else 0.0
    return abs(stated - float(scale[0])) > _BIAS_TOLERANCE * float(result.scale[0])


def _bad_options(graph: Graph, operator: Operator) -> str | None:
    op, fused = op_of(operator.kind), operator.options.get(_FUSED, 0)
    if fused and op.activation is Fused.REFUSED:
        return "it has a fused activation"
    if op.activation is Fused.CLAMPS_UNLESS_HYBRID and fused in NOT_CLAMPS:
        source, kernel, _ = _operands(graph, operator)
        if not (source and kernel and source.dtype == "float32" and is_quantized(kernel)):
            return "its fused activation is not a clamp"
    if op.needs_options and not operator.options:
        return "it has no options"
    return None


def _bad_range(graph: Graph, operator: Operator) -> str | None:
    scales = op_of(operator.kind).scales
    for number in (*operator.inputs, *operator.outputs) if scales.symmetric_int16 else ():
        tensor = graph.tensors[number]
        if (
            number != ABSENT
            and tensor.dtype == "int16"
            and tensor.quantization
            and tensor.quantization.zero_point.any()
        ):
            return f"its int16 tensor {tensor.name!r} has a zero point other than 0"
    for result in (graph.tensors[number] for number in operator.outputs):
        if (fixed := scales.results.get(result.dtype)) and (found := result.quantization):
            scale, zero_point = float(found.scale[0]), int(found.zero_point[0])
            if abs(scale - fixed[0]) > _SCALE_TOLERANCE * fixed[0] or fixed[1] not in (None, zero_point):
                return f"its {result.dtype} output has the scale {scale:g} and the zero point {zero_point}"
    return None


def _bad_layer(graph: Graph, operator: Operator) -> str | None:
    source, kernel, bias = _operands(graph, operator)
    if not (source and kernel and kernel.quantization and is_quantized(source)):
        return None
    if (
        op_of(operator.kind).scales.symmetric_kernel
        and source.dtype != "uint8"
        and kernel.quantization.zero_point.any()
    ):
        return f"its {kernel.dtype} kernel has a zero point other than 0"
    if bias and bias.quantization and bias.quantization.zero_point.any():
        return "its bias has a zero point other than 0"
    named = operator.options.get("quantized_bias_type")
    if bias and named and source.dtype == "int16" and _BIAS_TYPE_CODES.get(named) != bias.dtype:
        return f"its bias is {bias.dtype} and its quantized_bias_type is not"
    if (scale := _bias_scale(graph, operator)) is not None and _refuses_bias_scale(graph, operator, scale):
        return "its bias does not have the scale of its input times that of its kernel"
    return None
