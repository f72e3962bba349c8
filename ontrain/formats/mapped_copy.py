"""Keeps a large file's bytes, which only export needs again, out of memory.

They go into a nameless temporary file. Mapping the source itself would crash the process if someone overwrote it.
"""

import contextlib
import mmap
import tempfile
from typing import BinaryIO, cast

_WORTH_MAPPING, _AT_ONCE = 2**22, 2**18


def mapped(source: BinaryIO, size: int) -> bytes:
    """A file's next bytes, for reading and slicing. Many are in memory only if no temporary file can be had."""
    start = source.tell()
    if size >= _WORTH_MAPPING and hasattr(mmap, "MADV_DONTNEED"):
        with contextlib.suppress(OSError, ValueError), tempfile.TemporaryFile() as file:
            file.writelines(source.read(min(_AT_ONCE, size - done)) for done in range(0, size, _AT_ONCE))
            file.flush()
            return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        source.seek(start)
    return source.read(size)


def release(data: bytes) -> None:
    """Give back the memory behind a mapped copy. It is read again when it is next touched."""
    if isinstance(data, mmap.mmap):
        with contextlib.suppress(OSError):
            data.madvise(mmap.MADV_DONTNEED)
