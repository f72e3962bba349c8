"""Training with the file's rounding in the forward pass."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ontrain.graph import Graph
from ontrain.model.model import Model
from ontrain.model.network import Network
from ontrain.model.probe import computable
from ontrain.model.quantizing.integer_forms import as_if_int8
from ontrain.model.rewrite import Rewrite
from ontrain.model.storing.ranges import movable_tensors
from ontrain.passes.dependence import downstream
from ontrain.passes.prepare import prepare
from ontrain.passes.rounding import as_the_file_runs, range_name, with_rounding


def rounded_graph(model: Model, real: Graph) -> tuple[Graph, dict[str, np.ndarray]]:
    """A float model rounds as its int8 export will, unless its own weights are coarser than that."""
    prepare(real, real.outputs)  # refuses what is unsupported, under the file's own operators
    if not (model.network.is_quantized or any(map(model.network.is_coarse, model.network.weights))):
        file, stored = as_if_int8(model.network)
        coded = {number for number, tensor in enumerate(file.tensors) if tensor.quantization is not None}
        rounded = with_rounding(real, file, stored, coded, coded)
        return rounded.graph, rounded.ranges
    stored = {weight.name: model.network.stored_form(weight) for weight in model.network.weights}
    movable = set(movable_tensors(model.source.graph, copies=True))
    rounded = with_rounding(real, model.network.stored, stored, movable, behind_blank_head(model))
    return rounded.graph, rounded.ranges


def trained_ranges(model: Model, followed: Mapping[str, np.ndarray]) -> dict[str, tuple[float, float]]:
    """Those that a float model has trained with. They go by the tensors' names, which an export does not change."""
    tensors = () if model.network.is_quantized else model.network.stored.tensors
    uses = Counter(tensor.name for tensor in tensors)
    ends = ((tensor.name, followed.get(range_name(number))) for number, tensor in enumerate(tensors))
    return {
        name: (min(-float(each[1]), 0), max(float(each[0]), 0))
        for name, each in ends
        if each is not None and each.any() and uses[name] == 1
    }


def behind_blank_head(model: Model) -> set[int]:
    """The tensors whose ranges in the file are placeholders, or were for other classes."""
    head = () if model.source.head_keeps_rows else model.network.new_head
    return downstream(model.source.graph, [weight for weight in model.network.weights if weight.name in head])


class FixedRanges(Rewrite):
    """Clips wherever no range can follow the values. The file clips there by itself, so nothing folds back."""

    def apply(self, network: Network) -> Network:
        stored = network.stored
        fixed = computable(network.graph).difference(movable_tensors(stored, copies=True), stored.inputs)
        return network.with_graph(as_the_file_runs(network.graph, stored, only_clipping=True, among=fixed))


def with_fixed_ranges(model: Model) -> Model:
    """The model as quantization-aware training sees it."""
    return model.rewritten(FixedRanges())
