"""Turns each WHILE whose count is fixed, as in Keras 3's recurrent layers, into a LOOP. Its body's weights move out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.graph import Graph, Operator, Tensor
from ontrain.graph.quantization import is_quantized
from ontrain.passes.composites import inline_composites
from ontrain.passes.prepare import causes, cut, prepare
from ontrain.passes.real import to_real
from ontrain.passes.shapes import examine, infer_shapes
from ontrain.passes.weights import find_weights, weight_values

MOST_ITERATIONS = 2**16


class InnerWeight(NamedTuple):
    """A weight that the file stores in the body of a loop."""

    subgraph: int
    position: int  # among that subgraph's weights
    values: np.ndarray
    is_bias: bool


def with_loops(graph: Graph) -> tuple[Graph, dict[str, InnerWeight]]:
    """`graph` is real-valued and has its shapes. A WHILE that cannot become a LOOP stays, with the option "cause"."""
    inner: dict[str, InnerWeight] = {}
    for loop in [each for each in graph.operators if each.kind == "WHILE" and len(each.bodies) == 2]:
        tensors = list(graph.tensors)
        try:
            made, weights = _as_loop(loop, tensors)
            inner |= weights
        except ModelError as problem:
            made, tensors = [replace(loop, options={"cause": str(problem)})], list(graph.tensors)
        operators = (new for each in graph.operators for new in (made if each is loop else [each]))
        graph = infer_shapes(replace(graph, tensors=tuple(tensors), operators=tuple(operators)))
    return graph, inner


def _as_loop(loop: Operator, tensors: list[Tensor]) -> tuple[list[Operator], dict[str, InnerWeight]]:
    condition, stored = loop.bodies
    if {len(each) for each in (loop.outputs, condition.inputs, stored.inputs, stored.outputs)} != {len(loop.inputs)}:
        raise ModelError("it and its subgraphs carry different numbers of values")
    if any(is_quantized(stored.tensors[number]) for number in stored.producers):
        raise UnsupportedModelError("its body computes in integer codes")
    weights, given = find_weights(stored), [tensors[number] for number in loop.inputs]
    body = inline_composites(to_real(stored, weights))
    staying = [n for n, (start, end) in enumerate(zip(body.inputs, body.outputs, strict=True)) if start == end]
    known = {n: data for n in staying if (data := given[n].data) is not None}
    counters = _counters(body, given)
    count = _iterations(condition, known | counters)
    body = _given(body, known, given)
    rows = {n: row for n in range(len(given)) if (row := _stacked_row(body, n, counters, count)) is not None}
    states = [n for n in range(len(given)) if n not in {*staying, *counters, *rows}]

    def new_tensor(tensor: Tensor) -> int:
        tensors.append(tensor)
        return len(tensors) - 1

    results = [*(body.outputs[n] for n in states), *rows.values()]
    body_needed = cut(body, results)
    if refused := causes(body_needed):
        raise UnsupportedModelError(f"in its body, {next(iter(refused.values()))}")
    ready = prepare(infer_shapes(body_needed), results)
    if any(ready.tensors[body.outputs[n]].shape != given[n].shape for n in states):
        raise UnsupportedModelError("what it carries changes its shape")
    read = {number for each in ready.operators for number in each.inputs}.union(results)
    sequences = {n: counters[n][:count].reshape(count, *given[n].shape) for n in counters if body.inputs[n] in read}
    outer = {
        body.inputs[n]: new_tensor(Tensor("counter", data.shape, data.dtype.name, data))
        for n, data in sequences.items()
    }
    outer |= {body.inputs[n]: loop.inputs[n] for n in (*states, *staying) if n not in known}
    inner, positions = {}, {weight.name: position for position, weight in enumerate(weights)}
    for number in sorted(read):
        if number >= 0 and (own := ready.tensors[number].weight):
            weight, name = weights[positions[own]], f"{loop.index}/{own.replace('/', '_')}"
            is_bias, values = weight.is_bias or own.endswith("offset"), weight_values(stored, weight)
            inner[name] = InnerWeight(loop.options["body_subgraph_index"], positions[own], values, is_bias)
            outer[number] = new_tensor(Tensor(name, weight.shape, weight=name))
    plain = tuple(replace(tensor, weight=None) for tensor in ready.tensors)
    inside = Graph(
        plain, tuple(replace(each, index=loop.index) for each in ready.operators), tuple(outer), ready.outputs
    )
    options = {"iterations": count, "sequences": len(sequences), "states": len(states)}
    stacks = {n: new_tensor(given[n]) for n in rows}  # each row has an axis of 1 too many
    for number in stacks.values():
        tensors[number] = replace(tensors[number], data=None)
    outputs = (*(loop.outputs[n] for n in states), *stacks.values())
    made = [Operator(loop.index, "LOOP", tuple(outer.values()), outputs, options, (inside,))]
    made += [Operator(loop.index, "IDENTITY", (loop.inputs[n],), (loop.outputs[n],)) for n in staying]
    made += [
        Operator(loop.index, "RESHAPE", (stack,), (loop.outputs[n],), {"new_shape": given[n].shape})
        for n, stack in stacks.items()
    ]
    for n, values in counters.items():
        tensors[loop.outputs[n]] = replace(given[n], data=values[count].reshape(given[n].shape))
    return made, inner


def _given(graph: Graph, values: dict[int, np.ndarray], like: list[Tensor] | None = None) -> Graph:
    """With the inputs at these positions as constants, and the others shaped `like` these."""
    tensors = list(graph.tensors)
    for n, number in enumerate(graph.inputs):
        if n in values:
            tensors[number] = replace(tensors[number], shape=values[n].shape, data=values[n], dynamic_axes=())
        elif like:
            tensors[number] = replace(tensors[number], shape=like[n].shape, dynamic_axes=())
    return replace(graph, tensors=tuple(tensors))


def _counters(body: Graph, given: list[Tensor]) -> dict[int, np.ndarray]:
    """By position, what each integer that rises by a constant would be before every iteration."""
    found = {}
    for n, (start, end) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        maker, first = body.producers.get(end), given[n].data
        if maker and maker.kind == "ADD" and start in maker.inputs and first is not None and first.dtype.kind == "i":
            rise = body.tensors[maker.inputs[maker.inputs[0] == start]].data
            if rise is not None and rise.size == first.size == 1:
                found[n] = (first.item() + rise.item() * np.arange(MOST_ITERATIONS + 1)).astype(first.dtype)
    return found


def _iterations(condition: Graph, values: dict[int, np.ndarray]) -> int:
    """The condition is worked out for all iterations at once."""
    folded = examine(_given(to_real(condition, ()), values))[0]
    holds = folded.tensors[folded.outputs[0]].data if folded.outputs else None
    if holds is None or holds.size != MOST_ITERATIONS + 1:
        raise UnsupportedModelError("its count of iterations depends on the data")
    if not (count := int(holds.ravel().argmin())):
        raise UnsupportedModelError(f"it must run from 1 to {MOST_ITERATIONS:,} times")
    return count


def _stacked_row(body: Graph, position: int, counters: dict[int, np.ndarray], count: int) -> int | None:
    """The tensor that each iteration writes into its own row of this carried array, which nothing else reads."""
    array, writer = body.inputs[position], body.producers.get(body.outputs[position])
    if writer is None or len(writer.inputs) != 3 or body.tensors[array].shape[:1] != (count,):
        return None
    readers = body.consumers[array]
    if writer.kind == "DYNAMIC_UPDATE_SLICE" and readers == [writer] and writer.inputs[0] == array:
        rows_before = {writer.inputs[2]: 0}
    elif writer.kind == "CONCATENATION" and not writer.options.get("axis"):
        before, after = (body.producers.get(writer.inputs[slot]) for slot in (0, 2))
        if not (before and after and before.kind == after.kind == "SLICE" and set(readers) == {before, after}):
            return None
        rows_before = {before.inputs[2]: 0, after.inputs[1]: 1}  # the size of the first, and the start of the second
    else:
        return None
    for iteration in {0, count - 1}:
        now = {n: values[iteration].reshape(body.tensors[body.inputs[n]].shape) for n, values in counters.items()}
        folded = examine(cut(_given(body, now), [*rows_before, writer.inputs[1]]))[0].tensors
        if any((data := folded[n].data) is None or data.flat[0] != iteration + more for n, more in rows_before.items()):
            return None
    return writer.inputs[1] if folded[writer.inputs[1]].shape == (1, *body.tensors[array].shape[1:]) else None
