import io
import zipfile

import numpy as np
import pytest

import ontrain
from ontrain import DataError, ModelError, OptionError
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.packed import archive
from ontrain.formats.packed.traininfo import TrainingInfo
from ontrain.model.export import export, export_bytes
from tests.support import litert, schemes
from tests.support.schemes import relative_error, weights_of

rng = np.random.default_rng(0)


def trained(model, spread=0.3):
    noise = np.random.default_rng(2)
    return {name: w + noise.normal(0, spread * w.std(), w.shape).astype("f") for name, w in weights_of(model).items()}


def shared_bias(dtype=np.float32):
    """Two dense layers with one tensor of zeros for a bias."""
    b = ModelBuilder()
    bias = b.constant(np.zeros(4, dtype))
    if dtype != np.float32:
        bias = b.op("DEQUANTIZE", [bias], (4,))
    x = b.input((1, 4))
    y = b.op("FULLY_CONNECTED", [b.op("FULLY_CONNECTED", [x, np.eye(4), bias]), 2 * np.eye(4), bias])
    b.signature({"x": x}, {"y": y})
    return b, y


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_unchanged_weights_give_the_source(scheme):
    data = schemes.build(schemes.classifier, scheme)
    model = ontrain.load(data)
    assert export_bytes(model, weights_of(model)) == data


def test_float_weights_are_patched_in_place():
    data = schemes.build(schemes.classifier, "float32")
    model = ontrain.load(data)
    old, new = weights_of(model)["1/kernel"], trained(model)["1/kernel"]
    assert export_bytes(model, {"1/kernel": np.asfortranarray(new)}) == data.replace(old.tobytes(), new.tobytes())


@pytest.mark.parametrize(("scheme", "tolerance"), [("float16", 2e-3), ("dequantize", 0.02), ("hybrid", 0.03)])
def test_weights_go_back_in_the_files_own_types(scheme, tolerance):
    model, x = ontrain.load(schemes.build(schemes.logits, scheme)), schemes.images()
    weights = trained(model)
    plain = ontrain.load(schemes.build(schemes.logits, "float32"))
    want = litert.run(export_bytes(plain, dict(zip(weights_of(plain), weights.values(), strict=True))), x)
    own, real = (export_bytes(model, weights, dtype=dtype) for dtype in (None, "float32"))
    assert [t.dtype for t in ontrain.load(own).network.stored.tensors] == [
        t.dtype for t in model.network.stored.tensors
    ]
    assert relative_error(litert.run(own, x), want) < tolerance
    assert {tensor.dtype for tensor in ontrain.load(real).network.stored.tensors} == {"float32", "int32"}
    assert relative_error(litert.run(real, x), want) < 1e-5


