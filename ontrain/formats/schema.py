"""Between bytes and the object API of circle's schema, which with a few additions holds tflite too."""

import contextlib
import functools
import re
import struct
from collections.abc import Iterator
from typing import Any

import flatbuffers
import numpy as np

from ontrain._arithmetic import round_up
from ontrain.errors import ModelError
from ontrain.formats import limits, tflite
from ontrain.formats.circle_modules import circle
from ontrain.formats.flatbuffer_slots import table_of

IDENTIFIERS = {"tflite": b"TFL3", "circle": b"CIR0"}
TFLITE_VERSION = 3
BUFFER_ALIGNMENT = 16
_WORTH_MOVING = 1024  # bytes
GREATER_CODES = 127  # what the old one-byte operator code holds when the real one does not fit


def enum(name: str) -> dict[str, int]:
    """The members of one of the schema's enums."""
    return {key: value for key, value in vars(getattr(getattr(circle, name), name)).items() if key[0] != "_"}


OPERATOR_CODES = enum("BuiltinOperator")
OPERATOR_NAMES = {code: name for name, code in OPERATOR_CODES.items()}
OPTION_TABLES = enum("BuiltinOptions")
_CIRCLE_TYPES = {name.lower(): code for name, code in enum("TensorType").items()}
TYPE_CODES = _CIRCLE_TYPES | tflite.TYPES
_TYPE_NAMES = {code: name for name, code in (*_CIRCLE_TYPES.items(), *tflite.TYPES.items())}


def type_name(code: int) -> str:
    return _TYPE_NAMES.get(code, f"type_{code}")


def type_codes(format: str) -> dict[str, int]:
    """The types that a format has. Circle's own are negative."""
    return _CIRCLE_TYPES if format == "circle" else {name: code for name, code in TYPE_CODES.items() if code >= 0}


def new(table: str, **fields: Any) -> Any:
    """An object for one of the schema's tables."""
    made = getattr(getattr(circle, table), table + "T")()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def new_operator_code(kind: str, version: int = 1) -> Any:
    code = OPERATOR_CODES.get(kind, OPERATOR_CODES["CUSTOM"])
    return new(
        "OperatorCode",
        builtinCode=code,
        deprecatedBuiltinCode=min(code, GREATER_CODES),
        customCode=None if kind in OPERATOR_CODES else kind,
        version=version,
    )


def builtin_code(code: Any) -> int:
    # Old files fill only the one-byte field, and circle's own operators are negative there.
    old, current = code.deprecatedBuiltinCode, code.builtinCode
    return old if old < 0 and current == 0 else current if current < 0 else max(old, current)


def operator_kind(code: Any) -> str:
    number = builtin_code(code)
    if number != OPERATOR_CODES["CUSTOM"]:
        return OPERATOR_NAMES.get(number, f"BUILTIN_{number}")
    name = text(code.customCode) or "CUSTOM"
    # A custom operator may not pass for a builtin one, nor for one that a rewrite makes.
    return f"CUSTOM:{name}" if name in OPERATOR_CODES or name == "IDENTITY" else name


@functools.cache
def snake_case(field: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), field)


def text(value: bytes | str | None) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value or ""


def numbers(vector: Any) -> list[Any]:
    return [] if vector is None else np.asarray(vector).tolist()


def as_bytes(array: np.ndarray | bytes) -> np.ndarray:
    """What a buffer holds: the object API packs an array eighty times faster than `bytes`."""
    if isinstance(array, bytes):
        return np.frombuffer(array, np.uint8)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)


def format_of(data: bytes) -> str:
    for name, identifier in IDENTIFIERS.items():
        if data[4:8] == identifier:
            return name
    if not data:
        raise ModelError("the file is empty")
    hints = {
        b"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
        b"\x89HDF": "a Keras HDF5 file; convert it to .tflite first",
        b"<": "a web page; download the raw file",
    }
    for start, hint in hints.items():
        if data[:64].lstrip(b"\r\n ").startswith(start):
            raise ModelError(f"not a .tflite or .circle model: this looks like {hint}")
    raise ModelError(f"not a .tflite or .circle model: bytes 4 to 7 are {data[4:8]!r}, not TFL3 or CIR0")


@contextlib.contextmanager
def decoding(what: str) -> Iterator[None]:
    """The flatbuffers package verifies nothing, so damage shows as whatever a stray offset happens to raise."""
    try:
        yield
    except (struct.error, TypeError, ValueError, IndexError, OverflowError) as problem:
        raise ModelError(f"{what} is truncated or damaged: it points outside itself") from problem


class _MeteredBytes(np.ndarray):
    """Bytes that refuse to be sliced without end: many tables may name one long string, and each gets a copy."""

    allowance: int

    def __getitem__(self, span: Any) -> Any:
        self.allowance -= span.stop - span.start
        if span.stop > len(self) or self.allowance < 0:
            raise IndexError("a string is longer than the file")
        return self.data[span]


def metered(data: bytes | np.ndarray) -> np.ndarray:
    source = np.frombuffer(data, np.uint8).view(_MeteredBytes)
    source.allowance = 4 * len(data) + 2**20
    return source


