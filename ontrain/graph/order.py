"""The order in which operators run."""

import heapq
from collections.abc import Sequence

from ontrain.errors import ModelError
from ontrain.graph.nodes import Operator


def topological_order(operators: Sequence[Operator]) -> tuple[Operator, ...]:
    """Each operator after those that feed it, and otherwise as listed."""
    producer = {tensor: position for position, operator in enumerate(operators) for tensor in operator.outputs}
    waiting = [{producer[tensor] for tensor in operator.inputs if tensor in producer} for operator in operators]
    followers: list[list[int]] = [[] for _ in operators]
    for position, sources in enumerate(waiting):
        for source in sources:
            followers[source].append(position)
    ready = [position for position, sources in enumerate(waiting) if not sources]
    order = []
    while ready:
        position = heapq.heappop(ready)
        order.append(operators[position])
        for follower in followers[position]:
            waiting[follower].remove(position)
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(operators):
        raise ModelError(f"{operators[_member_of_cycle(waiting)]} is part of a cycle: it depends on its own output")
    return tuple(order)


def _member_of_cycle(waiting: list[set[int]]) -> int:
    position, seen = next(n for n, sources in enumerate(waiting) if sources), set()
    while position not in seen:
        seen.add(position)
        position = min(waiting[position])
    return position
