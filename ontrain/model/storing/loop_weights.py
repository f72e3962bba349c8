"""Storing the weights that lie in the bodies of loops."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ontrain.errors import UnsupportedModelError
from ontrain.formats import schema
from ontrain.formats.editor import Editor
from ontrain.formats.reader import graph_of
from ontrain.model.storing.weights import WeightStore
from ontrain.passes.loops import InnerWeight
from ontrain.passes.weights import find_weights


def with_loop_weights(
    main: Editor, format: str, places: Mapping[str, InnerWeight], values: Mapping[str, np.ndarray]
) -> bytes:
    """The bytes of `main`'s file. Each body is edited as a main subgraph is, so that other signatures follow it."""
    bodies = {each.subgraph for each in places.values()}
    for body in bodies:
        main.other(body)
    followers = _followers(main.source, bodies, main.index) if values else {}
    data = main.to_bytes(format)
    for body in sorted({places[name].subgraph for name in values}):
        editor = Editor(data, body)
        for index in set(editor.other_indices) - followers[body]:
            editor.other(index)
        weights = find_weights(graph := graph_of(schema.unpack(data), format, body))
        own = {weights[places[name].position].name: values[name] for name in values if places[name].subgraph == body}
        WeightStore(editor, graph, weights, own).write(None)
        data = editor.to_bytes(format)
    return data


def _followers(data: bytes, bodies: set[int], main: int) -> dict[int, set[int]]:
    """For each body, the subgraphs that repeat its layer. Only kernels tell: fresh LSTMs share one bias."""
    model, format = schema.unpack(data), schema.format_of(data)
    read = {index: _buffers(model, index) for index in range(len(model.subgraphs)) if index not in {*bodies, main}}
    found: dict[int, set[int]] = {}
    claimed: set[tuple[int, int]] = set()
    for body in bodies:
        weights = find_weights(graph_of(model, format, body))
        tensors = model.subgraphs[body].tensors
        kernels = {tensors[each.tensor].buffer for each in weights if len(each.shape) > 1}
        found[body] = {index for index in read if not kernels.isdisjoint(read[index])}
        claims = {(index, tensors[each.tensor].buffer) for index in found[body] for each in weights}
        if both := claims & claimed:
            raise UnsupportedModelError(
                f"subgraph {min(both)[0]} reads a constant that two loops have trained apart, and can follow only one"
            )
        claimed |= claims
    return found


def _buffers(model: Any, index: int) -> set[int]:
    return {tensor.buffer for tensor in model.subgraphs[index].tensors or ()}
