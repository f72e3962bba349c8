"""New ranges for the quantized activations that training has moved."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ontrain.errors import DataError
from ontrain.graph import ABSENT, Graph, Operator, Quantization, Tensor, Weight, leading_to
from ontrain.graph.quantization import (
    CODE_RANGES,
    covering,
    has_one_range,
    is_quantized,
    range_of,
    same_range,
    symmetric,
)
from ontrain.ops import Trait, has, having, op_of
from ontrain.ops.facts import RangeRule
from ontrain.ops.facts.activations import CLAMPS, FUSED_RELU6
from ontrain.passes.dependence import downstream, reached_from_inputs
from ontrain.passes.real import could_imply_activation, implied_activations


class Span(NamedTuple):
    """The values that a tensor must hold, besides its old range times `gain`: how training has changed its scale."""

    low: float
    high: float
    gain: float = 1.0


Ranges = Callable[[Sequence[int]], Mapping[int, Span | tuple[float, float]]]

_HEADROOM = 1.05  # calibration sees only a sample of the data
_LEAST_RANGE_USE = 2 / 3  # an old range stays while what it must hold fills this much of it
_ONE_CODE = 1.01  # in scales, with room for rounding
_LARGEST_END = 1e30
_CLAMP_TOPS, _OFF_A_TOP = (1, 6), 1.03  # a range that ends at a top implies that clamp, so it is moved by this factor
_CODES_ABOVE_ZERO = 254  # in a range that has just one below
_MOST_SHRINKING = 256  # runtimes bound the ratios between an operator's scales


def recalibrate(
    graph: Graph, changed: Collection[Weight], constants: Mapping[int, np.ndarray], ranges: Ranges | None
) -> dict[int, Quantization]:
    """New parameters by tensor number; `constants` holds the real values of constants that may share a range.

    `ranges` may leave out tensors that it cannot observe. They keep their parameters.
    """
    groups, sources = _free_groups(graph)
    asked = sorted(n for group in groups for n in group if n in sources and n not in constants)
    if ranges is None and not downstream(graph, changed).isdisjoint(asked):
        raise DataError(
            "the weights have changed, so the quantized activations need new ranges, and no data has been seen: "
            'give export() calibration=x, a sample of inputs, or dtype="float32"'
        )
    observed = {number: Span(*span) for number, span in ranges(asked).items()} if asked and ranges else {}
    for weight in changed:
        if weight.tensor in constants:
            values = constants[weight.tensor]
            observed[weight.tensor] = Span(values.min(initial=0), values.max(initial=0), gain=0)
    implied, parameters = implied_activations(graph), {}
    for group in groups:
        spans = [_span(graph.tensors[number], observed.get(number)) for number in group if number in sources]
        if (span := _new_span(graph, group, spans, implied)) is not None:
            parameters.update({number: _parameters(graph.tensors[number], *span) for number in group})
    _align_shifted_sums(graph, groups, parameters)
    return parameters


def _free_groups(graph: Graph) -> tuple[list[list[int]], set[int]]:
    groups, sources = _linked_tensors(graph)
    pinned = _pinned(graph)
    return [group for group in groups if pinned.isdisjoint(group)], sources


def movable_tensors(graph: Graph, copies: bool = False) -> list[int]:
    """The quantized activations whose ranges an export may change; without `copies`, only those that it asks for."""
    groups, sources = _free_groups(graph)
    return sorted(n for group in groups for n in group if n in graph.producers and (copies or n in sources))


def _linked_tensors(graph: Graph) -> tuple[list[list[int]], set[int]]:
    """Quantized activations in groups that must share a range, and the members through which values enter one."""
    varying = reached_from_inputs(graph)
    group_of = {n: [n] for n in sorted(varying) if has_one_range(graph.tensors[n])}
    copies = set()
    for operator in graph.operators:
        if op_of(operator.kind).scales.ranges is not RangeRule.SHARED:
            continue
        operands = [n for n in operator.inputs if n != ABSENT and is_quantized(graph.tensors[n])]
        for result in (number for number in operator.outputs if number in group_of):
            same = [n for n in operands if same_range(graph.tensors[n], graph.tensors[result])]
            if same and len(same) == len(operands):
                copies.add(result)
            for number in same:
                small, large = sorted((group_of.setdefault(number, [number]), group_of[result]), key=len)
                if small is not large:
                    large += small
                    group_of.update(dict.fromkeys(small, large))
    return list({id(group): group for group in group_of.values()}.values()), group_of.keys() - copies


def divisors(graph: Graph) -> set[int]:
    """The tensors of each norm's variance, from the squares to the reciprocal root, and other such denominators."""
    ends: set[int] = set()
    for operator in graph.operators:
        if has(operator, Trait.STEEP_AT_ZERO):
            slot = op_of(operator.kind).divisor_slot
            ends.update((*operator.inputs, *operator.outputs) if slot is None else operator.inputs[slot : slot + 1])
    return leading_to(graph.operators, ends, having(Trait.CARRIES_VARIANCE)) & reached_from_inputs(graph)


