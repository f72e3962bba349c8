"""Graphs that round: as a quantized file does, and for quantization-aware training as its export will."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from ontrain._startup import frozen
from ontrain.graph import ABSENT, Graph, Operator, Tensor
from ontrain.graph.quantization import (
    CODE_RANGES,
    LEAST_CHANNEL_USE,
    has_one_range,
    is_quantized,
    kernel_codes,
    range_of,
    real_ends,
    real_values,
    same_range,
)
from ontrain.ops import OPS, Trait, has, op_of
from ontrain.ops.facts.activations import FUSED_RELU, FUSED_RELU6
from ontrain.passes.dependence import ahead_of_layers
from ontrain.passes.expand import Rewriter

_NEVER_NEGATIVE = (FUSED_RELU, FUSED_RELU6)
_FINEST = 1 << 22  # steps in a range, which float32 can still count


def range_name(tensor: int) -> str:
    return f"range/{tensor}"


def range_ends(coded: Tensor) -> np.ndarray:
    """[high, -low] of a tensor with one scale."""
    low, high = range_of(coded)
    return np.array([high, -low], np.float32)


def _steps(coded: Tensor) -> int:
    lowest, highest = CODE_RANGES[coded.dtype]
    return highest - lowest


def _on_grid(rewriter: Rewriter, number: int, coded: Tensor, fine: bool = False) -> int:
    high, depth = map(np.array, range_ends(coded))
    return rewriter.add(
        "ROUND_TO_GRID", number, high, depth, alpha=_FINEST if fine else _steps(coded), steps=_steps(coded)
    )


def _needs_rounding(operator: Operator, output: int, file: Graph) -> bool:
    """A view of codes is on their grid already. QUANTIZE is a view too, once values are real."""
    if output >= len(file.tensors) or not has_one_range(file.tensors[output]) or operator.kind not in OPS:
        return False
    source = operator.inputs[0]
    is_copy = OPS[operator.kind].is_view and source < len(file.tensors)
    return not (is_copy and same_range(file.tensors[source], file.tensors[output]))


def as_the_file_runs(
    graph: Graph, file: Graph, only_clipping: bool = False, among: Collection[int] | None = None
) -> Graph:
    """`graph` is real-valued. With `only_clipping`, each range has as good as no steps; `among` picks the tensors."""
    among = range(len(file.tensors)) if among is None else among
    rewriter = Rewriter(graph)
    rounded: dict[int, int] = {}
    for operator in graph.operators:
        rewriter.origin = operator
        for number in set(operator.inputs).intersection(graph.inputs).difference(rounded):
            if number in among and has_one_range(file.tensors[number]):
                rounded[number] = _on_grid(rewriter, number, file.tensors[number], only_clipping)
        exact = {
            number: rewriter.new_tensor(graph.tensors[number])
            for number in operator.outputs
            if number in among and graph.tensors[number].data is None and _needs_rounding(operator, number, file)
        }
        inputs = tuple(rounded.get(number, number) for number in operator.inputs)
        rewriter.operators.append(
            replace(operator, inputs=inputs, outputs=tuple(exact.get(n, n) for n in operator.outputs))
        )
        for output, number in exact.items():
            result = _on_grid(rewriter, number, file.tensors[output], only_clipping)
            rewriter.operators.append(Operator(operator.index, "IDENTITY", (result,), (output,)))
    return rewriter.finish()


@frozen
class Rounded:
    """A graph that rounds. Its further outputs are the highest and the negated lowest value of each watched tensor."""

    graph: Graph
    ranges: dict[str, np.ndarray]  # the frozen weights that hold each watched tensor's [high, -low], as in the file


def _all_axes(tensor: Tensor, but: int | None = None) -> np.ndarray:
    return np.array([axis for axis in range(len(tensor.shape)) if axis != but], np.int32)


def _round_weight(rewriter: Rewriter, number: int, stored: Tensor) -> int:
    """By the rule of `refit`: on the file's grid while that serves, and else on one that follows the values."""
    grid, source = stored.quantization, real_values(stored)
    assert grid is not None
    if grid.block:
        assert stored.data is not None
        codes = stored.data.reshape(-1, grid.block)
        by_block = replace(stored, shape=codes.shape, data=codes, quantization=replace(grid, axis=0, block=0))
        rows = _round_weight(rewriter, rewriter.add("RESHAPE", number, np.array(codes.shape, np.int32)), by_block)
        return rewriter.add("RESHAPE", rows, np.array(stored.shape, np.int32))
    axes = _all_axes(stored, grid.axis if len(grid.scale) > 1 else None)
    add, (lowest, highest) = rewriter.add, kernel_codes(stored.dtype)
    shape = [1 if axis in axes else size for axis, size in enumerate(stored.shape)]
    scale, zero_point = grid.scale.reshape(shape), grid.zero_point.reshape(shape)

    def largest(values: np.ndarray) -> np.ndarray:
        return values.max(tuple(axes), keepdims=True)

    def holds(kind: str, measured: int, limit: np.ndarray) -> int:
        return add(kind, measured, np.array(limit, np.float32), dtype="bool")

    if lowest < 0 and not zero_point.any():
        width = add("REDUCE_MAX", add("ABS", number), axes, keep_dims=True)
        ends, old_ends, source_width = [width], [highest * scale], largest(np.abs(source))
        reaches, enough = ends, LEAST_CHANNEL_USE * old_ends[0]
        if lowest < -highest:  # int4 and int2 have one more code below 0
            reaches = [add("REDUCE_MAX", each, axes, keep_dims=True) for each in (number, add("NEG", number))]
            ends = [width, add("MUL", width, np.array(-lowest / highest, np.float32))]
            old_ends.append(-lowest * scale)
    else:
        ends = [add("REDUCE_MAX", each, axes, keep_dims=True) for each in (number, add("NEG", number))]
        low, high = real_ends((lowest, highest), scale, zero_point)
        old_ends = [high, -low]
        width, source_width = add("ADD", *ends), largest(source) + largest(-source)
        reaches, enough = ends, LEAST_CHANNEL_USE * sum(old_ends)
    keep = holds("GREATER_EQUAL", width, np.where(source_width > 0, np.minimum(enough, source_width), enough))
    for reach, old in zip(reaches, old_ends, strict=True):
        keep = add("LOGICAL_AND", keep, holds("LESS_EQUAL", reach, old + scale / 2), dtype="bool")
    ends = [add("SELECT_V2", keep, np.array(old, np.float32), end) for end, old in zip(ends, old_ends, strict=True)]
    return add("ROUND_TO_GRID", number, ends[0], ends[-1], alpha=highest - lowest)


