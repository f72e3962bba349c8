"""Training with the file's rounding in the forward pass, and ranges that follow the values."""

from collections.abc import Collection, Mapping

import numpy as np

from ontrain.errors import OptionError
from ontrain.formats.calibration import downstream, movable_tensors
from ontrain.formats.model import Model
from ontrain.graph import Graph
from ontrain.passes.prepare import prepare
from ontrain.passes.rounding import with_rounding

_RANGE_MEMORY = 0.9  # of a quantized range, from one step to the next


def rounded_graph(model: Model, real: Graph) -> tuple[Graph, dict[str, np.ndarray]]:
    if not model._is_quantized:
        raise OptionError("quantization_aware=True needs a quantized model, and this one computes in float")
    prepare(real, real.outputs)  # refuses what is unsupported, under the file's own operators
    stored = {weight.name: model._graph.tensors[weight.tensor] for weight in model._weights}
    movable = set(movable_tensors(model._whole, copies=True))
    rounded = with_rounding(real, model._graph, stored, movable, behind_new_head(model, model._new_head))
    return rounded.graph, rounded.ranges


def behind_new_head(model: Model, head: Collection[str]) -> set[int]:
    """The tensors whose ranges in the file are placeholders, or were for other classes."""
    return downstream(model._graph, [weight for weight in model._weights if weight.name in head])


def follow_ranges(ranges: Mapping[str, np.ndarray], extremes: np.ndarray) -> None:
    """Move the ranges after a step, in which each team saw one row of `extremes`."""
    for ends, latest in zip(ranges.values(), extremes.max(0).clip(0).reshape(-1, 2), strict=True):
        # A range grows at once, so that nothing stays clipped, and shrinks slowly.
        ends[:] = np.maximum(latest, _RANGE_MEMORY * ends + (1 - _RANGE_MEMORY) * latest)