def _pinned(graph: Graph) -> set[int]:
    if graph.keeps_state:  # no single invocation shows its ranges, so training clips to them instead
        return set(range(len(graph.tensors)))
    pinned, implied = set(graph.inputs), implied_activations(graph)
    for operator in graph.operators:
        rule = op_of(operator.kind).scales.ranges
        if rule is RangeRule.FIXED_RESULT or implied.get(operator.index) in ("RELU6", "RELU_0_TO_1"):
            pinned.update(operator.outputs)
        elif rule is RangeRule.ALL_FIXED:
            pinned.update(operator.inputs, operator.outputs)
    # A value that is computed from constants alone has no range that could be observed.
    return pinned | (graph.producers.keys() - reached_from_inputs(graph))


def _span(tensor: Tensor, seen: Span | None) -> tuple[Span, Span]:
    """What was measured, and what must be kept of the old range."""
    old = Span(*range_of(tensor))
    if seen is None:
        return Span(0, 0), old
    low, high, gain = map(float, seen)
    if not -_LARGEST_END < low <= high < _LARGEST_END:
        raise DataError(f"calibration gave {tensor.name!r} the range {low} to {high}, which cannot be quantized")
    return Span(min(low, 0), max(high, 0)), Span(old.low * gain, old.high * gain)


def _new_span(
    graph: Graph, group: list[int], spans: list[tuple[Span, Span]], implied: Collection[int]
) -> tuple[float, float] | None:
    """The group's new range, or None if the old one still serves."""
    tensor = graph.tensors[group[0]]
    assert tensor.quantization is not None
    (old_low, old_high), scale = range_of(tensor), float(tensor.quantization.scale[0])
    producers = [graph.producers[number] for number in group if number in graph.producers]
    clamping = any(operator.index in implied for operator in producers)

    def ends(headroom: float) -> tuple[float, float]:
        low = 0 if clamping else min(min(seen.low * headroom, kept.low) for seen, kept in spans)
        high = max(max(seen.high * headroom, kept.high) for seen, kept in spans)
        if all(seen.high <= 6 for seen, _ in spans) and any(map(_is_relu6, producers)):
            high = min(high, max(old_high, 6))
        return (min(low, -high), max(-low, high)) if tensor.dtype == "int16" else (low, high)

    low, high = ends(1)
    covered = old_low - _ONE_CODE * scale <= low and high <= old_high + _ONE_CODE * scale
    if low == high or (covered and high - low >= _LEAST_RANGE_USE * (old_high - old_low)):
        return None
    low, high = ends(_HEADROOM)
    widening = max((old_high - old_low) / _MOST_SHRINKING / (high - low), 1)
    low, high = low * widening, high * widening
    # The range must go on meaning what it did: a ReLU with no top, or no activation at all.
    if clamping and any(abs(high - top) < top / 100 for top in _CLAMP_TOPS):
        high *= _OFF_A_TOP
    if not clamping and any(map(could_imply_activation, producers)):
        low = min(low, -high / _CODES_ABOVE_ZERO)
    return low, high


def _align_shifted_sums(graph: Graph, groups: list[list[int]], parameters: dict[int, Quantization]) -> None:
    """An int16 sum whose scales are powers of two shifts one operand at most, and only to a coarser scale."""
    sums = [(*each.inputs, *each.outputs) for each in graph.operators if op_of(each.kind).scales.shifts_int16]
    sums = [numbers for numbers in sums if len(numbers) == 3 and all(_shifts(graph.tensors[n]) for n in numbers)]
    group_of = {number: group for group in groups for number in group}

    def grid(number: int) -> Quantization:
        quantization = parameters.get(number) or graph.tensors[number].quantization
        assert quantization is not None
        return quantization

    def scale(number: int) -> float:
        return float(grid(number).scale[0])

    def is_open(numbers: tuple[int, ...]) -> bool:
        aligned = max(map(scale, numbers[:2])) == scale(numbers[2])
        return not aligned and not parameters.keys().isdisjoint(numbers)

    while numbers := next(filter(is_open, sums), None):
        coarsest = max(numbers, key=scale)
        behind = numbers[:2] if scale(coarsest) == scale(numbers[2]) else numbers[2:]
        if free := [number for number in behind if number in group_of]:
            parameters.update(dict.fromkeys(group_of[max(free, key=scale)], grid(coarsest)))
            continue
        for number in [member for each in numbers for member in group_of.get(each, ())]:  # back to the file's, for good
            parameters.pop(number, None)
            group_of.pop(number, None)


def _shifts(tensor: Tensor) -> bool:
    """Some int16 kernels shift instead of multiplying, where the scale is a power of two."""
    return tensor.dtype == "int16" and bool(tensor.quantization and math.frexp(tensor.quantization.scale[0])[0] == 0.5)


def _is_relu6(operator: Operator) -> bool:
    fused = operator.options.get("fused_activation_function")
    return fused == FUSED_RELU6 or op_of(operator.kind).clamp == CLAMPS["RELU6"]


def _parameters(tensor: Tensor, low: float, high: float) -> Quantization:
    if tensor.dtype != "int16":
        return covering(np.array([low]), np.array([high]), tensor.dtype)
    scale = max(-low, high) / CODE_RANGES["int16"][1]
    if _shifts(tensor):
        scale = 2.0 ** math.ceil(math.log2(scale) - 1e-3)  # the lowest code reaches one step further
    return symmetric(scale)
