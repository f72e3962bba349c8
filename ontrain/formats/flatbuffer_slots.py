"""A flatbuffer's tables by slot, for the fields that generated code does not know."""

from typing import Any

from flatbuffers import number_types
from flatbuffers.table import Table


def table_of(accessor: Any) -> Table:
    """The table that an object of the generated code reads. That code has no public way to it."""
    return accessor._tab


def field_offset(table: Table, slot: int) -> int:
    """0 if the field is absent."""
    return table.Offset(4 + 2 * slot)


def has_fields_from(table: Table, first_slot: int) -> bool:
    """Whether a table uses any slot from this one on."""
    vtable = table.Pos - table.Get(number_types.SOffsetTFlags, table.Pos)
    slot_count = (table.Get(number_types.VOffsetTFlags, vtable) - 4) // 2
    return any(field_offset(table, slot) for slot in range(first_slot, slot_count))
