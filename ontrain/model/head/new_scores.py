"""New classes for a model that scores many places, as detectors and segmenters do. What follows the scores stays."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.formats import conventions
from ontrain.formats.editor import Editor
from ontrain.graph import ABSENT, Graph, Operator, Quantization, Shape
from ontrain.graph.quantization import PACKED_BITS
from ontrain.model.network import Network
from ontrain.model.source import Source
from ontrain.model.storing.weights import WeightStore
from ontrain.ops import OPS, Node, ProductLayer, op_of
from ontrain.ops.common.products import BIAS, W
from ontrain.passes.shapes import infer

_SPREAD = 0.01
_NAME = "new_scores/"


def layers_behind(graph: Graph, number: int) -> list[Operator]:
    """The nearest layers from which a tensor is computed."""
    waiting, seen, found = [number], set(), []
    while waiting:
        if (maker := graph.producers.get(waiting.pop())) and maker not in seen:
            seen.add(maker)
            if isinstance(op_of(maker.kind), ProductLayer):
                found.append(maker)
            else:
                waiting += maker.inputs
    return sorted(found, key=lambda layer: layer.index)


def with_new_scores(network: Network, biases: Mapping[int, np.ndarray], finish: Callable[[Editor], None]) -> Source:
    """`biases` has, by a layer's index, what each of its new results starts at. `finish` edits the file further."""
    network = Network.of(network.source, None, network.input_shapes)
    if network.source.subgraph or len(network.source.signatures) > 1:
        raise UnsupportedModelError("new scores cannot be given to a file with several signatures")
    editor, random, values = network.source.editor(), np.random.default_rng(0), {}
    tensors = list(network.graph.tensors)
    for layer in (each for each in network.graph.operators if each.index in biases):
        bias, kernel = biases[layer.index].astype(np.float32), tensors[layer.inputs[W]]
        if op_of(layer.kind).weights.channel_axis or len(layer.inputs) <= BIAS or layer.inputs[BIAS] == ABSENT:
            raise UnsupportedModelError(f"{layer} cannot be given other classes: it must have a bias, and mix channels")
        starts = {W: random.uniform(-_SPREAD, _SPREAD, (len(bias), *kernel.shape[1:])).astype(np.float32), BIAS: bias}
        for slot, start in starts.items():
            values[name := f"{_NAME}{layer.index}/{slot}"] = start
            _blank(editor, network.stored, layer.index, slot, start.shape, name)
        result = tensors[layer.outputs[0]]
        tensors[layer.outputs[0]] = replace(result, shape=(*result.shape[:-1], len(bias)))
    _resize_what_follows(editor, network.graph, tensors)
    conventions.forget_outputs(editor)
    finish(editor)
    blank = network.source.edited(editor.to_bytes(network.source.format))
    head = {w.name: values[name] for w in blank.weights if (name := blank.graph.tensors[w.tensor].name) in values}
    WeightStore(editor := blank.editor(), blank.graph, blank.weights, head).write(lambda _: {})
    return replace(blank.edited(editor.to_bytes(blank.format)), new_head=tuple(head))


def _blank(editor: Editor, file: Graph, index: int, slot: int, shape: Shape, name: str) -> None:
    """Makes the constant at this slot its layer's own, with another shape and zeros."""
    old = file.tensors[editor.route(index, slot)[0]]
    stored, *converted = editor.claim([(index, slot)])
    if old.data is None or old.is_sparse or any(editor.kind_of(editor.producer(n)) != "DEQUANTIZE" for n in converted):
        raise UnsupportedModelError(f"operator {index} cannot be given other classes: its weights are not plain")
    for number in (stored, *converted):
        editor.set_shape(number, shape)
    if grid := old.quantization:
        count = shape[0] if len(grid.scale) > 1 else 1
        editor.set_quantization(stored, Quantization(np.full(count, grid.scale[0]), np.full(count, grid.zero_point[0])))
    editor.set_values(
        stored, np.full(shape, grid.zero_point[0] if grid else 0, "int8" if old.dtype in PACKED_BITS else old.dtype)
    )
    editor.tensors[stored].name = name


def _resize_what_follows(editor: Editor, old: Graph, tensors: list[Any]) -> None:
    def has_changed(number: int) -> bool:
        return number != ABSENT and tensors[number].shape != old.tensors[number].shape

    for operator in (each for each in old.operators if each.kind in OPS and any(map(has_changed, each.inputs))):
        if (slot := {"RESHAPE": 1, "STRIDED_SLICE": 2, "SLICE": 2, "SPLIT_V": 1}.get(operator.kind)) is not None:
            sizes = _new_sizes(Node(operator, old.tensors), tensors[operator.inputs[0]].shape)
            stored = editor.operators[operator.index]
            stored.inputs[slot : slot + 1] = [editor.add_constant(f"{_NAME}sizes", sizes)]
            if hasattr(stored.builtinOptions, "newShape"):
                stored.builtinOptions.newShape = sizes.tolist()
            tensors.append(replace(old.tensors[operator.inputs[0]], shape=sizes.shape, dtype="int32", data=sizes))
            inputs = (*operator.inputs[:slot], len(tensors) - 1, *operator.inputs[slot + 1 :])
            operator = replace(operator, inputs=inputs)
        try:
            infer(operator, tensors)
        except ModelError as problem:
            raise UnsupportedModelError(f"what follows the scores is made for the old classes: {problem}") from None
    for number in filter(has_changed, range(min(len(old.tensors), len(editor.tensors)))):
        editor.set_shape(number, tensors[number].shape, old.tensors[number].dynamic_axes)


def _new_sizes(node: Node, shape: Shape) -> np.ndarray:
    """A reshape's target, or where a cut ends, once the input has this shape. Classes come last on their axis."""
    before, result = node.shape(0), list(node.output().shape)
    axis = next(n for n, (old, new) in enumerate(zip(before, shape, strict=True)) if old != new)
    old, new = before[axis], shape[axis]
    if node.kind == "RESHAPE":
        inner = math.prod(before[axis + 1 :])
        fitting = [n for n, size in enumerate(result) if math.prod(result[n + 1 :]) == inner and not size * new % old]
        if not fitting:
            raise node.unsupported("it mixes the classes with another axis")
        result[fitting[-1]] = result[fitting[-1]] * new // old
        return np.array(result, np.int32)
    if node.kind == "SPLIT_V":
        sizes = [each.shape[axis] for each in node.outputs]
        return np.array([*sizes[:-1], sizes[-1] + new - old], np.int32)
    ends = list(node.vector(2))
    if ends[axis] + (node.vector(1)[axis] if node.kind == "SLICE" else 0) == old:
        ends[axis] += new - old
    return np.array(ends, np.int32)
