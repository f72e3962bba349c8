"""Turning a float16, hybrid or quantized file into the float32 model that training sees."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.errors import UnsupportedModelError
from ontrain.formats import conventions, schema, sharing
from ontrain.formats.editor import Editor
from ontrain.formats.reader import describe
from ontrain.formats.subgraph_editor import SubgraphEditor
from ontrain.graph import Graph, Operator, Tensor, Weight
from ontrain.graph.quantization import is_quantized
from ontrain.ops import op_of
from ontrain.ops.facts import Fused
from ontrain.ops.facts.activations import FUSED_TANH, NOT_CLAMPS
from ontrain.passes.real import to_real
from ontrain.passes.weights import weight_values

_FLOAT32 = schema.TYPE_CODES["float32"]
_NARROW_TYPES = ("uint4", "bfloat16", "float8", "ggml", "mx")  # by the start of their names
_REDUCED_PRECISION = "reduced_precision_support"  # lets a runtime compute in float16


def is_float32(graph: Graph) -> bool:
    bodies = (body for operator in graph.operators for body in operator.bodies)
    others = (t.dtype == "float16" or t.quantization is not None or t.is_sparse or _obstacle(t) for t in graph.tensors)
    return not any(others) and all(map(is_float32, bodies))


def make_float32(editor: Editor, graph: Graph, weights: Sequence[Weight], values: Mapping[str, np.ndarray]) -> None:
    """`values` holds the weights that changed."""
    indices = editor.other_indices
    others = list(sharing.find(editor.source, editor.index, indices, sharing_only=False)) if indices else []
    if called := [other.graph for other in others if other.is_called]:
        computed = (each.tensors[n] for each in (graph, *called) for n in (*each.inputs, *each.producers))
        if any(map(is_quantized, computed)):
            raise UnsupportedModelError("a quantized model whose operators run subgraphs cannot be made float32")
    _convert(editor, graph, weights, values)
    for other in others:
        own_weights, own_values = other.trained(values, weights)
        if own_values or not any(map(_obstacle, other.graph.tensors)):
            _convert(editor.other(other.index), other.graph, own_weights, own_values)
    editor.set_entry(_REDUCED_PRECISION, None)
    conventions.keep_quantized_range(editor, graph)


def _obstacle(tensor: Tensor) -> str:
    """What keeps a tensor from being made float32."""
    if tensor.dtype.startswith(_NARROW_TYPES):
        return tensor.dtype
    return "" if tensor.dtype == "float32" else tensor.encoding


def _convert(editor: SubgraphEditor, graph: Graph, weights: Sequence[Weight], values: Mapping[str, np.ndarray]) -> None:
    for number, tensor in enumerate(graph.tensors):
        if obstacle := _obstacle(tensor):
            raise UnsupportedModelError(f"{describe(number, tensor.name)} is {obstacle}, and cannot be made float32")
    real = to_real(graph, weights)
    by_name = {weight.name: weight for weight in weights}
    for number, tensor in enumerate(real.tensors):
        is_new = number >= len(graph.tensors)
        if is_new:
            editor.add_tensor(f"{tensor.name}_{number}", tensor.shape, tensor.dtype)
        elif converted := tensor.dtype != graph.tensors[number].dtype or (tensor.is_sparse and not tensor.encoding):
            editor.make_dense(number)
            editor.set_type(number, tensor.dtype)
            editor.set_quantization(number, None)
        if tensor.weight is not None and tensor.weight in values:
            editor.set_values(number, values[tensor.weight])
        elif tensor.weight is not None and (is_new or converted):
            editor.set_values(number, weight_values(graph, by_name[tensor.weight]))
        elif tensor.data is not None and (is_new or converted):
            editor.set_values(number, tensor.data)
    _rewrite_operators(editor, graph, real)


def _rewrite_operators(editor: SubgraphEditor, graph: Graph, real: Graph) -> None:
    kinds = {operator.index: operator.kind for operator in graph.operators}
    same: dict[int, int] = {}  # the result of each QUANTIZE and DEQUANTIZE is now its operand
    editor.subgraph.operators = []
    for operator in real.operators:
        inputs = [same.get(number, number) for number in operator.inputs]
        if operator.kind == "IDENTITY":
            same.update(zip(operator.outputs, inputs, strict=False))
            continue
        if operator.kind == kinds[operator.index]:
            made = _copy_of(editor.operators[operator.index], operator, inputs)
            editor.subgraph.operators.append(made)
            if op_of(operator.kind).activation is Fused.CLAMPS_UNLESS_HYBRID:
                _spell_out_activation(editor, made, real.tensors[operator.outputs[0]])
        else:
            made = editor.add_operator(operator.kind, inputs, operator.outputs[0], **operator.options)
        editor.origins[made] = operator.index
    for output in graph.outputs:
        if output in same and same[output] not in graph.inputs + graph.outputs:
            editor.tensors[same[output]].name = editor.tensors[output].name
    editor.redirect_outputs(same)


def _spell_out_activation(editor: SubgraphEditor, dense: Any, result: Tensor) -> None:
    """LiteRT takes a fused activation that is no clamp only from a dense layer with quantized weights."""
    fused = getattr(dense.builtinOptions, "fusedActivationFunction", 0)
    if fused not in NOT_CLAMPS:
        return
    output, plain = dense.outputs[0], editor.add_tensor(f"{result.name}_linear", result.shape, "float32")
    dense.outputs, dense.builtinOptions.fusedActivationFunction = [plain], 0
    if fused == FUSED_TANH:
        editor.add_operator("TANH", [plain], output)
        return
    zero = editor.add_constant(f"{result.name}_zero", np.zeros((), np.float32))
    is_negative = editor.add_tensor(f"{result.name}_negative", result.shape, "bool")
    editor.add_operator("LESS", [plain, zero], is_negative)
    editor.add_operator("CAST", [is_negative], output)


def _copy_of(stored: Any, operator: Operator, inputs: list[int]) -> Any:
    made = copy.copy(stored)
    made.inputs, made.outputs = inputs, list(operator.outputs)
    made.builtinOptions = options = copy.copy(stored.builtinOptions)
    fused = operator.options.get("fused_activation_function", 0)
    for field, value in (("fusedActivationFunction", fused), ("quantizedBiasType", _FLOAT32)):
        if hasattr(options, field):
            setattr(options, field, value)
    return made
