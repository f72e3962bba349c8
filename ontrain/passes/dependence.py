"""What the values of a file's tensors depend on, and what depends on them."""

from collections.abc import Iterable

from ontrain.graph import Graph, Operator, Weight, computed_from, leading_to
from ontrain.ops import ProductLayer, Trait, has, op_of


def reads_values(operator: Operator) -> bool:
    return not has(operator, Trait.READS_ONLY_SHAPE)


def reached_from_inputs(graph: Graph) -> set[int]:
    """The inputs, and the tensors whose values depend on them."""
    return computed_from(graph, graph.inputs, reads_values)


def random_results(graph: Graph) -> list[int]:
    """The tensors that training draws anew in each step."""
    return [number for operator in graph.operators if op_of(operator.kind).is_random for number in operator.outputs]


def downstream(graph: Graph, weights: Iterable[Weight]) -> set[int]:
    """The tensors whose values depend on these weights."""
    users = {index for weight in weights for index, _ in weight.uses}
    results = (number for operator in graph.operators if operator.index in users for number in operator.outputs)
    return computed_from(graph, results, reads_values)


def ahead_of_layers(graph: Graph) -> set[int]:
    """The tensors from which a convolution, a dense layer or a matrix product is still to come."""
    layers = (operator for operator in graph.operators if isinstance(op_of(operator.kind), ProductLayer))
    return leading_to(graph.operators, (number for layer in layers for number in layer.inputs))
