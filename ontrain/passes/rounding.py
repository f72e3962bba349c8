"""Quantization-aware training: round in the forward pass as the exported file will."""

from dataclasses import dataclass, replace

import numpy as np

from ontrain.graph import Graph, Operator, Tensor
from ontrain.ops import OPS
from ontrain.passes.expand import Rewriter
from ontrain.passes.quantization import CODE_RANGES, is_quantized, real_range

_FIXED_RANGE = ("SOFTMAX", "LOGISTIC", "TANH")  # 256 steps over their whole range, and a loss wants their logits


@dataclass(frozen=True)
class Rounded:
    """A graph that rounds. Its further outputs are the highest and the negated lowest value of each watched tensor."""

    graph: Graph
    ranges: dict[str, np.ndarray]  # the frozen weights that hold each watched tensor's [high, -low], as in the file


def _all_axes(tensor: Tensor, but: int | None = None) -> np.ndarray:
    return np.array([axis for axis in range(len(tensor.shape)) if axis != but], np.int32)


def _round_weight(rewriter: Rewriter, number: int, stored: Tensor) -> int:
    """Its range follows its values, by the file's own scheme."""
    assert stored.quantization is not None
    add, (lowest, highest) = rewriter.add, CODE_RANGES[stored.dtype]
    axes = _all_axes(stored, stored.quantization.axis if len(stored.quantization.scale) > 1 else None)
    if stored.dtype == "uint8":
        high, depth = (add("REDUCE_MAX", each, axes, keep_dims=True) for each in (number, add("NEG", number)))
        return add("ROUND_TO_GRID", number, high, depth, alpha=highest - lowest)
    reach = add("REDUCE_MAX", add("ABS", number), axes, keep_dims=True)
    return add("ROUND_TO_GRID", number, reach, reach, alpha=2 * highest)


def with_rounding(graph: Graph, file: Graph, stored: dict[str, Tensor]) -> Rounded:
    """`graph` is real-valued and cut; `stored` has each weight's tensor in the file."""
    rewriter, ranges, watched = Rewriter(graph), {}, []
    rounded: dict[int, int] = {}

    def grid(number: int, coded: Tensor, name: str | None) -> int:
        assert coded.quantization is not None
        low, high = real_range(coded.quantization, coded.dtype)
        ends = np.array([high, -low], np.float32)
        if name:
            ranges[name] = ends
        both = rewriter.new_tensor(Tensor(coded.name, (2,), data=None if name else ends, weight=name))
        high_end, low_end = (rewriter.add("SLICE", both, *np.array([[n], [1]], np.int32)) for n in range(2))
        high_end, low_end = (rewriter.add("RESHAPE", end, np.zeros(0, np.int32)) for end in (high_end, low_end))
        lowest, highest = CODE_RANGES[coded.dtype]
        return rewriter.add("ROUND_TO_GRID", number, high_end, low_end, alpha=highest - lowest)

    for operator in graph.operators:
        rewriter.origin = operator
        for number in set(operator.inputs).difference(rounded):
            weight = graph.tensors[number].weight if number >= 0 else None
            if weight and is_quantized(stored[weight]):
                rounded[number] = _round_weight(rewriter, number, stored[weight])
            elif number in graph.inputs and is_quantized(file.tensors[number]):
                rounded[number] = grid(number, file.tensors[number], None)
        operator = replace(operator, inputs=tuple(rounded.get(number, number) for number in operator.inputs))
        output = operator.outputs[0]
        if not _is_watched(operator, file):
            rewriter.operators.append(operator)
            continue
        exact = rewriter.new_tensor(graph.tensors[output])
        rewriter.operators.append(replace(operator, outputs=(exact,)))
        axes = _all_axes(graph.tensors[output])
        watched += [rewriter.add("REDUCE_MAX", each, axes) for each in (exact, rewriter.add("NEG", exact))]
        result = grid(exact, file.tensors[output], f"range/{output}")
        rewriter.operators.append(Operator(operator.index, "IDENTITY", (result,), (output,)))
    return Rounded(replace(rewriter.finish(), outputs=(*graph.outputs, *watched)), ranges)


def _is_watched(operator: Operator, file: Graph) -> bool:
    output, op = operator.outputs[0], OPS.get(operator.kind)
    if op is None or op.is_view or operator.kind in _FIXED_RANGE or len(operator.outputs) > 1:
        return False
    return output < len(file.tensors) and is_quantized(file.tensors[output])
