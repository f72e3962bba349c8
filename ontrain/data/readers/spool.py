"""Collecting an array whose size is not known, or not to be trusted, in advance."""

import tempfile
from collections.abc import Iterable

import numpy as np

from ontrain._files import writing_temporary

_IN_MEMORY_BYTES = 64 << 20


def spooled(chunks: Iterable[bytes]) -> np.ndarray:
    """The chunks as one array of bytes: in memory, or mapped from a nameless temporary file if they are many."""
    file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 (closing is a write that can fail)
    try:
        for chunk in chunks:
            with writing_temporary("the data"):
                file.write(chunk)
                file.flush()
        if (size := file.tell()) > _IN_MEMORY_BYTES:
            return np.memmap(file, np.uint8, "r")
        file.seek(0)
        file.readinto(gathered := bytearray(size))
        return np.frombuffer(gathered, np.uint8)
    finally:
        with writing_temporary("the data"):
            file.close()


def ragged(arrays: Iterable[np.ndarray], dtype: type = np.float32) -> list[np.ndarray]:
    """The arrays, flat, as views of one that is spooled."""
    sizes: list[int] = []

    def chunks() -> Iterable[bytes]:
        for array in arrays:
            sizes.append(array.size)
            yield np.asarray(array, dtype).tobytes()

    whole: np.ndarray = np.asarray(spooled(chunks())).view(dtype)
    return np.split(whole, np.cumsum(sizes)[:-1]) if sizes else []
