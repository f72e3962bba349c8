"""What a file would lose or misstate if it were packed again, in its own format or the other."""

import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from flatbuffers.table import Table

from ontrain.errors import ModelError
from ontrain.formats import schema, tflite
from ontrain.formats.circle_modules import circle
from ontrain.formats.flatbuffer_slots import field_offset, has_fields_from, table_of
from ontrain.ops import op_of
from ontrain.ops.facts import Fused
from ontrain.ops.facts.activations import NOT_CLAMPS

_SHUFFLED_FLOAT32 = 127  # a weights format of circle's FULLY_CONNECTED
_FIRST_CIRCLE_OPTIONS = 240  # circle numbers its own options down from 254
_TYPE_FIELDS = ("type", "inDataType", "outDataType")
_CIRCLE_DETAILS = schema.enum("QuantizationDetails")


def _by_tag(union: str) -> dict[int, str]:
    return {tag: name for name, tag in schema.enum(union).items() if tag}


def check_repackable(data: bytes) -> None:
    """Refuse a file that is newer than the schemas known here."""
    format = schema.format_of(data)
    with schema.decoding("the file"):
        for owner, name, table in _tables(circle.Model.Model.GetRootAs(data, 0), format):
            if name is None or (table and has_fields_from(table, _slot_count(name, format))):
                raise ModelError(
                    f"{owner} has a field that is newer than the .{format} schema that ontrain knows, and rewriting "
                    "the file would lose it; only float32 weights can be changed in it, and only in its own format"
                )


@functools.cache
def _slot_count(name: str, format: str) -> int:
    if format == "tflite" and name in tflite.LAYOUTS:
        return len(tflite.LAYOUTS[name])
    counts: list[int] = []
    getattr(circle, name).Start(SimpleNamespace(StartObject=counts.append))  # generated code tells it no other way
    return counts[0]


def _tables(root: Any, format: str) -> Iterator[tuple[str, str | None, Table | None]]:
    """Every table, with its owner and the schema's name for it. A member of a union that is unknown has no name."""
    options, options_2 = _by_tag("BuiltinOptions"), _by_tag("BuiltinOptions2")
    details = tflite.DETAILS if format == "tflite" else _by_tag("QuantizationDetails")
    if format == "tflite":
        options = {tag: name for tag, name in options.items() if tag < _FIRST_CIRCLE_OPTIONS}

    def each(owner: Any, *vectors: str) -> list[Any]:
        return [getattr(owner, name)(n) for name in vectors for n in range(getattr(owner, f"{name}Length")())]

    def plain(owner: str, *tables: Any) -> Iterator[tuple[str, str, Table]]:
        return ((owner, type(table).__name__, table_of(table)) for table in tables if table)

    yield from plain("the model", root, *each(root, "OperatorCodes", "Buffers", "Metadata", "Subgraphs"))
    model = table_of(root)
    for slot, kind in enumerate(tflite.LAYOUTS["Model"].values()):
        if format == "tflite" and kind.startswith("[External") and (offset := field_offset(model, slot)):
            for n in range(model.VectorLen(offset)):
                position = model.Indirect(model.Vector(offset) + 4 * n)
                yield "an external buffer", kind[1:-1], Table(model.Bytes, position)
    for signature in each(root, "SignatureDefs"):
        yield from plain("a signature", signature, *each(signature, "Inputs", "Outputs"))
    for subgraph in each(root, "Subgraphs"):
        for number, tensor in enumerate(each(subgraph, "Tensors")):
            owner, quantization, sparsity = f"tensor {number}", tensor.Quantization(), tensor.Sparsity()
            dimensions = each(sparsity, "DimMetadata") if sparsity else []
            yield from plain(owner, tensor, quantization, sparsity, *dimensions, *each(tensor, "VariantTensors"))
            if quantization and (tag := quantization.DetailsType()):
                yield owner, details.get(tag), quantization.Details()
        for index, operator in enumerate(each(subgraph, "Operators")):
            yield from plain(owner := f"operator {index}", operator)
            if tag := operator.BuiltinOptionsType():
                yield owner, options.get(tag), operator.BuiltinOptions()
            if tag := operator.BuiltinOptions2Type():
                yield owner, options_2.get(tag), operator.BuiltinOptions2()


def convert(model: Any, format: str) -> None:
    """Renumber what the two formats number differently, and refuse what only the other one can hold."""
    foreign = list(_only_in_circle(model) if format == "tflite" else _only_in_tflite(model))
    codes = schema.type_codes(format)
    for subgraph in model.subgraphs:
        typed = [*subgraph.tensors, *(part for tensor in subgraph.tensors for part in tensor.variantTensors or [])]
        typed += [op.builtinOptions for op in subgraph.operators if tflite.name_of(op.builtinOptions) == "CastOptions"]
        for table, field in ((table, field) for table in typed for field in _TYPE_FIELDS if hasattr(table, field)):
            if (name := schema.type_name(getattr(table, field))) in codes:
                setattr(table, field, codes[name])
            else:
                foreign.append(f"tensors of type {name}")
    if foreign:
        other = "circle" if format == "tflite" else "tflite"
        raise ModelError(
            f"a .{format} file cannot hold {', '.join(dict.fromkeys(foreign))}; export to .{other} instead"
        )
    for code in model.operatorCodes:
        full = schema.builtin_code(code)
        code.builtinCode, code.deprecatedBuiltinCode = full, max(min(full, schema.GREATER_CODES), -128)
    if format == "tflite":
        model.version = schema.TFLITE_VERSION
        return
    for quantization in (tensor.quantization for subgraph in model.subgraphs for tensor in subgraph.tensors):
        if quantization and (details := quantization.details):
            quantization.details = schema.new(tflite.name_of(details), **vars(details))
            quantization.detailsType = _CIRCLE_DETAILS[tflite.name_of(details)]


def _details(tensor: Any) -> Any:
    return tensor.quantization and tensor.quantization.details


def _only_in_circle(model: Any) -> Iterator[str]:
    # A runtime resolves every listed code, also one that no operator uses.
    yield from (schema.operator_kind(code) for code in model.operatorCodes if schema.builtin_code(code) < 0)
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            if getattr(operator.builtinOptions, "weightsFormat", 0) == _SHUFFLED_FLOAT32:
                yield "shuffled float32 weights"
            fused = getattr(operator.builtinOptions, "fusedActivationFunction", 0)
            kind = schema.operator_kind(model.operatorCodes[operator.opcodeIndex])
            if fused in NOT_CLAMPS and op_of(kind).activation is not Fused.INNER:
                yield "a fused TANH or SIGN_BIT, which LiteRT ignores"
        for tensor in subgraph.tensors:
            if tensor.compressionType:
                yield "compressed tensors"
            if tflite.name_of(_details(tensor)) == "MXQuantization":
                yield "MX quantization"


def _only_in_tflite(model: Any) -> Iterator[str]:
    if model.externalBuffers or model.externalBufferGroups:
        yield "external buffers"
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            if schema.numbers(getattr(operator.builtinOptions, "quantSpec", None)):
                yield "quant_spec"
        for tensor in subgraph.tensors:
            if getattr(tensor, "externalBuffer", 0):
                yield "external buffers"
            if tflite.name_of(_details(tensor)) == "MultiAxisQuantization":
                yield "multi-axis quantization"
            if schema.numbers(getattr(_details(tensor), "blockShape", None)):
                yield "block quantization with a block shape"
