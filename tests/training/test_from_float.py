"""Small files from float ones, as LiteRT runs them."""

import shutil
import subprocess

import numpy as np
import pytest

import ontrain
from ontrain.data.described import described
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.conventions import Conventions
from ontrain.kernels.target import host
from ontrain.model.quantizing.calibrating import Values, clipped_range
from ontrain.native.toolchain import find_compiler
from ontrain.ops import OPS
from tests.support import litert, schemes
from tests.support.coded import exported, size
from tests.support.training_models import blobs, dense, drawn, mlp, two_heads

X = schemes.images(64)


def small(model, folder, x=X, **options):
    return exported(ontrain.Trainer(model, trainable="none", loss="mse"), folder, calibration=x, **options)


def assert_near(data, model, x, share):
    for reference in (False, True):
        for got, wanted in zip(litert.run_all(data, x, reference=reference), litert.run_all(model, x), strict=True):
            assert size(got - wanted) <= share * size(wanted)


def wide(net):
    x = net.layer("CONV_2D", net.input((1, 8, 8, 1)), (128, 3, 3, 1), "first", fused_activation_function="RELU")
    x = net.layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, 128), "depthwise", stride_h=4, stride_w=4)
    return net.layer("FULLY_CONNECTED", net.op("RESHAPE", [x, [1, 512]], "flat"), (32, 512), "logits")


@pytest.mark.parametrize(
    ("dtype", "ends", "bytes_left", "error"),
    [
        ("int8", None, 0.42, 0.03),
        ("int8", "uint8", 0.42, 0.03),
        ("int8", "float32", 0.42, 0.03),
        ("int16x8", None, 0.42, 0.01),
        ("int16x8", "float32", 0.42, 0.01),
        ("dynamic", None, 0.4, 0.02),
        ("float16", None, 0.55, 0.001),
    ],
)
def test_each_type_is_smaller_and_near(dtype, ends, bytes_left, error, tmp_path):
    model = schemes.build(wide, "float32")
    data = small(model, tmp_path, dtype=dtype, ends=ends)
    assert len(data) < bytes_left * len(model)
    assert_near(data, model, schemes.images(seed=2), error)
    written, source = ontrain.load(data), ontrain.load(model)
    own = {"int8": "int8", "int16x8": "int16"}.get(dtype, "float32")
    assert [(port.name, port.aliases, port.dtype) for port in written.inputs + written.outputs] == [
        (port.name, port.aliases, ends or own) for port in source.inputs + source.outputs
    ]


def test_an_int8_file_keeps_to_the_specification(tmp_path):
    data = small(schemes.build(schemes.classifier, "float32"), tmp_path, dtype="int8", integer_only=True)
    graph, stored = ontrain.load(data).network.stored, schema.unpack(data)
    versions = {schema.operator_kind(code): code.version for code in stored.operatorCodes}
    wanted = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "ADD": 2, "MAX_POOL_2D": 2, "FULLY_CONNECTED": 4, "SOFTMAX": 2}
    assert versions == wanted | {"RESHAPE": 1}
    for layer in (each for each in graph.operators if OPS[each.kind].adds_bias):
        x, kernel, bias = (graph.tensors[number] for number in layer.inputs)
        assert kernel.data.min() >= -127 and not kernel.quantization.zero_point.any() and bias.dtype == "int32"
        assert len(kernel.quantization.scale) == bias.size
        np.testing.assert_allclose(bias.quantization.scale, x.quantization.scale * kernel.quantization.scale, 1e-6)


