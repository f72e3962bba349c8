"""Finding where a new head goes: in place of a classifier's last layer, or after a feature extractor's."""

from dataclasses import dataclass

import numpy as np

from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.graph import ABSENT, Graph, Operator, Weight
from ontrain.passes.weights import CONVERSIONS, RESHAPES, route_to, shape_at_layer, weight_values

SQUASHES = frozenset({"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC"})
_SPATIAL = frozenset({"AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"})
_AFTER_HEAD = CONVERSIONS | RESHAPES | SQUASHES | _SPATIAL


@dataclass(frozen=True)
class Site:
    layer: Operator | None  # the layer to replace; None to append one
    tail: tuple[Operator, ...]  # the operators that follow the head and stay, in running order
    source: int  # the tensor that the head reads
    bias_add: Operator | None = None  # an ADD in the tail that serves as the old layer's bias


def find_site(graph: Graph, real: Graph, weights: tuple[Weight, ...]) -> Site:
    if len(graph.outputs) != 1:
        raise OptionError(
            f"a new head needs a model with one output, and this has {len(graph.outputs)}; "
            "choose the tensor to build on with load(..., outputs=)"
        )
    biases = {use[0]: use[1] for weight in weights if weight.is_bias for use in weight.uses}
    tail: list[Operator] = []
    bias_add, number = None, graph.outputs[0]
    while (operator := graph.producers.get(number)) and len(operator.outputs) == 1 and operator.inputs:
        if operator.kind == "ADD" and operator.index in biases and bias_add is None:
            bias_add, number = operator, operator.inputs[1 - biases[operator.index]]
        elif operator.kind in _AFTER_HEAD:
            number = operator.inputs[0]
        else:
            break
        tail.insert(0, operator)
    squashes = [step for step in tail if step.kind in SQUASHES]
    kernels = {use[0] for weight in weights for use in weight.uses if use[1] == 1}
    if operator and operator.index in kernels and _is_head(graph, real, operator, tail, bool(squashes)):
        return Site(operator, tuple(tail), operator.inputs[0], bias_add)
    if squashes:
        raise UnsupportedModelError(
            f"{squashes[0]} does not take its classes from a dense layer or a convolution, so there is no head to "
            "replace; cut the model at its features with load(..., outputs=), and one is appended"
        )
    source, conversions = route_to(graph, graph.outputs[0], CONVERSIONS)
    return Site(None, tuple(conversions), source)


def _is_head(graph: Graph, real: Graph, layer: Operator, tail: list[Operator], squashed: bool) -> bool:
    if layer.kind not in ("FULLY_CONNECTED", "CONV_2D"):
        return False
    kernel = shape_at_layer(graph, layer.inputs[1])
    if len(kernel) != (4 if layer.kind == "CONV_2D" else 2):
        return False
    if layer.kind == "CONV_2D":
        grouped = real.tensors[layer.inputs[0]].shape[-1:] != kernel[-1:]
        if grouped or (kernel[1:3] != (1, 1) and not squashed):
            return False
    # With no softmax to tell, an activation or pooling at the end marks features rather than scores.
    activated = any(
        step.options.get("fused_activation_function") for step in real.operators if step.index == layer.index
    )
    if not squashed and (activated or any(step.options.get("fused_activation_function") for step in tail)):
        return False
    return all(real.tensors[step.outputs[0]].shape[-1:] == kernel[:1] for step in (layer, *tail))


def old_head(graph: Graph, weights: tuple[Weight, ...], site: Site) -> tuple[np.ndarray, np.ndarray]:
    """The kernel, laid out as its layer reads it, and the whole bias of the layer to be replaced."""
    assert site.layer is not None
    index = site.layer.index
    kernel = next(weight_values(graph, weight) for weight in weights if (index, 1) in weight.uses)
    for step in route_to(graph, site.layer.inputs[1])[1]:
        if step.kind == "TRANSPOSE" and step.inputs[1:2] != (ABSENT,):
            kernel = kernel.transpose(graph.tensors[step.inputs[1]].data)
        else:
            kernel = kernel.reshape(shape_at_layer(graph, step.outputs[0]))
    owners = {index, site.bias_add.index if site.bias_add else index}
    parts = [weight for weight in weights if weight.is_bias and not owners.isdisjoint(use[0] for use in weight.uses)]
    bias = np.zeros(len(kernel), np.float32)
    for part in parts:
        bias += np.resize(weight_values(graph, part), len(kernel))
    return kernel, bias
