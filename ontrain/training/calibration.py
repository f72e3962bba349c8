"""The inputs by which a quantized model is rounded, measured and checked when it is exported."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ontrain.data.arrays import Arrays, read
from ontrain.data.batches import CALIBRATING, Samples
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, Probe, blank, computable, source_weights, uncut
from ontrain.model.quantizing.aware import with_fixed_ranges
from ontrain.model.quantizing.survey import survey
from ontrain.model.quantizing.verification import Comparison, Outputs
from ontrain.model.storing.ranges import movable_tensors
from ontrain.passes.rounding import range_ends
from ontrain.training.losses import BINARY
from ontrain.training.state import count, paired
from ontrain.training.step.session import Session
from ontrain.training.step.side_graphs import range_graph

_MOST_BYTES = 16 << 20
_MOST_SAMPLES = 512
_ROWS_TO_RECOGNIZE = 4
_FEWEST_FOR_RANGES = 16  # the extremes of fewer samples would describe each of them
_STEPS_PER_DOUBLING = 4  # of a range in a checkpoint, so that no end is a sample's own value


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

    def read(self, rows: np.ndarray) -> Arrays:
        return [_decoded(array[rows], port) for array, port in zip(self._arrays, self._ports, strict=True)]


class Calibration:
    """All that a trainer of a quantized model keeps for its export. Use it with the lock held.

    The samples stay in memory. A checkpoint gets only the ranges that they lead to, coarsely rounded.
    """

    def __init__(self, model: Model, session: Session, batch_size: int) -> None:
        self._model, self._session, self._batch_size = model, session, batch_size
        self._reservoir = Reservoir(model.inputs)
        self._met = np.zeros(0, np.int64)  # the rows that `meet` took
        self._noted: _Noted | None = None

    @staticmethod
    def is_needed(model: Model) -> bool:
        """Whether an export in the file's own types rounds anything."""
        return model.network.is_quantized or any(
            model.network.stored.tensors[w.tensor].dtype != "float32" for w in model.network.weights
        )

    @property
    def is_quantization_aware(self) -> bool:
        return bool(self._session.extra_state)

    @property
    def outputs(self) -> Outputs:
        heads = (head for head in self._session.steps.task.objective.heads if head.gives_logits)
        squashes = {head.tensor: "LOGISTIC" if isinstance(head.loss, BINARY) else "SOFTMAX" for head in heads}
        return {number: squashes.get(number) for number in self._model.network.stored.outputs}

    def inherit(self, other: Calibration) -> None:
        """Carry on with all that the calibration of another session of this model has kept."""
        self._reservoir, self._met, self._noted = other._reservoir, other._met, other._noted

    def meet(self, samples: Samples, seed: int) -> None:
        """Called when `fit` begins or resumes with these training samples, which are then not offered."""
        reservoir, self._noted = Reservoir(self._model.inputs), None
        rows = np.sort(np.random.default_rng([seed, CALIBRATING]).permutation(samples.rows)[: reservoir.capacity])
        if samples.is_lazy and self._has_met(samples, rows):
            return
        for start in range(0, len(rows), self._batch_size):
            reservoir.offer([read(array, rows[start : start + self._batch_size]) for array in samples.inputs], seed)
        self._reservoir, self._met = reservoir, rows

    def _has_met(self, samples: Samples, rows: np.ndarray) -> bool:
        """Told by a few of the rows, so that a `fit` for every round does not decode the same photos each time."""
        if self._reservoir.seen != len(rows) or not np.array_equal(rows, self._met):
            return False
        places = np.unique(np.linspace(0, len(rows) - 1, _ROWS_TO_RECOGNIZE).astype(np.int64))
        trios = zip(samples.inputs, self._model.inputs, self._reservoir.kept(), strict=True)
        return all(
            np.array_equal(_encoded(read(array, rows[places]), port).astype(kept.dtype), kept[places])
            for array, port, kept in trios
        )

    def offer(self, inputs: Arrays, seed: int) -> None:
        """Called with each batch from a stream, or from the user's own loop."""
        self._reservoir.offer(inputs, seed)

    def samples(self, given: Samples | None = None) -> Invocations | None:
        """Those that are given, or else those kept from training, if there are any."""
        batch, kept = self._model.network.samples_per_invocation, self._reservoir
        if given is None:
            return Invocations(kept.read, len(kept), batch) if kept else None

        def as_the_file_takes(rows: np.ndarray) -> Arrays:
            pairs = zip(given.gather(given.rows[rows]).inputs, self._model.inputs, strict=True)
            return [_decoded(_encoded(values, port), port) for values, port in pairs]

        return Invocations(as_the_file_takes, len(given), batch)

    def noted_ranges(self) -> dict[int, tuple[float, float]] | None:
        """The ranges that a checkpoint brought, while the weights are those under which they were measured."""
        return self._noted.ranges if self._noted and self._noted.weights == self._checksum() else None

    def earlier_ranges(self) -> dict[int, tuple[float, float]]:
        """A checkpoint's ranges, while a resumed stream has brought too few samples to take their place."""
        return self._noted.ranges if self._noted and len(self._reservoir) < self._reservoir.capacity / 4 else {}

    def _checksum(self) -> int:
        return functools.reduce(
            lambda total, view: zlib.crc32(view.data, total), self._session.weight_views.values(), 0
        )

    def saved(self, measure: bool = True) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What a checkpoint holds: values for JSON, and arrays. Measuring costs a forward pass over the samples."""
        ranges = self.noted_ranges()
        if ranges is None and measure:
            ranges = self._measured()
        if not ranges:
            return {}, {}
        tensors, ends = np.array(list(ranges), np.int64), np.array(list(ranges.values()), np.float32)
        return {"weights": self._checksum()}, {"tensors": tensors, "ranges": ends}

    def taken_up(self, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Calibration:
        """Its like, holding what a checkpoint of any format has. Damage is a KeyError, TypeError or ValueError."""
        other = Calibration(self._model, self._session, self._batch_size)
        if "seen" in values:  # format 1, which held the samples themselves
            reservoir = other._reservoir
            seen, wanted, chance = count(values["seen"]), count(values["wanted"]), float(values["chance"])
            if wanted < seen or (seen < reservoir.capacity and wanted != seen) or not 0 <= chance <= 1:
                raise ValueError("its calibration counts disagree")
            reservoir.seen, reservoir.wanted, reservoir.chance = seen, wanted, chance
            kept = {str(position): array for position, array in enumerate(reservoir.kept())}
            for view, array in paired(kept, arrays) if seen else ():
                view[...] = array
        elif values:
            tensors, ends = arrays["tensors"].tolist(), arrays["ranges"].tolist()
            ranges = {
                count(number): (float(low), float(high)) for number, (low, high) in zip(tensors, ends, strict=True)
            }
            if not all(-math.inf < low <= 0 <= high < math.inf for low, high in ranges.values()):
                raise ValueError("its quantized ranges are not finite, or leave out 0")
            other._noted = _Noted(count(values["weights"]), ranges)
        return other

    def warmup(self) -> None:
        """Compile what a checkpoint and an export will run."""
        self._range_pass()
        is_aware = self.is_quantization_aware
        whole = with_fixed_ranges(uncut(self._model)) if is_aware else uncut(self._model)
        weights = source_weights(whole, but=self._session.weight_views)
        survey(whole, weights, weights, set(), blank(whole))
        Comparison(whole, self.outputs, weights, blank(whole), is_aware).warmup()

    def _range_pass(self) -> tuple[list[int], Probe | None]:
        whole = uncut(self._model)
        graph, measured = range_graph(
            whole.network.graph, computable(whole.network.graph).intersection(movable_tensors(whole.network.stored))
        )
        weights = source_weights(whole, but=self._session.weight_views)
        return measured, Probe(graph, graph.outputs, weights) if measured else None

    def _measured(self) -> dict[int, tuple[float, float]] | None:
        """None where ranges would tell of single samples."""
        samples = self.samples()
        if samples is None or samples.count < _FEWEST_FOR_RANGES:
            return None
        measured, probe = self._range_pass()
        if probe is None:
            return None
        ends = np.zeros(2 * len(measured))
        for inputs in samples.in_groups(probe.invocations_at_once):
            ends = np.maximum(ends, [each.max() for each in probe(inputs).values()])
        if not (ends < 1e30).all():
            return None
        coarse = np.exp2(np.ceil(_STEPS_PER_DOUBLING * np.log2(ends.clip(1e-30))) / _STEPS_PER_DOUBLING) * (ends > 0)
        # Rounding outwards must not widen a range that holds the values.
        held = np.concatenate([range_ends(self._model.source.graph.tensors[number]) for number in measured])
        coarse = np.where(ends <= held, np.minimum(coarse, held), coarse)
        pairs = coarse.astype(np.float32).reshape(-1, 2).tolist()
        return {tensor: (-negated, high) for tensor, (high, negated) in zip(measured, pairs, strict=True)}


class _Noted(NamedTuple):
    weights: int  # their checksum
    ranges: dict[int, tuple[float, float]]


def _stored_type(port: Port) -> np.dtype:
    return np.dtype(port.dtype if port.dtype.startswith(("int", "uint")) and port.dtype in np.sctypeDict else "float32")


def _encoded(values: np.ndarray, port: Port) -> np.ndarray:
    if port.quantization is None or port.dtype.startswith("float"):
        return values
    limits = np.iinfo(port.dtype)
    codes = np.rint(np.asarray(values, np.float64) / port.quantization.scale[0]) + port.quantization.zero_point[0]
    return np.clip(codes, limits.min, limits.max)


def _decoded(stored: np.ndarray, port: Port) -> np.ndarray:
    if port.quantization is None or port.dtype.startswith("float"):
        return stored
    scale, zero_point = np.float32(port.quantization.scale[0]), np.float32(port.quantization.zero_point[0])
    return (stored.astype(np.float32) - zero_point) * scale
