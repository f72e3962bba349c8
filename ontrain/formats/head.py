"""Giving a model new classes, as a new file in the scheme of the old."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.errors import OptionError, UnsupportedModelError
from ontrain.formats import limits, metadata
from ontrain.formats.classes import Names, kept_rows, parse_classes
from ontrain.formats.editor import Editor
from ontrain.formats.head_site import SQUASHES, Site, find_site, old_head
from ontrain.formats.storing import WeightStore
from ontrain.graph import Operator, Quantization, Shape, Tensor
from ontrain.passes.quantization import covering, is_quantized, real_range
from ontrain.passes.weights import route_to

if TYPE_CHECKING:
    from ontrain.formats.model import Model

_KERNEL_NAME, _BIAS_NAME = "new_head/kernel", "new_head/bias"
_INITIAL_SPREAD = 0.01  # small, so that every class starts about as likely, whatever the features' size
_SCORE_RANGE = 16.0  # of a quantized head that has not been calibrated yet
_DENSE_KINDS = ("FULLY_CONNECTED", "CONV_2D")
# The first version of each operator for int8 and for int16 activations.
_VERSIONS = {"FULLY_CONNECTED": {"int8": 4, "int16": 7}, "MEAN": {"int8": 2, "int16": 3}}


def with_new_head(model: "Model", classes: Any, keep: Any) -> "Model":
    model._check_static()
    count, names = parse_classes(classes)
    site = find_site(model._graph, model._real, model._weights)
    if count == 1 and any(step.kind.endswith("SOFTMAX") for step in site.tail):
        raise OptionError("a softmax over one class always gives 1: a classifier needs at least two classes")
    builder = _HeadBuilder(model, site, count)
    kernel, bias = _initial_values(model, site, builder.kernel_shape, names, keep)
    builder.build(keeps_rows=keep is not None and keep is not False)
    _write_metadata(builder.editor, model, site, names)

    # The head is in place with zeros; storing its values is the same job as storing trained ones.
    blank = model._with_data(builder.editor.to_bytes(model._format))
    head = next(layer for layer in reversed(blank.layers) if _KERNEL_NAME in _tensor_names(blank, layer.weights))
    editor = Editor(blank._data)
    values = dict(zip(head.weights, (kernel, bias), strict=True))
    WeightStore(editor, blank._whole, blank._whole_weights, values).write(lambda tensors: {})
    result = model._with_data(editor.to_bytes(model._format))
    result._new_head = tuple(head.weights)
    return result


def _tensor_names(model: "Model", weights: Any) -> list[str]:
    return [model._graph.tensors[weight.tensor].name for weight in model._weights if weight.name in weights]


def _initial_values(model: "Model", site: Site, shape: Shape, names: Names, keep: Any) -> tuple[np.ndarray, np.ndarray]:
    spread = min(_INITIAL_SPREAD, math.prod(shape[1:]) ** -0.5)
    kernel = np.random.default_rng(0).uniform(-spread, spread, shape).astype(np.float32)
    bias = np.zeros(shape[0], np.float32)
    if keep is None or keep is False:
        return kernel, bias
    if site.layer is None:
        raise OptionError("keep= needs a head to take rows from, and this model ends in features")
    old_kernel, old_bias = old_head(model._graph, model._weights, site)
    for new, old in kept_rows(keep, shape[0], names, len(old_kernel), model.labels).items():
        kernel[new], bias[new] = old_kernel[old], old_bias[old]
    return kernel, bias


def _write_metadata(editor: Editor, model: "Model", site: Site, names: Names) -> None:
    if names is None and editor.entry(metadata.METADATA_NAME) is None:
        return
    outputs, output = model._whole.outputs, model._graph.outputs[0]
    replaces = outputs.index(output) if site.layer and output in outputs else None
    editor.metadata().set_classifier_output(names, replaces)


def _parameters(low: float, high: float, dtype: str) -> Quantization:
    if dtype == "int16":
        return Quantization(np.array([max(-low, high) / 2**15], np.float32), np.zeros(1, np.int64))
    return covering(np.array([low]), np.array([high]), dtype)


class _HeadBuilder:
    """Puts a head of zeros into the file, using only kinds and versions of operator that it has, if they suffice."""

    def __init__(self, model: "Model", site: Site, count: int) -> None:
        self._graph, self._real, self._site, self._count = model._graph, model._real, site, count
        self._kinds = {operator.kind for operator in model._whole.operators}
        self._features, self._shape = self._graph.tensors[site.source], self._real.tensors[site.source].shape
        if self._real.tensors[site.source].dtype != "float32" or not self._shape:
            raise UnsupportedModelError(
                f"a head cannot be built on {self._features.name!r}, which is {self._features.dtype} of shape "
                f"{self._shape}; choose a tensor of real-valued features with load(..., outputs=)"
            )
        self._like = site.layer or self._layer_to_imitate(model)
        self._kind = self._like.kind if self._like else "FULLY_CONNECTED"
        if site.layer:
            self.kernel_shape: Shape = (count, *old_head(self._graph, model._weights, site)[0].shape[1:])
        else:
            self.kernel_shape = (count, *((1, 1) if self._kind == "CONV_2D" else ()), self._shape[-1])
        if math.prod(self.kernel_shape) > limits.FILE_BYTES // 8:
            raise OptionError(f"a head of {count:,} classes is too large for a model file")
        self._dynamic = (0,) if all(0 in self._graph.tensors[n].dynamic_axes for n in self._graph.inputs) else ()
        self.editor = Editor(model._data)

    def _layer_to_imitate(self, model: "Model") -> Operator | None:
        """The last dense layer that computes in the features' type, or else the last such convolution."""
        kernels = {use[0] for weight in model._whole_weights for use in weight.uses if use[1] == 1}
        for kind in _DENSE_KINDS if "RESHAPE" in self._kinds else _DENSE_KINDS[:1]:
            for operator in reversed(model._whole.operators):
                if operator.kind == kind and operator.index in kernels and self._reads_like_features(operator):
                    return operator
        return None

    def _reads_like_features(self, layer: Operator) -> bool:
        return self._graph.tensors[layer.inputs[0]].dtype == self._features.dtype

    def build(self, keeps_rows: bool) -> None:
        output = self._replace(keeps_rows) if self._site.layer else self._append()
        self.editor.set_only_output(output, replaces=self._graph.outputs[0])

    def _replace(self, keeps_rows: bool) -> int:
        site, editor = self._site, self.editor
        assert site.layer is not None
        layer = editor.operators[site.layer.index]
        layer.inputs = [site.source, *self._weights(keeps_rows)]
        if hasattr(layer.builtinOptions, "fusedActivationFunction"):
            layer.builtinOptions.fusedActivationFunction = 0
        steps = [step for step in site.tail if step is not site.bias_add]
        last = site.layer.outputs[0]
        self._resize(last)
        for step in steps:
            stored = editor.operators[step.index]
            stored.inputs[0], last = last, step.outputs[0]
            shape = self._resize(last)
            if step.kind == "RESHAPE":
                self._set_target(stored, shape)
        self._open_score_range([site.layer, *site.tail])
        editor.tensors[last].name = self._graph.tensors[self._graph.outputs[0]].name
        return last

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

    def _open_score_range(self, steps: list[Operator]) -> None:
        """Scores can be negative, and must not keep a range that starts at 0 or that was for scores before a bias."""
        scores = []
        for step in steps:
            if step.kind in SQUASHES:
                break
            if (tensor := self._graph.tensors[step.outputs[0]]).quantization and is_quantized(tensor):
                scores.append((step.outputs[0], tensor.dtype, real_range(tensor.quantization, tensor.dtype)))
        if scores and (self._site.bias_add or scores[0][2][0] == 0):
            reach = max(abs(end) for *_, ends in scores for end in ends)
            for number, dtype, _ in scores:
                self.editor.set_quantization(number, _parameters(-reach, reach, dtype))

    def _append(self) -> int:
        shape, last = self._shape, self._site.source
        batch = shape[0] if len(shape) > 1 else 1
        flat, square = (batch, shape[-1]), (batch, 1, 1, shape[-1])
        if math.prod(shape) > math.prod(flat):
            last, shape = self._pool(last, shape)
        if self._kind == "CONV_2D" and shape != square:
            last = self._reshape(last, square, self._features.quantization)
        span = (-_SCORE_RANGE, _SCORE_RANGE)
        scale = _parameters(*span, self._features.dtype) if is_quantized(self._features) else None
        result = (batch, self._count)
        scores = self._activation("scores", (batch, 1, 1, self._count) if self._kind == "CONV_2D" else result, scale)
        layer = self._add(self._kind, [last, *self._weights(keeps_rows=False)], scores)
        if self._like:
            imitated = self.editor.operators[self._like.index]
            layer.opcodeIndex = imitated.opcodeIndex
            for field in ("asymmetricQuantizeInputs", "quantizedBiasType"):
                if hasattr(imitated.builtinOptions, field) and hasattr(layer.builtinOptions, field):
                    setattr(layer.builtinOptions, field, getattr(imitated.builtinOptions, field))
        last = self._reshape(scores, result, scale) if self._kind == "CONV_2D" else scores
        if "SOFTMAX" in self._kinds and self._count > 1:
            span = (0.0, 1.0 if self._features.dtype == "int16" else 255 / 256)
            fixed = _parameters(*span, self._features.dtype) if scale else None
            scores, last = last, self._activation("probabilities", result, fixed)
            self._add("SOFTMAX", [scores], last)
        for step in self._site.tail:
            self.editor.operators[step.index].inputs[0], last = last, step.outputs[0]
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
            self._add("AVERAGE_POOL_2D", [source], result, **window)
        else:
            axes = self.editor.add_constant("new_head/axes", np.arange(1, len(shape) - 1, dtype=np.int32))
            self._add("MEAN", [source, axes], result, keep_dims=True)
        return result, pooled

    def _reshape(self, source: int, shape: Shape, quantization: Quantization | None) -> int:
        result = self._activation(f"rank_{len(shape)}", shape, quantization)
        self._set_target(self._add("RESHAPE", [source], result), shape)
        return result

    def _activation(self, name: str, shape: Shape, quantization: Quantization | None) -> int:
        number = self.editor.add_tensor(f"new_head/{name}", shape, self._features.dtype, quantization)
        self.editor.set_shape(number, shape, self._dynamic)
        return number

    def _add(self, kind: str, inputs: list[int], output: int, **options: Any) -> Any:
        version = 1 if kind in self._kinds else _VERSIONS.get(kind, {}).get(self._features.dtype, 1)
        return self.editor.add_operator(kind, inputs, output, version, **options)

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
        kernel = self._zeros(_KERNEL_NAME, self.kernel_shape, template.dtype, quantization)
        if dequantize:
            stored, kernel = kernel, self.editor.add_tensor(f"{_KERNEL_NAME}_float", self.kernel_shape, "float32")
            added = self.editor.add_operator("DEQUANTIZE", [stored], kernel)
            added.opcodeIndex = self.editor.operators[dequantize.index].opcodeIndex
        if not (quantization and self._features.quantization and is_quantized(self._features)):
            return [kernel, self._zeros(_BIAS_NAME, (self._count,), "float32", None)]
        scale = self._features.quantization.scale[0] * quantization.scale
        zero_point = np.zeros(len(scale), np.int64)
        return [kernel, self._zeros(_BIAS_NAME, (self._count,), self._bias_type(), Quantization(scale, zero_point))]

    def _kernel_template(self) -> tuple[Tensor, Operator | None]:
        """A tensor with the type and scheme for the kernel, and the DEQUANTIZE that must follow it, if any."""
        if self._like is None:
            if not is_quantized(self._features):
                return Tensor("", ()), None
            dtype = "uint8" if self._features.dtype == "uint8" else "int8"
            return Tensor("", (), dtype, quantization=Quantization(np.ones(1), np.zeros(1))), None
        operand = self._like.inputs[1]
        last = [step for step in route_to(self._graph, operand)[1] if step.kind == "DEQUANTIZE"][-1:]
        if last and self._graph.tensors[operand].dtype == "float32":
            return self._graph.tensors[last[0].inputs[0]], last[0]
        return self._graph.tensors[operand], None

    def _bias_type(self) -> str:
        for number in self._like.inputs[2:3] if self._like else ():
            if number >= 0 and self._graph.tensors[number].dtype in ("int32", "int64"):
                return self._graph.tensors[number].dtype
        return "int64" if self._features.dtype == "int16" else "int32"

    def _zeros(self, name: str, shape: Shape, dtype: str, quantization: Quantization | None) -> int:
        number = self.editor.add_tensor(name, shape, dtype, quantization)
        zero = quantization.zero_point[0] if quantization else 0
        self.editor.set_values(number, np.full(shape, zero, "int8" if dtype == "int4" else dtype))
        return number
