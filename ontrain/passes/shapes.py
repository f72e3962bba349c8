"""Checks each operator, infers shapes (those recorded for inner tensors can be wrong) and folds constants."""

import math
from dataclasses import replace

import numpy as np

from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.graph import Graph, Operator, Shape, Tensor
from ontrain.ops import OPS, Node, Op
from ontrain.ops.facts.activations import CLAMPS, FUSED_ACTIVATIONS
from ontrain.passes.obstacles import describe_unknown

TYPES = frozenset(("float32", "float64", "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"))
MOST_CELLS = 2**31 - 1
MOST_DIMENSIONS = 8
_LARGEST_FOLD = 2**22  # cells; a larger result is computed at run time, where its memory is planned
_FOLDED_IN_ALL = 2**26


def infer_shapes(graph: Graph) -> Graph:
    """Tensors keep their numbers. What an unsupported operator makes keeps the shape that the file records."""
    return examine(graph)[0]


def examine(graph: Graph) -> tuple[Graph, dict[Operator, str]]:
    """The graph with its shapes and values, and why each refused operator is so, if the fault is its own."""
    tensors, refused, folded = list(graph.tensors), {}, 0
    # Past a shape that is only a guess, a clash does not show that the file is malformed.
    guessed = {number for number in graph.inputs if any(tensors[number].dynamic_axes)}
    blocked: set[int] = set()  # what comes after an operator that cannot run
    for operator in graph.operators:
        if operator.outputs and all(tensors[number].data is not None for number in operator.outputs):
            continue
        doubtful = not guessed.isdisjoint(operator.inputs)
        given = [tensors[number] for number in operator.inputs if number in blocked]
        try:
            infer(operator, tensors, fold=folded < _FOLDED_IN_ALL)
        except UnsupportedModelError as problem:
            # An operand that is empty, of a strange type or not folded may be so through its maker.
            handed_down = operator.kind in OPS and any(tensor.dtype != "float32" or not tensor.size for tensor in given)
            refused[operator], doubtful = "" if handed_down else str(problem), True
        except ModelError as problem:
            if not doubtful:
                raise
            refused[operator] = "" if given else str(problem)
        if given or operator in refused:
            blocked.update(operator.outputs)
        folded += sum(tensors[number].size for number in operator.outputs if tensors[number].data is not None)
        if doubtful:
            guessed.update(operator.outputs)
    return replace(graph, tensors=tuple(tensors)), refused


def infer(operator: Operator, tensors: list[Tensor], fold: bool = True) -> None:
    """Check one operator, and give its outputs in `tensors` their shapes and, if they are constant, their values."""
    node = Node(operator, tensors)
    op = _op_for(node)
    shapes = op.shapes(node)
    if len(shapes) != len(operator.outputs):
        raise node.malformed(f"it has {len(operator.outputs)} outputs, but makes {len(shapes)}")
    for number, shape in zip(operator.outputs, shapes, strict=True):
        _check_size(node, shape)
        tensors[number] = replace(tensors[number], shape=tuple(map(int, shape)))
    if fold and sum(map(math.prod, shapes)) <= _LARGEST_FOLD and _fold(op, node, tensors):
        return
    if any(0 in shape for shape in shapes) or (
        not op.takes_empty and any(node.input(n).size == 0 for n in _data(node))
    ):
        raise node.unsupported("it computes with an empty tensor")


def _data(node: Node) -> list[int]:
    """An empty list of axes or sizes is ordinary."""
    return [slot for slot in node.slots if slot == 0 or node.input(slot).dtype.startswith("float")]


def _op_for(node: Node) -> Op:
    operator = node.operator
    if (op := OPS.get(node.kind)) is None or (op.internal and "custom" in operator.options):
        raise UnsupportedModelError(describe_unknown(operator))
    fewest, most = op.operands
    if not fewest <= len(operator.inputs) <= most:
        wanted = fewest if fewest == most else f"{fewest} to {most}"
        raise node.malformed(f"it has {len(operator.inputs)} inputs, but takes {wanted}")
    if not operator.outputs:
        raise node.malformed("it has no output")
    for slot in range(fewest):
        node.input(slot)
    ends = {f"input {slot}": node.input(slot) for slot in node.slots}
    ends |= {f"output {slot}": node.output(slot) for slot in range(len(operator.outputs))}
    for end, tensor in ends.items():
        if tensor.encoding or tensor.dtype not in TYPES:
            raise node.unsupported(f"its {end} is {tensor.encoding or tensor.dtype}")
        if tensor.variable and not op.takes_state:
            raise node.unsupported(f"its {end} is a variable")
    if not 0 <= (activation := node.option("fused_activation_function")) < len(FUSED_ACTIVATIONS):
        raise node.malformed(f"its fused activation is {activation}, which the schema does not define")
    return op


def _check_size(node: Node, shape: Shape) -> None:
    if len(shape) > MOST_DIMENSIONS or math.prod(int(size) or 1 for size in shape) > MOST_CELLS:
        raise node.malformed(
            f"its output would have shape {list(shape)[:16]}; "
            f"the limits are {MOST_DIMENSIONS} dimensions and {MOST_CELLS:,} cells"
        )


def _fold(op: Op, node: Node, tensors: list[Tensor]) -> bool:
    activation = FUSED_ACTIVATIONS[node.option("fused_activation_function")]
    if activation is not None and activation not in CLAMPS:
        return False
    with np.errstate(all="ignore"):
        if (values := op.fold(node)) is None:
            return False
        for number, value in zip(node.operator.outputs, values, strict=True):
            tensor = tensors[number]
            value = np.clip(value, *CLAMPS[activation]) if activation else value
            tensors[number] = replace(tensor, data=np.broadcast_to(value, tensor.shape).astype(tensor.dtype, order="C"))
    return True
