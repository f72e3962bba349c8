"""Writing an adapter into a file as two small products beside its layer, in every signature that has that layer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ontrain.errors import DataError, UnsupportedModelError
from ontrain.formats import schema
from ontrain.formats.editor import Editor
from ontrain.formats.subgraph_editor import SubgraphEditor
from ontrain.graph import ABSENT
from ontrain.ops import Trait, op_of
from ontrain.ops.common.products import W, X


class Factors(NamedTuple):
    """An update of `b @ a`."""

    a: np.ndarray  # [rank, inputs]
    b: np.ndarray  # [results, rank]


def write_side_products(updates: Mapping[int, Factors], editor: Editor) -> None:
    """`updates` is by the layer's index in the main subgraph. Elsewhere, a layer is known by its kernel's bytes."""
    if not all(np.isfinite(each).all() for factors in updates.values() for each in factors):
        raise DataError("an adapter has values that are not finite")
    by_place = {_place(editor, index, W): factors for index, factors in updates.items()}
    for index, factors in updates.items():
        _add_beside(editor, editor.operators[index], factors)
    for number in editor.other_indices:
        stored = editor.model.subgraphs[number].tensors
        if by_place.keys().isdisjoint(_address(editor.model.buffers[tensor.buffer].data) for tensor in stored):
            continue
        other = editor.other(number)
        uses = [
            (operator, slot, by_place[place])
            for index, operator in enumerate(other.operators)
            for slot, tensor in enumerate(operator.inputs)
            if tensor != ABSENT and (place := _place(other, index, slot)) in by_place
        ]
        for operator, slot, factors in uses:
            if (kind := other.kind_of(operator)) in ("FULLY_CONNECTED", "CONV_2D") and slot == W:
                _add_beside(other, operator, factors)
            elif not op_of(kind).traits & Trait.CONVERTS:
                raise UnsupportedModelError(
                    f"subgraph {number} reads an adapted kernel with {kind}, which can take no adapter"
                )


def _address(data: np.ndarray | None) -> int:
    return 0 if data is None or not len(data) else data.ctypes.data


def _place(editor: SubgraphEditor, index: int, slot: int) -> int:
    """Where the bytes of an operand lie, if it is a constant or the real values of one."""
    number = editor.operators[index].inputs[slot]
    while (maker := editor.producer(number)) and op_of(editor.kind_of(maker)).traits & Trait.CONVERTS:
        number = maker.inputs[0]
    return _address(editor.bytes_of(number))


def _add_beside(editor: SubgraphEditor, layer: Any, factors: Factors) -> None:
    kind, output, table = editor.kind_of(layer), layer.outputs[0], layer.builtinOptions
    result = editor.tensors[output]
    name, shape = schema.text(result.name), schema.numbers(result.shape)
    dynamic = [axis for axis, size in enumerate(schema.numbers(result.shapeSignature)) if size == -1]

    def new_result(role: str, channels: int) -> int:
        number = editor.add_tensor(f"{name}/{role}", (), "float32")
        editor.set_shape(number, [*shape[:-1], channels], dynamic)
        return number

    def product(role: str, x: int, kernel: np.ndarray, **options: Any) -> int:
        kernel, bias = kernel.astype(np.float32), ABSENT
        if kind == "CONV_2D":
            kernel = kernel[:, None, None]
            bias = editor.add_constant(f"{name}/{role}/bias", np.zeros(len(kernel), np.float32))
        y = new_result(role, len(kernel))
        editor.add_operator(kind, [x, editor.add_constant(f"{name}/{role}/kernel", kernel), bias], y, **options)
        return y

    first: dict[str, Any]
    if kind == "CONV_2D":
        first, second = {"stride_h": table.strideH, "stride_w": table.strideW, "padding": table.padding}, {}
    else:
        first = second = {"keep_num_dims": bool(table and table.keepNumDims)}
    term = product("lora_b", product("lora_a", layer.inputs[X], factors.a, **first), factors.b, **second)
    layer.outputs = [new_result("base", len(factors.b))]
    editor.add_operator(
        "ADD", [layer.outputs[0], term], output, fused_activation_function=table.fusedActivationFunction if table else 0
    )
    if table:
        table.fusedActivationFunction = 0