def one_operator(kind):
    """A dense layer, so that there is something to calibrate, and then this kind on [1, 4, 4, 4]."""
    b = ModelBuilder()
    x = b.op("RESHAPE", [dense(b, b.input((1, 4)), 4, 64, "first", 1), np.int32([1, 4, 4, 4])], (1, 4, 4, 4))
    other, pairs, window = b.op("TANH", [x], (1, 4, 4, 4)), np.int32([[0, 0], [1, 1], [1, 0], [0, 0]]), np.int32([2, 2])
    pooling = {"filter_height": 2, "filter_width": 2}
    operands, options = {
        **dict.fromkeys(("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"), ([x, other], {})),
        **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), ([x], pooling)),
        **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), ([x, np.int32([1, 2])], {})),
        **dict.fromkeys(("PAD", "MIRROR_PAD"), ([x, pairs], {})),
        **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), ([x, np.int32([6, 6])], {})),
        **dict.fromkeys(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), ([x], {"block_size": 2})),
        "BATCH_MATMUL": ([x, drawn(3, 4, 5)], {}),
        "BROADCAST_TO": ([x, np.int32([1, 2, 4, 4, 4])], {"version": 2}),
        "CONCATENATION": ([x, other, drawn(3, 1, 4, 4, 4)], {"axis": 3}),
        "EXP": ([other], {}),
        "EXPAND_DIMS": ([x, np.int32([1])], {}),
        "GATHER": ([x, np.int32([3, 1])], {"axis": 1}),
        "GATHER_ND": ([x, np.int32([[0, 1]])], {}),
        "LEAKY_RELU": ([x], {"alpha": 0.2}),
        "PACK": ([x, other], {"values_count": 2, "axis": 1}),
        "PADV2": ([x, pairs, np.float32(3)[None]], {}),
        "PRELU": ([x, drawn(3, 4)], {}),
        "RESHAPE": ([x, np.int32([1, 64])], {}),
        "RSQRT": ([b.op("EXP", [other])], {}) if kind == "RSQRT" else None,
        "SLICE": ([x, np.int32([0, 1, 0, 0]), np.int32([1, 2, 4, 4])], {}),
        "SPLIT": ([np.int32(3)[None], x], {"num_splits": 2, "outputs": 2}),
        "SPLIT_V": ([x, np.int32([1, 3]), np.int32([3])], {"num_splits": 2, "outputs": 2}),
        "STRIDED_SLICE": ([x, np.zeros(4, np.int32), np.int32([1, 4, 4, 4]), np.int32([1, 2, 1, 1])], {}),
        "TILE": ([x, np.int32([1, 2, 1, 1])], {}),
        "TRANSPOSE": ([x, np.int32([0, 3, 1, 2])], {}),
        "TRANSPOSE_CONV": ([np.int32([1, 4, 4, 3]), drawn(3, 3, 2, 2, 4), x], {}),
        "UNPACK": ([x], {"num": 4, "axis": 1, "outputs": 4}),
        "CONV_2D": ([x, drawn(3, 3, 2, 2, 4), drawn(4, 3)], {}),
        "DEPTHWISE_CONV_2D": ([x, drawn(3, 1, 2, 2, 4), drawn(4, 4)], {}),
        "FULLY_CONNECTED": ([x, drawn(3, 3, 64), None], {}),
    }.get(kind, ([x], {}))
    if "BATCH_ND" in kind or "SPACE_ND" in kind:
        kind, operands = (
            "BATCH_TO_SPACE_ND",
            [b.op("SPACE_TO_BATCH_ND", [x, window, 0 * pairs[:2]]), window, 0 * pairs[:2]],
        )
    results = b.op(kind, operands, **options)
    for tensor, real in zip(b.main.tensors, ontrain.load(b.build(results)).network.graph.tensors, strict=True):
        tensor.shape = list(real.shape)
    return b.build(results)


FORMS = [
    (kind, dtype)
    for kind, op in OPS.items()
    for dtype, activations in (("int8", "int8"), ("int16x8", "int16"))
    if activations in op.versions.by_type and not kind.startswith("ARG_") and "QUANTIZE" not in kind
]


