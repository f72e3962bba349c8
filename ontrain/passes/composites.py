"""Puts the body of each composite operator in its place. The file keeps the composite."""

from dataclasses import replace

from ontrain.errors import ModelError
from ontrain.graph import ABSENT, Graph, Operator, Tensor, computed_from
from ontrain.passes.real import to_real

_MOST_OPERATORS = 200_000
_ATTENTION = "odml.scaled_dot_product_attention"


def inline_composites(graph: Graph) -> Graph:
    """`graph` is real-valued. A body's operators inherit the composite's index, and its tensors get new numbers."""
    if not any(map(_is_composite, graph.operators)):
        return graph
    tensors, operators, waiting = list(graph.tensors), [], list(reversed(graph.operators))
    while waiting:
        operator = waiting.pop()
        if _is_composite(operator):
            waiting += reversed(_spelled(operator, tensors))
        else:
            operators.append(operator)
        if len(operators) + len(waiting) > _MOST_OPERATORS:
            raise ModelError(f"the model's composites stand for more than {_MOST_OPERATORS:,} operators")
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


def _is_composite(operator: Operator) -> bool:
    return operator.kind == "STABLEHLO_COMPOSITE" and bool(operator.bodies)


def _spelled(composite: Operator, tensors: list[Tensor]) -> list[Operator]:
    body = to_real(composite.bodies[0], ())
    if (len(body.inputs), len(body.outputs)) != (len(composite.inputs), len(composite.outputs)):
        raise ModelError(f"{composite}: its body has other numbers of inputs and outputs than it has")
    if composite.options.get("name") == _ATTENTION and len(body.inputs) > 1:
        body = _with_transposed_keys(body)
    numbers = {ABSENT: ABSENT, **dict(zip(body.inputs, composite.inputs, strict=True))}
    for number, tensor in enumerate(body.tensors):
        if number not in numbers:
            numbers[number] = len(tensors)
            tensors.append(tensor)
    inner = [
        replace(
            each,
            index=composite.index,
            inputs=tuple(numbers[number] for number in each.inputs),
            outputs=tuple(numbers[number] for number in each.outputs),
        )
        for each in body.operators
    ]
    ends = zip(body.outputs, composite.outputs, strict=True)
    return inner + [Operator(composite.index, "IDENTITY", (numbers[result],), (output,)) for result, output in ends]


def _with_transposed_keys(body: Graph) -> Graph:
    """With one head of keys, and a cache as long as that is wide, the converter leaves out their transposition.

    By default LiteRT goes by the composite's name, and so does not make that mistake.
    """
    as_given = computed_from(body, body.inputs[1:2], lambda each: each.kind in ("RESHAPE", "MUL", "BROADCAST_TO"))

    def mended(product: Operator) -> Operator:
        if product.kind != "BATCH_MATMUL" or as_given.isdisjoint(product.inputs[1:]):
            return product
        is_square = len(set(body.tensors[product.inputs[1]].shape[-2:])) == 1
        return replace(product, options={**product.options, "adjoint_rhs": True}) if is_square else product

    return replace(body, operators=tuple(map(mended, body.operators)))
