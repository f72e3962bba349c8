"""Finding where a new head goes: in place of a classifier's last layer, or after a feature extractor's."""

from collections.abc import Iterable

import numpy as np

from ontrain._startup import frozen
from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.graph import ABSENT, Graph, Operator, Weight, needed_for
from ontrain.ops import Node, ProductLayer, Trait, has, op_of
from ontrain.passes.weights import route_to, shape_at_layer, values_at_layer, weight_values

_AFTER_HEAD = Trait.RELABELS | Trait.SQUASHES_SCORES | Trait.RESAMPLES


@frozen
class Site:
    graph: Graph
    real: Graph
    weights: tuple[Weight, ...]
    layer: Operator | None  # the layer to replace; None to append one
    tail: tuple[Operator, ...]  # the operators that follow the head, in running order
    source: int  # the tensor that the head reads
    bias_add: Operator | None = None  # an ADD in the tail that serves as the old layer's bias


def is_arithmetic(operator: Operator) -> bool:
    """After a head it is a scale, a temperature or a margin, and stays."""
    return op_of(operator.kind).weights.operand_role is not None


def _is_scaling(operator: Operator) -> bool:
    return op_of(operator.kind).weights.operand_role == "scale"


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
        if has(operator, Trait.SQUASHES_SCORES) and not squashes and any(map(_is_scaling, tail)):
            break  # a scaled sigmoid gives no probabilities
        if op_of(operator.kind).weights.carries_bias and operator.index in biases and bias_add is None:
            bias_add, number = operator, operator.inputs[1 - biases[operator.index]]
        elif has(operator, _AFTER_HEAD) or (
            squashes and has(operator, Trait.CLAMPS | Trait.SATURATES) and len(operator.inputs) == 1
        ):
            number = operator.inputs[0]
        elif (slot := _slot_of_scores(graph, real, operator, bool(squashes))) is not None:
            number = operator.inputs[slot]
        else:
            break
        tail.insert(0, operator)
        squashes += [operator] * has(operator, Trait.SQUASHES_SCORES)
    if operator and has_kernel(operator, weights) and _is_head(graph, real, operator, tail, bool(squashes)):
        return Site(
            graph, real, weights, operator, tuple(tail), operator.inputs[op_of(operator.kind).weights.input], bias_add
        )
    if squashes:
        raise UnsupportedModelError(
            f"{squashes[-1]} does not take its classes from a dense layer or a convolution, so there is no head to "
            "replace; cut the model at its features with load(..., outputs=), and one is appended"
        )
    source, conversions = route_to(graph, graph.outputs[0], Trait.CONVERTS)
    return Site(graph, real, weights, None, tuple(conversions), source)


def has_kernel(layer: Operator, weights: Iterable[Weight]) -> bool:
    """Whether its kernel is a weight, and not computed."""
    use = layer.index, op_of(layer.kind).weights.kernel
    return any(use in weight.uses for weight in weights)


def _slot_of_scores(graph: Graph, real: Graph, operator: Operator, squashed: bool) -> int | None:
    """The slot of the scores that an operator scales, shifts or clips. With no softmax, only one factor counts."""
    if not (is_arithmetic(operator) or has(operator, Trait.CLAMPS) if squashed else _is_scaling(operator)):
        return None
    if len(operator.inputs) != 2 or ABSENT in operator.inputs:
        return None
    result = real.tensors[operator.outputs[0]].shape
    for slot in (slot for slot in (0, 1) if slot != op_of(operator.kind).divisor_slot):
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
    if not isinstance(op := op_of(layer.kind), ProductLayer):
        return False
    classes = op.classes(Node(layer, real.tensors), shape_at_layer(graph, layer.inputs[op.weights.kernel]), squashed)
    if classes is None:
        return False
    # With no softmax to tell, an activation or pooling at the end marks features rather than scores.
    activated = any(
        link.options.get("fused_activation_function") for link in real.operators if link.index == layer.index
    )
    if not squashed and (activated or any(link.options.get("fused_activation_function") for link in tail)):
        return False
    scores = {link.outputs[0] for link in (layer, *tail)}
    operands = {number for link in tail if is_arithmetic(link) for number in link.inputs} - scores
    if layer in needed_for(graph.operators, operands):  # what is computed from the old scores has their shape
        return False
    return all(real.tensors[link.outputs[0]].shape[-1:] == (classes,) for link in (layer, *tail))


def old_head(site: Site) -> tuple[np.ndarray, np.ndarray]:
    """The kernel, with a row for each class, and the whole bias of the layer to be replaced."""
    assert site.layer is not None
    graph, weights, index = site.graph, site.weights, site.layer.index
    op = op_of(site.layer.kind)
    assert isinstance(op, ProductLayer)
    kernel = op.by_class(Node(site.layer, graph.tensors), values_at_layer(graph, site.layer.inputs[op.weights.kernel]))
    owners = {index, site.bias_add.index if site.bias_add else index}
    parts = [weight for weight in weights if weight.is_bias and not owners.isdisjoint(use[0] for use in weight.uses)]
    bias = np.zeros(len(kernel), np.float32)
    for part in parts:
        bias += np.resize(weight_values(graph, part), len(kernel))
    return kernel, bias
