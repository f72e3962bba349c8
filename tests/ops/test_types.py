"""The types that an operator takes are those that LiteRT takes."""

import itertools

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support import litert
from tests.support.operators import ints

IMAGE = (1, 2, 2, 2)
CODES = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (1 / 128, 0)}
TYPES = ("float32", "float16", "float64", "bool", "int32", "int64", *CODES)
POOL = {"filter_height": 1, "filter_width": 1}
# A tuple is the shape of an operand in the type that is tried.
OPERATORS = {
    **{kind: ([IMAGE], {}) for kind in "ABS CEIL ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG NEG RELU".split()},  # noqa: SIM905
    **{kind: ([IMAGE], {}) for kind in "RELU6 RELU_0_TO_1 ROUND RSQRT SIGN SQRT SQUARE LOGICAL_NOT".split()},  # noqa: SIM905
    **{kind: ([IMAGE] * 2, {}) for kind in "ADD ADD_N DIV MAXIMUM POW SUB SQUARED_DIFFERENCE CONCATENATION".split()},  # noqa: SIM905
    **{kind: ([IMAGE, ints(1)], {}) for kind in ("REVERSE_V2", "SUM", "REDUCE_MAX")},
    "L2_NORMALIZATION": ([IMAGE], {}),
    "MAX_POOL_2D": ([IMAGE], POOL),
    "RESIZE_BILINEAR": ([IMAGE, ints(2, 2)], {}),
    "PAD": ([IMAGE, np.zeros((4, 2), np.int32)], {}),
}


def runs_in_litert(data):
    for reference in (True, False):
        try:
            runtime = litert.interpreter(data, reference=reference)
            runtime.allocate_tensors()
            for detail in runtime.get_input_details():
                runtime.set_tensor(detail["index"], np.full(detail["shape"], 2, detail["dtype"]))
            runtime.invoke()
            return True
        except (RuntimeError, ValueError):
            continue
    return False


def loads(data):
    try:
        return bool(ontrain.load(data))
    except ontrain.ModelError:
        return False


@pytest.mark.parametrize("kind", OPERATORS)
def test_each_type_loads_if_litert_runs_it(kind):
    operands, options = OPERATORS[kind]
    for dtype in TYPES:
        b, typed = ModelBuilder(), {"dtype": dtype, "quantization": CODES.get(dtype)}
        inputs = [b.input(each, **typed) if isinstance(each, tuple) else each for each in operands]
        data = b.build(b.op(kind, inputs, IMAGE, **typed, **options))
        assert loads(data) == runs_in_litert(data), dtype


@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_no_mixture_of_types_loads_that_litert_refuses(kind):
    types, loaded = ("float32", "float16", "int8", "int16"), set()
    for source, kernel, bias, result in itertools.product(types, types[:3], (*types[:2], "int32", "int64"), types):
        b = ModelBuilder()
        operands = [
            b.input(IMAGE, dtype=source, quantization=CODES.get(source)),
            b.constant(np.ones((2 if kind == "CONV_2D" else 1, 1, 1, 2), kernel), quantization=CODES.get(kernel)),
            b.constant(np.ones(2, bias), quantization=(2.0**-14, 0) if bias[0] == "i" else None),
        ]
        if loads(data := b.build(b.op(kind, operands, IMAGE, dtype=result, quantization=CODES.get(result)))):
            assert runs_in_litert(data), (source, kernel, bias, result)
            loaded.add((source, kernel))
    assert loaded >= {("float32", "float32"), ("float32", "int8"), ("int8", "int8"), ("int16", "int8")}


def test_sizes_and_axes_of_a_type_that_litert_refuses():
    b = ModelBuilder()
    y = b.op("MEAN", [b.input(IMAGE), np.int64([1])])
    assert not runs_in_litert(b.build(y)) and loads(b.build(y, "circle"))
    with pytest.raises(ontrain.ModelError, match="input 1 is int64, but must be int32"):
        ontrain.load(b.build(y))


def test_a_result_has_the_type_that_litert_gives_it():
    b = ModelBuilder()
    data = b.build(b.op("ADD", [b.input((1, 2)), np.float32(0.5)], dtype="int32"))
    assert ontrain.load(data).outputs[0].dtype == litert.run(data, np.ones((1, 2)), reference=True).dtype == "float32"


def quantized_layer(kind="CONV_2D", dtype="int8", kernel=(0.5, 0), bias=(0.25, 0), result=(1, 0), **options):
    b, shape = ModelBuilder(), IMAGE if kind == "CONV_2D" else (1, 2)
    operands = [
        b.input(shape, dtype=dtype, quantization=(0.5, 0)),
        b.constant(np.ones((2, 1, 1, 2) if kind == "CONV_2D" else (2, 2), np.int8), quantization=kernel),
        b.constant(np.array([40, -80], "int64" if dtype == "int16" else "int32"), quantization=bias),
    ]
    return b.build(b.op(kind, operands, shape, dtype=dtype, quantization=result, **options))


def one_operator(kind, count=1, dtype="float32", result=None, **options):
    b = ModelBuilder()
    x = b.input(IMAGE, dtype=dtype, quantization=CODES.get(dtype))
    return b.build(b.op(kind, [x] * count, dtype=dtype, quantization=result, **options))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (quantized_layer(kernel=([0.5, 0.5], 3)), "kernel has a zero point"),
        (quantized_layer(dtype="int16", result=(1, 5)), "int16 tensor.*zero point"),
        (quantized_layer(dtype="int16", quantized_bias_type="int32"), "quantized_bias_type"),
        (quantized_layer("FULLY_CONNECTED", bias=(1, 0)), "scale of its input times"),
        (quantized_layer("FULLY_CONNECTED", fused_activation_function="TANH"), "not a clamp"),
        (one_operator("SOFTMAX", dtype="int8", result=(1 / 128, 0)), "scale 0.0078"),
        (one_operator("L2_NORMALIZATION", dtype="uint8", result=(1 / 128, 0)), "zero point 0"),
        (one_operator("CONCATENATION", 2, fused_activation_function="RELU"), "fused activation"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scales_and_options_that_litert_refuses(data, cause):
    with pytest.raises(RuntimeError):
        litert.interpreter(data, reference=True).allocate_tensors()
    with pytest.raises(ontrain.ModelError, match=cause):
        ontrain.load(data)


@pytest.mark.parametrize(
    "data",
    [
        quantized_layer(bias=(1, 0)),
        quantized_layer(bias=None),
        one_operator("ADD", 2, fused_activation_function="TANH"),
    ],
    ids=["a wrong scale of a bias", "none", "a fused TANH"],
)
def test_what_litert_ignores(data):
    x = np.full(IMAGE, 3.0)
    predicted = ontrain.Trainer(data, trainable="none", threads=1).predict(x)
    assert np.array_equal(predicted, litert.run(data, x, reference=True))
