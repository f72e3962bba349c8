"""`load`, and the `Model` that it returns."""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ontrain.formats.sources import read_source
from ontrain.graph import Port, Shape
from ontrain.model.head.new_head import with_new_head
from ontrain.model.network import Network
from ontrain.model.source import Source
from ontrain.passes.front_end import fixed_layers

_MOST_ROWS_SHOWN = 200


@dataclass(frozen=True)
class WeightedLayer:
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
        self.source = Source(data, path)
        self.network = Network(self.source, outputs, input_shapes)
        self.inputs: tuple[Port, ...] = self.network.inputs
        self.outputs: tuple[Port, ...] = self.network.outputs
        self.labels = self._fitting_labels()
        self.conventions = replace(self.source.conventions, labels=self.labels)

    @cached_property
    def layers(self) -> tuple[WeightedLayer, ...]:
        """The operators that have weights, in the file's order. A tied weight is listed with its first layer."""
        owned: dict[int, dict[str, Shape]] = {}
        for weight in self.network.weights:
            if weight.layer is not None:
                owned.setdefault(weight.layer, {})[weight.name] = weight.shape
        layers, fixed = [], fixed_layers(self.network.stored, self.network.weights)
        for operator in sorted(self.network.stored.operators, key=lambda operator: operator.index):
            if operator.index in owned and operator.outputs:
                output = self.network.graph.tensors[operator.outputs[0]]
                index = operator.index
                layers.append(
                    WeightedLayer(index, operator.kind, output.name, output.shape, owned[index], index in fixed)
                )
        return tuple(layers)

    def with_new_head(self, classes: int | Iterable[str], keep: Any = None) -> "Model":
        """A model for other classes, given as names or as a count. A `Trainer` then trains only its head, by default.

        A last dense layer or 1 x 1 convolution is replaced; a feature extractor gets one appended. `keep` starts
        new classes from old ones: True for those with the same name, a list of old classes, or `{new: old}`.
        """
        return with_new_head(self, classes, keep)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(_describe, ports)) for ports in (self.inputs, self.outputs))
        return f"<ontrain.Model {inputs} -> {outputs}; {self.summary()}>"

    def _repr_html_(self) -> str:
        rows: list[Sequence[object]] = [("input", port.dtype, port.name, port.shape, "") for port in self.inputs]
        for layer in self.layers[:_MOST_ROWS_SHOWN]:
            rows.append((layer.index, layer.kind, layer.name, layer.output_shape, f"{layer.parameters:,}"))
        if len(self.layers) > _MOST_ROWS_SHOWN:
            rows.append(("", "", f"and {len(self.layers) - _MOST_ROWS_SHOWN:,} more layers", "", ""))
        rows += [("output", port.dtype, port.name, port.shape, "") for port in self.outputs]
        head = "".join(f"<th>{title}</th>" for title in ("", "Kind", "Name", "Shape", "Parameters"))
        body = "".join(f"<tr>{''.join(map(_html_cell, row))}</tr>" for row in rows)
        return f"<table><caption>{self.summary()}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"

    def summary(self) -> str:
        parameters = sum(layer.parameters for layer in self.layers)
        counts = (
            f"{len(self.network.stored.operators):,} operators, {len(self.layers):,} layers, {parameters:,} parameters"
        )
        return f"{'quantized ' if self.network.is_quantized else ''}{self.source.format}, {counts}"

    def reloaded(self, data: bytes) -> "Model":
        """The uncut model in an edited file."""
        return Model(data, None, None, self.network.input_shapes_option)

    def _fitting_labels(self) -> tuple[str, ...] | None:
        counts = {size for port in self.outputs for size in port.shape}
        if any(port.shape[-1:] in ((), (1,)) for port in self.outputs):  # a single score tells two classes apart
            counts.add(2)
        candidates = self.source.conventions.labels, self.source.packed_labels
        return next((each for each in candidates if each and len(each) in counts), None)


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
        source.source.data,
        source.source.path,
        source.network.outputs_option if outputs is None else outputs,
        source.network.input_shapes_option if input_shapes is None else input_shapes,
    )
    model.network.new_head = tuple(
        weight.name for weight in model.network.weights if weight.name in source.network.new_head
    )
    model.network.head_keeps_rows, model.source.metadata_damage = (
        source.network.head_keeps_rows,
        source.source.metadata_damage,
    )
    return model


def _describe(port: Port) -> str:
    return f"{port.name!r} {port.dtype}{list(port.shape)}"


def _html_cell(value: object) -> str:
    # Notebooks typeset whatever lies between dollar signs, unless told not to.
    return f'<td class="tex2jax_ignore mathjax_ignore">{html.escape(str(value))}</td>'
