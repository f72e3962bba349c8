"""The types that each operator takes, as a file stores them. The lists are those of LiteRT's kernels."""

from collections.abc import Sequence
from dataclasses import replace

from ontrain.errors import ModelError
from ontrain.graph import ABSENT, Graph, Operator, Tensor
from ontrain.graph.quantization import BIAS_TYPES, CODE_RANGES, is_quantized

_FLOATS, _BYTES = "float32 float16", "int8 uint8"
_CODES = f"{_BYTES} int16"
_SIGNED = "int8 int16 int32"
_COMPARISONS = "LESS LESS_EQUAL GREATER GREATER_EQUAL EQUAL NOT_EQUAL"
_KNOWN = frozenset(f"{_FLOATS} float64 bool {_CODES} int4 uint16 int32 uint32 int64".split())


def _table(rows: dict[str, str]) -> dict[str, frozenset[str]]:
    return {kind: frozenset(types.split()) for kinds, types in rows.items() for kind in kinds.split()}


# The operands and results of these have one type, which is among those listed.
_ONE_TYPE = _table(
    {
        "CEIL FLOOR ROUND SQUARE": _FLOATS,
        "ELU": f"{_FLOATS} int8",
        "EXP LOG RSQRT SQRT": f"{_FLOATS} int8 int16",
        "HARD_SWISH RELU_N1_TO_1": f"{_FLOATS} {_BYTES}",
        "L2_NORMALIZATION LOG_SOFTMAX RELU_0_TO_1": f"float32 {_BYTES}",
        "LEAKY_RELU MAX_POOL_2D RESIZE_BILINEAR": f"float32 {_CODES}",
        "AVERAGE_POOL_2D GELU LOGISTIC PRELU RELU RELU6 SOFTMAX TANH": f"{_FLOATS} {_CODES}",
        "ADD_N POW": "float32 int32",
        "SIGN": "float32 float64 int32",
        "ZEROS_LIKE": "float32 int32 int64",
        "SQUARED_DIFFERENCE": f"{_FLOATS} int8 int32",
        "ABS": f"{_FLOATS} {_SIGNED}",
        "NEG": f"{_FLOATS} {_SIGNED} int64",
        "FLOOR_DIV": f"float32 {_SIGNED}",
        "FLOOR_MOD": f"float32 {_SIGNED} int64",
        "DIV": f"{_FLOATS} {_CODES} int32",
        "ADD SUB MAXIMUM MINIMUM MEAN SUM REDUCE_MAX REDUCE_MIN": f"{_FLOATS} {_CODES} int32 int64",
        "LESS LESS_EQUAL GREATER GREATER_EQUAL": f"{_FLOATS} {_CODES} int32 int64",
        "MUL": f"{_FLOATS} {_CODES} int32 uint32 int64",
        "REDUCE_PROD SPLIT SPLIT_V": f"float32 {_CODES} int32 int64",
        "LOGICAL_AND LOGICAL_OR LOGICAL_NOT": "bool",
        "ARG_MAX ARG_MIN": f"float32 bool {_BYTES} int32",
        "SPACE_TO_DEPTH": f"float32 {_BYTES} int32 int64",
        "DEPTH_TO_SPACE": f"{_FLOATS} {_BYTES} int32 int64",
        "PACK": f"float32 {_CODES} int32 uint32 int64",
        "UNPACK": f"{_FLOATS} bool {_CODES} int32",
        "CONCATENATION": f"{_FLOATS} bool {_CODES} int4 int32 uint32 int64",
        "EQUAL NOT_EQUAL GATHER GATHER_ND PAD PADV2 REVERSE_V2": f"{_FLOATS} bool {_CODES} int4 int32 int64",
        "RESIZE_NEAREST_NEIGHBOR": f"{_FLOATS} bool {_CODES} uint16 int32 uint32",
        "BATCH_TO_SPACE_ND BROADCAST_TO EXPAND_DIMS FILL MIRROR_PAD RESHAPE SELECT SELECT_V2": " ".join(_KNOWN),
        "SLICE SPACE_TO_BATCH_ND SQUEEZE STRIDED_SLICE TILE TRANSPOSE": " ".join(_KNOWN),
    }
)
# For a type of operand, the other types that the result may have.
_OTHER_RESULTS = {
    "SOFTMAX": _table({_BYTES: "int16"}),
    "MUL": _table({"int16": _BYTES}),
    "AVERAGE_POOL_2D": _table({_FLOATS: _FLOATS}),
    "FULLY_CONNECTED": _table({_CODES: _CODES}),
    "BATCH_MATMUL": _table({"int8": "int32"}),
    "EMBEDDING_LOOKUP": _table({f"{_FLOATS} {_CODES} int4": _FLOATS}),
    "QUANTIZE": _table(
        {_FLOATS: f"{_FLOATS} {_CODES} int4", _BYTES: f"{_CODES} int4 int32", "int16 int32": f"{_SIGNED} int4"}
    ),
    "DEQUANTIZE": _table({f"float16 {_CODES} int4 int32 int64": _FLOATS}),
}
# For each type of a layer's input, the types of its kernel.
_CONVOLUTIONS = {"float16": "float16", "uint8": "uint8", "int8 int16": "int8 int4"}
_KERNELS = {
    "CONV_2D": _table({"float32": f"{_FLOATS} int8 int4", **_CONVOLUTIONS}),
    "DEPTHWISE_CONV_2D": _table({"float32": "float32 int8", **_CONVOLUTIONS}),
    "FULLY_CONNECTED": _table(
        {**_CONVOLUTIONS, "float32": "float32 int8 int4", "float16": "float16 int8 int4", "int16": "int8 int4 int16"}
    ),
    "TRANSPOSE_CONV": _table({"float32": f"{_FLOATS} int8", "uint8": "uint8", "int8 int16": "int8"}),
    "BATCH_MATMUL": _table({"float32": "float32 int8", "float16": "float16", "int8": "int8", "int16": "int8 int16"}),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _table({"float32": "float32 int8", "int8 int16": "int8"}),
    "Convolution2DTransposeBias": _table({"float32": "float32"}),
}
_BIASES = _table({"float32": "float32", "float16": _FLOATS, _BYTES: "int32", "int16": "int32 int64"})
_UNFIT_BIASES = {
    *(("DEPTHWISE_CONV_2D", "int16", weights, "int32") for weights in ("int8", "int4")),
    *(("FULLY_CONNECTED", "float16", weights, "float16") for weights in ("int8", "int4")),
}
# The kernels of these compute with narrow integers only as codes.
_NEED_SCALES = _table(
    {
        "ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC PRELU RSQRT SQRT SQUARED_DIFFERENCE SUB TANH": _CODES,
        "RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 DEQUANTIZE": _CODES,
        f"ABS ADD MUL {_COMPARISONS}": _BYTES,
    }
)
# The types of the sizes, axes and indices beside the values.
_INDICES = _table(
    {
        "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REVERSE_V2 TRANSPOSE STRIDED_SLICE": "int32",
        "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND EMBEDDING_LOOKUP": "int32",
        "ARG_MAX ARG_MIN BROADCAST_TO EXPAND_DIMS FILL MIRROR_PAD SLICE SPLIT SPLIT_V TILE": "int32 int64",
        "GATHER GATHER_ND": "int16 int32 int64",
        "PAD PADV2": "int8 int16 int32 int64",
    }
)
_VALUE_SLOTS = {"SPLIT": (1,), "FILL": (1,), "EMBEDDING_LOOKUP": (1,), "PADV2": (0, 2), "SELECT": (1, 2)}
_VALUE_SLOTS |= {"SELECT_V2": (1, 2), "RESHAPE": (0,), "TRANSPOSE_CONV": (2,)}
# LiteRT gives the results of these the type of their operand, whatever the file says.
_RETYPING = frozenset(
    """ADD ADD_N CEIL DIV EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER GATHER_ND MAXIMUM MINIMUM NEG POW PRELU
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR ROUND SELECT SELECT_V2 SPLIT SPLIT_V SQUARED_DIFFERENCE SUB
    ZEROS_LIKE""".split()  # noqa: SIM905
)


