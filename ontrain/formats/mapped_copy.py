"""Keeps a large file's bytes, which only export needs again, out of memory.

They go into a nameless temporary file. Mapping the source itself would crash the process if someone overwrote it.
"""

import contextlib
import mmap
import tempfile
from typing import cast

_WORTH_MAPPING = 2**22


def mapped(data: bytes) -> bytes:
    """The same bytes for reading and slicing; as they were, if no temporary file can be had."""
    if len(data) >= _WORTH_MAPPING and hasattr(mmap, "MADV_DONTNEED"):
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
            file.write(data)
            file.flush()
            return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return data


def release(data: bytes) -> None:
    """Give back the memory behind a mapped copy. It is read again when it is next touched."""
    if isinstance(data, mmap.mmap):
        with contextlib.suppress(OSError):
            data.madvise(mmap.MADV_DONTNEED)
