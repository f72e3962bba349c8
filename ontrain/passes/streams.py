"""A graph that keeps state in resource variables, as one that runs over a whole clip from its first state."""

from dataclasses import replace

import numpy as np

from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.graph import Graph, Operator, Tensor
from ontrain.graph.quantization import real_values
from ontrain.ops import Trait, has, op_of
from ontrain.passes.prepare import check_supported, cut, prepare
from ontrain.passes.rounding import as_the_file_runs
from ontrain.passes.shapes import infer_shapes

_Name = tuple[bytes, bytes]
_BOOKKEEPING = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def streamed(real: Graph, file: Graph, length: int) -> Graph:
    """Each port gets an axis of `length` invocations behind its batch of 1. `file` is the same graph, as stored.

    A variable's range is fixed, so the body clips as the file will. A last squashing stays outside, for the loss.
    """
    if any(real.tensors[number].shape[:1] != (1,) for number in real.inputs + real.outputs):
        raise UnsupportedModelError("a streaming model must take a batch of 1")
    step, starts = _with_state_as_ports(real, file)
    results, tail = _before_tails(step, real.outputs)
    whole = cut(step, [*step.outputs[len(real.outputs) :], *results])
    check_supported(whole)
    body = prepare(as_the_file_runs(whole, file, only_clipping=True), whole.outputs)
    tensors = list(real.tensors)

    def new(tensor: Tensor) -> int:
        tensors.append(tensor)
        return len(tensors) - 1

    def shaped(source: int, target: int, shape: tuple[int, ...]) -> Operator:
        return Operator(index, "RESHAPE", (source,), (target,), {"new_shape": shape})

    index = min(operator.index for operator in real.operators)
    for number in (*real.inputs, *results, *(operator.outputs[0] for operator in tail)):
        tensors[number] = replace(tensors[number], shape=(1, length, *tensors[number].shape[1:]), dynamic_axes=())
    rows = [new(Tensor("chunks", (length, *real.tensors[n].shape), real.tensors[n].dtype)) for n in real.inputs]
    states = [new(Tensor("first state", each.shape, data=each)) for each in starts]
    weights = sorted({n for each in body.operators for n in each.inputs if n >= 0 and body.tensors[n].weight})
    plain = tuple(replace(tensor, weight=None) for tensor in body.tensors)
    inside = Graph(plain, body.operators, (*step.inputs, *weights), body.outputs)
    made = tuple(new(Tensor("stream", ())) for _ in body.outputs)
    options = {"iterations": length, "sequences": len(rows), "states": len(states)}
    operators = [
        *(shaped(number, row, tensors[row].shape) for number, row in zip(real.inputs, rows, strict=True)),
        Operator(index, "LOOP", (*rows, *states, *weights), made, options, (inside,)),
        *(shaped(stack, n, tensors[n].shape) for stack, n in zip(made[len(states) :], results, strict=True)),
        *tail,
    ]
    return infer_shapes(replace(real, tensors=tuple(tensors), operators=tuple(operators)))


def _before_tails(graph: Graph, outputs: tuple[int, ...]) -> tuple[list[int], list[Operator]]:
    results, tail = list[int](), list[Operator]()
    for number in outputs:
        while (maker := graph.producers.get(number)) and len(graph.consumers[maker.inputs[0]]) == 1:
            is_same_shape = graph.tensors[maker.inputs[0]].shape == graph.tensors[number].shape
            is_computed = maker.inputs[0] in graph.producers and maker.inputs[0] not in graph.outputs
            is_by_row = op_of(maker.kind).is_view or has(maker, Trait.SQUASHES_SCORES)
            if (
                not (is_same_shape and is_computed and is_by_row)
                or len(maker.inputs) > 1
                or maker.options.get("new_shape")
            ):
                break
            tail.insert(0, maker)
            number = maker.inputs[0]
        results.append(number)
    return results, tail


def _variable(graph: Graph, operator: Operator) -> _Name:
    handle = graph.producers.get(operator.inputs[0]) if operator.inputs else None
    counts = (1, 1) if operator.kind == "READ_VARIABLE" else (2, 0)
    if handle is None or handle.kind != "VAR_HANDLE" or (len(operator.inputs), len(operator.outputs)) != counts:
        raise ModelError(f"{operator} does not name one variable and one value")
    return handle.options.get("container") or b"", handle.options.get("shared_name") or b""


def _first_values(file: Graph) -> dict[_Name, np.ndarray]:
    found = {}
    for setup in (body for each in file.operators if each.kind == "CALL_ONCE" for body in each.bodies):
        for operator in setup.operators:
            if operator.kind == "ASSIGN_VARIABLE":
                name, value = _variable(setup, operator), setup.tensors[operator.inputs[1]]
                if value.data is not None:
                    found[name] = real_values(value)
    return found


def _with_state_as_ports(real: Graph, file: Graph) -> tuple[Graph, list[np.ndarray]]:
    """Further inputs have each variable as an invocation finds it, and further outputs as it leaves it."""
    tensors, firsts = list(real.tensors), _first_values(file)
    entering: dict[_Name, int] = {}
    present: dict[_Name, int] = {}
    reads: list[Operator] = []
    for operator in sorted(file.operators, key=lambda each: each.index):
        if operator.kind == "ASSIGN_VARIABLE":
            name = _variable(file, operator)
            present[name] = operator.inputs[1]
        elif operator.kind == "READ_VARIABLE":
            name, value = _variable(file, operator), tensors[operator.outputs[0]]
            if name not in present:
                if name not in firsts or value.dtype != "float32":
                    raise UnsupportedModelError(f"{operator} reads a variable that no constant of real values starts")
                entering[name] = present[name] = len(tensors)
                tensors.append(Tensor(value.name, firsts[name].shape))
            reads.append(Operator(operator.index, "IDENTITY", (present[name],), operator.outputs))
    operators = sorted([*reads, *(op for op in real.operators if op.kind not in _BOOKKEEPING)], key=lambda op: op.index)
    ports = (*real.inputs, *entering.values()), (*real.outputs, *(present[name] for name in entering))
    step = infer_shapes(Graph(tuple(tensors), tuple(operators), *ports))
    if any(step.tensors[number].shape != step.tensors[present[name]].shape for name, number in entering.items()):
        raise UnsupportedModelError("a variable changes its shape")
    return step, [firsts[name] for name in entering]
