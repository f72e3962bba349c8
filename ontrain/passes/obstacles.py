"""The one error that says why a graph cannot run, and where to cut it."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from ontrain.graph import Graph, Operator, needed_for
from ontrain.ops import Unsupported, op_of

_MOST_LISTED = 12


def describe_unknown(operator: Operator) -> str:
    op = op_of(operator.kind)
    cause = operator.options.get("cause", op.cause) if isinstance(op, Unsupported) else ""
    return f"{operator}: {cause}" if cause else str(operator)


def grouped(causes: Mapping[Operator, str]) -> list[str]:
    """A line for each kind of operator and cause."""
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for operator, cause in causes.items():
        groups[operator.kind, cause.removeprefix(str(operator))].append(operator.index)
    return [
        f"{kind if kind.isprintable() else repr(kind)} (operator{'s' * (len(indices) > 1)} "
        f"{', '.join(map(str, indices))}){cause}"
        for (kind, cause), indices in groups.items()
    ]


def advice(graph: Graph, blocked: set[int], trained: set[int]) -> str:
    """`blocked` are the tensors that cannot be computed, and `trained` those that depend on a weight."""
    ends = [n for operator in graph.operators if not blocked.isdisjoint(operator.outputs) for n in operator.inputs]
    usable = trained.intersection(graph.producers) - blocked
    ends = [number for number in dict.fromkeys([*ends, *graph.outputs]) if number in usable][:_MOST_LISTED]
    if not ends:
        return (
            "No layer that can train comes before them, so there is no place to cut the model with load(..., outputs=)"
        )
    named = Counter(tensor.name for tensor in graph.tensors)
    names = [name if named[name := graph.tensors[number].name] == 1 else number for number in ends]
    sizes = {tensor.weight: tensor.size for tensor in graph.tensors if tensor.weight}
    read = {number for operator in needed_for(graph.operators, ends) for number in operator.inputs}
    left = {tensor.weight for number, tensor in enumerate(graph.tensors) if tensor.weight and number in read}
    return (
        f"To train what comes before them, cut the model there: load(..., outputs={names})\n"
        f"That leaves {len(left):,} of its {len(sizes):,} weights to train, "
        f"with {sum(map(sizes.__getitem__, left)):,} of its {sum(sizes.values()):,} parameters"
    )