def _shrinking(rewriter: Rewriter, kernel: int, stored: Tensor) -> int | None:
    """1 until a kernel has fallen to half its size in the file, and from there in proportion."""
    if not (size := np.abs(real_values(stored)).mean()):
        return None
    now = rewriter.add("MEAN", rewriter.add("ABS", kernel), _all_axes(stored))
    return rewriter.add("MINIMUM", rewriter.add("MUL", now, np.array(2 / size, np.float32)), np.ones((), np.float32))


def with_rounding(
    graph: Graph, file: Graph, stored: Mapping[str, Tensor], movable: Collection[int], fresh: Collection[int]
) -> Rounded:
    """`graph` is real-valued and cut; `stored` has each weight's tensor in the file.

    Only the `movable` tensors follow their values. They keep the file's range too, unless they are `fresh`; after the
    last layer, that range shrinks with the layer's kernel.
    """
    rewriter, ranges, watched, hidden = Rewriter(graph), {}, [], ahead_of_layers(file)
    rounded: dict[int, int] = {}
    shrinking: dict[int, int | None] = {}

    def following(number: int, output: int) -> int:
        coded, add = file.tensors[output], rewriter.add
        both = rewriter.new_tensor(Tensor(coded.name, (2,), weight=range_name(output)))
        if output not in fresh:
            factor = shrinking.get(output)
            both = add("MAXIMUM", both, range_ends(coded) if factor is None else add("MUL", factor, range_ends(coded)))
        ends = (add("SLICE", both, *np.array([[n], [1]], np.int32)) for n in range(2))
        high, depth = (add("RESHAPE", end, np.zeros(0, np.int32)) for end in ends)
        return add("ROUND_TO_GRID", number, high, depth, alpha=_steps(coded))

    for operator in graph.operators:
        rewriter.origin, output, op = operator, operator.outputs[0], op_of(operator.kind)
        for number in set(operator.inputs).difference(rounded, (ABSENT,)):
            weight = graph.tensors[number].weight
            if weight and is_quantized(stored[weight]):
                rounded[number] = _round_weight(rewriter, number, stored[weight])
            elif number in graph.inputs and is_quantized(file.tensors[number]):
                rounded[number] = _on_grid(rewriter, number, file.tensors[number])
        shrinking[output] = next((shrinking[n] for n in operator.inputs if shrinking.get(n) is not None), None)
        if op.adds_bias and output not in hidden and output not in fresh:
            name = graph.tensors[kernel := operator.inputs[op.weights.kernel]].weight
            shrinking[output] = _shrinking(rewriter, kernel, stored[name]) if name else None
        inputs = tuple(rounded.get(number, number) for number in operator.inputs)
        operator = replace(operator, inputs=inputs, bodies=tuple(map(_coarsened, operator.bodies)))
        if not _is_watched(operator, file, movable):
            rewriter.operators.append(operator)
            continue
        exact = rewriter.new_tensor(graph.tensors[output])
        rewriter.operators.append(replace(operator, outputs=(exact,)))
        axes = _all_axes(graph.tensors[output])
        watched.append(rewriter.add("REDUCE_MAX", exact, axes))
        if op.adds_bias and operator.options.get("fused_activation_function") in _NEVER_NEGATIVE:
            watched.append(rewriter.new_tensor(Tensor("zero", (), data=np.zeros((), np.float32))))
        else:
            watched.append(rewriter.add("REDUCE_MAX", rewriter.add("NEG", exact), axes))
        ranges[range_name(output)] = range_ends(file.tensors[output])
        result = following(exact, output) if output in movable else _on_grid(rewriter, exact, file.tensors[output])
        rewriter.operators.append(Operator(operator.index, "IDENTITY", (result,), (output,)))
    return Rounded(replace(rewriter.finish(), outputs=(*graph.outputs, *watched)), ranges)


def _coarsened(body: Graph) -> Graph:
    """A stream's body, which only clipped, rounds."""
    operators = (
        replace(each, options={"alpha": each.options["steps"]}) if each.kind == "ROUND_TO_GRID" else each
        for each in body.operators
    )
    return replace(body, operators=tuple(operators))


def _is_watched(operator: Operator, file: Graph, movable: Collection[int]) -> bool:
    output, op = operator.outputs[0], OPS.get(operator.kind)
    if op is None or has(operator, Trait.SATURATES) or len(operator.outputs) > 1 or output >= len(file.tensors):
        return False
    if op.is_view:  # the QUANTIZE that takes in a float tensor
        made = file.producers.get(output)
        return output in movable and made is not None and not is_quantized(file.tensors[made.inputs[0]])
    return is_quantized(file.tensors[output])
