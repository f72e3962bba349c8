"""Putting trained weights back into a file, each in the type and scheme that the file gave it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ontrain.errors import ModelError
from ontrain.formats.editor import Editor
from ontrain.graph import Graph, Operator, Quantization, Tensor, Weight
from ontrain.graph.quantization import (
    BIAS_TYPES,
    FLOOR_SLACK,
    bias_scale,
    dequantize,
    is_quantized,
    quantize,
    real_values,
    refit,
    symmetric,
)
from ontrain.model.storing.feedback import Moments, round_to_halves, round_together
from ontrain.model.storing.ranges import Ranges, recalibrate
from ontrain.ops import Node, op_of
from ontrain.ops.facts import RangeRule
from ontrain.passes.weights import route_to, weight_values

Use = tuple[int, int]
BIAS_CODES = {"int32": 2.0**30, "int64": 2.0**46}  # half the accumulator, whose other half is for the products


class _Slots(NamedTuple):
    source: int
    kernel: int
    bias: int


class WeightStore:
    """Writes `values`, the weights that changed, and whatever else must then change in a quantized file."""

    def __init__(self, editor: Editor, graph: Graph, weights: Sequence[Weight], values: Mapping[str, np.ndarray]):
        self._editor, self._graph, self._weights, self._values = editor, graph, weights, dict(values)
        self._operators = {operator.index: operator for operator in graph.operators}
        self._weight_at = {use: weight for weight in weights for use in weight.uses}
        self._activations: dict[int, Quantization] = {}  # new parameters, by tensor
        self._operands: dict[Use, Quantization] = {}  # those of weights, as their layers see them
        self._moments: Mapping[str, Moments] | None = None

    def write(self, ranges: Ranges | None, moments: Mapping[str, Moments] | None = None) -> None:
        """A kernel that has `moments` is rounded so that its errors cancel, and its bias takes up what is left."""
        self._moments = moments
        self._write_activations(ranges)
        # A bias takes its scale from its layer's input and kernel, so it comes last.
        scaled_biases = [weight for weight in self._weights if self._is_scaled_bias(weight)]
        last = {weight.name for weight in scaled_biases}
        for weight in sorted(self._weights, key=lambda weight: weight.is_bias):
            if weight.name not in last:
                self._write_weight(weight)
        for weight in scaled_biases:
            self._write_bias(weight)

    def _current(self, weight: Weight) -> np.ndarray:
        return self._values[weight.name] if weight.name in self._values else weight_values(self._graph, weight)

    def _write_activations(self, ranges: Ranges | None) -> None:
        graph = self._graph
        if not (changed := [weight for weight in self._weights if weight.name in self._values]):
            return
        # A constant that is joined to activations, or a table that is gathered from, shares their range.
        sharing = {
            number: real_values(tensor)
            for number, tensor in enumerate(graph.tensors)
            if tensor.data is not None and is_quantized(tensor)
            if any(not op_of(reader.kind).adds_bias for reader in graph.consumers[number])
        }
        trained = {weight.tensor for weight in changed}
        for number in trained.intersection(sharing):
            sharing[number] = np.stack([self._current(weight) for weight in self._weights if weight.tensor == number])
        self._activations = recalibrate(graph, changed, sharing, ranges)
        for number, quantization in self._activations.items():
            self._editor.set_quantization(number, quantization)
            if (tensor := graph.tensors[number]).data is not None:
                self._editor.set_values(number, quantize(real_values(tensor), quantization, tensor.dtype))

    def _write_weight(self, weight: Weight) -> None:
        stored, coded = self._graph.tensors[weight.tensor], self._coded_form(weight)
        changed = weight.name in self._values
        if coded is None:
            if changed:
                self._write_float(weight, stored)
            return
        old = self._activations.get(weight.tensor, coded.quantization)
        assert old is not None
        floor = self._scale_floor(weight, len(old.scale))
        if not changed and (old.scale >= floor / FLOOR_SLACK).all():
            return
        values = self._current(weight)
        is_fixed = self._keeps_scale(weight, coded)
        new = old if is_fixed else refit(values, weight_values(self._graph, weight), old, coded.dtype, floor)
        codes = quantize(values, new, coded.dtype) if self._fits(coded, stored) else None
        if changed and is_fixed and self._moments is None and codes is not None:  # no run will show the harm
            _check_held(weight, values, dequantize(codes, new), new)
        if changed and coded is stored and not new.block and (moments := (self._moments or {}).get(weight.name)):
            bias = self._own_bias(weight, moments)
            codes, new = round_together(values, new, coded.dtype, moments, centred=bool(bias), may_rescale=not is_fixed)
            if bias and (shift := moments.shift(values - dequantize(codes, new))).any():
                self._values[bias.name] = (self._current(bias) + shift.reshape(bias.shape)).astype(np.float32)
        for position, number in enumerate(self._editor.claim(weight.uses)):
            if position == 0 and codes is not None and coded is stored:
                self._editor.set_values(number, codes)
            elif position == 0:
                self._editor.set_values(number, values.astype(stored.dtype))
            self._rescale(number, old, new)
        self._operands.update(dict.fromkeys(weight.uses, new))

    def _own_bias(self, kernel: Weight, moments: Moments) -> Weight | None:
        """The finely stored bias that all of a kernel's layers add, and no other layer does."""
        uses = {(index, op_of(self._operators[index].kind).weights.bias) for index, _ in kernel.uses}
        bias = next((weight for weight in self._weights if uses == set(weight.uses)), None)
        if bias is None or is_quantized(stored := self._graph.tensors[bias.tensor]):
            return None
        return bias if stored.size * moments.cells.shape[2] == moments.cells.size else None

    def _write_float(self, weight: Weight, stored: Tensor) -> None:
        values = self._values[weight.name]
        if (peak := np.abs(values).max()) > np.finfo(stored.dtype).max:
            raise ModelError(f'weight {weight.name} reaches {peak:g}, too large for float16; export dtype="float32"')
        if stored.dtype == "float16" and (moments := (self._moments or {}).get(weight.name)):
            values = round_to_halves(values, moments)
        self._editor.set_values(self._editor.claim(weight.uses)[0], values.astype(stored.dtype, copy=False))

    def _rescale(self, number: int, old: Quantization, new: Quantization) -> None:
        """Give new parameters to a tensor on a weight's route, where a TRANSPOSE may have moved the channel axis."""
        table = self._editor.tensors[number].quantization
        if new is not old and new.block:
            if self._editor.block_scales(number) is not None:
                self._editor.set_quantization(number, new)
        elif new is not old and table is not None and table.scale is not None and len(table.scale) == len(new.scale):
            self._editor.set_quantization(number, Quantization(new.scale, new.zero_point, table.quantizedDimension))

    def _coded_form(self, weight: Weight) -> Tensor | None:
        """The first quantized tensor on a weight's route: the stored one, or the result of a QUANTIZE."""
        index, slot = weight.uses[0]
        route = route_to(self._graph, self._operators[index].inputs[slot])[1]
        tensors = [self._graph.tensors[number] for number in (weight.tensor, *(link.outputs[0] for link in route))]
        return next((tensor for tensor in tensors if tensor.quantization is not None), None)

    @staticmethod
    def _fits(coded: Tensor, stored: Tensor) -> bool:
        assert coded.quantization is not None
        return len(coded.quantization.scale) == 1 or coded.shape == stored.shape

    def _keeps_scale(self, weight: Weight, coded: Tensor) -> bool:
        if coded.dtype in BIAS_TYPES or not self._fits(coded, self._graph.tensors[weight.tensor]):
            return True
        users = [self._operators[index] for index, _ in weight.uses]
        # A gathered table has its result's range, which calibration has already seen to.
        return any(
            op_of(user.kind).scales.ranges in (RangeRule.ALL_FIXED, RangeRule.SHARED)
            and any(is_quantized(self._graph.tensors[number]) for number in user.outputs)
            for user in users
        )

    def _integer_layer(self, operator: Operator) -> _Slots | None:
        """Its slots, if this is a layer that adds an integer bias to a sum of products of codes."""
        op, node = op_of(operator.kind), Node(operator, self._graph.tensors)
        if not op.adds_bias or op.weights.bias is None:
            return None
        slots = _Slots(op.weights.input, op.weights.kernel, op.weights.bias)
        are_codes = all(node.has(slot) and node.input(slot).quantization for slot in slots)
        return slots if are_codes and node.input(slots.bias).dtype in BIAS_TYPES else None

    def _is_scaled_bias(self, weight: Weight) -> bool:
        layers = [(self._integer_layer(self._operators[index]), slot) for index, slot in weight.uses]
        wide = self._graph.tensors[weight.tensor].dtype in BIAS_TYPES
        return wide and all(slots is not None and slot == slots.bias for slots, slot in layers)

    def _grid(self, operator: Operator, slot: int) -> Quantization:
        number = operator.inputs[slot]
        new = self._operands.get((operator.index, slot)) or self._activations.get(number)
        quantization = new or self._graph.tensors[number].quantization
        assert quantization is not None
        return quantization

    def _has_moved(self, operator: Operator) -> bool:
        """Whether a layer's input or kernel has a new scale."""
        weights = op_of(operator.kind).weights
        return any(
            operator.inputs[slot] in self._activations or (operator.index, slot) in self._operands
            for slot in (weights.input, weights.kernel)
        )

    def _scale_floor(self, kernel: Weight, count: int) -> np.ndarray:
        """The least scales at which the biases of a kernel's layers still fit their type."""
        floor = np.zeros(count)
        for index, slot in kernel.uses:
            operator = self._operators[index]
            slots = self._integer_layer(operator)
            if slots is None or slot != slots.kernel or (bias := self._weight_at.get((index, slots.bias))) is None:
                continue
            if self._has_moved(operator) or not {kernel.name, bias.name}.isdisjoint(self._values):
                room = BIAS_CODES[self._graph.tensors[operator.inputs[slots.bias]].dtype]
                needed = np.abs(self._current(bias)).ravel() / (
                    self._grid(operator, slots.source).scale.astype(np.float64).min() * room
                )
                floor = np.maximum(floor, needed if len(needed) == count else needed.max())
        return floor

    def _write_bias(self, bias: Weight) -> None:
        stored = self._graph.tensors[bias.tensor]
        by_scale: dict[bytes, list[Use]] = {}  # layers that share a bias can go on doing so only at one scale
        for index, slot in bias.uses:
            operator = self._operators[index]
            weights = op_of(operator.kind).weights
            if bias.name in self._values or self._has_moved(operator):
                scale = bias_scale(self._grid(operator, weights.input), self._grid(operator, weights.kernel))
                scale = scale.astype(np.float32)
                if len(scale) > 1 and stored.shape != scale.shape:
                    raise ModelError(f"{operator} has {len(scale)} kernel scales and a bias of shape {stored.shape}")
                by_scale.setdefault(scale.tobytes(), []).append((index, slot))
        for key, uses in by_scale.items():
            new = symmetric(np.maximum(np.frombuffer(key, np.float32), np.finfo(np.float32).tiny))
            codes = quantize(self._current(bias), new, stored.dtype)
            claimed = self._editor.claim(uses)
            self._editor.set_values(claimed[0], codes)
            for number in claimed:
                self._editor.set_quantization(number, new)


def _check_held(weight: Weight, values: np.ndarray, stored: np.ndarray, grid: Quantization) -> None:
    if np.abs(values - stored).max() > 2 * grid.scale.max() + 1e-6 * np.abs(values).max():
        raise ModelError(
            f"weight {weight.name} reaches {np.abs(values).max():.3g}, beyond a range that its operator fixes; "
            'give export() calibration=x to learn whether that matters, or dtype="float32"'
        )