def with_runtime_types(graph: Graph) -> Graph:
    """The graph with the types that a runtime gives to results, where those are not what the file says."""
    tensors = list(graph.tensors)
    for operator in graph.operators:
        if operator.kind not in _RETYPING and operator.kind not in _COMPARISONS.split():
            continue
        for operand in value_operands(operator, tensors)[:1]:
            dtype = operand.dtype if operator.kind in _RETYPING else "bool"
            for number in operator.outputs:
                plain = not (is_quantized(tensors[number]) or (is_quantized(operand) and dtype != "bool"))
                if plain and dtype != "float16" and dtype != tensors[number].dtype:
                    tensors[number] = replace(tensors[number], dtype=dtype)
    return replace(graph, tensors=tuple(tensors))


def check_types(graph: Graph, format: str) -> None:
    """Refuse types that do not go together and, in a .tflite, those for which LiteRT has no kernel."""
    for operator in graph.operators:
        tensors = [graph.tensors[number] for number in (*operator.inputs, *operator.outputs) if number != ABSENT]
        values = value_operands(operator, graph.tensors)
        # What cannot be read here is refused later, for that cause.
        if not values or any(tensor.encoding or tensor.dtype not in _KNOWN for tensor in tensors):
            continue
        cause = _mismatch(operator, graph, values)
        if cause is None and format == "tflite":
            cause = _missing_kernel(operator, graph, values[0])
        if cause:
            raise ModelError(f"{operator}: {cause}")