@pytest.mark.parametrize(("kind", "dtype"), FORMS)
def test_every_integer_form(kind, dtype, tmp_path):
    model, x = one_operator(kind), drawn(0, 200, 4)
    data = small(model, tmp_path, x, dtype=dtype, integer_only=True)
    assert not any(tensor.dtype == "float32" for tensor in ontrain.load(data).network.stored.tensors)
    assert_near(data, model, x[:16], 0.05 if dtype == "int8" else 0.02)


def test_an_operator_with_no_integer_form_stays_float_or_is_named(tmp_path, caplog):
    model, x = one_operator("SQUARE"), drawn(0, 200, 4)
    with pytest.raises(ontrain.UnsupportedModelError, match=r"no int8 form: operator 3 \(SQUARE\)"):
        small(model, tmp_path, x, dtype="int8", integer_only=True)
    assert not list(tmp_path.iterdir())
    with caplog.at_level("INFO", "ontrain"):
        data = small(model, tmp_path, x, dtype="int8")
    kinds = [each.kind for each in ontrain.load(data).network.stored.operators]
    assert kinds[-3:] == ["DEQUANTIZE", "SQUARE", "QUANTIZE"] and "SQUARE" in caplog.text
    assert_near(data, model, x[:16], 0.05)


def test_an_output_that_another_operator_reads_and_one_of_integers(tmp_path):
    b = ModelBuilder()
    scores = dense(b, b.input((1, 4)), 4, 3, "scores", 1)
    model, x = b.build([scores, b.op("ARG_MAX", [scores, np.int32([1])], (1,), dtype="int64")]), blobs()[0]
    for ends in ("uint8", "float32"):
        got, chosen = litert.run_all(small(model, tmp_path, x, dtype="int8", ends=ends, integer_only=True), x)
        np.testing.assert_array_equal(chosen, got.argmax(1))
        assert size(got - litert.run_all(model, x)[0]) < 0.02 * size(got)


def test_the_trained_weights_are_what_is_quantized_also_from_another_quantized_type(tmp_path):
    for scheme in ("float32", "uint8"):
        trainer = ontrain.Trainer(schemes.build(schemes.logits, scheme), loss="mse", learning_rate=0.01)
        before = trainer.predict(X)
        trainer.fit(X, -before, epochs=20, verbose=False)
        got = litert.run(exported(trainer, tmp_path, dtype="int8", calibration=X), X)
        assert size(got - trainer.predict(X)) < 0.05 * size(got - before)


def test_a_pictures_bytes_are_a_uint8_inputs_codes(tmp_path):
    b = ModelBuilder()
    model = b.build(
        b.op("CONV_2D", [b.input((1, 4, 4, 3)), drawn(0, 2, 4, 4, 3), np.zeros(2)], (1, 1, 1, 2), padding="VALID")
    )
    dim = np.random.default_rng(0).uniform(0, 0.3, (8, 4, 4, 3)).astype(np.float32)
    trainer = ontrain.Trainer(model, loss="mse")
    trainer.train_step(described(dim, Conventions(input_range=(0.0, 1.0))), np.zeros((8, 1, 1, 2)))
    grid = ontrain.load(exported(trainer, tmp_path, dtype="int8", ends="uint8", calibration=dim)).inputs[0].quantization
    assert (grid.scale[0], grid.zero_point[0]) == (np.float32(1 / 255), 0)


def lopsided(net):
    """One channel is 300 times the others, whose steps it takes."""
    gains = np.reshape([300, *[1] * 15], (16, 1))
    x = net.op("RESHAPE", [net.input((1, 8, 8, 1)), [1, 64]], "flat")
    x = net.layer("FULLY_CONNECTED", x, (16, 64), "hidden", net.rng.normal(0, 0.1, (16, 64)) * gains, np.zeros(16))
    return net.layer("FULLY_CONNECTED", x, (4, 16), "result", net.rng.normal(0, 1, (4, 16)) / gains.T, np.zeros(4))


