"""What a file tells a runtime that it needs follows what an export changes."""

import numpy as np
import pytest

import ontrain
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.editor import Editor
from ontrain.graph import Quantization
from ontrain.model.export import export_bytes
from tests.support import litert

CODES = np.int8([[127, -20, 3, 9], [-5, 127, 40, 0], [8, 1, -127, 60]])
X = np.random.default_rng(0).uniform(-1, 1, (8, 4))


def builder():
    b = ModelBuilder()
    b.metadata("min_runtime_version", b"1.14.0".ljust(16, b"\0"))
    return b


def requirements(data):
    """Every listed kind with its version, and the release."""
    codes = [(schema.operator_kind(code), code.version) for code in schema.unpack(data).operatorCodes]
    return sorted(codes), ontrain.load(data).source.entry("min_runtime_version").rstrip(b"\0").decode()


def test_a_transposed_convolution_that_gains_a_relu():
    b = builder()
    x = b.op("QUANTIZE", [b.input((1, 1, 1, 4))], dtype="int8", quantization=(1 / 127, 0))
    operands = [[1, 1, 1, 3], b.constant(CODES.reshape(3, 1, 1, 4), quantization=(1 / 127, 0)), x]
    y = b.op("TRANSPOSE_CONV", operands, dtype="int8", quantization=(6 / 255, -128), version=2)
    kernel = b.constant(CODES[:, :3], quantization=(1 / 127, 0))
    y = b.op("FULLY_CONNECTED", [y, kernel, None], dtype="int8", quantization=(0.1, 0), version=4)
    data = export_bytes(ontrain.load(b.build(y)), {}, dtype="float32")
    assert requirements(data) == ([("FULLY_CONNECTED", 4), ("TRANSPOSE_CONV", 4)], "2.13.0")


def test_a_product_whose_scales_grow():
    b = builder()
    x = b.input((1, 4), dtype="int8", quantization=(0.5, 0))
    first = b.op("MUL", [x, x], dtype="int8", quantization=(0.5, 0), version=2)
    editor = Editor(b.build(b.op("MUL", [first, x], dtype="int8", quantization=(0.5, 0), version=2)))
    editor.set_quantization(first, Quantization(np.float32([0.125]), np.zeros(1)))
    assert requirements(editor.to_bytes("tflite")) == ([("MUL", 2), ("MUL", 3)], "1.15.0")


@pytest.mark.parametrize(
    ("dtype", "codes", "release"),
    [
        ("int8", [("FULLY_CONNECTED", 4), ("MEAN", 2), ("RELU", 1)], "1.14.0"),
        ("int16", [("FULLY_CONNECTED", 7), ("MEAN", 3), ("RELU", 1)], "2.4.0"),
    ],
)
def test_an_appended_head(dtype, codes, release):
    b = builder()
    y = b.op("RELU", [b.input((1, 2, 2, 4), dtype=dtype, quantization=(0.1, 0))], dtype=dtype, quantization=(0.1, 0))
    assert requirements(ontrain.load(b.build(y)).with_new_head(3).source.data) == (codes, release)


@pytest.mark.parametrize("appended", [False, True])
@pytest.mark.parametrize("named", ["int32", "int64"])
def test_a_head_has_the_bias_type_that_its_layer_names(named, appended):
    b, result = builder(), {"dtype": "int16", "quantization": (1e-4, 0)}
    operands = [b.input((1, 4), **result), b.constant(CODES, quantization=(1 / 127, 0)), None]
    y = b.op("FULLY_CONNECTED", operands, version=11, quantized_bias_type=named, **result)
    source = ontrain.load(b.build(b.op("RELU", [y], **result) if appended else y))
    model = source.with_new_head(3, keep=None if appended else True)
    head = model.network.stored.operators[-1]
    assert (
        model.network.stored.tensors[head.inputs[2]].dtype
        == schema.type_name(head.options["quantized_bias_type"])
        == named
    )
    assert ("FULLY_CONNECTED", 11) in requirements(model.source.data)[0]
    want = np.zeros((8, 3)) if appended else X @ CODES.T / 127
    assert np.abs(litert.run(model.source.data, X, reference=True) - want).max() < (0.03 if appended else 0.01)


def test_entries_that_speak_of_the_graph():
    b = builder()
    kernels = [b.op("DEQUANTIZE", [np.eye(4, dtype=np.float16) * n], (4, 4)) for n in (1, 2)]
    y = b.op("FULLY_CONNECTED", [b.op("FULLY_CONNECTED", [b.input((1, 4)), kernels[0], None]), kernels[1], None])
    b.metadata("model_control_dependencies", bytes([1, 1, 2, 0, 2, 4, 6]))  # 0 before 1, and 2 before 3
    for name in ("reduced_precision_support", "OfflineMemoryAllocation", "buffer_location", "mine"):
        b.metadata(name, b"1234")
    model = ontrain.load(export_bytes(ontrain.load(b.build(y)), {}, dtype="float32"))
    assert list(model.source.entries) == ["min_runtime_version", "model_control_dependencies", "mine"]
    assert model.source.entry("model_control_dependencies") == bytes([1, 1, 1, 0, 2])
    assert requirements(model.source.data) == ([("FULLY_CONNECTED", 1)], "1.14.0")
    assert (litert.run(model.source.data, np.ones((1, 4))) == 2).all()


def test_a_memory_plan_goes_when_operators_change_places():
    b = builder()
    y = b.op("NEG", [b.op("ABS", [b.input((1, 4))])])
    b.main.operators.reverse()
    b.metadata("OfflineMemoryAllocation", bytes(24))
    assert list(ontrain.load(export_bytes(ontrain.load(b.build(y)), {})).source.entries) == ["min_runtime_version"]
