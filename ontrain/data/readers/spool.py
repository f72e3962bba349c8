"""Collecting an array whose size is not known, or not to be trusted, in advance."""

import tempfile
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from ontrain._files import writing_temporary

_IN_MEMORY_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20


class Spool:
    """Gathers bytes in memory, and in a nameless temporary file once they are many."""

    def __init__(self) -> None:
        self.size = 0
        self._memory = bytearray()
        self._file: IO[bytes] | None = None

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size <= _IN_MEMORY_BYTES:
            self._memory += data
            return
        with writing_temporary("the data"):
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by array)
                self._file.write(self._memory)
                self._memory = bytearray()
            self._file.write(data)

    def copy_from(self, source: IO[bytes], limit: int) -> None:
        while self.size < limit and (data := source.read(min(_CHUNK_BYTES, limit - self.size))):
            self.write(data)

    def array(self, dtype: DTypeLike) -> np.ndarray:
        """All that was written, as one flat array. This ends the writing."""
        if self._file is None:
            return np.frombuffer(self._memory, dtype)
        with writing_temporary("the data"), self._file:
            self._file.flush()
            return np.memmap(self._file, dtype, "r")
