"""What a model computes."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ontrain.errors import ModelError
from ontrain.formats import ends
from ontrain.graph import Graph, Weight
from ontrain.graph.quantization import is_quantized
from ontrain.model.source import Source
from ontrain.passes.dependence import reached_from_inputs
from ontrain.passes.prepare import check_supported, cut, refusals, varying_tensors
from ontrain.passes.real import to_real
from ontrain.passes.runtime_rules import check_rules
from ontrain.passes.shapes import infer_shapes
from ontrain.passes.types import check_types


class Network:
    """A source's graph, sized and cut as the user asked: `stored` in the file's types, `graph` in real values."""

    def __init__(self, source: Source, outputs: Any = None, input_shapes: Any = None) -> None:
        self.outputs_option, self.input_shapes_option = outputs, input_shapes
        self.new_head: tuple[str, ...] = ()
        self.head_keeps_rows = False
        graph, aliases = source.graph, source.aliases
        if input_shapes is not None:
            graph = ends.with_input_shapes(graph, aliases, input_shapes)
        if outputs is not None:
            graph = ends.cut(graph, aliases, outputs)
        self.stored = graph
        check_types(graph, source.format)
        if source.format == "tflite":
            check_rules(graph)
        self.weights = _weights_within(graph, source.weights)
        self.graph = infer_shapes(to_real(graph, self.weights, source.graph))
        shapes = {number: self.graph.tensors[number].shape for number in graph.inputs + graph.outputs}
        self.samples_per_invocation = samples = ends.samples_per_invocation(list(shapes.values()))
        ports = {n: ends.port(graph.tensors[n], shape, samples, aliases.get(n, ())) for n, shape in shapes.items()}
        self.inputs = tuple(ports[number] for number in graph.inputs)
        self.outputs = tuple(ports[number] for number in graph.outputs)
        self.is_quantized = any(is_quantized(graph.tensors[number]) for number in reached_from_inputs(graph))

    def unsized_inputs(self) -> list[int]:
        return [number for number in self.stored.inputs if any(self.stored.tensors[number].dynamic_axes)]

    def check_static(self) -> None:
        """Refuse a model with a dynamic dimension besides the batch."""
        if unsized := [self.stored.tensors[number] for number in self.unsized_inputs()]:
            found = " and ".join(f"{tensor.name!r} has shape {ends.signature(tensor)}" for tensor in unsized)
            sizes = ", ".join("N" if size is None else str(size) for size in ends.signature(unsized[0])[1:])
            raise ModelError(
                f"input {found}, with a dynamic dimension besides the batch; "
                f"give its size, as in load(..., input_shapes={{{unsized[0].name!r}: (1, {sizes})}})"
            )

    def check_runnable(self) -> None:
        """Refuse a model none of whose outputs can be computed, before any other question is asked about it."""
        self.check_static()
        refused = [number for operator in refusals(self.graph) for number in operator.outputs]
        if varying_tensors(self.graph, refused).issuperset(self.graph.outputs):
            check_supported(cut(self.graph, self.graph.outputs))

    @cached_property
    def fingerprint(self) -> str:
        """The same for models of one structure, whatever their format, names and weight values."""
        graph = self.stored
        structure = (
            [(op.index, op.kind, op.inputs, op.outputs, _settings(op.options)) for op in graph.operators],
            [(port.shape, port.dtype) for port in self.inputs + self.outputs],
            [(weight.name, weight.shape) for weight in self.weights],
            graph.inputs,
            graph.outputs,
        )
        return hashlib.sha256(repr(structure).encode()).hexdigest()


def _weights_within(graph: Graph, weights: tuple[Weight, ...]) -> tuple[Weight, ...]:
    """The weights, and those of their uses, that are left after a cut."""
    present, kept = {operator.index for operator in graph.operators}, []
    for weight in weights:
        if uses := tuple(use for use in weight.uses if use[0] in present):
            layer = weight.layer if weight.layer is None or weight.layer in present else uses[0][0]
            kept.append(replace(weight, uses=uses, layer=layer))
    return tuple(kept)


def _settings(options: Mapping[str, Any]) -> list[tuple[str, Any]]:
    # Defaults are left out, so that a newer schema with more fields gives the same fingerprint.
    return sorted((name, value) for name, value in options.items() if value)
