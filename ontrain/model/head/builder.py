"""Putting a head of zeros into a subgraph, in the scheme of its other layers."""

import itertools
import math
from typing import Any

import numpy as np

from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.formats import limits, schema
from ontrain.formats.subgraph_editor import SubgraphEditor
from ontrain.graph import Graph, Operator, Quantization, Shape, Tensor
from ontrain.graph.quantization import (
    BIAS_TYPES,
    PACKED_BITS,
    bias_scale,
    covering,
    is_quantized,
    range_of,
    real_values,
    symmetric,
)
from ontrain.model.head.site import Site, has_kernel, is_arithmetic, old_head
from ontrain.ops import ProductLayer, Trait, has, op_of
from ontrain.passes.weights import find_weights, route_to

KERNEL_NAME, _BIAS_NAME = "new_head/kernel", "new_head/bias"
_SCORE_RANGE = 16.0  # of a quantized head that has not been calibrated yet
_APPENDED_KINDS = ("FULLY_CONNECTED", "CONV_2D")  # what a head is built of, the better first; the second needs RESHAPE


def _parameters(low: float, high: float, dtype: str) -> Quantization:
    if dtype == "int16":
        return symmetric(max(-low, high) / 2**15)
    return covering(np.array([low]), np.array([high]), dtype)


