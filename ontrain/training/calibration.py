"""The inputs on which a quantized model's ranges are measured when it is exported."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ontrain.data.arrays import Arrays, read
from ontrain.data.batches import CALIBRATING, Samples
from ontrain.errors import DataError
from ontrain.formats.model import Model
from ontrain.graph import Port
from ontrain.training.session import Session
from ontrain.training.side_graphs import range_graph
from ontrain.training.state import count, paired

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
            array[slot] = _encoded(given[self.wanted - start], port)
        self.seen, self.wanted, self.chance = self.wanted + 1, self.wanted + gap + 1, chance

    def batches(self, size: int) -> Iterator[Arrays]:
        for start in range(0, len(self), size):
            parts = zip(self.kept(), self._ports, strict=True)
            yield [_decoded(array[start : start + size], port) for array, port in parts]


class Calibration:
    """All that a trainer of a quantized model keeps, and measures, for its export. Use it with the lock held."""

    def __init__(self, model: Model, session: Session, batch_size: int) -> None:
        self._model, self._session, self._batch_size = model, session, batch_size
        self._reservoir = Reservoir(model.inputs)

    def meet(self, samples: Samples, seed: int) -> None:
        """Called when `fit` begins or resumes with these training samples, which are then not offered."""
        self._reservoir = reservoir = Reservoir(self._model.inputs)
        rows = np.random.default_rng([seed, CALIBRATING]).permutation(samples.rows)[: reservoir.capacity]
        for start in range(0, len(rows), self._batch_size):
            reservoir.offer([read(array, rows[start : start + self._batch_size]) for array in samples.inputs], seed)

    def offer(self, inputs: Arrays, seed: int) -> None:
        """Called with each batch from a stream, or from the user's own loop."""
        self._reservoir.offer(inputs, seed)

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What a checkpoint holds: values for JSON, and arrays."""
        reservoir = self._reservoir
        counts = {"seen": reservoir.seen, "wanted": reservoir.wanted, "chance": reservoir.chance}
        return counts, {str(position): array for position, array in enumerate(reservoir.kept())}

    def taken_up(self, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Calibration:
        """Its like, holding what a checkpoint of any format has. Damage is a KeyError, TypeError or ValueError."""
        other = Calibration(self._model, self._session, self._batch_size)
        reservoir = other._reservoir
        if values:
            seen, wanted, chance = count(values["seen"]), count(values["wanted"]), float(values["chance"])
            if wanted < seen or (seen < reservoir.capacity and wanted != seen) or not 0 <= chance <= 1:
                raise ValueError("its calibration counts disagree")
            reservoir.seen, reservoir.wanted, reservoir.chance = seen, wanted, chance
            kept = {str(position): array for position, array in enumerate(reservoir.kept())}
            for view, array in paired(kept, arrays) if seen else ():
                view[...] = array
        return other

    def warmup(self) -> None:
        self._range_pass(self._model._graph.producers)

    def _range_pass(self, tensors: Iterable[int]) -> tuple[list[int], Callable[[Arrays], list[np.ndarray]]]:
        graph, unit, measured = range_graph(self._model, tensors)
        return measured, self._session.side_pass(graph, unit, [()] * 2 * len(measured)) if measured else lambda _: []

    def ranges(self, given: Samples | None, tensors: Iterable[int]) -> dict[int, tuple[float, float]]:
        """The least and greatest value of each tensor, over the given samples or else those kept from training."""
        if given is not None:
            batches: Iterable[Arrays] = (batch.inputs for batch in given.in_order(self._batch_size))
        elif self._reservoir:
            batches = self._reservoir.batches(self._batch_size)
        else:
            raise DataError(
                "the weights have changed, so the quantized ranges must be measured again, and this trainer has seen "
                'no inputs: pass some as export(path, calibration=x), or export with dtype="float32"'
            )
        measured, run = self._range_pass(tensors)
        ends = np.full(2 * len(measured), -np.inf)
        for inputs in batches:
            size = len(inputs[0])
            if missing := -size % self._model._samples_per_invocation:  # repeats move no range
                inputs = [array[np.arange(size + missing) % size] for array in inputs]
            ends = np.maximum(ends, [each.max() for each in run(inputs)])
        pairs = np.reshape(ends, (-1, 2)).tolist()
        return {tensor: (-negated, high) for tensor, (high, negated) in zip(measured, pairs, strict=True)}


def _stored_type(port: Port) -> np.dtype:
    return np.dtype(port.dtype if port.dtype.startswith(("int", "uint")) and port.dtype in np.sctypeDict else "float32")


def _encoded(values: np.ndarray, port: Port) -> np.ndarray:
    if port.quantization is None:
        return values
    limits = np.iinfo(port.dtype)
    codes = np.rint(np.asarray(values, np.float64) / port.quantization.scale[0]) + port.quantization.zero_point[0]
    return np.clip(codes, limits.min, limits.max)


def _decoded(stored: np.ndarray, port: Port) -> np.ndarray:
    if port.quantization is None:
        return stored
    scale, zero_point = np.float32(port.quantization.scale[0]), np.float32(port.quantization.zero_point[0])
    return (stored.astype(np.float32) - zero_point) * scale
