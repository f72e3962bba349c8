"""Turning a float16, hybrid or quantized file into the float32 model that training sees."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.formats import metadata, schema
from ontrain.formats.editor import Editor
from ontrain.formats.reader import describe
from ontrain.graph import Graph, Operator, Weight
from ontrain.passes.quantization import is_quantized, real_range
from ontrain.passes.real import to_real
from ontrain.passes.weights import weight_values

_FLOAT32 = schema.TYPE_CODES["float32"]


def is_float32(graph: Graph) -> bool:
    return not any(tensor.dtype == "float16" or tensor.quantization is not None for tensor in graph.tensors)


def make_float32(editor: Editor, graph: Graph, weights: Sequence[Weight], values: Mapping[str, np.ndarray]) -> None:
    """`values` holds the weights that changed."""
    _check(editor, graph)
    real = to_real(graph, weights)
    by_name = {weight.name: weight for weight in weights}
    for number, tensor in enumerate(real.tensors):
        is_new = number >= len(graph.tensors)
        if is_new:
            editor.add_tensor(f"{tensor.name}_{number}", tensor.shape, tensor.dtype)
        elif converted := tensor.dtype != graph.tensors[number].dtype:
            editor.set_type(number, tensor.dtype)
            editor.set_quantization(number, None)
        if tensor.weight is not None and tensor.weight in values:
            editor.set_values(number, values[tensor.weight])
        elif tensor.weight is not None and (is_new or converted):
            editor.set_values(number, weight_values(graph, by_name[tensor.weight]))
        elif tensor.data is not None and (is_new or converted):
            editor.set_values(number, tensor.data)
    _rewrite_operators(editor, graph, real)
    _record_byte_range(editor, graph)


def _check(editor: Editor, graph: Graph) -> None:
    for number, tensor in enumerate(graph.tensors):
        if tensor.sparse and (tensor.dtype == "float16" or is_quantized(tensor)):
            raise UnsupportedModelError(f"{describe(number, tensor.name)} is sparse, and cannot be made float32")
    computed = (graph.tensors[number] for number in (*graph.inputs, *graph.producers))
    if len(editor.model.subgraphs) > 1 and any(map(is_quantized, computed)):
        raise UnsupportedModelError("a quantized model with several subgraphs cannot be made float32")


def _rewrite_operators(editor: Editor, graph: Graph, real: Graph) -> None:
    kinds = {operator.index: operator.kind for operator in graph.operators}
    same: dict[int, int] = {}  # the result of each QUANTIZE and DEQUANTIZE is now its operand
    editor.main.operators = []
    for operator in real.operators:
        inputs = [same.get(number, number) for number in operator.inputs]
        if operator.kind == "IDENTITY":
            same.update(zip(operator.outputs, inputs, strict=False))
            continue
        if operator.kind == kinds[operator.index]:
            made = _copy_of(editor.operators[operator.index], operator, inputs)
            editor.main.operators.append(made)
        else:
            made = editor.add_operator(operator.kind, inputs, operator.outputs[0], **operator.options)
        editor.origins[made] = operator.index
    for output in graph.outputs:
        if output in same and same[output] not in graph.inputs + graph.outputs:
            editor.tensors[same[output]].name = editor.tensors[output].name
    editor.redirect_outputs(same)


def _copy_of(stored: Any, operator: Operator, inputs: list[int]) -> Any:
    made = copy.copy(stored)
    made.inputs, made.outputs = inputs, list(operator.outputs)
    made.builtinOptions = options = copy.copy(stored.builtinOptions)
    fused = operator.options.get("fused_activation_function", 0)
    for field, value in (("fusedActivationFunction", fused), ("quantizedBiasType", _FLOAT32)):
        if hasattr(options, field):
            setattr(options, field, value)
    return made


def _record_byte_range(editor: Editor, graph: Graph) -> None:
    """Apps feed bytes to a quantized image input as they are, but need to be told how to scale a float one."""
    if len(graph.inputs) != 1 or (stored := editor.entry(metadata.METADATA_NAME)) is None:
        return
    try:
        recorded = metadata.Metadata(stored, {}).input_range()
    except ModelError:
        return
    image = graph.tensors[graph.inputs[0]]
    if image.quantization is not None and metadata.is_image(image.shape) and not recorded:
        editor.metadata().set_input_range(real_range(image.quantization, image.dtype), image.shape)
