"""The buffers of a file that is being edited."""

import zlib
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from ontrain.formats import schema


class Buffers:
    """Bytes are replaced where they lie if nothing else reads them, and otherwise go into a new buffer."""

    def __init__(self, model: Any, source: bytes) -> None:
        self._model, self._source = model, source
        self._users = Counter(map(self.place, self._referenced()))
        self._ever_used = set(self._referenced())
        self._patches: list[tuple[int, np.ndarray]] = []
        self._by_checksum: dict[int, list[int]] = defaultdict(list)
        self.added = False

    def place(self, number: int) -> int:
        """Where a buffer's bytes lie in the source, or 0. Two buffers may lie in one place."""
        data = self._model.buffers[number].data if self._model.buffers else None
        if data is None or not len(data):
            return 0
        place = data.ctypes.data - np.frombuffer(self._source, np.uint8).ctypes.data
        return place if 0 < place < len(self._source) else 0

    def use_again(self, number: int) -> None:
        self._users[self.place(number)] += 1

    def replace(self, number: int, raw: np.ndarray) -> int:
        """The buffer that holds `raw`, for one of those that read buffer `number`."""
        place = self.place(number) if number else 0
        self._users[place] -= 1
        # Subgraphs share a weight by its buffer, and must go on doing so.
        equals = self._by_checksum[zlib.crc32(raw.data)] if len(self._model.subgraphs) > 1 else []
        for other in equals:
            if np.array_equal(self._model.buffers[other].data, raw):
                self.added = True
                return other
        if place and not self._users[place] and len(self._model.buffers[number].data) == len(raw):
            self._patches.append((place, raw))
            self._model.buffers[number].data = raw
        else:
            number = self.add(raw)
        equals.append(number)
        return number

    def add(self, raw: np.ndarray) -> int:
        buffers = self._model.buffers
        if not buffers:
            buffers.append(schema.new("Buffer"))  # buffer 0 means none
        buffers.append(schema.new("Buffer", data=raw))
        self.added = True
        self._ever_used.add(len(buffers) - 1)
        return len(buffers) - 1

    def patched_source(self) -> bytes:
        patched = bytearray(self._source)
        for place, raw in self._patches:
            patched[place : place + len(raw)] = raw.data
        return bytes(patched)

    def empty_abandoned(self) -> None:
        """Buffers keep their numbers, which metadata may hold."""
        for number in self._ever_used.difference(self._referenced()):
            self._model.buffers[number].data = None

    def _referenced(self) -> list[int]:
        model = self._model
        numbers = [tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors]
        numbers += [entry.buffer for entry in model.metadata] + schema.numbers(model.metadataBuffer)
        return [number for number in numbers if 0 <= number < len(model.buffers)]
