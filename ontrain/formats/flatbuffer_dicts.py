"""Small flatbuffers with no generated bindings, read into dicts and written back from a description of their tables.

A description maps each table's name to its fields in slot order, as `name: type`. A type is a scalar, "string",
another table's name, one of those in brackets for a vector, or a tuple of tables for a union, which takes two slots.
A union's value is a pair of the table's name and its fields. Absent fields are absent keys.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from ontrain.errors import ModelError
from ontrain.formats import limits, schema
from ontrain.formats.flatbuffer_slots import field_offset, has_fields_from

Description = Mapping[str, Mapping[str, str | tuple[str, ...]]]
_SCALARS = {
    "bool": number_types.BoolFlags,
    "int8": number_types.Int8Flags,
    "uint8": number_types.Uint8Flags,
    "int32": number_types.Int32Flags,
    "uint32": number_types.Uint32Flags,
    "float32": number_types.Float32Flags,
}
_MOST_ENTRIES = 20_000


def _slots(fields: Mapping[str, str | tuple[str, ...]]) -> Iterator[tuple[int, str, str | tuple[str, ...]]]:
    """The slot of each field; a union's tag is in the slot before."""
    slot = -1
    for name, kind in fields.items():
        slot += 2 if isinstance(kind, tuple) else 1
        yield slot, name, kind


class Reader:
    """`complete` tells afterwards whether the description covered all that the buffer held."""

    def __init__(self, description: Description, what: str) -> None:
        self._description, self._what, self._entries = description, what, 0
        self.complete = True

    def read(self, data: bytes, root: str, identifier: bytes) -> dict[str, Any]:
        if data[4:8] != identifier:
            raise ModelError(f"{self._what} is damaged: it lacks the identifier {identifier.decode()}")
        with schema.decoding(self._what):
            return self._value(Table(schema.metered(data), 0), 0, root)

    def _value(self, table: Table, position: int, kind: str) -> Any:
        self._entries += 1
        limits.check(self._entries, _MOST_ENTRIES, f"the number of entries in {self._what}")
        if kind in _SCALARS:
            return table.Get(_SCALARS[kind], position)
        if kind == "string":
            return schema.text(table.String(position))
        target = table.Indirect(position)
        if not kind.startswith("["):
            return self._fields(Table(table.Bytes, target), kind)
        element, count = kind[1:-1], table.Get(number_types.UOffsetTFlags, target)
        if element in _SCALARS:
            return np.frombuffer(table.Bytes, element, count, target + 4)
        return [self._value(table, target + 4 + 4 * n, element) for n in range(count)]

    def _fields(self, table: Table, name: str) -> dict[str, Any]:
        fields, slot = {}, -1
        for slot, field, kind in _slots(self._description[name]):
            if not (offset := field_offset(table, slot)):
                continue
            if isinstance(kind, str):
                fields[field] = self._value(table, table.Pos + offset, kind)
            elif 0 < (tag := table.GetSlot(2 + 2 * slot, 0, number_types.Uint8Flags)) <= len(kind):
                fields[field] = kind[tag - 1], self._value(table, table.Pos + offset, kind[tag - 1])
            elif tag:
                self.complete = False
        if self.complete and has_fields_from(table, slot + 1):
            self.complete = False
        return fields


def write(description: Description, root: str, fields: Mapping[str, Any], identifier: bytes) -> bytes:
    builder = flatbuffers.Builder(1024)
    builder.Finish(_write(builder, description, root, fields), file_identifier=identifier)
    return bytes(builder.Output())


def _write(builder: flatbuffers.Builder, description: Description, kind: str, value: Any) -> int:
    if kind == "string":
        return builder.CreateString(value)
    if not kind.startswith("["):
        return _write_table(builder, description, kind, value)
    if kind[1:-1] in _SCALARS:
        return builder.CreateNumpyVector(np.asarray(value, kind[1:-1]))
    offsets = [_write(builder, description, kind[1:-1], element) for element in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def _write_table(builder: flatbuffers.Builder, description: Description, name: str, fields: Mapping[str, Any]) -> int:
    scalars, offsets = [], []
    for slot, field, kind in _slots(description[name]):
        if (value := fields.get(field)) is None:
            continue
        if isinstance(kind, tuple):
            scalars.append((number_types.Uint8Flags, slot - 1, kind.index(value[0]) + 1))
            offsets.append((slot, _write(builder, description, *value)))
        elif kind in _SCALARS:
            scalars.append((_SCALARS[kind], slot, value))
        else:
            offsets.append((slot, _write(builder, description, kind, value)))
    builder.StartObject(2 * len(description[name]))
    for flags, slot, value in scalars:
        builder.PrependSlot(flags, slot, value, None)
    for slot, offset in offsets:
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    return builder.EndObject()
