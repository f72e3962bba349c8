"""Decoded pictures, kept for later epochs: the first in memory, and the rest in a nameless temporary file."""

import contextlib
import logging
import os
import shutil
import tempfile
import threading
import weakref
from typing import IO, Any

import numpy as np

_log = logging.getLogger(__name__)

IN_MEMORY_BYTES = 32 << 20
_ARRAY_OVERHEAD_BYTES = 256
_SHARE_OF_FREE_DISK = 0.5  # checkpoints and the features of a frozen front may need the same disk


class PictureStore:
    """It may decline or lose any picture, which is then decoded again. A pickled copy starts empty."""

    def __init__(self, count: int) -> None:
        self.process = os.getpid()  # no other may use it: a fork shares the file and its position
        self._lock = threading.Lock()
        self._in_memory: dict[int, np.ndarray] = {}
        self._memory_left = IN_MEMORY_BYTES
        self._offered = np.zeros(count, bool)
        self._places = np.zeros((count, 4), np.int64)  # the offset in the file, and the shape; zeros for none
        self._file: IO[bytes] | None = None
        self._end, self._is_full = 0, False

    def __reduce__(self) -> tuple[Any, ...]:
        return PictureStore, (len(self._offered),)

    def __contains__(self, index: int) -> bool:
        return index in self._in_memory or bool(self._places[index, -1])

    def get(self, index: int) -> np.ndarray | None:
        with self._lock:
            offset, *shape = self._places[index].tolist()
            if self._file is None or not shape[-1]:
                return self._in_memory.get(index)
            pixels = np.empty(shape, np.uint8)
            try:
                self._file.seek(offset)
                _check_whole(self._file.readinto(pixels.data), pixels)  # type: ignore[attr-defined]
            except OSError as problem:
                self._give_up(problem)
                return None
            return pixels

    def offer(self, index: int, pixels: np.ndarray, will_return: bool) -> None:
        """Unless it `will_return`, a picture is worth a place on disk only when it comes a second time."""
        with self._lock:
            if index in self:
                return
            if (size := pixels.nbytes + _ARRAY_OVERHEAD_BYTES) <= self._memory_left:
                self._in_memory[index] = pixels
                self._memory_left -= size
            elif (will_return or self._offered[index]) and not self._is_full:
                try:
                    self._write(index, np.ascontiguousarray(pixels))
                except OSError as problem:
                    self._give_up(problem)
            self._offered[index] = True

    def _write(self, index: int, pixels: np.ndarray) -> None:
        # Measured each time, since other stores and other processes fill the disk too.
        free = shutil.disk_usage(tempfile.gettempdir()).free
        if self._end + pixels.nbytes > (self._end + free) * _SHARE_OF_FREE_DISK:
            self._is_full = True
            _log.info("the temporary folder has no room for more decoded images, so the rest are decoded each time")
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as the store)
            weakref.finalize(self, self._file.close)
        self._file.seek(self._end)
        _check_whole(self._file.write(pixels.data), pixels)
        self._places[index] = self._end, *pixels.shape
        self._end += pixels.nbytes

    def _give_up(self, problem: OSError) -> None:
        """The file's room goes back to those who cannot do without it."""
        _log.info(f"decoded images cannot be kept in a temporary file ({problem}), so they are decoded each time")
        file, self._file, self._is_full = self._file, None, True
        self._places[:] = 0
        if file is not None:
            with contextlib.suppress(OSError):
                file.close()


def _check_whole(moved: int, pixels: np.ndarray) -> None:
    if moved != pixels.nbytes:
        raise OSError(f"only {moved} of {pixels.nbytes} bytes were transferred")
