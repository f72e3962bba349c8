"""A model's layers as its user sees them: a list, and a table for notebooks."""

import math
from collections.abc import Mapping, Sequence

from ontrain._startup import frozen
from ontrain._text import as_html
from ontrain.graph import Shape
from ontrain.model.network import Network
from ontrain.passes.front_end import fixed_layers

_MOST_ROWS_SHOWN = 200


@frozen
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


def weighted_layers(network: Network) -> tuple[WeightedLayer, ...]:
    owned: dict[int, dict[str, Shape]] = {}
    for weight in network.weights:
        if weight.layer is not None:
            owned.setdefault(weight.layer, {})[weight.name] = weight.shape
    layers, fixed = [], fixed_layers(network.stored, list(filter(network.is_in_file, network.weights)))
    for operator in sorted(network.stored.operators, key=lambda operator: operator.index):
        if (index := operator.index) in owned and operator.outputs:
            output = network.graph.tensors[operator.outputs[0]]
            layers.append(WeightedLayer(index, operator.kind, output.name, output.shape, owned[index], index in fixed))
    return tuple(layers)


def html_table(network: Network, layers: Sequence[WeightedLayer], caption: str) -> str:
    rows: list[Sequence[object]] = [("input", port.dtype, port.name, port.shape, "") for port in network.inputs]
    for layer in layers[:_MOST_ROWS_SHOWN]:
        rows.append((layer.index, layer.kind, layer.name, layer.output_shape, f"{layer.parameters:,}"))
    if len(layers) > _MOST_ROWS_SHOWN:
        rows.append(("", "", f"and {len(layers) - _MOST_ROWS_SHOWN:,} more layers", "", ""))
    rows += [("output", port.dtype, port.name, port.shape, "") for port in network.outputs]
    titles = "".join(f"<th>{title}</th>" for title in ("", "Kind", "Name", "Shape", "Parameters"))
    body = "".join(f"<tr>{''.join(map(_html_cell, row))}</tr>" for row in rows)
    return f"<table><caption>{caption}</caption><thead><tr>{titles}</tr></thead><tbody>{body}</tbody></table>"


def _html_cell(value: object) -> str:
    # Notebooks typeset whatever lies between dollar signs, unless told not to.
    return f'<td class="tex2jax_ignore mathjax_ignore">{as_html(value)}</td>'