def test_a_file_that_rounding_would_ruin_is_refused(tmp_path):
    model = schemes.build(lopsided, "float32")
    with pytest.raises(ontrain.ModelError, match=r"nothing was written.*% off the float model.*int16x8"):
        small(model, tmp_path, dtype="int8")
    assert not list(tmp_path.iterdir())


def test_training_a_float_model_with_its_rounding(tmp_path):
    model, (x, y) = mlp(), blobs(96)
    plain, aware = (ontrain.Trainer(model, quantization_aware=each, learning_rate=0.01) for each in (False, True))
    np.testing.assert_allclose(aware.predict(x), plain.predict(x), atol=0.01)  # no range has been seen yet
    aware.fit(x, y, epochs=20, verbose=False)
    plain.set_weights(aware.get_weights())
    got = litert.run(exported(aware, tmp_path, dtype="int8", calibration=x), x)
    assert 1e-4 < size(aware.predict(x) - plain.predict(x)) < 0.02
    assert size(got - aware.predict(x)) < 0.02 and np.mean(got.argmax(1) == y) > 0.95


def test_the_file_has_the_ranges_that_were_trained_with_while_they_suit_the_weights(tmp_path):
    model, (x, y) = mlp(), blobs(96)
    trainer = ontrain.Trainer(model, quantization_aware=True, learning_rate=0.01)
    trainer.fit(x, y, epochs=20, verbose=False)

    def hidden_scale(samples):
        file = ontrain.load(exported(trainer, tmp_path, dtype="int8", calibration=samples)).network.stored
        return file.tensors[file.operators[0].outputs[0]].quantization.scale[0]

    scale = hidden_scale(x)
    assert hidden_scale(0.9 * x) == scale
    trainer.set_weights({name: 4 * values for name, values in trainer.get_weights().items() if name.startswith("0/")})
    assert hidden_scale(x) > 3 * scale


def test_a_range_is_clipped_for_rare_outliers_alone():
    random = np.random.default_rng(0)
    even, tailed = random.uniform(-1, 2, 10**5), np.append(random.normal(0, 1, 10**6), 30)
    assert clipped_range([Values(-1, 2, even)], 255) == (-1, 2)
    assert 5 < clipped_range([Values(tailed.min(), 30, tailed)], 255)[1] < 20


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dtype": "int8", "calibration": None}, "calibration=x"),
        ({"dtype": "int4"}, '"int16x8"'),
        ({"dtype": "int16x8", "ends": "uint8"}, "int16 or float32"),
        ({"dtype": "float16", "ends": "int8"}, "ends and integer_only"),
        ({"integer_only": True}, "ends and integer_only"),
    ],
)
def test_wrong_options(options, cause, tmp_path):
    with pytest.raises(ontrain.Error, match=cause):
        exported(ontrain.Trainer(two_heads()), tmp_path, **{"calibration": blobs()[0], **options})


@pytest.mark.parametrize(("file", "language"), [("9 lives.h", "c"), ("9 lives.c", "c"), ("9 lives.cc", "c++")])
def test_a_c_array_holds_the_file_and_its_labels(file, language, tmp_path):
    if language == "c++" and not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    labels = ['say "hi"\\', "caf\u00e9 1", "*/ ??/"]
    trainer = ontrain.Trainer(ontrain.load(mlp()).with_new_head(labels))
    for name in (file, "plain.tflite"):
        trainer.export(tmp_path / name, dtype="int8", calibration=blobs()[0])
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "{file}"\n'
        "int main(void) {\n"
        "    fwrite(model_9_lives_data, 1, model_9_lives_size, stdout);\n"
        "    for (unsigned n = 0; n < model_9_lives_label_count; n++) puts(model_9_lives_labels[n]);\n"
        "    return (size_t)model_9_lives_data % 16;\n"
        "}\n"
    )
    command = [*find_compiler(host()), "-Wall", "-Werror", "-x", language, "main.c", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    assert printed == (tmp_path / "plain.tflite").read_bytes() + "".join(f"{each}\n" for each in labels).encode()
