"""What LiteRT's kernels demand of scales and options, and where they go their own way whatever a .tflite says."""

from dataclasses import replace

import numpy as np

from ontrain.errors import ModelError
from ontrain.graph import ABSENT, Graph, Operator, Quantization, Tensor
from ontrain.graph.quantization import BIAS_TYPES, is_quantized

FUSED_TANH, FUSED_SIGN_BIT = 4, 5
_FUSED = "fused_activation_function"
_SLOTS = {**dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 1, 2)), "TRANSPOSE_CONV": (2, 1, 3)}
_ONLY_CLAMP = frozenset({*_SLOTS, "ADD", "SUB", "MUL", "DIV", "MAX_POOL_2D", "AVERAGE_POOL_2D"}) - {"FULLY_CONNECTED"}
_SYMMETRIC_INT16 = frozenset({*_SLOTS, "ADD", "SUB", "MUL", "MEAN", "SOFTMAX", "LOGISTIC", "TANH"})
_BIAS_TYPE_CODES = {2: "int32", 4: "int64"}
# The scale and zero point that a result must have; None for any.
_FIXED_RESULTS: dict[tuple[str, str], tuple[float, int | None]] = {
    ("SOFTMAX", "int8"): (2**-8, -128),
    ("LOGISTIC", "int8"): (2**-8, None),
    ("LOGISTIC", "uint8"): (2**-8, None),
    ("LOG_SOFTMAX", "int8"): (2**-4, 127),
    ("LOG_SOFTMAX", "uint8"): (2**-4, 255),
    ("L2_NORMALIZATION", "int8"): (2**-7, 0),
    ("L2_NORMALIZATION", "uint8"): (2**-7, 128),
}


def as_litert_runs(graph: Graph) -> Graph:
    """Without the fused activations that it ignores, and with the scales that it gives to biases."""
    tensors, operators = list(graph.tensors), list(graph.operators)
    for position, operator in enumerate(operators):
        if operator.kind in _ONLY_CLAMP and operator.options.get(_FUSED) in (FUSED_TANH, FUSED_SIGN_BIT):
            operators[position] = replace(operator, options={**operator.options, _FUSED: 0})
        if (scale := _bias_scale(graph, operator)) is None or _refuses_bias_scale(graph, operator, scale):
            continue
        bias = tensors[number := operator.inputs[_SLOTS[operator.kind][2]]]
        old = bias.quantization
        agrees = old and len(old.scale) in (1, len(scale)) and np.allclose(old.scale, scale, 1e-4, 0)
        if not agrees and len(graph.consumers[number]) == 1 and (len(scale) == 1 or bias.shape == scale.shape):
            tensors[number] = replace(bias, quantization=Quantization(scale, np.zeros(len(scale), np.int64)))
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


def check_rules(graph: Graph) -> None:
    for operator in graph.operators:
        if cause := _bad_activation(graph, operator) or _bad_range(graph, operator) or _bad_layer(graph, operator):
            raise ModelError(f"{operator}: {cause}, which LiteRT refuses")


def _operands(graph: Graph, operator: Operator) -> list[Tensor | None]:
    """A layer's input, kernel and bias."""
    numbers = (operator.inputs[slot] if slot < len(operator.inputs) else ABSENT for slot in _SLOTS[operator.kind])
    return [None if number == ABSENT else graph.tensors[number] for number in numbers]


def _bias_scale(graph: Graph, operator: Operator) -> np.ndarray | None:
    """The scale at which a quantized layer adds its bias, if it has one."""
    source, kernel, bias = _operands(graph, operator) if operator.kind in _SLOTS else (None, None, None)
    if not (source and kernel and bias and source.quantization and kernel.quantization and bias.dtype in BIAS_TYPES):
        return None
    scale = kernel.quantization.scale.astype(np.float64) * float(source.quantization.scale[0])
    return scale.astype(np.float32) if is_quantized(source) and scale.max() < np.finfo(np.float32).max else None


def _refuses_bias_scale(graph: Graph, operator: Operator, scale: np.ndarray) -> bool:
    """Only the kernels with one scale compare the bias's with theirs."""
    source, _, bias = _operands(graph, operator)
    result = graph.tensors[operator.outputs[0]].quantization if operator.outputs else None
    compares = source and len(scale) == 1 and (source.dtype == "uint8" or operator.kind == "FULLY_CONNECTED")
    if not (compares and bias and result):
        return False
    stated = float(bias.quantization.scale[0]) if bias.quantization else 0.0
    return abs(stated - float(scale[0])) > 0.02 * float(result.scale[0])


def _bad_activation(graph: Graph, operator: Operator) -> str | None:
    fused = operator.options.get(_FUSED, 0)
    if fused and operator.kind in ("CONCATENATION", "L2_NORMALIZATION"):
        return "it has a fused activation"
    if operator.kind == "FULLY_CONNECTED" and fused in (FUSED_TANH, FUSED_SIGN_BIT):
        source, kernel, _ = _operands(graph, operator)
        if not (source and kernel and source.dtype == "float32" and is_quantized(kernel)):
            return "its fused activation is not a clamp"
    if operator.kind == "MIRROR_PAD" and not operator.options:
        return "it has no options"
    return None


def _bad_range(graph: Graph, operator: Operator) -> str | None:
    for number in (*operator.inputs, *operator.outputs) if operator.kind in _SYMMETRIC_INT16 else ():
        tensor = graph.tensors[number]
        if (
            number != ABSENT
            and tensor.dtype == "int16"
            and tensor.quantization
            and tensor.quantization.zero_point.any()
        ):
            return f"its int16 tensor {tensor.name!r} has a zero point other than 0"
    for result in (graph.tensors[number] for number in operator.outputs):
        if (fixed := _FIXED_RESULTS.get((operator.kind, result.dtype))) and (found := result.quantization):
            scale, zero_point = float(found.scale[0]), int(found.zero_point[0])
            if abs(scale - fixed[0]) > 1e-3 * fixed[0] or fixed[1] not in (None, zero_point):
                return f"its {result.dtype} output has the scale {scale:g} and the zero point {zero_point}"
    return None


def _bad_layer(graph: Graph, operator: Operator) -> str | None:
    source, kernel, bias = _operands(graph, operator) if operator.kind in _SLOTS else (None, None, None)
    if not (source and kernel and kernel.quantization and is_quantized(source)):
        return None
    if operator.kind == "CONV_2D" and source.dtype != "uint8" and kernel.quantization.zero_point.any():
        return f"its {kernel.dtype} kernel has a zero point other than 0"
    if bias and bias.quantization and bias.quantization.zero_point.any():
        return "its bias has a zero point other than 0"
    named = operator.options.get("quantized_bias_type")
    if bias and named and source.dtype == "int16" and _BIAS_TYPE_CODES.get(named) != bias.dtype:
        return f"its bias is {bias.dtype} and its quantized_bias_type is not"
    if (scale := _bias_scale(graph, operator)) is not None and _refuses_bias_scale(graph, operator, scale):
        return "its bias does not have the scale of its input times that of its kernel"
    return None
