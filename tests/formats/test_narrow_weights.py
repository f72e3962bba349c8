"""Weights in 4 and 2 bits, in blocks, sparse, and behind the FlatBuffer."""

import numpy as np
import pytest

import ontrain
from ontrain.formats import limits, schema
from ontrain.formats.builder import ModelBuilder
from ontrain.passes import stored_layers
from tests.support import litert
from tests.support.operators import ints
from tests.support.schemes import relative_error

ROWS, DEPTH = 32, 64
X = np.random.default_rng(0).normal(size=(64, DEPTH)).astype(np.float32)
Y = X @ np.random.default_rng(1).normal(0, 0.1, (DEPTH, ROWS)).astype(np.float32)
FORMS = [(4, 0), (2, 0), (4, 32)]


def narrow(bits, block):
    """A dense layer's file, and its real kernel."""
    rng, b = np.random.default_rng(bits), ModelBuilder()
    codes = rng.integers(1 - 2 ** (bits - 1), 2 ** (bits - 1), (ROWS, DEPTH))
    scales = rng.choice([0.5, 0.75, 1], (ROWS, DEPTH // (block or DEPTH))) / 2 ** (bits + 1)
    packed = ((codes.reshape(-1, 8 // bits) % 2**bits) << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
    kernel = b.main.tensors[number := b.constant(packed, "kernel", None if block else (scales.ravel(), 0, 0))]
    kernel.type, kernel.shape = schema.TYPE_CODES[f"int{bits}"], [ROWS, DEPTH]
    if block:
        details = schema.new(
            "BlockwiseQuantization", scales=b.constant(scales.astype("f2")), zeroPoints=-1, blockSize=block
        )
        kernel.quantization = schema.new("QuantizationParameters", detailsType=2, details=details)
    y = b.op("FULLY_CONNECTED", [b.input((1, DEPTH)), number, np.zeros(ROWS)], (1, ROWS))
    return b.build(y), codes * np.repeat(scales, block or DEPTH, 1)


@pytest.mark.parametrize("trainable", ["layers", "bias"])
@pytest.mark.parametrize("bits, block", FORMS)
def test_narrow_weights_stand_for_their_real_values(bits, block, trainable, monkeypatch):
    monkeypatch.setattr(stored_layers, "LEAST_CELLS", 1)
    data, kernel = narrow(bits, block)
    trainer = ontrain.Trainer(data, loss="mse", trainable=trainable)
    np.testing.assert_allclose(trainer.predict(X), X @ kernel.T, atol=1e-5)
    np.testing.assert_allclose(trainer.input_gradients(X, Y), 2 * (X @ kernel.T - Y) @ kernel / Y.size, atol=1e-7)
    assert relative_error(litert.run(data, X), X @ kernel.T) < 0.02


@pytest.mark.parametrize("bits, block", FORMS)
def test_training_with_their_rounding_keeps_their_type(bits, block, tmp_path):
    trainer = ontrain.Trainer(narrow(bits, block)[0], loss="mse", quantization_aware=True, learning_rate=0.01)
    losses = trainer.fit(X, Y, epochs=20, verbose=False).history["loss"]
    trainer.export(path := tmp_path / "out.tflite")
    assert losses[-1] < losses[0] / 1.5
    assert f"int{bits}" in {tensor.dtype for tensor in ontrain.load(path).source.graph.tensors}
    assert relative_error(litert.run(path, X), trainer.predict(X)) < 0.03


@pytest.mark.parametrize("bits, block", [(2, 0), (4, 32)])  # int4 by channel holds this one, by error feedback
def test_an_update_that_they_cannot_hold_is_written_in_int8(bits, block, tmp_path, caplog):
    trainer = ontrain.Trainer(narrow(bits, block)[0], loss="mse", trainable="*/kernel", learning_rate=0.001)
    before = trainer.predict(X)
    trainer.fit(X, Y, epochs=2, verbose=False)
    trainer.export(path := tmp_path / "out.tflite")
    assert "written as int8" in caplog.text
    assert (litert.run(path, X) - trainer.predict(X)).std() < 0.25 * (trainer.predict(X) - before).std()


def test_a_sparse_kernel_keeps_its_zeros_and_its_form(tmp_path):
    rng, b = np.random.default_rng(0), ModelBuilder()
    is_kept = rng.random((ROWS, DEPTH)) < 0.3
    stored = b.main.tensors[number := b.constant(rng.normal(size=is_kept.sum()))]
    lists = {"arraySegments": np.r_[0, is_kept.sum(1).cumsum()], "arrayIndices": is_kept.nonzero()[1]}
    vectors = {name: schema.new("Int32Vector", values=ints(*each)) for name, each in lists.items()}
    columns = schema.new("DimensionMetadata", format=1, arraySegmentsType=1, arrayIndicesType=1, **vectors)
    levels = [schema.new("DimensionMetadata", denseSize=ROWS), columns]
    stored.shape, stored.sparsity = (
        [ROWS, DEPTH],
        schema.new("SparsityParameters", traversalOrder=[0, 1], dimMetadata=levels),
    )
    data = b.build(
        b.op("FULLY_CONNECTED", [b.input((1, DEPTH)), b.op("DENSIFY", [number], (ROWS, DEPTH)), None], (1, ROWS))
    )
    trainer = ontrain.Trainer(data, loss="mse", learning_rate=0.1)
    np.testing.assert_allclose(trainer.predict(X), litert.run(data, X), atol=1e-4)
    trainer.fit(X, Y, epochs=3, verbose=False)
    trainer.export(path := tmp_path / "out.tflite")
    np.testing.assert_array_equal(trainer.get_weights()["1/kernel"] != 0, is_kept)
    np.testing.assert_allclose(trainer.predict(X), litert.run(path, X), atol=1e-4)
    assert path.stat().st_size < 1.2 * len(data)


def test_a_model_too_large_for_a_flatbuffer_keeps_its_weights_behind_it(tmp_path, monkeypatch):
    b = ModelBuilder()
    data = b.build(b.op("FULLY_CONNECTED", [b.input((1, DEPTH)), narrow(4, 0)[1], None], (1, ROWS)))
    monkeypatch.setattr(limits, "FLATBUFFER_BYTES", 4096)
    trainer = ontrain.Trainer(ontrain.load(data).with_new_head(40))
    trainer.fit(X, np.arange(len(X)) % 40, verbose=False)
    trainer.export(path := tmp_path / "out.tflite")
    assert (whole := path.read_bytes()).index(trainer.get_weights()["0/kernel"].tobytes()) > whole.index(b"main")
    np.testing.assert_allclose(litert.run(path, X), trainer.predict(X), atol=1e-5)
    np.testing.assert_array_equal(ontrain.Trainer(path).predict(X), trainer.predict(X))
