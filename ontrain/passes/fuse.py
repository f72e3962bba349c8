"""Folds clamps and zero padding into their neighbours, where that is exact."""

from dataclasses import replace

from ontrain.graph import Graph, Operator
from ontrain.ops import OPS, Node


def _is_private(graph: Graph, tensor: int) -> bool:
    return len(graph.consumers[tensor]) == 1 and tensor not in graph.outputs


def fuse_clamps(graph: Graph) -> Graph:
    """The gate of a fused clamp is closed wherever the clamp acts, so a gradient may use the clamped result."""
    changed: dict[Operator, Operator | None] = {}
    for clamp in graph.operators:
        source = graph.producers.get(clamp.inputs[0]) if clamp.kind == "CLAMP" else None
        if source is None or not OPS[source.kind].fuses_clamp:
            continue
        if _is_private(graph, clamp.inputs[0]):
            changed[source] = replace(source, outputs=clamp.outputs, options={**source.options, **clamp.options})
            changed[clamp] = None
    return _with(graph, changed)


def fuse_padding(graph: Graph) -> Graph:
    changed: dict[Operator, Operator | None] = {}
    for layer in graph.operators:
        pad = graph.producers.get(layer.inputs[0]) if OPS[layer.kind].fuses_padding else None
        if pad is None or not OPS[pad.kind].is_padding or not _is_private(graph, layer.inputs[0]):
            continue
        node = Node(pad, graph.tensors)
        images, rows, columns, channels = node.paddings(1, 4)
        filler = node.input(2).data if node.has(2) else 0
        if images == channels == (0, 0) and filler is not None and filler == 0:
            options = {**layer.options, "zeros": (rows, columns)}
            changed[layer], changed[pad] = (
                replace(layer, inputs=(pad.inputs[0], *layer.inputs[1:]), options=options),
                None,
            )
    return _with(graph, changed)


def _with(graph: Graph, changed: dict[Operator, Operator | None]) -> Graph:
    return replace(graph, operators=tuple(filter(None, (changed.get(each, each) for each in graph.operators))))