def test_int4_weights():
    b = ModelBuilder()
    kernel = b.constant(np.array([0x7F, 0x10, 0x93, 0x21], np.uint8), quantization=([0.5, 0.25], 0))
    b.main.tensors[kernel].type, b.main.tensors[kernel].shape = schema.TYPE_CODES["int4"], [2, 4]
    model = ontrain.load(b.build(b.op("FULLY_CONNECTED", [b.input((1, 4)), kernel, np.zeros(2)])))
    values = weights_of(model)["0/kernel"]
    assert np.allclose(litert.run(model.source.data, np.eye(4)).T, values, atol=1e-5)
    assert np.allclose(litert.run(export_bytes(model, {"0/kernel": -3 * values}), np.eye(4)).T, -3 * values, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_untied_biases_get_a_tensor_each(dtype):
    b, y = shared_bias(dtype)
    b.metadata("OfflineMemoryAllocation", bytes(32))
    b.metadata("mine", b"kept")
    model = ontrain.load(b.build(y))
    first, second = (name for name in weights_of(model) if name.endswith("bias"))
    for weights, answer in [({first: np.ones(4)}, 2), ({first: np.ones(4), second: np.full(4, 5)}, 7)]:
        data = export_bytes(model, weights)
        result = litert.interpreter(data).get_signature_runner()(x=np.zeros((1, 4), np.float32))
        assert (result["y"] == answer).all()
        again = ontrain.load(data)
        assert len(again.network.stored.tensors) == len(model.network.stored.tensors) + (
            1 if dtype == np.float32 else 2
        )
        assert list(again.source.entries) == ["mine"] and again.source.entry("mine") == b"kept"


def test_tensors_that_only_share_a_buffer_part():
    b = ModelBuilder()
    first, second = b.constant(np.eye(2)), b.constant(np.eye(2))
    b.main.tensors[second].buffer = b.main.tensors[first].buffer
    y = b.op("FULLY_CONNECTED", [b.op("FULLY_CONNECTED", [b.input((1, 2)), first, None]), second, None])
    model = ontrain.load(b.build(y))
    for weights, answer in [({"0/kernel": 3}, 3), ({"0/kernel": 3, "1/kernel": 5}, 15)]:
        data = export_bytes(model, {name: factor * np.eye(2) for name, factor in weights.items()})
        assert (litert.run(data, np.ones((1, 2))) == answer).all()


def test_a_tied_weight_stays_one_and_a_constant_use_of_it_stays_put():
    b, old, new, x = ModelBuilder(), rng.normal(size=(3, 3)), rng.normal(size=(3, 3)), rng.normal(size=(3, 3))
    kernel = b.constant(old)
    y = b.op("FULLY_CONNECTED", [b.op("MUL", [b.input((3, 3)), kernel]), kernel, None])
    y = b.op("FULLY_CONNECTED", [y, b.op("TRANSPOSE", [kernel, [1, 0]]), None])
    data = export_bytes(ontrain.load(b.build(y)), {"1/kernel": new})
    assert relative_error(litert.run(data, x), (x * old) @ new.T @ new) < 1e-5
    assert list(weights_of(ontrain.load(data))) == ["1/kernel"]


def test_a_repack_aligns_buffers_and_keeps_the_zip():
    b, y = shared_bias()
    b.metadata("odd", b"123")
    source = io.BytesIO(b.build(y))
    with zipfile.ZipFile(source, "a", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("notes.txt", "hello " * 20)
    data = export_bytes(ontrain.load(source.getvalue()), {"0/bias": np.ones(4)})
    start = np.frombuffer(data, np.uint8).ctypes.data
    assert {
        (buffer.data.ctypes.data - start) % 16 for buffer in schema.unpack(data).buffers[1:] if buffer.data is not None
    } == {0}
    assert archive.packed_files(data) == {"notes.txt": b"hello " * 20} and b"hello " * 20 in data
    assert int.from_bytes(data[-6:-2], "little") == data.rindex(b"PK\1\2")  # offsets count from the file's start


def test_either_format_from_either(tmp_path):
    b, y = shared_bias()
    b.model.version = 0
    (tmp_path / "m.circle").write_bytes(b.build(y, "circle"))
    model = ontrain.load(tmp_path / "m.circle")
    for name, identifier in [("m.TFLITE", b"TFL3"), ("m.bin", b"CIR0"), ("m.circle", b"CIR0")]:
        export(model, tmp_path / name, {"1/bias": np.ones(4)})
        assert (tmp_path / name).read_bytes()[4:8] == identifier
        assert (litert.run(tmp_path / name, np.ones((1, 4))) == 3).all()


def test_operators_are_written_in_running_order():
    b, y = shared_bias()
    b.main.operators.reverse()
    assert (litert.run(export_bytes(ontrain.load(b.build(y)), {}), np.ones((1, 4))) == 2).all()


def test_circles_own_operators_do_not_go_into_tflite(tmp_path):
    b = ModelBuilder()
    model = ontrain.load(b.build(b.op("RMS_NORM", [b.input((1, 2, 4)), np.ones(4)], epsilon=1e-6), "circle"))
    with pytest.raises(ModelError, match="cannot hold RMS_NORM"):
        export(model, tmp_path / "m.tflite", {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"weights": {"9/bias": np.ones(4)}}, OptionError),
        ({"weights": {"1/bias": np.ones(5)}}, DataError),
        ({"weights": {"1/bias": np.full(4, np.nan)}}, DataError),
        ({"weights": {"1/bias": np.full(4, 1e6)}}, ModelError),
        ({"weights": {}, "dtype": "int8"}, OptionError),
        ({"weights": {}, "training": TrainingInfo(optimizer="rmsprop")}, OptionError),
        ({"weights": {}, "training": TrainingInfo(trainable_ops=(7,))}, ModelError),
    ],
)
def test_refusals(arguments, error):
    b, y = shared_bias(np.float16)
    with pytest.raises(error):
        export_bytes(ontrain.load(b.build(y)), **arguments)


def test_circle_plus_is_replaced_and_follows_its_operators():
    b, y = shared_bias(np.float16)
    info = TrainingInfo("adam", 0.003, "categorical_crossentropy", "sum", 20, (2,), beta_1=0.8, from_logits=True)
    model = ontrain.load(export_bytes(ontrain.load(b.build(y)), {}, format="circle", training=TrainingInfo()))
    assert model.source.training_defaults == TrainingInfo()
    model = ontrain.load(export_bytes(model, {}, training=info))
    assert model.source.training_defaults == info
    assert ontrain.load(export_bytes(model, {"2/bias": np.ones(4)})).source.training_defaults.trainable_ops == (3,)


def test_onert_reads_our_circle_plus(tmp_path):
    train = pytest.importorskip("onert.experimental.train")
    b, y = shared_bias()
    for operator in b.main.operators:
        b.main.tensors[operator.outputs[0]].shape = [1, 4]
    info = TrainingInfo("adam", 0.25, "mean_squared_error", "sum", 20, (1,))
    export(ontrain.load(b.build(y)), tmp_path / "m.circle", {}, training=info)
    read = train.session(str(tmp_path / "m.circle")).train_info
    assert (read.learning_rate, read.batch_size, read.num_of_trainable_ops) == (0.25, 20, 1)
    assert (int(read.opt), int(read.loss_info.loss), int(read.loss_info.reduction_type)) == (2, 1, 2)
