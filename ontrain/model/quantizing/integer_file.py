"""Editing a float file so that some of its operators compute on codes."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ontrain.graph import ABSENT, Operator, Quantization
from ontrain.graph.quantization import bias_scale, quantize, symmetric
from ontrain.model.model import Model
from ontrain.model.quantizing.coded_kernels import CodedKernel
from ontrain.model.quantizing.integer_forms import fixed_grid, value_slots
from ontrain.ops import Trait, has, op_of

BIAS_TYPE = {"int8": "int32", "int16": "int64"}


class Form(NamedTuple):
    """How a tensor is stored."""

    dtype: str = "float32"
    scale: float = 0.0
    zero_point: int = 0

    @classmethod
    def of(cls, dtype: str, grid: Quantization) -> "Form":
        return cls(dtype, float(grid.scale[0]), int(grid.zero_point[0]))

    @property
    def grid(self) -> Quantization | None:
        return Quantization(np.array([self.scale], np.float32), np.array([self.zero_point])) if self.scale else None

    def at_an_end(self, dtype: str) -> "Form":
        """The same values as the file's input or output."""
        if dtype == "float32":
            return Form()
        return self._replace(dtype=dtype, zero_point=self.zero_point + 128 * (dtype == "uint8"))


class IntegerFile:
    """A tensor has a twin for each further form in which it is read, and a conversion that fills it.

    `forms` has the form in which the `coded` operators take each tensor. `kernels` is by operator index.
    """

    def __init__(
        self, model: Model, coded: Collection[Operator], forms: Mapping[int, Form], kernels: Mapping[int, CodedKernel]
    ) -> None:
        self._model, self._file, self._editor = model, model.network.stored, model.source.editor()
        self._coded, self._forms, self._kernels = coded, forms, kernels
        self._twins: dict[int, dict[Form, int]] = {}  # of each tensor, the one that is computed comes first
        self._stored_kernels: dict[int, int] = {}

    def to_bytes(self, ends: str) -> bytes:
        file, editor = self._file, self._editor
        for number in file.inputs:
            self._store(number, self._end(number, ends))
        for operator in file.operators:
            edited = editor.operators[operator.index]
            is_coded = operator in self._coded
            slots = value_slots(operator) if is_coded else ()
            for slot, number in enumerate(operator.inputs):
                if number != ABSENT and file.tensors[number].dtype == "float32":
                    if has(operator, Trait.READS_ONLY_SHAPE):
                        edited.inputs[slot] = next(iter(self._twins.get(number, {}).values()), number)
                    else:
                        edited.inputs[slot] = self._as(number, self._forms[number] if slot in slots else Form())
            if is_coded:
                self._code(operator, edited)
            edited.outputs = [self._result(operator, number, ends) for number in operator.outputs]
        return editor.to_bytes(self._model.source.format)

    def _end(self, number: int, ends: str) -> Form:
        return self._forms[number].at_an_end(ends) if number in self._forms else Form()

    def _store(self, number: int, form: Form, twin_of: int | None = None) -> int:
        if self._file.tensors[number if twin_of is None else twin_of].dtype == "float32":
            self._editor.set_type(number, form.dtype)
            self._editor.set_quantization(number, form.grid)
            self._twins.setdefault(number if twin_of is None else twin_of, {})[form] = number
        return number

    def _twin(self, number: int, form: Form) -> int:
        tensor = self._file.tensors[number]
        twin = self._editor.add_tensor(f"{tensor.name}_{form.dtype}_{len(self._editor.tensors)}", (), form.dtype)
        self._editor.set_shape(twin, self._model.network.graph.tensors[number].shape, tensor.dynamic_axes)
        return self._store(twin, form, twin_of=number)

    def _convert(self, number: int, result: int, form: Form) -> int:
        """From the form in which the tensor is computed."""
        first, source = next(iter(self._twins[number].items()))
        if first.dtype == "uint8" and form.dtype != "int8":
            source = self._as(number, self._forms[number])
        self._editor.add_operator("QUANTIZE" if form.grid else "DEQUANTIZE", [source], result)
        return result

    def _as(self, number: int, form: Form) -> int:
        twins, values = self._twins.setdefault(number, {Form(): number}), self._file.tensors[number].data
        if form not in twins and values is not None and form.grid:
            self._editor.set_values(self._twin(number, form), quantize(values, form.grid, form.dtype))
        elif form not in twins:
            self._convert(number, self._twin(number, form), form)
        return twins[form]

    def _result(self, operator: Operator, number: int, ends: str) -> int:
        if self._file.tensors[number].dtype != "float32":
            return number
        form = self._forms[number] if operator in self._coded else Form()
        if form.grid and (grid := fixed_grid(operator, form.dtype)):
            form = Form.of(form.dtype, grid)
        end = form.at_an_end(ends) if form.grid else self._end(number, ends)
        if number not in self._file.outputs or end == form:
            return self._store(number, form)
        inner = self._twin(number, form)
        self._convert(number, self._store(number, end), end)
        return inner

    def _code(self, operator: Operator, edited: Any) -> None:
        if hasattr(edited.builtinOptions, "potScaleInt16"):
            edited.builtinOptions.potScaleInt16 = False
        if (kernel := self._kernels.get(operator.index)) is None:
            return
        slots, editor = op_of(operator.kind).weights, self._editor
        assert slots.bias is not None
        name = self._file.tensors[operator.inputs[slots.kernel]].name
        if id(kernel) not in self._stored_kernels:
            self._stored_kernels[id(kernel)] = editor.add_constant(name, kernel.codes)
            editor.set_quantization(self._stored_kernels[id(kernel)], kernel.grid)
        source = self._forms[operator.inputs[slots.input]]
        assert source.grid is not None
        grid = symmetric(np.maximum(bias_scale(source.grid, kernel.grid), np.finfo(np.float32).tiny))
        values = np.broadcast_to(bias_of(self._model, operator) + kernel.shift, grid.scale.shape)
        bias = editor.add_constant(f"{name}_bias_{operator.index}", quantize(values, grid, BIAS_TYPE[source.dtype]))
        editor.set_quantization(bias, grid)
        edited.inputs += [ABSENT] * (slots.bias + 1 - len(edited.inputs))
        edited.inputs[slots.kernel], edited.inputs[slots.bias] = self._stored_kernels[id(kernel)], bias
        if hasattr(edited.builtinOptions, "asymmetricQuantizeInputs"):
            edited.builtinOptions.asymmetricQuantizeInputs = False


def bias_of(model: Model, layer: Operator) -> np.ndarray:
    slot = op_of(layer.kind).weights.bias
    number = layer.inputs[slot] if slot is not None and slot < len(layer.inputs) else ABSENT
    values = None if number == ABSENT else model.network.stored.tensors[number].data
    return np.zeros(1) if values is None else values.ravel()