class HeadBuilder:
    """Uses only kinds of operator that the subgraph has, if they suffice. `whole` is the subgraph before any cut."""

    def __init__(self, editor: SubgraphEditor, site: Site, whole: Graph, count: int) -> None:
        self.editor, self._graph, self._real, self._site, self._count = editor, site.graph, site.real, site, count
        self._kinds = {operator.kind for operator in whole.operators}
        self._features, self._shape = self._graph.tensors[site.source], self._real.tensors[site.source].shape
        if self._real.tensors[site.source].dtype != "float32" or not self._shape:
            raise UnsupportedModelError(
                f"a head cannot be built on {self._features.name!r}, which is {self._features.dtype} of shape "
                f"{self._shape}; choose a tensor of real-valued features with load(..., outputs=)"
            )
        self._like = site.layer or self._layer_to_imitate(whole)
        self._kind = self._like.kind if self._like else "FULLY_CONNECTED"
        if site.layer:
            self.kernel_shape: Shape = (count, *old_head(site)[0].shape[1:])
        else:
            self.kernel_shape = (count, *self._places(), self._shape[-1])
        if math.prod(self.kernel_shape) > limits.FILE_BYTES // 8:
            raise OptionError(f"a head of {count:,} classes is too large for a model file")
        self._dynamic = (0,) if all(0 in self._graph.tensors[n].dynamic_axes for n in self._graph.inputs) else ()

    def _layer_to_imitate(self, whole: Graph) -> Operator | None:
        """The last dense layer that computes in the features' type, or else the last such convolution."""
        weights = find_weights(whole)
        for kind in _APPENDED_KINDS if "RESHAPE" in self._kinds else _APPENDED_KINDS[:1]:
            for operator in reversed(whole.operators):
                if operator.kind == kind and has_kernel(operator, weights) and self._reads_like_features(operator):
                    return operator
        return None

    def _places(self) -> Shape:
        """A 1 for each axis that an appended head's kernel and tensors have between their first and their last."""
        op = op_of(self._kind)
        assert isinstance(op, ProductLayer)
        return (1,) * (op.kernel_rank - 2)

    def _reads_like_features(self, layer: Operator) -> bool:
        return self._graph.tensors[layer.inputs[0]].dtype == self._features.dtype

    def build(self, rows: dict[int, int]) -> None:
        """`rows` has the old class of each new one that starts from one."""
        output = self._replace(rows) if self._site.layer else self._append()
        self.editor.set_only_output(output, replaces=self._graph.outputs[0])

    def _replace(self, rows: dict[int, int]) -> int:
        site, editor = self._site, self.editor
        assert site.layer is not None
        last = old = site.layer.outputs[0]
        operands = [site.source, *self._weights(keeps_rows=bool(rows))]
        if not op_of(site.layer.kind).adds_bias:
            editor.subgraph.operators.remove(editor.operators[site.layer.index])
            editor.add_operator("FULLY_CONNECTED", operands, last, keep_num_dims=len(self._shape) > 2)
        else:
            editor.operators[site.layer.index].inputs = operands
        self._resize(last)
        for link in site.tail:
            stored, slot, old = editor.operators[link.index], link.inputs.index(old), link.outputs[0]
            if link is site.bias_add or has(link, Trait.CLAMPS):
                continue
            stored.inputs[slot], last = last, old
            shape = self._resize(last)
            if link.kind == "RESHAPE":
                self._set_target(stored, shape)
            elif is_arithmetic(link):
                stored.inputs[1 - slot] = self._for_new_classes(link.inputs[1 - slot], rows)
        for link in (site.layer, *(link for link in site.tail if is_arithmetic(link))):
            if hasattr(options := editor.operators[link.index].builtinOptions, "fusedActivationFunction"):
                options.fusedActivationFunction = 0
        self._open_score_ranges([site.layer, *site.tail])
        editor.tensors[last].name = self._graph.tensors[self._graph.outputs[0]].name
        return last

    def _for_new_classes(self, number: int, rows: dict[int, int]) -> int:
        """A scale or offset of the scores. Where each class has its own, a new class takes the median."""
        operand = self._real.tensors[number]
        if operand.shape[-1:] in ((), (1,)):
            return number
        stored = self._graph.tensors[route_to(self._graph, number)[0]]
        coded = is_quantized(self._graph.tensors[number]) and stored.data is not None
        old = np.ravel(np.asarray(stored.data) if coded else real_values(stored))
        new = np.full(self._count, np.sort(old)[len(old) // 2])
        new[list(rows)] = old[list(rows.values())]
        made = self.editor.add_constant("new_head/per_class", new)
        self.editor.set_quantization(made, stored.quantization if coded else None)
        return made

    def _resize(self, number: int) -> Shape:
        shape = (*self._real.tensors[number].shape[:-1], self._count)
        dynamic_axes = [axis for axis in self._graph.tensors[number].dynamic_axes if axis < len(shape) - 1]
        self.editor.set_shape(number, shape, dynamic_axes)
        return shape

    def _set_target(self, reshape: Any, shape: Shape) -> None:
        target = [-1, *shape[1:]] if self._dynamic and len(shape) > 1 else list(shape)
        reshape.inputs[1:] = [self.editor.add_constant("new_head/shape", np.array(target, np.int32))]
        if hasattr(reshape.builtinOptions, "newShape"):
            reshape.builtinOptions.newShape = target

    def _open_score_ranges(self, chain: list[Operator]) -> None:
        """Scores can be negative, so they must not keep a range that starts at 0, or one for an operator now gone."""
        stretches: list[list[Operator]] = []  # within each, the scores have one meaning
        for link in itertools.takewhile(lambda link: not has(link, Trait.SQUASHES_SCORES), chain):
            rescales = is_arithmetic(link) and link is not self._site.bias_add
            if not stretches or rescales or has(link, Trait.SATURATES):
                stretches.append([])
            stretches[-1].append(link)
        for stretch in stretches:
            tensors = {link.outputs[0]: self._graph.tensors[link.outputs[0]] for link in stretch}
            tensors = {number: tensor for number, tensor in tensors.items() if is_quantized(tensor)}
            spans = {number: range_of(tensor) for number, tensor in tensors.items()}
            shortened = any(link is self._site.bias_add or has(link, Trait.CLAMPS) for link in stretch)
            if spans and not has(stretch[0], Trait.SATURATES) and (shortened or next(iter(spans.values()))[0] == 0):
                reach = max(abs(end) for span in spans.values() for end in span)
                for number in spans:
                    self.editor.set_quantization(number, _parameters(-reach, reach, tensors[number].dtype))

    def _append(self) -> int:
        shape, last, places = self._shape, self._site.source, self._places()
        batch = shape[0] if len(shape) > 1 else 1
        flat, square = (batch, shape[-1]), (batch, *places, shape[-1])
        if math.prod(shape) > math.prod(flat):
            last, shape = self._pool(last, shape)
        if places and shape != square:
            last = self._reshape(last, square, self._features.quantization)
        span = (-_SCORE_RANGE, _SCORE_RANGE)
        scale = _parameters(*span, self._features.dtype) if is_quantized(self._features) else None
        result = (batch, self._count)
        scores = self._activation("scores", (batch, *places, self._count), scale)
        layer = self.editor.add_operator(self._kind, [last, *self._weights(keeps_rows=False)], scores)
        if self._like:
            imitated = self.editor.operators[self._like.index]
            for field in ("asymmetricQuantizeInputs", "quantizedBiasType"):
                if hasattr(imitated.builtinOptions, field) and hasattr(layer.builtinOptions, field):
                    setattr(layer.builtinOptions, field, getattr(imitated.builtinOptions, field))
        last = self._reshape(scores, result, scale) if places else scores
        if "SOFTMAX" in self._kinds and self._count > 1:
            span = (0.0, 1.0 if self._features.dtype == "int16" else 255 / 256)
            fixed = _parameters(*span, self._features.dtype) if scale else None
            scores, last = last, self._activation("probabilities", result, fixed)
            self.editor.add_operator("SOFTMAX", [scores], last)
        for link in self._site.tail:
            self.editor.operators[link.index].inputs[0], last = last, link.outputs[0]
            self.editor.set_shape(last, result, self._dynamic)
            if is_quantized(tensor := self._graph.tensors[last]):
                self.editor.set_quantization(last, _parameters(*span, tensor.dtype))
        return last

    def _pool(self, source: int, shape: Shape) -> tuple[int, Shape]:
        """The average over every axis between batch and channels."""
        pooled = (shape[0], *(1 for _ in shape[1:-1]), shape[-1])
        result = self._activation("pooled", pooled, self._features.quantization)
        if len(shape) == 4 and "AVERAGE_POOL_2D" in self._kinds and "MEAN" not in self._kinds:
            window = {"filter_height": shape[1], "filter_width": shape[2], "padding": "VALID"}
            self.editor.add_operator("AVERAGE_POOL_2D", [source], result, **window)
        else:
            axes = self.editor.add_constant("new_head/axes", np.arange(1, len(shape) - 1, dtype=np.int32))
            self.editor.add_operator("MEAN", [source, axes], result, keep_dims=True)
        return result, pooled

    def _reshape(self, source: int, shape: Shape, quantization: Quantization | None) -> int:
        result = self._activation(f"rank_{len(shape)}", shape, quantization)
        self._set_target(self.editor.add_operator("RESHAPE", [source], result), shape)
        return result

    def _activation(self, name: str, shape: Shape, quantization: Quantization | None) -> int:
        number = self.editor.add_tensor(f"new_head/{name}", shape, self._features.dtype, quantization)
        self.editor.set_shape(number, shape, self._dynamic)
        return number

    def _weights(self, keeps_rows: bool) -> list[int]:
        """A kernel and a bias of zeros, in the types of the layer that is imitated."""
        template, dequantize = self._kernel_template()
        if template.dtype not in ("float32", "float16") and not is_quantized(template):
            raise UnsupportedModelError(f"a head cannot be made like {self._like}, whose kernel is {template.dtype}")
        quantization = template.quantization
        if quantization and (len(quantization.scale) > 1 or not keeps_rows):
            count = self._count if len(quantization.scale) > 1 else 1
            zero_point = np.full(count, 128 if template.dtype == "uint8" else 0)
            quantization = Quantization(np.ones(count, np.float32), zero_point)
        kernel = self._zeros(KERNEL_NAME, self.kernel_shape, template.dtype, quantization)
        if dequantize:
            stored, kernel = kernel, self.editor.add_tensor(f"{KERNEL_NAME}_float", self.kernel_shape, "float32")
            self.editor.add_operator("DEQUANTIZE", [stored], kernel)
        if not (quantization and self._features.quantization and is_quantized(self._features)):
            return [kernel, self._zeros(_BIAS_NAME, (self._count,), "float32", None)]
        grid = symmetric(bias_scale(self._features.quantization, quantization))
        return [kernel, self._zeros(_BIAS_NAME, (self._count,), self._bias_type(), grid)]

    def _kernel_template(self) -> tuple[Tensor, Operator | None]:
        """A tensor with the type and scheme for the kernel, and the DEQUANTIZE that must follow it, if any."""
        if self._like is None:
            if not is_quantized(self._features):
                return Tensor("", ()), None
            dtype = "uint8" if self._features.dtype == "uint8" else "int8"
            return Tensor("", (), dtype, quantization=Quantization(np.ones(1), np.zeros(1))), None
        operand = self._like.inputs[1]
        last = [link for link in route_to(self._graph, operand)[1] if link.kind == "DEQUANTIZE"][-1:]
        if last and self._graph.tensors[operand].dtype == "float32":
            return self._graph.tensors[last[0].inputs[0]], last[0]
        return self._graph.tensors[operand], None

    def _bias_type(self) -> str:
        named = schema.type_name(self._like.options.get("quantized_bias_type", 0)) if self._like else ""
        if named in BIAS_TYPES and self._features.dtype == "int16":  # for other inputs, the kernels add int32
            return named
        for number in self._like.inputs[2:3] if self._like else ():
            if number >= 0 and self._graph.tensors[number].dtype in BIAS_TYPES:
                return self._graph.tensors[number].dtype
        return "int64" if self._features.dtype == "int16" else "int32"

    def _zeros(self, name: str, shape: Shape, dtype: str, quantization: Quantization | None) -> int:
        number = self.editor.add_tensor(name, shape, dtype, quantization)
        zero = quantization.zero_point[0] if quantization else 0
        self.editor.set_values(number, np.full(shape, zero, "int8" if dtype in PACKED_BITS else dtype))
        return number
