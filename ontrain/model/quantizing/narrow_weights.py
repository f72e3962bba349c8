"""A float file whose weights alone are stored in fewer bits."""

from collections.abc import Mapping

import numpy as np

from ontrain.errors import ModelError
from ontrain.graph import Graph, Operator, Weight
from ontrain.model.model import Model
from ontrain.model.quantizing.coded_kernels import coded_kernel
from ontrain.model.storing.feedback import Moments, round_to_halves
from ontrain.ops import op_of
from ontrain.ops.facts import RangeRule
from ontrain.passes.attention import MASKED

_FEWEST_CELLS = 1024  # of a kernel that becomes int8: in a smaller one, the scales would take much of what is saved


def narrowed_weights(model: Model, dtype: str) -> list[Weight]:
    file = model.network.stored
    weights = [each for each in model.network.weights if each.layer is not None and file.tensors[each.tensor].shape]
    weights = [each for each in weights if model.network.initial_values(each).min() >= MASKED]  # no table of masks
    if dtype == "float16":
        return weights
    return [each for each in weights if not each.is_bias and file.tensors[each.tensor].size >= _FEWEST_CELLS]


def with_narrow_weights(model: Model, dtype: str, moments: Mapping[str, Moments]) -> bytes:
    """`dtype` is "float16" or "dynamic". Constants are added, since another signature may share the float ones."""
    editor, file, done = model.source.editor(), model.network.stored, set[int]()
    for weight in narrowed_weights(model, dtype):
        tensor, readers = file.tensors[weight.tensor], file.consumers[weight.tensor]
        if weight.tensor in done or any(op_of(each.kind).scales.ranges is RangeRule.ALL_FIXED for each in readers):
            continue
        done.add(weight.tensor)
        values, known = model.network.initial_values(weight), moments.get(weight.name)
        is_hybrid = dtype == "dynamic" and all(_takes_codes(file, reader, weight.tensor) for reader in readers)
        if dtype == "float16":
            stored = editor.add_constant(f"{tensor.name}_float16", _halves(weight, values, known))
        else:
            kernel = coded_kernel(values, op_of(readers[0].kind).weights.channel_axis if is_hybrid else None, known)
            stored = editor.add_constant(f"{tensor.name}_int8", kernel.codes)
            editor.set_quantization(stored, kernel.grid)
        if not is_hybrid:
            editor.add_operator(
                "DEQUANTIZE", [stored], stored := editor.add_tensor(tensor.name, tensor.shape, "float32")
            )
        for edited in (editor.operators[reader.index] for reader in readers):
            edited.inputs = [stored if number == weight.tensor else number for number in edited.inputs]
            if is_hybrid and hasattr(edited.builtinOptions, "asymmetricQuantizeInputs"):
                edited.builtinOptions.asymmetricQuantizeInputs = True  # finer for what comes out of a ReLU
    return editor.to_bytes(model.source.format)


def _takes_codes(file: Graph, reader: Operator, number: int) -> bool:
    """Whether a runtime multiplies by this constant as it is, rounding the layer's input on the way."""
    op = op_of(reader.kind)
    is_kernel = op.adds_bias and reader.inputs.count(number) == 1 and reader.inputs[op.weights.kernel] == number
    if not is_kernel or op.weights.input or "int8" not in op.types.kernel_types.get("float32", ()):
        return False
    is_grouped = op.mixes_channels and file.tensors[number].shape[-1] != file.tensors[reader.inputs[0]].shape[-1]
    return len(file.tensors[number].shape) == 2 or not is_grouped


def _halves(weight: Weight, values: np.ndarray, moments: Moments | None) -> np.ndarray:
    if (peak := np.abs(values).max()) > np.finfo(np.float16).max:
        raise ModelError(f'weight {weight.name} reaches {peak:g}, too large for float16; export dtype="float32"')
    return (values if moments is None else round_to_halves(values, moments)).astype(np.float16)
