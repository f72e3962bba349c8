"""What a file would lose or misstate if it were packed again, in its own format or the other."""

from collections.abc import Iterator
from typing import Any

from circle_schema.v0_10 import circle

from ontrain.errors import ModelError
from ontrain.formats import schema
from ontrain.formats.tables import has_fields_from

_SHUFFLED_FLOAT32 = 127  # a weights format of circle's FULLY_CONNECTED
_LAST_SHARED_DETAILS = 2  # BlockwiseQuantization


def check_repackable(data: bytes) -> None:
    with schema.decoding("the file"):
        lost = next(_newer_fields(circle.Model.Model.GetRootAs(data, 0), schema.format_of(data)), None)
    if lost:
        raise ModelError(
            f"the file uses {lost}, which rewriting it would lose; "
            "only float32 weights can be changed in it, and only in its own format"
        )


def _newer_fields(root: Any, format: str) -> Iterator[str]:
    if has_fields_from(root._tab, 8):
        yield "external buffers or another newer part of the schema"
    for subgraph in map(root.Subgraphs, range(root.SubgraphsLength())):
        for tensor in map(subgraph.Tensors, range(subgraph.TensorsLength())):
            if has_fields_from(tensor._tab, 10 if format == "tflite" else 11):
                yield "external buffers or another newer field of a tensor"
            quantization = tensor.Quantization()
            details = quantization.DetailsType() if quantization else 0
            if details > _LAST_SHARED_DETAILS:
                yield "multi-axis quantization"
            if details == _LAST_SHARED_DETAILS and (table := quantization.Details()) and has_fields_from(table, 3):
                yield "block quantization with a block shape"
        for index, operator in enumerate(map(subgraph.Operators, range(subgraph.OperatorsLength()))):
            tag = operator.BuiltinOptionsType()
            unknown = tag not in schema.OPTION_TABLES.values() or operator.BuiltinOptions2Type() > schema.LAST_OPTIONS_2
            if unknown or has_fields_from(operator._tab, 14):
                yield f"a newer kind of options on operator {index}"
            dense = tag == schema.OPTION_TABLES["FullyConnectedOptions"]
            if dense and (table := operator.BuiltinOptions()) and has_fields_from(table, 5):
                yield f"quant_spec on operator {index} (FULLY_CONNECTED)"


def check_fits(model: Any, format: str) -> None:
    """Refuse what only the other format can hold."""
    foreign: dict[str, None] = {}
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            code = model.operatorCodes[operator.opcodeIndex]
            if format == "tflite" and schema.builtin_code(code) < 0:
                foreign[schema.operator_kind(code)] = None
            if format == "tflite" and getattr(operator.builtinOptions, "weightsFormat", 0) == _SHUFFLED_FLOAT32:
                foreign["shuffled float32 weights"] = None
        for tensor in subgraph.tensors:
            if tensor.type < 0 if format == "tflite" else tensor.type not in schema.TYPE_NAMES:
                foreign[f"tensors of type {schema.TYPE_NAMES.get(tensor.type, tensor.type)}"] = None
            if format == "tflite" and tensor.compressionType:
                foreign["compressed tensors"] = None
    if foreign:
        other = "circle" if format == "tflite" else "tflite"
        raise ModelError(f"a .{format} file cannot hold {', '.join(foreign)}; export to .{other} instead")