def unpack(data: bytes) -> Any:
    """The file as a `ModelT`, whose arrays are read-only views of `data`."""
    format = format_of(data)
    limits.check(len(data), limits.FILE_BYTES, "the file's size in bytes")
    with decoding("the file"):
        root = circle.Model.Model.GetRootAs(metered(data), 0)
        _count_tables(root, format)
        model = circle.Model.ModelT.InitFromObj(root)
        for field in ("operatorCodes", "subgraphs", "buffers", "metadata", "signatureDefs"):
            setattr(model, field, getattr(model, field) or [])
        for buffer in model.buffers:
            if buffer.offset > 1:  # the bytes follow the flatbuffer
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
        for subgraph in model.subgraphs:
            subgraph.tensors, subgraph.operators = subgraph.tensors or [], subgraph.operators or []
            for operator in subgraph.operators:
                if (offset := operator.largeCustomOptionsOffset) > 1:
                    operator.customOptions = np.frombuffer(data, np.uint8, operator.largeCustomOptionsSize, offset)
                operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
        if format == "tflite":
            tflite.complete(model, root)
    allowed = limits.REUSE * len(data) + limits.REUSE_ALLOWANCE
    limits.check(_named_bytes(model), allowed, "the size in bytes of the file's contents, with each use counted")
    return model


def signature_names(model: Any, subgraph: int = 0) -> dict[int, tuple[str, ...]]:
    """The names that the file's signatures give to tensors of a subgraph."""
    names: dict[int, dict[str, None]] = {}
    for signature in model.signatureDefs:
        if signature.subgraphIndex == subgraph:
            for entry in (signature.inputs or []) + (signature.outputs or []):
                names.setdefault(entry.tensorIndex, {})[text(entry.name)] = None
    return {number: tuple(found) for number, found in names.items()}


def entries(model: Any) -> dict[str, np.ndarray | None]:
    """The bytes of each entry of the file's metadata, by name."""
    return {text(entry.name): model.buffers[entry.buffer].data for entry in model.metadata}


def _named_bytes(model: Any) -> int:
    """Many tables may name one vector, and each gets its own copy once it is converted or packed."""
    tables = [*model.buffers]
    for subgraph in model.subgraphs:
        tables += [subgraph, *subgraph.tensors, *subgraph.operators]
        tables += [model.buffers[tensor.buffer] for tensor in subgraph.tensors if tensor.buffer < len(model.buffers)]
        tables += [tensor.quantization for tensor in subgraph.tensors]
        tables += [tensor.quantization.details for tensor in subgraph.tensors if tensor.quantization]
        tables += [operator.builtinOptions or operator.builtinOptions2 for operator in subgraph.operators]
    return sum(field.nbytes for table in tables if table for field in vars(table).values() if type(field) is np.ndarray)


def _count_tables(root: Any, format: str) -> None:
    """Refuse a file that would unpack to too many objects, before any is made."""
    total = 0

    def counted(count: int) -> range:
        nonlocal total
        if 4 * count > len(table_of(root).Bytes):
            raise IndexError("a vector is longer than the file")
        total += count
        limits.check(total, limits.TABLES, "the number of tensors, operators and buffers")
        return range(count)

    counted(root.OperatorCodesLength() + root.BuffersLength() + root.MetadataLength())
    counted(tflite.external_count(root) if format == "tflite" else 0)
    for signature in map(root.SignatureDefs, counted(root.SignatureDefsLength())):
        counted(signature.InputsLength() + signature.OutputsLength())
    for subgraph in map(root.Subgraphs, counted(root.SubgraphsLength())):
        limits.check(len(counted(subgraph.OperatorsLength())), limits.OPERATORS, "the number of operators")
        for tensor in map(subgraph.Tensors, counted(subgraph.TensorsLength())):
            sparsity = tensor.Sparsity()
            counted(tensor.VariantTensorsLength() + (sparsity.DimMetadataLength() if sparsity else 0))


class _AligningBuilder(flatbuffers.Builder):
    """The generated code ignores the schema's alignment of buffers, which microcontrollers rely on."""

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if x.dtype == np.uint8:
            self.Prep(BUFFER_ALIGNMENT, x.size)
        return super().CreateNumpyVector(x)


def pack(model: Any, format: str) -> bytes:
    """Where the buffers would take the file past what a flatbuffer can address, the large ones follow it."""
    filled = [buffer for buffer in model.buffers if buffer.data is not None]
    tables = 512 * sum(len(subgraph.tensors) for subgraph in model.subgraphs) + 64 * len(filled) + 4096
    payload = sum(len(buffer.data) for buffer in filled)
    limits.check(tables + payload, limits.FILE_BYTES, "the size in bytes of the file to write")
    if tables + payload <= limits.FLATBUFFER_BYTES:
        return _flatbuffer(model, format, tables + payload)
    described = {id(model.buffers[entry.buffer]) for entry in model.metadata}
    outside = [(each, each.data) for each in filled if len(each.data) >= _WORTH_MOVING and id(each) not in described]
    room = tables + payload - sum(len(data) for _, data in outside)
    for buffer, data in outside:
        buffer.data, buffer.offset, buffer.size = None, 1, len(data)  # any offset takes the same room
    end = len(_flatbuffer(model, format, room))
    pieces: list[Any] = []
    for buffer, data in outside:
        buffer.offset = round_up(end, BUFFER_ALIGNMENT)
        pieces += [bytes(buffer.offset - end), np.ascontiguousarray(data).data]
        end = buffer.offset + len(data)
    return b"".join([_flatbuffer(model, format, room), *pieces])


def _flatbuffer(model: Any, format: str, room: int) -> bytes:
    builder = _AligningBuilder(room)
    root = tflite.write(builder, "Model", model) if format == "tflite" else model.Pack(builder)
    builder.Finish(root, file_identifier=IDENTIFIERS[format])
    return bytes(memoryview(builder.Bytes)[builder.Head() :])
