"""The inputs by which a quantized model is rounded, measured and checked when it is exported."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ontrain.data.arrays import Arrays, read
from ontrain.data.batching.batches import CALIBRATING
from ontrain.data.batching.samples import Samples
from ontrain.model.coarse_ranges import Ends, coarse_ranges
from ontrain.model.model import Model
from ontrain.model.probe import Invocations
from ontrain.model.rewrite import Values
from ontrain.model.rounded_export import Evidence
from ontrain.training.reservoir import Reservoir, decoded, encoded
from ontrain.training.saved_values import count, paired, weights_checksum

_ROWS_TO_RECOGNIZE = 4
_ENOUGH_FILLED = 1 / 4  # of the reservoir, for a resumed stream's samples to take the place of a checkpoint's ranges


class _Noted(NamedTuple):
    """What a checkpoint brought."""

    checksum: int  # of the weights under which the ranges were measured
    ranges: Ends


class CalibrationSet:
    """All that a trainer of a quantized model keeps for its export. Use it with the lock held.

    The samples stay in memory. A checkpoint gets only the ranges that they lead to, coarsely rounded.
    """

    def __init__(self, model: Model, batch_size: int) -> None:
        self._model, self._batch_size = model, batch_size
        self._reservoir = Reservoir(model.inputs)
        self._met = np.zeros(0, np.int64)  # the rows that `meet` took
        self._noted: _Noted | None = None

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
            np.array_equal(encoded(read(array, rows[places]), port).astype(kept.dtype), kept[places])
            for array, port, kept in trios
        )

    def offer(self, inputs: Arrays, seed: int) -> None:
        """Called with each batch from a stream, or from the user's own loop."""
        self._reservoir.offer(inputs, seed)

    def evidence(self, weights: Values, given: Samples | None = None) -> Evidence:
        """For an export of these weights: the samples that are given, or else what was kept from training."""
        if given is not None:
            return Evidence(self._as_the_file_takes(given), {})
        if not self._reservoir:
            return Evidence(None, self._ranges_under(weights))
        is_enough = len(self._reservoir) >= _ENOUGH_FILLED * self._reservoir.capacity
        return Evidence(self._kept(), {} if is_enough or self._noted is None else self._noted.ranges)

    def _kept(self) -> Invocations:
        return Invocations(self._reservoir.read, len(self._reservoir), self._model.network.samples_per_invocation)

    def _as_the_file_takes(self, samples: Samples) -> Invocations:
        def rounded(rows: np.ndarray) -> Arrays:
            pairs = zip(samples.gather(samples.rows[rows]).inputs, self._model.inputs, strict=True)
            return [decoded(encoded(values, port), port) for values, port in pairs]

        return Invocations(rounded, len(samples), self._model.network.samples_per_invocation)

    def _ranges_under(self, weights: Values) -> Ends:
        """The ranges that a checkpoint brought, if these are the weights under which they were measured."""
        return self._noted.ranges if self._noted and self._noted.checksum == weights_checksum(weights.values()) else {}

    def saved(self, weights: Values, measure: bool = True) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What a checkpoint holds: values for JSON, and arrays. Measuring costs a forward pass over the samples."""
        ranges = self._ranges_under(weights)
        if not ranges and measure:
            ranges = coarse_ranges(self._model, weights, self._kept())
        if not ranges:
            return {}, {}
        tensors, ends = np.array(list(ranges), np.int64), np.array(list(ranges.values()), np.float32)
        return {"weights": weights_checksum(weights.values())}, {"tensors": tensors, "ranges": ends}

    def taken_up(self, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> CalibrationSet:
        """Its like, holding what a checkpoint of any format has. Damage is a KeyError, TypeError or ValueError."""
        other = CalibrationSet(self._model, self._batch_size)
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
