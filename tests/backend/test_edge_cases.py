"""Unusual graphs and sizes, through the public API."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support.finite_differences import check_gradients
from tests.support.operators import trainer_for


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.normal(0, 0.5, shape).astype(np.float32)


def dense(weights):
    b = ModelBuilder()
    return b.build(b.op("FULLY_CONNECTED", [b.input((1, weights.shape[1])), weights]))


def test_a_frozen_front_may_hand_on_a_mask_of_minus_infinity(normal):
    b = ModelBuilder()
    x = b.input((1, 4))
    hidden = b.op("GREATER", [x, np.float32(5)], dtype="bool")
    mask = b.op("SELECT_V2", [hidden, np.float32(-np.inf), np.float32(0)])
    model = b.build(b.op("SOFTMAX", [b.op("ADD", [b.op("FULLY_CONNECTED", [x, normal(4, 4)]), mask])]))
    inputs, targets = normal(8, 4), normal(8, 4)
    inputs[:, 0] = 6
    stepped, fitted = (ontrain.Trainer(model, loss="mse") for _ in range(2))
    wanted = [stepped.train_step(inputs, targets) for _ in range(3)]
    assert fitted.fit(inputs, targets, epochs=3)["loss"] == pytest.approx(wanted, rel=1e-5)
    assert fitted.parts.engine.session.front_shapes() is not None


def test_a_wide_input_does_not_make_memory_grow_with_the_batch(normal):
    model = dense(normal(2, 20_000))
    small, large = (ontrain.Trainer(model, batch_size=n, threads=1).memory_plan for n in (10**4, 10**6))
    assert large.total_bytes <= 1.05 * small.total_bytes < 64 * 2**20


def test_a_batch_size_beyond_any_float_is_one_batch(normal):
    model, x, y = dense(normal(2, 4)), normal(3, 4), normal(3, 2)
    wanted = ontrain.Trainer(model).train_step(x, y)
    assert ontrain.Trainer(model, batch_size=10**400).fit(x, y)["loss"] == pytest.approx([wanted])


@pytest.mark.parametrize("count", [1, 5])
def test_outputs_may_repeat_feed_a_tied_layer_or_be_the_input(normal, count):
    b = ModelBuilder()
    x, tied = b.input((1, 4)), b.constant(normal(4, 4))
    y = b.op("FULLY_CONNECTED", [x, tied], fused_activation_function="RELU")
    trainer = trainer_for(b.build([y, x, b.op("FULLY_CONNECTED", [y, tied]), y]))
    check_gradients(trainer, [normal(count, 4)], np.random.default_rng(0))


def quantized_dense(batch):
    b, codes = ModelBuilder(), np.random.default_rng(0).integers(-127, 128, (3, 4)).astype(np.int8)
    operands = [b.input((batch, 4), dtype="int8", quantization=([0.02], [0])), b.constant(codes, None, ([0.01], [0]))]
    return b.build(b.op("FULLY_CONNECTED", operands, (batch, 3), dtype="int8", quantization=([0.01], [0])))


def test_rounding_does_not_tie_a_file_to_its_fixed_batch(normal):
    single, fixed = (ontrain.Trainer(quantized_dense(batch), quantization_aware=True) for batch in (1, 4))
    for count in (5, 1, 4):
        x, y = normal(count, 4), normal(count, 3)
        assert fixed.train_step(x, y) == pytest.approx(single.train_step(x, y), rel=1e-5)
    np.testing.assert_allclose(fixed.predict(x), single.predict(x), rtol=1e-5)