def value_operands(operator: Operator, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The operands that the result is made of: not sizes, indices, conditions or a layer's weights."""
    first_only = operator.kind in _INDICES or operator.kind in _KERNELS
    slots = _VALUE_SLOTS.get(operator.kind, (0,) if first_only else range(len(operator.inputs)))
    return [tensors[number] for slot, number in enumerate(operator.inputs) if slot in slots and number != ABSENT]


def _operand(operator: Operator, graph: Graph, slot: int) -> Tensor | None:
    number = operator.inputs[slot] if slot < len(operator.inputs) else ABSENT
    return None if number == ABSENT else graph.tensors[number]


def _bias(operator: Operator, graph: Graph) -> Tensor | None:
    has_one = operator.kind in _KERNELS and not operator.kind.endswith("LSTM")
    return _operand(operator, graph, 3 if operator.kind == "TRANSPOSE_CONV" else 2) if has_one else None


def _mismatch(operator: Operator, graph: Graph, values: list[Tensor]) -> str | None:
    kind, dtype = operator.kind, values[0].dtype
    if not any(kind in table for table in (_ONE_TYPE, _KERNELS, _OTHER_RESULTS)):
        return None
    if len(types := {tensor.dtype for tensor in values}) > 1:
        return f"its tensors must have one type, but have {' and '.join(sorted(types))}"
    results = [graph.tensors[number] for number in operator.outputs if kind not in _COMPARISONS.split()]
    results = [] if kind.startswith("ARG_") else results
    for result in results:
        allowed = _OTHER_RESULTS.get(kind, {}).get(dtype, ())
        if result.dtype not in allowed and (result.dtype != dtype or kind.endswith("QUANTIZE")):
            return f"it cannot make {result.dtype} from {dtype}"
        codes = kind == "QUANTIZE" or (is_quantized(values[0]) and result.dtype == dtype)
        if codes and result.dtype in CODE_RANGES and result.quantization is None:
            return f"its output {result.name!r} has no scale"
    if (bias := _bias(operator, graph)) and bias.dtype.startswith("float") != dtype.startswith("float"):
        return f"its bias is {bias.dtype}, which does not go with an input of {dtype}"
    for tensor in (*values, *results):
        per_channel = tensor.quantization is not None and is_quantized(tensor) and len(tensor.quantization.scale) > 1
        if per_channel and kind in _KERNELS and tensor.data is None:
            return f"its tensor {tensor.name!r} has a scale for each channel, which only weights can have"
    return None


def _missing_kernel(operator: Operator, graph: Graph, operand: Tensor) -> str | None:
    kind, dtype = operator.kind, operand.dtype
    if dtype not in _ONE_TYPE.get(kind, _KERNELS.get(kind, _KNOWN)) or (kind == "DEQUANTIZE" and dtype in BIAS_TYPES):
        return f"LiteRT has no kernel for {dtype}"
    if dtype in _NEED_SCALES.get(kind, ()) and operand.quantization is None:
        return f"LiteRT computes it in {dtype} only on quantized tensors, and {operand.name!r} has no scale"
    if kind in _KERNELS:
        kernel, bias = _operand(operator, graph, 2 if kind.endswith("LSTM") else 1), _bias(operator, graph)
        if kernel and kernel.dtype not in _KERNELS[kind][dtype]:
            return f"LiteRT has no kernel for an input of {dtype} with weights of {kernel.dtype}"
        weights = kernel.dtype if kernel else dtype
        if bias and (bias.dtype not in _BIASES[dtype] or (kind, dtype, weights, bias.dtype) in _UNFIT_BIASES):
            return f"LiteRT has no kernel for an input of {dtype} and weights of {weights} with a bias of {bias.dtype}"
        if weights == "int16" and any(graph.tensors[number].dtype != "int16" for number in operator.outputs):
            return "LiteRT makes only int16 from weights of int16"
    floats = any(graph.tensors[number].dtype == "float32" for number in operator.outputs)
    if kind == "EMBEDDING_LOOKUP" and dtype == "uint8" and floats:  # a symmetric one has been read as int8
        return "LiteRT has no kernel for a table of uint8 with a zero point"
    for slot in range(len(operator.inputs)) if kind in _INDICES else ():
        tensor = _operand(operator, graph, slot)
        if tensor and slot not in _VALUE_SLOTS.get(kind, (0,)) and tensor.dtype not in _INDICES[kind]:
            return f"its input {slot} is {tensor.dtype}, but must be {' or '.join(sorted(_INDICES[kind]))}"
    return None
