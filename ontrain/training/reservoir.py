"""A bounded sample of a model's inputs, kept in the file's own types."""

import math
from collections.abc import Sequence

import numpy as np

from ontrain.data.arrays import Arrays
from ontrain.data.batching.batches import CALIBRATING
from ontrain.graph import Port, Quantization
from ontrain.graph.quantization import dequantize, quantize

_MOST_BYTES = 16 << 20
_MOST_SAMPLES = 512


class Reservoir:
    """An even, seeded sample of all the inputs offered, in the file's own types and in bounded memory.

    After it has filled, it draws how many inputs to pass over (Li's algorithm L), so most steps cost one comparison.
    """

    def __init__(self, ports: Sequence[Port]) -> None:
        self._ports = ports
        size = sum(math.prod(port.shape) * _stored_type(port).itemsize for port in ports)
        self.capacity = min(max(_MOST_BYTES // max(size, 1), 1), _MOST_SAMPLES)
        self._arrays = [np.zeros((self.capacity, *port.shape), _stored_type(port)) for port in ports]
        self.seen = 0
        self.wanted = 0  # the number of the next input to keep
        self.chance = 1.0  # that an input is kept

    def __len__(self) -> int:
        return min(self.seen, self.capacity)

    def kept(self, count: int | None = None) -> Arrays:
        """Live views of the samples, as stored."""
        return [array[: len(self) if count is None else count] for array in self._arrays]

    def offer(self, inputs: Arrays, seed: int) -> None:
        start, end = self.seen, self.seen + len(inputs[0])
        try:
            while self.wanted < end:
                self._keep_next(inputs, start, seed)
        finally:
            while self.wanted < end:  # Ctrl-C came in between, and a checkpoint is about to be written
                self._keep_next(inputs, start, seed)
            self.seen = end

    def _keep_next(self, inputs: Arrays, start: int, seed: int) -> None:
        slot, chance, gap = self.wanted, self.chance, 0
        if slot + 1 >= self.capacity:
            random = np.random.default_rng([seed, CALIBRATING, self.wanted])
            slot = slot if slot < self.capacity else int(random.integers(self.capacity))
            chance *= (1 - random.random()) ** (1 / self.capacity)
            gap = int(math.log1p(-random.random()) / math.log1p(-min(max(chance, 1e-15), 1 - 1e-15)))
        for port, array, given in zip(self._ports, self._arrays, inputs, strict=True):
            array[slot] = encoded(given[self.wanted - start], port)
        self.seen, self.wanted, self.chance = self.wanted + 1, self.wanted + gap + 1, chance

    def read(self, rows: np.ndarray) -> Arrays:
        return [decoded(array[rows], port) for array, port in zip(self._arrays, self._ports, strict=True)]


def encoded(values: np.ndarray, port: Port) -> np.ndarray:
    """Real values as the file takes them."""
    return values if port.quantization is None else quantize(np.asarray(values), _grid(port.quantization), port.dtype)


def decoded(stored: np.ndarray, port: Port) -> np.ndarray:
    return stored if port.quantization is None else dequantize(stored, _grid(port.quantization))


def _grid(quantization: Quantization) -> Quantization:
    """An input goes by its first scale, however many the file gives it."""
    return Quantization(quantization.scale[:1], quantization.zero_point[:1])


def _stored_type(port: Port) -> np.dtype:
    return np.dtype(port.dtype if port.dtype.startswith(("int", "uint")) and port.dtype in np.sctypeDict else "float32")
