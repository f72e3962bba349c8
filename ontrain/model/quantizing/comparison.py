"""A model under some weights, run with or without its file's rounding, and where two such versions part."""

from collections.abc import Mapping

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain._startup import frozen
from ontrain.graph import Graph
from ontrain.graph.quantization import real_range
from ontrain.model.model import Model
from ontrain.model.probe import Invocations, Probe
from ontrain.ops import Trait
from ontrain.passes.dependence import reached_from_inputs
from ontrain.passes.prepare import cut
from ontrain.passes.rounding import as_the_file_runs
from ontrain.passes.weights import route_to

_MOST_CELLS = 1 << 20  # kept of each output; a larger one has its places sampled

Rows = dict[int, np.ndarray]  # [samples x places, channels], by the tensor's number in the source


def size(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    """The root mean square."""
    return np.nan_to_num(np.sqrt(np.square(values).mean(axis)), nan=np.inf, posinf=np.inf)


def activations(graph: Graph) -> list[int]:
    """In running order, which an export keeps even where it gives tensors other numbers."""
    varying = reached_from_inputs(graph)
    return [*graph.inputs, *(number for each in graph.operators for number in each.outputs if number in varying)]


@frozen
class Version:
    model: Model
    weights: Mapping[str, np.ndarray]
    numbers: Mapping[int, int]  # of its tensors, by those of the source's, which all methods take

    def probe(self, tensors: list[int], rounding: bool, only_clipping: bool = False) -> Probe:
        own = [self.numbers[number] for number in tensors]
        graph = cut(self.model.network.graph, own)
        if rounding:
            graph = as_the_file_runs(graph, self.model.network.stored, only_clipping)
        return Probe(graph, own, self.weights)

    def rows(self, axes: Mapping[int, int], samples: Invocations, rounding: bool, only_clipping: bool) -> Rows:
        """`axes` has the channel axis of each tensor that is wanted, counted from the end."""
        if not axes:
            return {}
        probe, random = self.probe(list(axes), rounding, only_clipping), np.random.default_rng(0)
        parts: dict[int, list[np.ndarray]] = {number: [] for number in axes}
        for inputs in samples.in_groups(probe.invocations_at_once):
            results = probe(inputs)
            for number, axis in axes.items():
                values = np.moveaxis(results[self.numbers[number]], axis, -1)
                channels = values.shape[-1] if values.ndim > 1 else 1
                rows, most = values.reshape(-1, channels), ceil_div(_MOST_CELLS * len(values), len(samples) * channels)
                parts[number].append(rows if len(rows) <= most else rows[random.choice(len(rows), most, False)])
        return {number: np.concatenate(each).astype(np.float64) for number, each in parts.items()}

    def step(self, number: int) -> float:
        """The coarsest step on a tensor's way from the operator that computed it."""
        graph = self.model.network.stored
        start, route = route_to(graph, self.numbers[number], Trait.RELABELS)
        grids = (graph.tensors[each].quantization for each in (start, *(link.outputs[0] for link in route)))
        return max((float(grid.scale.max()) for grid in grids if grid), default=0.0)


def noisiest(trained: Version, written: Version, tensors: list[int], samples: Invocations) -> int:
    """The tensor whose relative error most exceeds that of its operands."""
    probes = trained.probe(tensors, rounding=False), written.probe(tensors, rounding=True)
    sums, producers = np.zeros((len(tensors), 2)), trained.model.network.stored.producers
    for inputs in samples.in_groups(1):
        wanted, got = (probe(inputs) for probe in probes)
        sums += [(size(got[written.numbers[n]] - wanted[n]) ** 2, size(wanted[n]) ** 2) for n in tensors]
    shares = dict(zip(tensors, np.sqrt(sums[:, 0] / sums[:, 1].clip(1e-30)), strict=True))

    def growth(number: int) -> float:
        operands = producers[number].inputs if number in producers else ()
        return float(shares[number] - max((shares.get(each, 0) for each in operands), default=0))

    return max(tensors, key=growth)


def worst_clipping(trained: Version, written: Version, tensors: list[int], samples: Invocations) -> str:
    """Words for the first tensor that clips badly; later ones may only follow it."""
    coded = [written.model.network.stored.tensors[written.numbers[number]] for number in tensors]
    held = [real_range(tensor.quantization, tensor.dtype) for tensor in coded if tensor.quantization]
    probe, (seen, sums) = trained.probe(tensors, rounding=False), np.zeros((2, len(held), 2))
    for inputs in samples.in_groups(probe.invocations_at_once):
        for values, ends, extremes, total in zip(probe(inputs).values(), held, seen, sums, strict=True):
            extremes[:] = min(extremes[0], values.min()), max(extremes[1], values.max())
            total += size(values - values.clip(*ends)) ** 2, size(values) ** 2
    shares = sums[:, 0] / sums[:, 1].clip(1e-30)
    worst = int(np.argmax(shares >= shares.max() / 4))
    words = "Tensor {!r} takes values from {:.3g} to {:.3g}, and holds only {:.3g} to {:.3g}"
    return words.format(coded[worst].name, *seen[worst], *held[worst])


def worst_weight(trained: Version, written: Version) -> str:
    """Words for the weight that is stored least exactly. An export may rename weights, but keeps their order."""
    errors = {
        name: float(size(values - stored) / max(size(values), 1e-30))
        for (name, values), stored in zip(trained.weights.items(), written.weights.values(), strict=False)
        if values.shape == stored.shape and not name.endswith("bias")
    }
    return f"weight {max(errors, key=errors.__getitem__)}" if errors else "the weights"
