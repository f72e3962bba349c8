"""Following a graph's edges: forward, backward, and back along a single chain."""

from collections.abc import Callable, Collection, Iterable, Sequence

from ontrain.graph.nodes import ABSENT, Graph, Operator

Through = Callable[[Operator], bool]  # whether a walk goes on through this operator


def _any(operator: Operator) -> bool:
    return True


def computed_from(graph: Graph, sources: Iterable[int], through: Through = _any) -> set[int]:
    """`sources`, and all that is computed from them. A result that was folded into a constant is not."""
    reached = set(sources)
    for operator in graph.operators:
        if not reached.isdisjoint(operator.inputs) and through(operator):
            reached.update(number for number in operator.outputs if graph.tensors[number].data is None)
    return reached


def leading_to(
    operators: Sequence[Operator], results: Iterable[int], through: Through = _any, given: Collection[int] = ()
) -> set[int]:
    """`results`, and all that the ordered operators compute them from, short of the tensors that are `given`."""
    reached = set(results).difference(given)
    for operator in reversed(operators):
        if not reached.isdisjoint(operator.outputs) and through(operator):
            reached.update(number for number in operator.inputs if number not in given)
    return reached


def needed_for(
    operators: Sequence[Operator], outputs: Iterable[int], given: Collection[int] = ()
) -> tuple[Operator, ...]:
    """Those of the ordered operators that `outputs` depend on, when the tensors in `given` are already at hand."""
    wanted = leading_to(operators, outputs, given=given)
    return tuple(operator for operator in operators if not wanted.isdisjoint(operator.outputs))


def chain_to(graph: Graph, tensor: int, through: Through, longest: int | None = None) -> tuple[int, list[Operator]]:
    """Going back by first inputs: the tensor at which that ends, and the operators on the way, in running order."""
    chain: list[Operator] = []
    while len(chain) != longest and (producer := graph.producers.get(tensor)):
        if len(producer.outputs) != 1 or producer.inputs[:1] in ((), (ABSENT,)) or not through(producer):
            break
        chain.append(producer)
        tensor = producer.inputs[0]
    return tensor, chain[::-1]
