"""The ranges that samples lead to, rounded so that a checkpoint can hold them and tell of no sample."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ontrain.graph import Graph
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, Probe, computable, source_weights
from ontrain.model.rewrite import Values
from ontrain.model.storing.ranges import movable_tensors
from ontrain.passes.expand import Rewriter
from ontrain.passes.prepare import cut
from ontrain.passes.rounding import range_ends

Ends = Mapping[int, tuple[float, float]]  # the lowest and the highest value of tensors, by number
_FEWEST_SAMPLES = 16  # the extremes of fewer would describe each of them
_LEVELS_PER_DOUBLING = 4  # so that no end is a sample's own value
_TINY, _HUGE = 1e-30, 1e30


def coarse_ranges(model: Model, weights: Values, samples: Invocations) -> Ends:
    """Of each tensor whose range an export may move. Empty where they would tell of single samples."""
    if samples.count < _FEWEST_SAMPLES:
        return {}
    measured, probe = extremes_probe(model, weights)
    if probe is None:
        return {}
    ends = np.zeros(2 * len(measured))
    for inputs in samples.in_groups(probe.invocations_at_once):
        ends = np.maximum(ends, [each.max() for each in probe(inputs).values()])
    if not (ends < _HUGE).all():
        return {}
    coarse = np.exp2(np.ceil(_LEVELS_PER_DOUBLING * np.log2(ends.clip(_TINY))) / _LEVELS_PER_DOUBLING) * (ends > 0)
    # Rounding outwards must not widen a range that holds the values.
    held = np.concatenate([range_ends(model.source.graph.tensors[number]) for number in measured])
    coarse = np.where(ends <= held, np.minimum(coarse, held), coarse)
    pairs = coarse.astype(np.float32).reshape(-1, 2).tolist()
    return {tensor: (-negated, high) for tensor, (high, negated) in zip(measured, pairs, strict=True)}


def extremes_probe(model: Model, weights: Values) -> tuple[list[int], Probe | None]:
    """The tensors to measure in the file that these weights would give, and a probe for them, if there are any."""
    plain, draft = model.folded(weights)
    whole = plain.uncut()
    real, stored = whole.network.graph, whole.network.stored
    graph, measured = _extremes_graph(real, computable(real).intersection(movable_tensors(stored)))
    return measured, Probe(graph, graph.outputs, source_weights(whole.network, but=draft.values)) if measured else None


def _extremes_graph(real: Graph, tensors: Collection[int]) -> tuple[Graph, list[int]]:
    """A graph whose outputs are the highest and the negated lowest value of each tensor, and those tensors in order."""
    graph = cut(real, sorted(tensors))
    rewriter, measured, ends = Rewriter(graph), [], []
    for operator in graph.operators:
        rewriter.origin = operator
        rewriter.operators.append(operator)
        for number in filter(tensors.__contains__, operator.outputs):  # at once, so that it need not be kept
            axes = np.arange(len(graph.tensors[number].shape), dtype=np.int32)
            ends += [rewriter.add("REDUCE_MAX", each, axes) for each in (number, rewriter.add("NEG", number))]
            measured.append(number)
    return replace(rewriter.finish(), outputs=tuple(ends)), measured
