"""A planned step written out as a C library. `runtime/` is the C that all such libraries share."""
