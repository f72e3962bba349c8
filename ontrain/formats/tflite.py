"""Where TFLite's schema differs from circle's, whose object API holds both in memory.

A field that circle lacks becomes one more attribute of circle's object.
"""

import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
from flatbuffers import Builder, number_types
from flatbuffers.table import Table

from ontrain.formats.flatbuffer_slots import field_offset, table_of

TYPES = {"int2": 19, "uint4": 20, "float8_e4m3fn": 21, "float8_e5m2": 22}
DETAILS = {1: "CustomQuantization", 2: "BlockwiseQuantization", 3: "MultiAxisQuantization"}
# The fields in slot order. "table" is one that circle's generated code writes rightly.
LAYOUTS = {
    "Model": {
        "version": "uint32",
        "operatorCodes": "[table]",
        "subgraphs": "[SubGraph]",
        "description": "string",
        "buffers": "[table]",
        "metadataBuffer": "[int32]",
        "metadata": "[table]",
        "signatureDefs": "[table]",
        "externalBufferGroups": "[ExternalBufferGroup]",
        "externalBuffers": "[ExternalBuffer]",
    },
    "SubGraph": {
        "tensors": "[Tensor]",
        "inputs": "[int32]",
        "outputs": "[int32]",
        "operators": "[Operator]",
        "name": "string",
        "debugMetadataIndex": "int32",
    },
    "Tensor": {
        "shape": "[int32]",
        "type": "int8",
        "buffer": "uint32",
        "name": "string",
        "quantization": "QuantizationParameters",
        "isVariable": "bool",
        "sparsity": "table",
        "shapeSignature": "[int32]",
        "hasRank": "bool",
        "variantTensors": "[table]",
        "externalBuffer": "uint32",
    },
    "CustomQuantization": {"custom": "[uint8]"},
    "BlockwiseQuantization": {"scales": "int32", "zeroPoints": "int32", "blockSize": "int32", "blockShape": "[int32]"},
    "MultiAxisQuantization": {
        "scales": "int32",
        "zeroPoints": "int32",
        "blockSize": "int32",
        "quantizedDimensions": "[int32]",
    },
    "FullyConnectedOptions": {
        "fusedActivationFunction": "int8",
        "weightsFormat": "int8",
        "keepNumDims": "bool",
        "asymmetricQuantizeInputs": "bool",
        "quantizedBiasType": "int8",
        "quantSpec": "[uint8]",
    },
    "ExternalBufferGroup": {"name": "string"},
    "ExternalBuffer": {"id": "uint32", "group": "uint32", "offset": "uint64", "length": "uint64", "packing": "string"},
}
_DEFAULTS = {"debugMetadataIndex": -1}  # of a scalar; for all others it is 0
_SCALARS = {
    name: getattr(number_types, f"{name.title()}Flags") for name in ("bool", "int8", "int32", "uint32", "uint64")
}
_CLASSES = {name: type(f"{name}T", (SimpleNamespace,), {}) for name in LAYOUTS}


def name_of(table: Any) -> str:
    """The schema's name for the table that an object stands for."""
    return type(table).__name__.removesuffix("T")


def external_count(root: Any) -> int:
    """How many external buffers and groups of them a file lists."""
    slots = [slot for slot, field in enumerate(LAYOUTS["Model"]) if field.startswith("external")]
    table = table_of(root)
    return sum(table.VectorLen(offset) for slot in slots if (offset := field_offset(table, slot)))


def complete(model: Any, root: Any) -> None:
    """Mend a `ModelT` that circle's code has unpacked from the .tflite file at `root`."""
    _read_into(model, table_of(root), "Model", "externalBufferGroups", "externalBuffers")
    for subgraph, stored in zip(model.subgraphs, map(root.Subgraphs, range(len(model.subgraphs))), strict=True):
        _read_into(subgraph, table_of(stored), "SubGraph", "debugMetadataIndex")
        for number, tensor in enumerate(subgraph.tensors):
            tensor.compressionType, entry = 0, stored.Tensors(number)
            _read_into(tensor, table_of(entry), "Tensor", "externalBuffer")
            if tensor.quantization and tensor.quantization.details:
                name = DETAILS[tensor.quantization.detailsType]
                tensor.quantization.details = _read_table(entry.Quantization().Details(), name)
        for index, operator in enumerate(subgraph.operators):
            if name_of(options := operator.builtinOptions) == "FullyConnectedOptions":
                _read_into(options, stored.Operators(index).BuiltinOptions(), "FullyConnectedOptions", "quantSpec")


def _read_table(table: Table, name: str) -> Any:
    made = _CLASSES[name]()
    _read_into(made, table, name, *LAYOUTS[name])
    return made


def _read_into(target: Any, table: Table, name: str, *fields: str) -> None:
    for slot, (field, kind) in enumerate(LAYOUTS[name].items()):
        if field in fields:
            offset = field_offset(table, slot)
            absent = _DEFAULTS.get(field, 0) if kind in _SCALARS else None
            setattr(target, field, _read(table, offset, kind) if offset else absent)


def _read(table: Table, offset: int, kind: str) -> Any:
    if kind in _SCALARS:
        return table.Get(_SCALARS[kind], table.Pos + offset)
    if kind == "string":
        return table.String(table.Pos + offset)
    element, start, count = kind[1:-1], table.Vector(offset), table.VectorLen(offset)
    if element not in LAYOUTS:
        return np.frombuffer(table.Bytes, element, count, start)
    return [_read_table(Table(table.Bytes, table.Indirect(start + 4 * n)), element) for n in range(count)]


def write(builder: Builder, kind: str, value: Any) -> int:
    """Write a value of one of the kinds in `LAYOUTS`, and return its offset."""
    if kind in LAYOUTS:
        return _write_table(builder, kind, value)
    if kind == "string":
        return builder.CreateString(value)
    if kind in ("[int32]", "[uint8]"):
        return builder.CreateNumpyVector(np.asarray(value, kind[1:-1]))
    if kind.startswith("["):
        offsets = [write(builder, kind[1:-1], element) for element in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if kind == "QuantizationParameters" and value.details:
        value = copy.copy(value)
        value.detailsType = next(tag for tag, name in DETAILS.items() if name == name_of(value.details))
        value.details = _InLayout(value.details)
    elif kind == "Operator" and name_of(value.builtinOptions) in LAYOUTS:
        value = copy.copy(value)
        value.builtinOptions = _InLayout(value.builtinOptions)
    return value.Pack(builder)


class _InLayout:
    """Stands in for a member of a union, which the generated code of its owner packs."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def Pack(self, builder: Builder) -> int:
        return _write_table(builder, name_of(self._table), self._table)


def _write_table(builder: Builder, name: str, table: Any) -> int:
    fields = [
        (slot, field, kind, value if kind in _SCALARS else write(builder, kind, value))
        for slot, (field, kind) in enumerate(LAYOUTS[name].items())
        if (value := getattr(table, field, None)) is not None
    ]
    builder.StartObject(len(LAYOUTS[name]))
    for slot, field, kind, value in fields:
        if kind in _SCALARS:
            builder.PrependSlot(_SCALARS[kind], slot, value, _DEFAULTS.get(field, 0))
        else:
            builder.PrependUOffsetTRelativeSlot(slot, value, 0)
    return builder.EndObject()
