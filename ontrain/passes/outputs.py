"""What the last operators of a real-valued graph make of an output."""

from ontrain.graph import Graph, Operator, chain_to
from ontrain.ops import Trait, has, op_of


def last_computation(graph: Graph, tensor: int) -> Operator | None:
    """The operator that made a tensor's values, whatever views follow it."""
    return graph.producers.get(chain_to(graph, tensor, lambda operator: op_of(operator.kind).is_view)[0])


def scores_before_decisions(graph: Graph) -> list[int] | None:
    """What the outputs pick from, if every one of them is a last ARG_MAX's or TOPK_V2's."""

    def passes(operator: Operator) -> bool:
        return operator.kind == "CAST" or has(operator, Trait.RELABELS)

    makers = [graph.producers.get(chain_to(graph, number, passes)[0]) for number in graph.outputs]
    scores = [each.inputs[0] for each in makers if each and each.kind in ("ARG_MAX", "TOPK_V2") and each.inputs]
    return list(dict.fromkeys(scores)) if len(scores) == len(makers) and set(scores) <= graph.producers.keys() else None


def squashed_by(graph: Graph, tensor: int) -> str | None:
    """SOFTMAX or LOGISTIC, if all of a tensor is probabilities; LOGISTIC if they are of both."""
    waiting, seen, kinds = [tensor], {tensor}, set()
    while waiting:
        last = graph.producers.get(waiting.pop())
        if last is None or not has(last, Trait.GIVES_PROBABILITIES | Trait.KEEPS_PROBABILITIES):
            return None
        if has(last, Trait.GIVES_PROBABILITIES):
            kinds.add(last.kind)
            continue
        sources = {number for slot, number in enumerate(last.inputs) if op_of(last.kind).holds_values(slot)}
        if has(last, Trait.CLAMPS):  # its bound need be no probability
            sources = {number for number in sources if graph.tensors[number].data is None}
        waiting += sources - seen
        seen |= sources
    return min(kinds, default=None)


def before_copies(graph: Graph, number: int) -> int:
    """In a real-valued graph, conversions have become copies."""
    return chain_to(graph, number, lambda each: each.kind == "IDENTITY" or has(each, Trait.CONVERTS), 4)[0]


def logits_of(graph: Graph, scores: int) -> tuple[int, Operator | None]:
    """The tensor before any softmax or logistic, and that operator."""
    squash = graph.producers.get(before_copies(graph, scores))
    return (squash.inputs[0], squash) if squash and has(squash, Trait.SQUASHES_SCORES) else (scores, None)
