"""The order of the tensors in onert's checkpoint.

The file does not record it: it is the order in which a C++ hash map happens to list them, after onert has copied that
map several times and added tensors of its own. This module retraces those steps for GNU libstdc++.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from ontrain.graph import ABSENT, Graph

_BUCKET_COUNTS = (13, 29, 59, 127, 257, 541, 1109, 2357, 5087, 10273, 20753, 42043, 85229, 172933, 351061, 712697)


class Use(NamedTuple):
    """A constant as one operator sees it. onert gives each operator a copy of its own."""

    tensor: int
    operator: int


def hashed(keys: Iterable[int]) -> list[int]:
    """The order in which an unordered_map lists these keys, after they were inserted in turn."""
    keys, listed = list(keys), list[int]()
    for count in _BUCKET_COUNTS:
        # A full map moves to more buckets. New buckets go to the front of the list, and new keys to that of a bucket.
        buckets: dict[int, list[int]] = {}
        for key in listed + keys[len(listed) : None if count == _BUCKET_COUNTS[-1] else count]:
            buckets.setdefault(key % count, []).append(key)
        listed = [key for bucket in reversed(buckets.values()) for key in reversed(bucket)]
        if len(listed) == len(keys):
            break
    return listed


def checkpoint_order(graph: Graph) -> list[Use]:
    numbers = itertools.count(len(graph.tensors))
    labels, losses = ([next(numbers) for _ in graph.outputs] for _ in range(2))
    referred = {number for operator in graph.operators for number in operator.inputs + operator.outputs}
    referred.update(graph.inputs, graph.outputs)
    tensors = hashed([number for number in hashed(range(len(graph.tensors))) if number in referred] + labels + losses)

    uses = _constants(graph, numbers)
    tensors += [number for number in uses if number >= len(graph.tensors)]

    # Each input and output gets a twin, and one of every such pair belongs to another backend.
    fed = {*graph.inputs, *labels}
    twins = {number: next(numbers) for number in hashed(tensors) if number in fed or number in graph.outputs}
    foreign = fed | {twins[number] for number in graph.outputs}
    own = [number for number in hashed([*tensors, *twins.values()]) if number not in foreign]
    return [uses[number] for number in hashed(number for number in hashed(hashed(own)) if number in uses)]


def _constants(graph: Graph, numbers: Iterable[int]) -> dict[int, Use]:
    """By onert's number: the first operator that it meets keeps a shared constant, and the others get copies."""
    operators, uses = {operator.index: operator for operator in graph.operators}, dict[int, Use]()
    losses = range(len(operators), len(operators) + len(graph.outputs))
    for index in hashed(hashed([*hashed(range(len(operators))), *losses])):
        for tensor in operators[index].inputs if index in operators else ():
            if tensor != ABSENT and tensor not in uses and graph.tensors[tensor].data is not None:
                uses[tensor] = Use(tensor, index)
                readers = hashed(sorted({reader.index for reader in graph.consumers[tensor]}))
                copies = [Use(tensor, reader) for reader in readers if reader != index]
                uses.update((number, use) for use, number in zip(copies, numbers, strict=False))
    return uses
