"""What language models and MediaPipe's segmenters have besides the usual operators."""

import struct

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support import litert, subgraphs
from tests.support.operators import check, ints


@pytest.mark.parametrize("kind", ["SIN", "COS"])
@pytest.mark.parametrize("reach", [1, 4])
def test_waves(kind, reach):
    check(lambda net: net.op(kind, [net.op("MUL", [net.x(3, 19), np.array(reach, np.float32)])]))


@pytest.mark.parametrize("kind, exact", [("SIN", np.sin), ("COS", np.cos)])
def test_waves_hold_at_the_positions_of_a_long_text(kind, exact):
    b, x = ModelBuilder(), np.random.default_rng(0).uniform(-32768, 32768, (50, 40)).astype(np.float32)
    trainer = ontrain.Trainer(b.build(b.op(kind, [b.input((1, 40))])), loss="mse", trainable="none")
    np.testing.assert_allclose(trainer.predict(x), exact(x.astype(np.float64)), atol=2e-6)


@pytest.mark.parametrize("kind", ["REDUCE_ALL", "REDUCE_ANY"])
def test_truths_are_reduced(kind):
    def build(net):
        truths = net.op("GREATER", [net.integers(6, 2, high=2), ints(0)], dtype="bool")
        return net.op("MUL", [net.real(net.op(kind, [truths, ints(1)], dtype="bool")), net.x(6)])

    check(build)


@pytest.mark.parametrize("update", [(1, 5), (2, 3), (4, 5)], ids=str)
def test_an_update_is_moved_so_that_it_fits(update):
    check(lambda net: net.op("DYNAMIC_UPDATE_SLICE", [net.x(4, 5), net.x(*update), net.integers(2, low=-1, high=6)]))


@pytest.mark.parametrize("is_gated", [False, True])
def test_swish(is_gated):
    def build(net):
        x = net.op("NEG", [net.x(3, 19)])
        swish = net.op("MUL", [x, net.op("LOGISTIC", [x])])
        return net.op("MUL", [swish, net.x(3, 19)]) if is_gated else swish

    check(build)


def test_unpooling_puts_values_where_pooling_found_the_largest():
    def reference(x, y):
        tiles = x.reshape(1, 2, 2, 3, 2, 5)
        largest = tiles.max((2, 4), keepdims=True)
        return ((tiles == largest) * (largest + y.reshape(largest.shape))).reshape(x.shape)

    def build(net):
        options = {"custom": struct.pack("<10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)}
        pooled, winners = net.op(
            "MaxPoolingWithArgmax2D", [net.x(1, 4, 6, 5, low=-0.9, high=0.9)], outputs=2, **options
        )
        net.expect(reference)
        return net.op("MaxUnpooling2D", [net.op("ADD", [pooled, net.x(1, 2, 3, 5)]), winners], **options)

    check(build)


def test_attention_whose_body_lost_the_transposition_of_its_keys():
    main, body = ModelBuilder(), ModelBuilder()
    q, k, v = (body.input((1, 4, 1, 4)) for _ in range(3))
    q, k, v = (body.op("RESHAPE", [each, ints(4, 4)], (4, 4)) for each in (q, k, v))
    result = body.op("BATCH_MATMUL", [body.op("SOFTMAX", [body.op("BATCH_MATMUL", [q, k], (4, 4))], (4, 4)), v], (4, 4))
    inner = body.build(body.op("RESHAPE", [result, ints(1, 4, 1, 4)], (1, 4, 1, 4)))
    inputs = [main.input((1, 4, 1, 4)) for _ in range(3)]
    outer = main.build(subgraphs.composite(main, "odml.scaled_dot_product_attention", inputs, (1, 4, 1, 4), 1))
    q, k, v = x = np.random.default_rng(0).normal(size=(3, 4, 4))
    got = ontrain.Trainer(subgraphs.joined([outer, inner]), loss="mse", trainable="none").predict(
        list(x[:, None, :, None])
    )
    odds = np.exp(q @ k.T)
    np.testing.assert_allclose(got[0, :, 0], odds / odds.sum(1, keepdims=True) @ v, atol=1e-5)


@pytest.mark.parametrize("kind", ["ARG_MAX", "TOPK_V2"])
def test_the_loss_takes_the_scores_before_a_decision(kind, tmp_path):
    b, x = ModelBuilder(), np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    scores = b.op("FULLY_CONNECTED", [b.input((1, 3)), -np.eye(3), np.zeros(3)], (1, 3))
    if kind == "ARG_MAX":
        ends = [b.op(kind, [scores, np.array(1, np.int32)], (1,), dtype="int32", output_type=2)]
    else:
        ends = b.op(kind, [scores, np.array(1, np.int32)], (1, 1), 2)
        b.main.tensors[ends[1]].type = 2
    trainer = ontrain.Trainer(b.build(ends), learning_rate=0.1)
    trainer.fit(x, x.argmax(1), epochs=30, verbose=False)
    trainer.export(tmp_path / "out.tflite")
    assert (litert.run_all(tmp_path / "out.tflite", x)[-1].ravel() == x.argmax(1)).mean() > 0.9


def test_a_mask_stays_float_when_the_rest_is_rounded():
    b, x = ModelBuilder(), np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    scores = b.op("FULLY_CONNECTED", [b.input((1, 4)), np.eye(4) + 0.1, None], (1, 4))
    masked = b.op("ADD", [scores, np.array([0, 0, 0, np.finfo(np.float32).min])], (1, 4))
    data = b.build(b.op("FULLY_CONNECTED", [b.op("SOFTMAX", [masked], (1, 4)), np.eye(4) - 0.1, None], (1, 4)))
    plain, aware = (ontrain.Trainer(data, loss="mse", quantization_aware=rounds) for rounds in (False, True))
    for _ in range(3):
        assert aware.train_step(x, x) == pytest.approx(plain.train_step(x, x), rel=0.02)
