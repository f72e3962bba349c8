"""New ranges for the quantized activations that training has moved."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from ontrain.errors import DataError
from ontrain.graph import ABSENT, Graph, Operator, Quantization, Tensor, Weight
from ontrain.passes.quantization import CODE_RANGES, covering, is_quantized, real_range
from ontrain.passes.real import FUSED_RELU6, LAYERS_THAT_FUSE, implied_activation

Ranges = Callable[[Sequence[int]], Mapping[int, tuple[float, float]]]

# Operators whose kernels copy or compare codes. Where the file gives an operand the result's range, that must stay so.
_SAME_RANGE = frozenset(
    """AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE EXPAND_DIMS FILL
    GATHER GATHER_ND MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD PACK PAD PADV2 QUANTIZE REDUCE_MAX REDUCE_MIN RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SCATTER_ND SELECT SELECT_V2 SLICE SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNPACK""".split()  # noqa: SIM905
)
FIXED_OUTPUT = frozenset({"SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "L2_NORMALIZATION"})
# Scales that these depend on cannot be observed from outside, or their codes are the very values.
FIXED_OPERANDS = frozenset(
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM", "SVDF", "CAST", "WHILE", "IF", "ASSIGN_VARIABLE", "READ_VARIABLE"}
)
_HEADROOM = 1.05  # calibration sees only a sample of the data
_LEAST_USE = 2 / 3  # an old range stays while the values fill this much of it
_MOST_SHRINKING = 256  # runtimes bound the ratios between an operator's scales


def recalibrate(
    graph: Graph, changed: Collection[Weight], constants: Mapping[int, np.ndarray], ranges: Ranges | None
) -> dict[int, Quantization]:
    """New parameters by tensor number; `constants` holds the real values of constants that may share a range.

    `ranges` may leave out tensors that it cannot observe, such as those after a cut. They keep their parameters.
    """
    groups, sources = linked_tensors(graph)
    pinned = _pinned(graph)
    moved = _downstream(graph, changed) | {weight.tensor for weight in changed}
    free = [group for group in groups if pinned.isdisjoint(group) and not moved.isdisjoint(group)]
    asked = sorted(n for group in free for n in group if n in sources and n in moved and n not in constants)
    if asked and ranges is None:
        raise DataError(
            "the weights have changed, so the quantized activations need new ranges, and no data has been seen: "
            'give export() calibration=x, a sample of inputs, or dtype="float32"'
        )
    observed = dict(ranges(asked)) if asked and ranges else {}
    parameters = {}
    for group in free:
        spans = [_span(graph, number, observed, constants) for number in group if number in sources]
        if (span := _new_span(graph, group, spans)) is not None:
            parameters.update({number: _parameters(graph.tensors[number], *span) for number in group})
    return parameters


def linked_tensors(graph: Graph) -> tuple[list[list[int]], set[int]]:
    """Quantized activations in groups that must share a range, and the members through which values enter one."""
    varying = reached_from_inputs(graph)
    group_of = {n: [n] for n in sorted(varying) if _has_one_range(graph.tensors[n])}
    copies = set()
    for operator in graph.operators:
        if operator.kind not in _SAME_RANGE:
            continue
        operands = [n for n in operator.inputs if n != ABSENT and is_quantized(graph.tensors[n])]
        for result in (number for number in operator.outputs if number in group_of):
            same = [n for n in operands if _same_range(graph.tensors[n], graph.tensors[result])]
            if same and len(same) == len(operands):
                copies.add(result)
            for number in same:
                small, large = sorted((group_of.setdefault(number, [number]), group_of[result]), key=len)
                if small is not large:
                    large += small
                    group_of.update(dict.fromkeys(small, large))
    return list({id(group): group for group in group_of.values()}.values()), group_of.keys() - copies


def _has_one_range(tensor: Tensor) -> bool:
    return tensor.quantization is not None and is_quantized(tensor) and len(tensor.quantization.scale) == 1


def _same_range(first: Tensor, second: Tensor) -> bool:
    if not (first.quantization and second.quantization and _has_one_range(first)):
        return False
    ranges = real_range(first.quantization, first.dtype), real_range(second.quantization, second.dtype)
    return bool(np.allclose(*ranges, rtol=1e-5, atol=0))


def _reached(graph: Graph, start: set[int]) -> set[int]:
    for operator in graph.operators:
        if operator.kind != "SHAPE" and not start.isdisjoint(operator.inputs):
            start.update(operator.outputs)
    return start


def reached_from_inputs(graph: Graph) -> set[int]:
    """The inputs, and the tensors whose values depend on them."""
    return _reached(graph, set(graph.inputs))


def _downstream(graph: Graph, changed: Collection[Weight]) -> set[int]:
    indices = {index for weight in changed for index, _ in weight.uses}
    return _reached(graph, {n for operator in graph.operators if operator.index in indices for n in operator.outputs})


def _pinned(graph: Graph) -> set[int]:
    pinned = set(graph.inputs)
    for operator in graph.operators:
        if operator.kind in FIXED_OUTPUT or implied_activation(graph, operator) in ("RELU6", "RELU_0_TO_1"):
            pinned.update(operator.outputs)
        elif operator.kind in FIXED_OPERANDS:
            pinned.update(operator.inputs, operator.outputs)
    # A value that is computed from constants alone has no range that could be observed.
    return pinned | (graph.producers.keys() - reached_from_inputs(graph))


def _span(
    graph: Graph, number: int, observed: Mapping[int, tuple[float, float]], constants: Mapping[int, np.ndarray]
) -> tuple[float, float]:
    tensor = graph.tensors[number]
    assert tensor.quantization is not None
    if number in constants:
        return float(constants[number].min(initial=0)), float(constants[number].max(initial=0))
    if number not in observed:
        return real_range(tensor.quantization, tensor.dtype)
    low, high = map(float, observed[number])
    if not -1e30 < low <= high < 1e30:
        raise DataError(f"calibration gave {tensor.name!r} the range {low} to {high}, which cannot be quantized")
    return min(low, 0), max(high, 0)


def _new_span(graph: Graph, group: list[int], spans: list[tuple[float, float]]) -> tuple[float, float] | None:
    """The group's new range, or None if the old one still serves."""
    tensor = graph.tensors[group[0]]
    assert tensor.quantization is not None
    old_low, old_high = real_range(tensor.quantization, tensor.dtype)
    low, high = min(low for low, _ in spans), max(high for _, high in spans)
    producers = [graph.producers[number] for number in group if number in graph.producers]
    clamping = any(implied_activation(graph, operator) for operator in producers)
    if clamping:
        low = 0
    if tensor.dtype == "int16":
        low, high = -max(-low, high), max(-low, high)
    half_step, old_width = float(tensor.quantization.scale[0]) / 2, old_high - old_low
    covered = old_low - 2 * half_step <= low and high <= old_high + 2 * half_step
    if low == high or (covered and high - low >= _LEAST_USE * old_width):
        return None
    widening = max(_HEADROOM, old_width / _MOST_SHRINKING / (high - low))
    ceiling = 6 if high <= 6 and any(map(_is_relu6, producers)) else math.inf
    low, high = low * widening, min(high * widening, ceiling)
    # The range must go on meaning what it did: a ReLU with no top, or no activation at all.
    if clamping and any(abs(high - top) < top / 100 for top in (1, 6)):
        high *= 1.03
    if not clamping and any(map(_could_imply_activation, producers)):
        low = min(low, -high / 254)
    return low, high


def _is_relu6(operator: Operator) -> bool:
    return operator.kind == "RELU6" or operator.options.get("fused_activation_function") == FUSED_RELU6


def _could_imply_activation(operator: Operator) -> bool:
    return operator.kind in (*LAYERS_THAT_FUSE, "ADD") and not operator.options.get("fused_activation_function")


def _parameters(tensor: Tensor, low: float, high: float) -> Quantization:
    assert tensor.quantization is not None
    if tensor.dtype != "int16":
        return covering(np.array([low]), np.array([high]), tensor.dtype)
    scale = max(-low, high) / CODE_RANGES["int16"][1]
    if math.frexp(tensor.quantization.scale[0])[0] == 0.5:  # some int16 kernels shift instead of multiplying
        scale = 2.0 ** math.ceil(math.log2(scale))
    return Quantization(np.array([scale], np.float32), np.zeros(1, np.int64))
