"""Keeps a large file's bytes, which only export needs again, out of memory.

They go into a nameless temporary file. Mapping the source itself would crash the process if someone overwrote it.
"""

import contextlib
import mmap
import shutil
import tempfile
from typing import BinaryIO, cast

_WORTH_MAPPING = 2**22


def mapped(source: BinaryIO, size: int) -> bytes:
    """A plain file's bytes, for reading and slicing. They are in memory only if no temporary file can be had."""
    if size >= _WORTH_MAPPING and hasattr(mmap, "MADV_DONTNEED"):
        with contextlib.suppress(OSError, ValueError), tempfile.TemporaryFile() as file:
            shutil.copyfileobj(source, file)
            file.flush()
            return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        source.seek(0)
    return source.read()


def release(data: bytes) -> None:
    """Give back the memory behind a mapped copy. It is read again when it is next touched."""
    if isinstance(data, mmap.mmap):
        with contextlib.suppress(OSError):
            data.madvise(mmap.MADV_DONTNEED)
