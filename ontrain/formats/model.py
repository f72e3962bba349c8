"""`load`, and the `Model` that it returns."""

import hashlib
import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ontrain.errors import ModelError
from ontrain.formats import conventions, ends, schema, traininfo
from ontrain.formats.archive import packed_files
from ontrain.formats.calibration import reached_from_inputs
from ontrain.formats.head import with_new_head
from ontrain.formats.metadata import METADATA_NAME, Metadata
from ontrain.formats.reader import graph_of
from ontrain.formats.sources import read_source
from ontrain.graph import Graph, Port, Shape, Weight
from ontrain.passes.front_end import fixed_layers
from ontrain.passes.quantization import is_quantized
from ontrain.passes.real import to_real
from ontrain.passes.runtime_rules import check_rules
from ontrain.passes.types import check_types
from ontrain.passes.weights import find_weights

_MOST_ROWS_SHOWN = 200


@dataclass(frozen=True)
class Layer:
    """An operator that has weights."""

    index: int  # its position in the file, with which its weights' names begin
    kind: str
    name: str  # of its output tensor
    output_shape: Shape  # in one invocation of the file
    weights: Mapping[str, Shape]
    fixed: bool = False  # part of a front end, such as a mel matrix: it trains only by name, or with "all"

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.weights.values())


class Model:
    """A model file, read and checked. It never changes: a `Trainer` keeps its own copy of the weights.

    `inputs` and `outputs` have a `name`, the `shape` of one sample, and the file's `dtype` and `quantization`.
    `labels` are the class names packed in the file, or None. Get a Model from `ontrain.load`.
    """

    def __init__(self, data: bytes, path: Path | None = None, outputs: Any = None, input_shapes: Any = None) -> None:
        self._data, self._path, self._format = data, path, schema.format_of(data)
        self._outputs_option, self._input_shapes_option = outputs, input_shapes
        self._new_head: tuple[str, ...] = ()
        self._head_keeps_rows = False
        self._metadata_damage: str | None = None
        stored = schema.unpack(data)
        self._whole = graph = graph_of(stored, self._format)  # as the file has it, which is what export writes
        self._whole_weights = find_weights(graph)
        self._entries = {schema.text(entry.name): stored.buffers[entry.buffer].data for entry in stored.metadata}
        aliases = ends.signature_names(stored)
        if input_shapes is not None:
            graph = ends.with_input_shapes(graph, aliases, input_shapes)
        if outputs is not None:
            graph = ends.cut(graph, aliases, outputs)
        self._graph = graph
        check_types(graph, self._format)
        if self._format == "tflite":
            check_rules(graph)
        self._weights = _weights_within(graph, self._whole_weights)
        self._real = _with_shapes(to_real(graph, self._weights, self._whole))
        shapes = {number: self._real.tensors[number].shape for number in graph.inputs + graph.outputs}
        self._samples_per_invocation = samples = ends.samples_per_invocation(list(shapes.values()))
        ports = {n: ends.port(graph.tensors[n], shape, samples, aliases.get(n, ())) for n, shape in shapes.items()}
        self.inputs: tuple[Port, ...] = tuple(ports[number] for number in graph.inputs)
        self.outputs: tuple[Port, ...] = tuple(ports[number] for number in graph.outputs)
        self._is_quantized = any(is_quantized(graph.tensors[number]) for number in reached_from_inputs(graph))
        settings = self._entry(traininfo.METADATA_NAME)
        self._training_defaults = (
            None if settings is None else traininfo.read_training_info(settings, len(self._whole.operators))
        )
        self._conventions = self._read_conventions()
        self.labels: tuple[str, ...] | None = self._conventions.labels

    @cached_property
    def layers(self) -> tuple[Layer, ...]:
        """The operators that have weights, in the file's order. A tied weight is listed with its first layer."""
        owned: dict[int, dict[str, Shape]] = {}
        for weight in self._weights:
            if weight.layer is not None:
                owned.setdefault(weight.layer, {})[weight.name] = weight.shape
        layers, fixed = [], fixed_layers(self._graph, self._weights)
        for operator in sorted(self._graph.operators, key=lambda operator: operator.index):
            if operator.index in owned and operator.outputs:
                output = self._real.tensors[operator.outputs[0]]
                index = operator.index
                layers.append(Layer(index, operator.kind, output.name, output.shape, owned[index], index in fixed))
        return tuple(layers)

    def with_new_head(self, classes: int | Iterable[str], keep: Any = None) -> "Model":
        """A model for other classes, given as names or as a count. A `Trainer` then trains only its head, by default.

        A last dense layer or 1 x 1 convolution is replaced; a feature extractor gets one appended. `keep` starts
        new classes from old ones: True for those with the same name, a list of old classes, or `{new: old}`.
        """
        return with_new_head(self, classes, keep)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_data": bytes(self._data)}  # parked bytes are a mapping, which does not pickle

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(_describe, ports)) for ports in (self.inputs, self.outputs))
        return f"<ontrain.Model {inputs} -> {outputs}; {self._summary()}>"

    def _repr_html_(self) -> str:
        rows: list[Sequence[object]] = [("input", port.dtype, port.name, port.shape, "") for port in self.inputs]
        for layer in self.layers[:_MOST_ROWS_SHOWN]:
            rows.append((layer.index, layer.kind, layer.name, layer.output_shape, f"{layer.parameters:,}"))
        if len(self.layers) > _MOST_ROWS_SHOWN:
            rows.append(("", "", f"and {len(self.layers) - _MOST_ROWS_SHOWN:,} more layers", "", ""))
        rows += [("output", port.dtype, port.name, port.shape, "") for port in self.outputs]
        head = "".join(f"<th>{title}</th>" for title in ("", "Kind", "Name", "Shape", "Parameters"))
        body = "".join(f"<tr>{''.join(map(_html_cell, row))}</tr>" for row in rows)
        return f"<table><caption>{self._summary()}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"

    def _summary(self) -> str:
        parameters = sum(layer.parameters for layer in self.layers)
        counts = f"{len(self._graph.operators):,} operators, {len(self.layers):,} layers, {parameters:,} parameters"
        return f"{'quantized ' if self._is_quantized else ''}{self._format}, {counts}"

    def _entry(self, name: str) -> bytes | None:
        """The bytes of one of the file's metadata entries."""
        data = self._entries.get(name)
        return None if data is None or not len(data) else data.tobytes()

    def _read_conventions(self) -> conventions.Conventions:
        """Inference needs no metadata, so a model whose metadata is damaged still loads, without it."""
        input_range = labels = None
        try:
            if METADATA_NAME in self._entries:
                described = Metadata(self._entry(METADATA_NAME), packed_files(self._data))
                input_range, labels = described.input_range(), described.labels()
            found = conventions.read(self._entry(conventions.ENTRY_NAME), input_range, labels)
        except ModelError as problem:
            self._metadata_damage = str(problem)
            found = conventions.read(None, input_range, labels)
        counts = {size for port in self.outputs for size in port.shape}
        if any(port.shape[-1:] in ((), (1,)) for port in self.outputs):  # a single score tells two classes apart
            counts.add(2)
        fitting = (each for each in (found.labels, labels) if each and len(each) in counts)
        return replace(found, labels=next(fitting, None))

    def _check_metadata(self, remedy: str) -> None:
        """For whoever is about to do without labels or a normalization that the file may once have had."""
        if self._metadata_damage:
            raise ModelError(f"{self._metadata_damage}. Its labels and normalization cannot be read: {remedy}")

    def _with_data(self, data: bytes) -> "Model":
        """The uncut model in an edited file."""
        return Model(data, None, None, self._input_shapes_option)

    def _unsized_inputs(self) -> list[int]:
        return [number for number in self._graph.inputs if any(self._graph.tensors[number].dynamic_axes)]

    def _check_static(self) -> None:
        """Refuse a model with a dynamic dimension besides the batch."""
        if unsized := [self._graph.tensors[number] for number in self._unsized_inputs()]:
            found = " and ".join(f"{tensor.name!r} has shape {ends.signature(tensor)}" for tensor in unsized)
            sizes = ", ".join("N" if size is None else str(size) for size in ends.signature(unsized[0])[1:])
            raise ModelError(
                f"input {found}, with a dynamic dimension besides the batch; "
                f"give its size, as in load(..., input_shapes={{{unsized[0].name!r}: (1, {sizes})}})"
            )

    def _check_runnable(self) -> None:
        """Refuse a model none of whose outputs can be computed, before any other question is asked about it."""
        from ontrain.passes.prepare import check_supported, cut, refusals, varying_tensors

        self._check_static()
        refused = [number for operator in refusals(self._real) for number in operator.outputs]
        if varying_tensors(self._real, refused).issuperset(self._real.outputs):
            check_supported(cut(self._real, self._real.outputs))

    @cached_property
    def _fingerprint(self) -> str:
        """The same for models of one structure, whatever their format, names and weight values."""
        graph = self._graph
        structure = (
            [(op.index, op.kind, op.inputs, op.outputs, _settings(op.options)) for op in graph.operators],
            [(port.shape, port.dtype) for port in self.inputs + self.outputs],
            [(weight.name, weight.shape) for weight in self._weights],
            graph.inputs,
            graph.outputs,
        )
        return hashlib.sha256(repr(structure).encode()).hexdigest()


