"""Finding where a new head goes: in place of a classifier's last layer, or after a feature extractor's."""

from dataclasses import dataclass

import numpy as np

from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.graph import ABSENT, Graph, Operator, Weight, needed_for
from ontrain.passes.weights import CONVERSIONS, RESHAPES, route_to, shape_at_layer, values_at_layer, weight_values

SQUASHES = frozenset({"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC"})
_SPATIAL = frozenset({"AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"})
_AFTER_HEAD = CONVERSIONS | RESHAPES | SQUASHES | _SPATIAL
ARITHMETIC = frozenset({"MUL", "DIV", "ADD", "SUB"})  # a scale, a temperature or a margin, which stays
CLAMPS = frozenset({"MINIMUM", "MAXIMUM", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"})  # these go with the head


@dataclass(frozen=True)
class Site:
    graph: Graph
    real: Graph
    weights: tuple[Weight, ...]
    layer: Operator | None  # the layer to replace; None to append one
    tail: tuple[Operator, ...]  # the operators that follow the head, in running order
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
    squashes: list[Operator] = []
    bias_add, number = None, graph.outputs[0]
    while (operator := graph.producers.get(number)) and len(operator.outputs) == 1 and operator.inputs:
        if operator.kind in SQUASHES and not squashes and any(step.kind in ("MUL", "DIV") for step in tail):
            break  # a scaled sigmoid gives no probabilities
        if operator.kind == "ADD" and operator.index in biases and bias_add is None:
            bias_add, number = operator, operator.inputs[1 - biases[operator.index]]
        elif operator.kind in _AFTER_HEAD or (
            squashes and operator.kind in CLAMPS | {"TANH"} and len(operator.inputs) == 1
        ):
            number = operator.inputs[0]
        elif (slot := _slot_of_scores(graph, real, operator, bool(squashes))) is not None:
            number = operator.inputs[slot]
        else:
            break
        tail.insert(0, operator)
        squashes += [operator] * (operator.kind in SQUASHES)
    kernels = {use[0] for weight in weights for use in weight.uses if use[1] == 1}
    if operator and operator.index in kernels and _is_head(graph, real, operator, tail, bool(squashes)):
        return Site(graph, real, weights, operator, tuple(tail), operator.inputs[0], bias_add)
    if squashes:
        raise UnsupportedModelError(
            f"{squashes[-1]} does not take its classes from a dense layer or a convolution, so there is no head to "
            "replace; cut the model at its features with load(..., outputs=), and one is appended"
        )
    source, conversions = route_to(graph, graph.outputs[0], CONVERSIONS)
    return Site(graph, real, weights, None, tuple(conversions), source)


def _slot_of_scores(graph: Graph, real: Graph, operator: Operator, squashed: bool) -> int | None:
    """Where a step that scales, shifts or clips scores takes them. With no softmax to tell, only one factor counts."""
    if operator.kind not in (ARITHMETIC | CLAMPS if squashed else ("MUL", "DIV")):
        return None
    if len(operator.inputs) != 2 or ABSENT in operator.inputs:
        return None
    result = real.tensors[operator.outputs[0]].shape
    for slot in (0,) if operator.kind == "DIV" else (0, 1):
        scores, other = (real.tensors[operator.inputs[n]] for n in (slot, 1 - slot))
        if scores.shape != result or graph.tensors[route_to(graph, operator.inputs[slot])[0]].data is not None:
            continue
        constant = graph.tensors[route_to(graph, operator.inputs[1 - slot])[0]].data is not None
        if constant and (other.size == 1 or (squashed and (other.size,) == other.shape[-1:] == result[-1:])):
            return slot
        if squashed and other.shape[-1:] in ((), (1,)) and result[-1:] != (1,):  # such as the length of the features
            return slot
    return None


def _is_head(graph: Graph, real: Graph, layer: Operator, tail: list[Operator], squashed: bool) -> bool:
    if layer.kind not in ("FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL") or layer.options.get("adjoint_lhs"):
        return False
    kernel = shape_at_layer(graph, layer.inputs[1])[:: -1 if _has_classes_last(layer) else 1]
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
    scores = {step.outputs[0] for step in (layer, *tail)}
    operands = {number for step in tail if step.kind in ARITHMETIC for number in step.inputs} - scores
    if layer in needed_for(graph.operators, operands):  # what is computed from the old scores has their shape
        return False
    return all(real.tensors[step.outputs[0]].shape[-1:] == kernel[:1] for step in (layer, *tail))


def _has_classes_last(layer: Operator) -> bool:
    return layer.kind == "BATCH_MATMUL" and not layer.options.get("adjoint_rhs")


def old_head(site: Site) -> tuple[np.ndarray, np.ndarray]:
    """The kernel, with a row for each class, and the whole bias of the layer to be replaced."""
    assert site.layer is not None
    graph, weights, index = site.graph, site.weights, site.layer.index
    kernel = values_at_layer(graph, site.layer.inputs[1])
    kernel = kernel.T if _has_classes_last(site.layer) else kernel
    owners = {index, site.bias_add.index if site.bias_add else index}
    parts = [weight for weight in weights if weight.is_bias and not owners.isdisjoint(use[0] for use in weight.uses)]
    bias = np.zeros(len(kernel), np.float32)
    for part in parts:
        bias += np.resize(weight_values(graph, part), len(kernel))
    return kernel, bias
