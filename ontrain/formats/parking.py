from ontrain.formats.mapped_copy import release

__all__ = ["release"]
