"""Holds a file to the `types` that each of its operators states."""

from collections.abc import Sequence
from dataclasses import replace

from ontrain.errors import ModelError
from ontrain.graph import ABSENT, Graph, Operator, Tensor
from ontrain.graph.quantization import BIAS_TYPES, CODE_RANGES, has_one_range, is_quantized
from ontrain.ops import Node, op_of
from ontrain.ops.facts import ALL_TYPES, FLOATS, Result

# For each type of a layer's input, the types of its bias.
_BIASES = {"float32": {"float32"}, "float16": FLOATS, "int8": {"int32"}, "uint8": {"int32"}, "int16": BIAS_TYPES}


def with_runtime_types(graph: Graph) -> Graph:
    """The graph with the types that a runtime gives to results, where those are not what the file says."""
    tensors = list(graph.tensors)
    for operator in graph.operators:
        result = op_of(operator.kind).types.result
        if result not in (Result.INHERITED, Result.BOOL):
            continue
        for operand in value_operands(operator, tensors)[:1]:
            dtype = operand.dtype if result is Result.INHERITED else "bool"
            for number in operator.outputs:
                plain = not (is_quantized(tensors[number]) or (is_quantized(operand) and dtype != "bool"))
                if plain and dtype != "float16" and dtype != tensors[number].dtype:
                    tensors[number] = replace(tensors[number], dtype=dtype)
    return replace(graph, tensors=tuple(tensors))


def check_types(graph: Graph, format: str) -> None:
    """Refuse types that do not go together and, in a .tflite, those for which LiteRT has no kernel."""
    for operator in graph.operators:
        tensors = [graph.tensors[number] for number in (*operator.inputs, *operator.outputs) if number != ABSENT]
        node, values = Node(operator, graph.tensors), value_operands(operator, graph.tensors)
        # What cannot be read here is refused later, for that cause.
        if not values or any(tensor.encoding or tensor.dtype not in ALL_TYPES for tensor in tensors):
            continue
        cause = _mismatch(node, values)
        if cause is None and format == "tflite":
            cause = _missing_kernel(node, values[0])
        if cause:
            raise ModelError(f"{operator}: {cause}")


def value_operands(operator: Operator, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The operands that the result is made of: not sizes, indices, conditions or a layer's weights."""
    op = op_of(operator.kind)
    return [tensors[n] for slot, n in enumerate(operator.inputs) if n != ABSENT and op.holds_values(slot)]


def _mismatch(node: Node, values: list[Tensor]) -> str | None:
    op, dtype = op_of(node.kind), values[0].dtype
    if not op.types.are_stated:
        return None
    if len(types := {tensor.dtype for tensor in values}) > 1:
        return f"its tensors must have one type, but have {' and '.join(sorted(types))}"
    results = [] if op.types.result in (Result.BOOL, Result.INDEX) else node.outputs
    converts = op.types.result is Result.CONVERTED
    for result in results:
        if result.dtype not in op.types.other_results.get(dtype, ()) and (result.dtype != dtype or converts):
            return f"it cannot make {result.dtype} from {dtype}"
        codes = converts or (is_quantized(values[0]) and result.dtype == dtype)
        if codes and result.dtype in CODE_RANGES and result.quantization is None:
            return f"its output {result.name!r} has no scale"
    if not op.types.kernel_types:
        return None
    if (bias := node.optional(op.weights.bias)) and bias.dtype.startswith("float") != dtype.startswith("float"):
        return f"its bias is {bias.dtype}, which does not go with an input of {dtype}"
    for tensor in (*values, *results):
        if tensor.data is None and is_quantized(tensor) and not has_one_range(tensor):
            return f"its tensor {tensor.name!r} has a scale for each channel, which only weights can have"
    return None


def _missing_kernel(node: Node, operand: Tensor) -> str | None:
    types, dtype = op_of(node.kind).types, operand.dtype
    if not types.takes(dtype):
        return f"LiteRT has no kernel for {dtype}"
    if dtype in types.only_as_codes and operand.quantization is None:
        return f"LiteRT computes it in {dtype} only on quantized tensors, and {operand.name!r} has no scale"
    if types.kernel_types and (cause := _unfit_weights(node, dtype)):
        return cause
    for result in node.outputs:
        if lacking := types.lacks.get((dtype, result.dtype)):
            return f"LiteRT has no kernel for {lacking}"
    for slot in node.slots if types.indices else ():
        if not op_of(node.operator.kind).holds_values(slot) and (found := node.input(slot).dtype) not in types.indices:
            return f"its input {slot} is {found}, but must be {' or '.join(sorted(types.indices))}"
    return None


def _unfit_weights(node: Node, dtype: str) -> str | None:
    op = op_of(node.kind)
    kernel, bias = node.optional(op.weights.kernel), node.optional(op.weights.bias)
    if kernel and kernel.dtype not in op.types.kernel_types[dtype]:
        return f"LiteRT has no kernel for an input of {dtype} with weights of {kernel.dtype}"
    weights = kernel.dtype if kernel else dtype
    if bias and (bias.dtype not in _BIASES[dtype] or (dtype, weights, bias.dtype) in op.types.unfit_biases):
        return f"LiteRT has no kernel for an input of {dtype} and weights of {weights} with a bias of {bias.dtype}"
    if weights == "int16" and any(result.dtype != "int16" for result in node.outputs):
        return "LiteRT makes only int16 from weights of int16"
    return None
