"""Giving the trained weights to the other subgraphs, such as further signatures, that share them."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ontrain.errors import UnsupportedModelError
from ontrain.formats import schema
from ontrain.formats.buffers import Buffers
from ontrain.formats.reader import graph_of
from ontrain.formats.subgraph_editor import SubgraphEditor
from ontrain.formats.twins import Outline, Twins, Use, is_scaled_bias
from ontrain.graph import ABSENT, Quantization, Weight
from ontrain.graph.quantization import (
    CODE_RANGES,
    bias_scale,
    covering,
    dequantize,
    is_quantized,
    quantize,
    range_of,
    symmetric,
)
from ontrain.ops import op_of
from ontrain.passes.dependence import reached_from_inputs, reads_values
from ontrain.passes.weights import route_to, weight_values

_AS_FLOAT32 = 'export with dtype="float32", or leave the shared layers frozen'


def find(source: bytes, main: int, indices: Iterable[int], *, sharing_only: bool = True) -> Iterator["Other"]:
    """Those of these subgraphs that read bytes which the main one reads."""
    model, format = schema.unpack(source), schema.format_of(source)
    buffers = Buffers(model, source)

    def places(index: int) -> dict[int, int]:
        found = (buffers.place(tensor.buffer) for tensor in model.subgraphs[index].tensors)
        return {number: place for number, place in enumerate(found) if place}

    twins = Twins(Outline(graph_of(model, format, main, is_main=False), places(main)))
    shared, called = set(twins.main.places.values()), _called(model)
    names = {each.subgraphIndex: f"signature {schema.text(each.signatureKey)!r}" for each in model.signatureDefs}
    for index in indices:
        if not (sharing_only and shared.isdisjoint(places(index).values())):
            outline = Outline(graph_of(model, format, index, is_main=False), places(index))
            yield Other(index, names.get(index, f"subgraph {index}"), index in called, outline, twins)


def _called(model: Any) -> set[int]:
    """The subgraphs that operators run, such as the body of a loop."""
    operators = (operator for subgraph in model.subgraphs for operator in subgraph.operators)
    tables = (table for op in operators for table in (op.builtinOptions, op.builtinOptions2) if table)
    values = (value for table in tables for field, value in vars(table).items() if "subgraph" in field.lower())
    return {index for value in values if value is not None for index in np.ravel(value).tolist()}


class Other:
    """A subgraph besides the main one, as the source has it."""

    def __init__(self, index: int, name: str, is_called: bool, outline: Outline, twins: Twins) -> None:
        self.index, self.name, self.is_called, self.graph = index, name, is_called, outline.graph
        self.outline, self._twins, self._main = outline, twins, twins.main

    def repeats(self, index: int) -> list[int]:
        """The operators here that do what this one of the main subgraph does."""
        return [own for own in self.outline.operators if index in self._twins.operators(self.outline, own)]

    def trained(
        self, values: Mapping[str, np.ndarray], known: Sequence[Weight]
    ) -> tuple[list[Weight], dict[str, np.ndarray]]:
        """The weights here, and the values of those that are among the main subgraph's changed `values`."""
        weight_at = {use: weight for weight in known for use in weight.uses}
        groups, found, values = defaultdict(list), {}, dict(values)
        for use, number in self.outline.constants.items():
            twins = self._twins.uses(self.outline, use)
            names = [weight_at[twin].name if twin in weight_at else "" for twin in twins]
            if any(name in values for name in names):
                self._check_twins(use, twins, {values[name].tobytes() if name in values else b"" for name in names})
                groups[number, names[0]].append(use)
            elif names and names[0] and is_scaled_bias(self.graph.tensors[number]):
                # Each signature rounded it at its own scale. With equal values, it is one weight from here on.
                values.setdefault(name := f"{names[0]} as stored", weight_values(self._main.graph, weight_at[twins[0]]))
                groups[number, name].append(use)
            elif use in self.outline.weight_at:
                groups[number, ""].append(use)
        self._check_outputs({weight.tensor for weight in known if weight.name in values})
        weights = []
        for (number, name), uses in groups.items():
            weights.append(Weight(f"{number} {name}", number, self.graph.tensors[number].shape, tuple(uses), None))
            if name:
                found[weights[-1].name] = values[name].reshape(weights[-1].shape)
        return weights, found

    def follow(self, main: SubgraphEditor, editor: SubgraphEditor) -> None:
        """Take over what has been stored in the main subgraph, code for code."""
        changed: dict[Use, Use] = {}
        for use in self.outline.constants:
            twins = self._twins.uses(self.outline, use)
            stored = [main.route(*twin)[0] for twin in twins]
            if not main.rewritten.isdisjoint(stored):
                self._check_twins(use, twins, {(main.bytes_of(n).tobytes(), _key(main, n)) for n in stored})
                changed[use] = twins[0]
        constants = self._main.constants
        self._check_outputs({n for use, n in constants.items() if main.route(*use)[0] in main.rewritten})
        if not changed:
            return
        self._follow_ranges(main, editor, changed)
        groups = defaultdict(list)
        for use, twin in changed.items():
            if not is_scaled_bias(self.graph.tensors[self.outline.constants[use]]):
                groups[self.outline.constants[use], main.route(*twin)[0]].append(use)
        for uses in groups.values():
            self._copy(main, editor, uses, changed[uses[0]])
        for use, number in self.outline.constants.items():
            if is_scaled_bias(self.graph.tensors[number]):
                self._follow_bias(main, editor, use, changed.get(use))

    def _refusal(self, cause: str, remedy: str = "leave that layer frozen") -> UnsupportedModelError:
        return UnsupportedModelError(f"{self.name} shares weights that have changed, but {cause}; {remedy}")

    def _check_twins(self, use: Use, twins: list[Use], outcomes: set[Any]) -> None:
        own, twin = self.graph.tensors[self.outline.constants[use]], self._main.constants[twins[0]]
        if len(outcomes) > 1:
            layers = " and ".join(str(self._main.operators[index]) for index, _ in twins[:2])
            raise self._refusal(f"it cannot be told which of {layers} its {own.name!r} belongs to", "leave both frozen")
        if not (is_scaled_bias(own) or _same(own.quantization, self._main.graph.tensors[twin].quantization)):
            raise self._refusal(f"it reads {own.name!r} at another scale")

    def _check_outputs(self, changed: set[int]) -> None:
        places = {self._main.places[number] for number in changed - self._main.uniform}
        for number in self.graph.outputs:
            if self.outline.places.get(route_to(self.graph, number)[0]) in places:
                raise self._refusal(f"it gives one of them out as {self.graph.tensors[number].name!r}")

    def _copy(self, main: SubgraphEditor, editor: SubgraphEditor, uses: list[Use], twin: Use) -> None:
        route, claimed = main.route(*twin), editor.claim(uses)
        editor.set_bytes(claimed[0], main.bytes_of(route[0]))
        if (scales := main.block_scales(route[0])) is not None and (own := editor.block_scales(claimed[0])) is not None:
            editor.set_bytes(own, main.bytes_of(scales))
        new = next(filter(None, (_quantization(main, number) for number in route)), None)
        for number in claimed:
            if new and (old := _quantization(editor, number)) and len(old.scale) == len(new.scale):
                editor.set_quantization(number, replace(new, axis=old.axis))

    def _follow_ranges(self, main: SubgraphEditor, editor: SubgraphEditor, changed: Mapping[Use, Use]) -> None:
        """Ranges are measured on the main subgraph alone, so each tensor that moves must have its like there."""
        layers, moved, varying = {index for index, _ in changed}, set[int](), reached_from_inputs(self.graph)
        for number in self.graph.inputs:
            if self._new_range(main, number, moved=False):
                raise self._refusal("its input would need another scale", _AS_FLOAT32)
        for operator in self.graph.operators:
            if not reads_values(operator) or varying.isdisjoint(operator.inputs):
                continue
            if operator.index in layers or not moved.isdisjoint(operator.inputs):
                moved.update(operator.outputs)
            for number in operator.outputs:
                if new := self._new_range(main, number, number in moved):
                    editor.set_quantization(number, new)
                    moved.add(number)
            # Options can depend on the scales, as those of an int16 sum do.
            for index in self._twins.operators(self.outline, operator.index)[:1]:
                if self._main.keys[index][0] == self.outline.keys[operator.index][0] and operator.kind != "RESHAPE":
                    stored, twin = editor.operators[operator.index], main.operators[index]
                    stored.builtinOptionsType = twin.builtinOptionsType
                    stored.builtinOptions = copy.copy(twin.builtinOptions)

    def _new_range(self, main: SubgraphEditor, number: int, moved: bool) -> Quantization | None:
        tensor, known = self.graph.tensors[number], self._main.graph.tensors
        if not is_quantized(tensor):
            return None
        twins = [twin for twin in self._twins.tensors(self.outline, number) if is_quantized(known[twin])]
        twins = [twin for twin in twins if np.allclose(range_of(known[twin]), range_of(tensor))] or twins
        news = [replace(known[twin], quantization=_quantization(main, twin)) for twin in twins]
        stays = [
            np.allclose(range_of(new), range_of(known[twin]), 1e-7, 0) for new, twin in zip(news, twins, strict=True)
        ]
        if moved and (self.is_called or not twins or not np.allclose(list(map(range_of, news)), range_of(news[0]))):
            cause = f"the range that its quantized tensor {tensor.name!r} now needs cannot be measured"
            raise self._refusal(cause, _AS_FLOAT32)
        if not twins or any(stays):
            return None
        if news[0].dtype == tensor.dtype:
            return news[0].quantization
        low, high = range_of(news[0])
        return covering(np.array([low]), np.array([high]), tensor.dtype)

    def _follow_bias(self, main: SubgraphEditor, editor: SubgraphEditor, use: Use, twin: Use | None) -> None:
        """Its scale is that of the layer's input here, times that of its kernel."""
        operator, bias = self.outline.operators[use[0]], self.graph.tensors[self.outline.constants[use]]
        weights = op_of(operator.kind).weights
        numbers = [editor.operators[use[0]].inputs[slot] for slot in (weights.input, weights.kernel)]
        source, kernel = (None if number == ABSENT else _quantization(editor, number) for number in numbers)
        codes, old = bias.data, bias.quantization
        if twin is not None:
            stored = main.route(*twin)[0]
            codes, old = main.bytes_of(stored).view(bias.dtype).reshape(bias.shape), _quantization(main, stored)
        assert codes is not None and old is not None and bias.quantization is not None
        new = bias.quantization
        if source and kernel and weights.bias is not None:
            new = symmetric(bias_scale(source, kernel))
        if twin is None and _same(new, old):
            return
        if not _same(new, old):
            values, new = dequantize(codes, old), replace(new, scale=np.maximum(new.scale, np.finfo("f").tiny))
            if len(new.scale) not in (1, bias.size) or (np.abs(values) / CODE_RANGES[bias.dtype][1] > new.scale).any():
                raise self._refusal(f"its bias {bias.name!r} does not fit the new scales", _AS_FLOAT32)
            codes = quantize(values, new, bias.dtype)
        claimed = editor.claim([use])
        editor.set_values(claimed[0], codes)
        for number in claimed:
            editor.set_quantization(number, new)


def _quantization(editor: SubgraphEditor, number: int) -> Quantization | None:
    """A tensor's parameters as they now are."""
    table = editor.tensors[number].quantization
    if table is None or table.scale is None or not len(table.scale):
        return None
    zero_point = np.resize(schema.numbers(table.zeroPoint) or [0], len(table.scale))
    has_axes = len(schema.numbers(editor.tensors[number].shape)) > 1
    return Quantization(table.scale, zero_point, table.quantizedDimension if has_axes else 0)


def _key(editor: SubgraphEditor, number: int) -> bytes:
    found = _quantization(editor, number)
    return found.scale.tobytes() + found.zero_point.tobytes() if found else b""


def _same(first: Quantization | None, second: Quantization | None) -> bool:
    if first is None or second is None or len(first.scale) != len(second.scale):
        return first is second
    return np.allclose(first.scale, second.scale, 1e-6, 0) and np.array_equal(first.zero_point, second.zero_point)
