"""Room in the ranges for inputs that the source answered, and that the calibration samples do not show."""

import contextlib
import math
from collections.abc import Mapping

import numpy as np

from ontrain.errors import DataError
from ontrain.graph import Graph, Tensor
from ontrain.graph.quantization import has_one_range, range_of
from ontrain.model.probe import Invocations, Probe
from ontrain.model.storing.ranges import Span

_MOST_DRAWS, _MOST_CELLS = 256, 1 << 18  # of input
_SLACK = 1.1  # a range that would widen by less is left as it is
_MOST_WIDENING, _MOST_FOR_INT16 = 4, 64


def with_room(
    file: Graph, spans: Mapping[int, Span], trained: Probe, source: Probe, samples: Invocations
) -> dict[int, Span]:
    """Those of the spans that must widen, to hold the trained values wherever the source's were in range."""
    reach = {number: np.zeros(2) for number in spans}
    draws = _drawn(file, samples) if spans else None
    with contextlib.suppress(DataError):  # an operator that takes only some values has met others
        for inputs in draws.in_groups(trained.invocations_at_once) if draws else ():
            new, old = trained(inputs), source(inputs)
            for number, ends in reach.items():
                low, high = range_of(file.tensors[number])
                values = new[number][(old[number] >= low) & (old[number] <= high) & np.isfinite(new[number])]
                ends[:] = values.min(initial=ends[0]), values.max(initial=ends[1])
    widened = {number: _widened(file.tensors[number], spans[number], *ends.tolist()) for number, ends in reach.items()}
    return {number: span for number, span in widened.items() if span is not spans[number]}


def _drawn(file: Graph, samples: Invocations) -> Invocations | None:
    """Inputs from all over the ranges that the file has for them. An input with no range keeps the samples' values."""
    ranges = {}
    for position, number in enumerate(file.inputs):
        coded = (number, *(each.outputs[0] for each in file.consumers[number] if each.kind == "QUANTIZE"))
        if tensor := next(filter(has_one_range, (file.tensors[n] for n in coded)), None):
            ranges[position] = range_of(tensor)
    random = np.random.default_rng(0)

    def read(rows: np.ndarray) -> list[np.ndarray]:
        given = enumerate(samples.read(rows % samples.count))
        return [random.uniform(*ranges[n], x.shape).astype(np.float32) if n in ranges else x for n, x in given]

    cells = sum(file.tensors[number].size for number in file.inputs) / samples.batch
    return Invocations(read, min(math.ceil(_MOST_CELLS / cells), _MOST_DRAWS), samples.batch) if ranges else None


def _widened(tensor: Tensor, span: Span, lowest: float, highest: float) -> Span:
    old_low, old_high = range_of(tensor)
    low, high = min(span.low, span.gain * old_low), max(span.high, span.gain * old_high)
    below, above = max(low - lowest, 0), max(highest - high, 0)
    if not below + above > (_SLACK - 1) * (high - low):
        return span
    most = _MOST_FOR_INT16 if tensor.dtype == "int16" else _MOST_WIDENING
    share = min((most - 1) * (high - low) / (below + above), 1)
    return Span(low - share * below if below else span.low, high + share * above if above else span.high, span.gain)
