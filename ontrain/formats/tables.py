from ontrain.formats.flatbuffer_slots import field_offset, has_fields_from

__all__ = ["field_offset", "has_fields_from"]
