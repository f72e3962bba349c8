"""From a model's real-valued graph to the one that the backend runs."""

from collections.abc import Sequence

from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.graph import Graph, Operator, Tensor, computed_from, needed_for
from ontrain.kernels.step.transfer import LARGEST_WHOLE
from ontrain.ops import OPS, Node, Op
from ontrain.passes import obstacles
from ontrain.passes.expand import expand
from ontrain.passes.fuse import fuse_clamps, fuse_padding, fuse_swishes
from ontrain.passes.shapes import TYPES, examine
from ontrain.passes.types import value_operands


def refusals(graph: Graph) -> dict[Operator, str]:
    """Why each operator that cannot run is so. The cause is empty where the fault lies with an earlier one."""
    graph, refused = examine(graph)
    varying = computed_from(graph, graph.inputs)
    for operator in graph.operators:
        if operator not in refused and graph.tensors[operator.outputs[0]].data is None:
            node = Node(operator, graph.tensors)
            for slot in OPS[operator.kind].shared_slots(node):
                if node.has(slot) and operator.inputs[slot] in varying:
                    refused[operator] = f"{operator}: its input {slot} must be the same for every sample"
            for tensor in value_operands(operator, graph.tensors):
                if excess := _inexact(tensor, OPS[operator.kind]):
                    refused[operator] = f"{operator}: its constant {excess}"
    return refused


def _inexact(tensor: Tensor, reader: Op | None = None) -> str | None:
    """Integers travel as float32. One that is only compared with those, or bounds them, may be any size."""
    if tensor.data is None or tensor.data.dtype.kind not in "iu":
        return None
    low, high = int(tensor.data.min(initial=0)), int(tensor.data.max(initial=0))
    worst = max(reader.exact_extremes(low, high) if reader else (low, high), key=abs)
    if abs(worst) <= LARGEST_WHOLE:
        return None
    return f"{tensor.name!r} holds the integer {worst:,}, and integers are exact only up to {LARGEST_WHOLE:,}"


def causes(graph: Graph) -> dict[Operator, str]:
    """The operators that cannot run through a fault of their own."""
    return {operator: cause for operator, cause in refusals(graph).items() if cause}


def check_supported(graph: Graph) -> None:
    """Raise one error that lists them all."""
    if found := causes(graph):
        blocked = computed_from(graph, [number for operator in found for number in operator.outputs])
        trained = computed_from(graph, [number for number, tensor in enumerate(graph.tensors) if tensor.weight])
        lines = [f"  {line}" for line in obstacles.grouped(found)]
        advice = obstacles.advice(graph, blocked, trained)
        raise UnsupportedModelError("\n".join(["ontrain cannot run these operators:", *lines, advice]))


def cut(graph: Graph, outputs: Sequence[int], inputs: Sequence[int] | None = None) -> Graph:
    """Only what `outputs` need, from `inputs` on. Operators that were folded go too."""
    inputs = graph.inputs if inputs is None else tuple(inputs)
    given = {number for number, tensor in enumerate(graph.tensors) if tensor.data is not None}.union(inputs)
    return Graph(graph.tensors, needed_for(graph.operators, outputs, given), inputs, tuple(outputs))


def prepare(graph: Graph, outputs: Sequence[int]) -> Graph:
    """The graph for these tensors. Raises one error that lists every operator that they need and we lack."""
    graph = cut(graph, outputs)
    check_supported(graph)
    for tensor in (graph.tensors[number] for number in graph.inputs + graph.outputs):
        if tensor.dtype not in TYPES or tensor.encoding:
            raise UnsupportedModelError(f"tensor {tensor.name!r} is {tensor.encoding or tensor.dtype}")
        if excess := _inexact(tensor):
            raise UnsupportedModelError(f"tensor {excess}")
        if tensor.size == 0:
            raise ModelError(f"tensor {tensor.name!r} is empty: its shape is {list(tensor.shape)}")
    return cut(fuse_swishes(fuse_padding(fuse_clamps(expand(graph)))), outputs)