def load(source: Any, outputs: Any = None, input_shapes: Any = None) -> Model:
    """Read a .tflite or .circle file, an nnpackage folder, or a model's bytes.

    `outputs` names inner tensors to end at, instead of the file's outputs. `input_shapes` gives sizes to dynamic
    dimensions, as `{input name: shape}`. Only a malformed file is refused, with a ModelError.
    """
    if not isinstance(source, Model):
        return Model(*read_source(source), outputs, input_shapes)
    if outputs is None and input_shapes is None:
        return source
    model = Model(
        source._data,
        source._path,
        source._outputs_option if outputs is None else outputs,
        source._input_shapes_option if input_shapes is None else input_shapes,
    )
    model._new_head = tuple(weight.name for weight in model._weights if weight.name in source._new_head)
    model._head_keeps_rows, model._metadata_damage = source._head_keeps_rows, source._metadata_damage
    return model


def _with_shapes(graph: Graph) -> Graph:
    from ontrain.passes.shapes import infer_shapes  # the operators bring Numba with them

    return infer_shapes(graph)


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


def _describe(port: Port) -> str:
    return f"{port.name!r} {port.dtype}{list(port.shape)}"


def _html_cell(value: object) -> str:
    # Notebooks typeset whatever lies between dollar signs, unless told not to.
    return f'<td class="tex2jax_ignore mathjax_ignore">{html.escape(str(value))}</td>'
