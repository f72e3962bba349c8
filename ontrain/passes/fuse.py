"""Folds clamps, zero padding and swishes into their neighbours, where that is exact."""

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


def fuse_swishes(graph: Graph) -> Graph:
    """x * logistic(x), and its product with a tensor of its shape. Backward then needs only x and that tensor."""
    changed: dict[Operator, Operator | None] = {}

    def private_maker(tensor: int, kind: str) -> Operator | None:
        maker = graph.producers.get(tensor) if _is_private(graph, tensor) else None
        now = maker and changed.get(maker, maker)
        return maker if now and now.kind == kind and "clamp" not in now.options else None

    for product in (operator for operator in graph.operators if operator.kind == "MUL"):
        for one, other in (product.inputs, product.inputs[::-1]):
            if (gate := private_maker(one, "LOGISTIC")) and gate.inputs == (other,):
                changed[product], changed[gate] = replace(product, kind="SWISH", inputs=(other,)), None
                break
            if (swish := private_maker(one, "SWISH")) and graph.tensors[one].shape == graph.tensors[other].shape:
                inputs = (changed.get(swish) or swish).inputs[0], other
                changed[product], changed[swish] = replace(product, kind="GATED_SWISH", inputs=inputs), None
                break
    return _with(graph, changed)


def _with(graph: Graph, changed: dict[Operator, Operator | None]) -> Graph:
    return replace(graph, operators=tuple(filter(None, (changed.get(each, each) for each in graph.operators))))
