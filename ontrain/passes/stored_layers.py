"""Has the large frozen layers of a file that computes in floats read their kernels' codes where they lie."""

from collections.abc import Mapping
from dataclasses import replace

from ontrain.graph import Graph, Operator, Tensor, computed_from
from ontrain.graph.quantization import is_quantized
from ontrain.ops.common.products import W, X
from ontrain.ops.stored_layers import as_stored

LEAST_CELLS = 2**16  # of a kernel: a smaller one's floats take too little room to matter
_KINDS = {"FULLY_CONNECTED": "STORED_DENSE", "EMBEDDING_LOOKUP": "STORED_LOOKUP"}


def with_stored_layers(graph: Graph, unchanged: Mapping[str, Tensor]) -> Graph:
    """`graph` is prepared. `unchanged` has the stored tensor of each weight that keeps the file's values."""
    tensors, varying = list(graph.tensors), computed_from(graph, graph.inputs)

    def on_codes(layer: Operator) -> Operator:
        if layer.kind not in _KINDS or (layer.kind == "FULLY_CONNECTED" and layer.inputs[X] not in varying):
            return layer
        real = graph.tensors[layer.inputs[W]]
        if (kernel := unchanged.get(real.weight or "")) is None or kernel.shape != real.shape or not _suits(kernel):
            return layer
        tensors.append(kernel)
        return replace(
            layer, kind=_KINDS[layer.kind], inputs=(layer.inputs[X], len(tensors) - 1, *layer.inputs[W + 1 :])
        )

    operators = tuple(map(on_codes, graph.operators))
    return replace(graph, tensors=tuple(tensors), operators=operators)


def _suits(kernel: Tensor) -> bool:
    grid = kernel.quantization
    if grid is None or not is_quantized(kernel) or kernel.size < LEAST_CELLS or grid.axis or grid.zero_point.any():
        return False
    return as_stored(kernel).is_readable
