"""What a trainer writes into a quantized file, as LiteRT computes it."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.model.export import export_bytes
from ontrain.model.quantizing.layer_inputs import LayerInputs
from tests.support import litert, schemes
from tests.support.coded import RANGE, coded_dense, correlated, exported, instance_norms, size, span_of, trainer_of
from tests.support.schemes import relative_error


def nudged(trainer, x, share, steps=6):
    """The answers before and after a little training towards others, which no gain alone could give."""
    before = trainer.predict(x)
    for _ in range(steps):
        trainer.train_step(x, np.roll(before, 1, -1) * share + before)
    return before, trainer.predict(x)


def without_activations(data, x):
    return litert.run(export_bytes(ontrain.load(data), {}, dtype="float32"), x)


@pytest.mark.parametrize(("scheme", "rate"), [("int8", 1e-4), ("hybrid", 1e-4), ("int4", 2e-3), ("uint8", 1e-4)])
def test_an_update_below_one_step_survives(scheme, rate, tmp_path):
    trainer, x = trainer_of(coded_dense(scheme), learning_rate=rate, trainable="0/kernel"), correlated(300)
    source = trainer.get_weights()["0/kernel"]
    nudged(trainer, x[:200], 0.5)
    step = np.abs(source).max() / (7 if scheme == "int4" else 127)
    assert np.abs(trainer.get_weights()["0/kernel"] - source).max() < step / 2
    unseen, before = trainer.predict(x[200:]), without_activations(coded_dense(scheme), x[200:])
    data = exported(trainer, tmp_path)
    assert size(without_activations(data, x[200:]) - unseen) < 0.35 * size(before - unseen)
    assert (
        ontrain.load(data).network.stored.tensors[1].dtype
        == ontrain.load(coded_dense(scheme)).network.stored.tensors[1].dtype
    )


def test_an_update_below_one_float16_step_survives(tmp_path):
    b, kernel = ModelBuilder(), np.random.default_rng(0).uniform(1, 2, (4, 96)).astype(np.float16)
    source = b.build(b.op("FULLY_CONNECTED", [b.input((1, 96)), b.op("DEQUANTIZE", [kernel], kernel.shape), -1]))
    trainer, x = trainer_of(source), correlated(64)
    before = trainer.predict(x)
    trainer.set_weights({"1/kernel": kernel + np.float32(3e-4) * np.sign(x[0])})
    got = litert.run(exported(trainer, tmp_path, calibration=x), x)
    assert size(got - trainer.predict(x)) < 0.3 * size(before - trainer.predict(x))


def layer_of(kind):
    """One layer with int8 weights and no bias, so that only the codes can carry an update."""
    b, random = ModelBuilder(), np.random.default_rng(0)

    def kernel(*shape):
        codes = random.integers(-100, 101, shape).astype(np.int8)
        return b.op("DEQUANTIZE", [b.constant(codes, quantization=(0.01, 0))], shape)

    x = b.input((1, 6, 6, 8))
    if kind == "strided":
        y = b.op("CONV_2D", [x, kernel(4, 3, 2, 8), -1], stride_h=2, stride_w=2)
    elif kind == "grouped":
        y = b.op("CONV_2D", [x, kernel(4, 3, 3, 4), -1], dilation_h_factor=2)
    elif kind == "depthwise":
        y = b.op("DEPTHWISE_CONV_2D", [x, kernel(1, 5, 5, 16), -1], depth_multiplier=2, padding="VALID")
    elif kind == "transposed":
        y = b.op("TRANSPOSE_CONV", [[1, 12, 12, 4], kernel(4, 4, 4, 8), x], stride_h=2, stride_w=2)
    elif kind == "matmul":
        y = b.op("BATCH_MATMUL", [b.op("RESHAPE", [x, [1, 6, 48]]), kernel(48, 5)])
    else:
        y = b.op("FULLY_CONNECTED", [b.op("RESHAPE", [x, [1, 288]]), b.op("TRANSPOSE", [kernel(288, 5), [1, 0]]), -1])
    return b.build(y)


@pytest.mark.parametrize("kind", ["strided", "grouped", "depthwise", "transposed", "matmul", "routed"])
def test_errors_cancel_in_each_kind_of_layer(kind, tmp_path):
    trainer, random = trainer_of(layer_of(kind)), np.random.default_rng(1)
    signs = np.array([1, -1] * 4) if kind != "depthwise" else np.ones(8)
    x = (random.normal(0, 1, (64, 1, 1, 1)) * signs + random.normal(0, 0.02, (64, 6, 6, 8))).astype(np.float32)
    before, ((name, kernel),) = trainer.predict(x), trainer.get_weights().items()
    along = {"matmul": np.tile(signs, 6)[:, None], "routed": np.tile(signs, 36)[:, None], "depthwise": 1}
    trainer.set_weights({name: kernel + 0.003 * along.get(kind, signs[: kernel.shape[-1]])})
    got = trainer_of(exported(trainer, tmp_path, calibration=x)).predict(x)
    assert size(got - trainer.predict(x)) < 0.3 * size(before - trainer.predict(x))


def test_zeros_stay_zero(tmp_path):
    trainer, x = trainer_of(coded_dense("uint8")), correlated(100)
    kernel = trainer.get_weights()["0/kernel"]
    kept = np.random.default_rng(0).random(kernel.shape) < 0.3
    trainer.set_weights({"0/kernel": (kernel + 0.0015) * kept})
    written = trainer_of(exported(trainer, tmp_path, calibration=x)).get_weights()["0/kernel"]
    assert not written[~kept].any() and written[kept].any()


@pytest.mark.parametrize("aware", [False, True])
def test_quiet_data_does_not_narrow_the_file(aware, tmp_path):
    trainer, x = trainer_of(coded_dense(), learning_rate=1e-4, quantization_aware=aware), correlated(64)
    nudged(trainer, x / 20, 1, steps=60)
    assert span_of(data := exported(trainer, tmp_path)) == span_of(coded_dense())
    assert relative_error(litert.run(data, x), trainer.predict(x)) < 0.03


@pytest.mark.parametrize("gain", [0.05, 3])
def test_a_range_follows_a_real_change_of_scale_with_its_room(gain, tmp_path):
    trainer, x = trainer_of(coded_dense()), correlated(64)
    trainer.set_weights({name: gain * values for name, values in trainer.get_weights().items()})
    data = exported(trainer, tmp_path, calibration=x / 2)
    assert span_of(data) == pytest.approx(np.multiply(span_of(coded_dense()), gain), rel=0.03)
    assert relative_error(litert.run(data, x), trainer.predict(x)) < 0.03


def test_quantization_aware_answers_get_finer_as_the_last_layer_shrinks():
    trainer, x = trainer_of(coded_dense(), learning_rate=0, quantization_aware=True), correlated(64)
    wanted = trainer.predict(x) / 100
    trainer.set_weights({name: values / 100 for name, values in trainer.get_weights().items()})
    nudged(trainer, x, 0, steps=60)
    assert relative_error(trainer.predict(x), wanted) < 0.06


def test_quantization_aware_training_and_its_export_round_alike(tmp_path):
    trainer, x = trainer_of(coded_dense(), learning_rate=1e-3, quantization_aware=True), correlated(64)
    before, after = nudged(trainer, x, 0.3, steps=12)
    data = exported(trainer, tmp_path)
    assert size(before - after) > 0.05
    for got in (litert.run(data, x), trainer_of(data, quantization_aware=True).predict(x)):
        assert np.mean(np.abs(got - after) > 1e-4) < 0.02


@pytest.mark.parametrize("kind", ["L2_NORMALIZATION", "LOG_SOFTMAX"])
def test_quantization_aware_training_leaves_a_fixed_range_alone(kind, tmp_path):
    fixed = (1 / 128, 0) if kind == "L2_NORMALIZATION" else (1 / 16, 127)
    source = coded_dense(tail=lambda b, y: b.op(kind, [y], dtype="int8", quantization=fixed))
    trainer, x = trainer_of(source, learning_rate=0, quantization_aware=True), correlated(64)
    before = trainer.predict(x)
    nudged(trainer, x[:1], 0, steps=60)
    assert np.array_equal(trainer.predict(x), before)
    assert np.abs(litert.run(exported(trainer, tmp_path), x) - before).max() < 4 * fixed[0]


def test_a_linear_output_whose_range_starts_at_zero_can_go_below_it(tmp_path):
    trainer, x = trainer_of(coded_dense(output=(0.1, -128))), correlated(64)
    trainer.set_weights({"0/bias": np.full(4, -5.0)})
    assert trainer.predict(x).mean() < -4
    assert relative_error(litert.run(exported(trainer, tmp_path, calibration=x), x), trainer.predict(x)) < 0.02


def test_a_cut_does_not_change_what_a_range_means():
    net = schemes.Network("int8")
    hidden = net.layer("FULLY_CONNECTED", net.input((1, 4)), (4, 4), "hidden", span=(0, 2))
    data = net.builder.build(net.layer("FULLY_CONNECTED", hidden, (2, 4), "answer", span=(0, 2)))
    x = correlated(16)[:, :4]
    assert trainer_of(ontrain.load(data, outputs="hidden")).predict(x).min() == 0 > trainer_of(data).predict(x).min()


@pytest.mark.parametrize("aware", [False, True])
def test_the_quantize_behind_a_float_input_comes_to_hold_the_data(aware, tmp_path):
    source, x = coded_dense(float_input=True), 8 * RANGE * correlated(64)
    trainer = trainer_of(source, trainable="bias", learning_rate=0.01, quantization_aware=aware)
    nudged(trainer, x, 0.1)
    assert relative_error(litert.run(source, x), trainer.predict(x)) > 0.3
    assert relative_error(litert.run(exported(trainer, tmp_path), x), trainer.predict(x)) < 0.03


def test_what_follows_a_cut_keeps_up(tmp_path):
    data, x = schemes.build(schemes.logits, "int8"), schemes.images()
    whole, part = trainer_of(data), trainer_of(ontrain.load(data, outputs="first"))
    for trainer in (whole, part):
        trainer.set_weights({"0/kernel": 4 * trainer.get_weights()["0/kernel"]})
    assert relative_error(litert.run(exported(part, tmp_path, calibration=x), x), whole.predict(x)) < 0.03


@pytest.mark.parametrize("kind", ["ADD", "SUB"])
@pytest.mark.parametrize("gains", [(5, 5), (6, -6), (0.1, 3), (0.05, 0.1)])
def test_an_int16_sum_by_shifts_stays_one(kind, gains, tmp_path):
    b, codes = ModelBuilder(), np.random.default_rng(0).integers(-127, 128, (3, 4)).astype(np.int8)
    x, coded = (
        b.input((1, 4), dtype="int16", quantization=(2.0**-15, 0)),
        {"dtype": "int16", "quantization": (2.0**-12, 0)},
    )
    kernels = (b.constant(each, quantization=(0.01, 0)) for each in (codes, codes * np.int8([1, 1, 1, -1])))
    sides = [b.op("FULLY_CONNECTED", [x, kernel, -1], (1, 3), **coded) for kernel in kernels]
    trainer = trainer_of(b.build(b.op(kind, sides, (1, 3), pot_scale_int16=True, **coded)))
    trainer.set_weights({name: gain * w for gain, (name, w) in zip(gains, trainer.get_weights().items(), strict=True)})
    x = np.random.default_rng(1).uniform(-1, 1, (32, 4))
    graph = ontrain.load(data := exported(trainer, tmp_path, calibration=x)).network.stored
    *operands, result = (graph.tensors[n].quantization.scale[0] for n in (*graph.operators[2].inputs, *graph.outputs))
    assert max(operands) == result and all(np.log2(scale) % 1 == 0 for scale in operands)
    assert np.abs(litert.run(data, x, reference=True) - trainer.predict(x)).max() < 0.03 * max(map(abs, gains))


@pytest.mark.parametrize("trainable", ["bias", "layers"])
def test_a_channel_with_a_scale_of_zero_comes_to_life(trainable, tmp_path):
    trainer, x = trainer_of(coded_dense(dead=True), learning_rate=0.02, trainable=trainable), correlated(64)
    trainer.fit(x, np.ones((64, 4)), epochs=10, verbose=False)
    got = litert.run(exported(trainer, tmp_path), x, reference=True)
    assert got[:, 0].mean() > 0.2 and np.abs(got - trainer.predict(x)).max() < 0.1


def test_a_touch_of_training_leaves_instance_norms_no_worse(tmp_path):
    """One loud picture would widen the variances' ranges until those of the quiet channels round to 0."""
    source, x = instance_norms()
    loud = np.concatenate([np.sign(x[:1]), x[1:]])
    trainer = trainer_of(source, learning_rate=1e-5)
    nudged(trainer, loud, 0.1, steps=1)
    before, after = (
        relative_error(litert.run(d, loud), trainer.predict(loud)) for d in (source, exported(trainer, tmp_path))
    )
    assert after < 1.1 * before


def test_the_covariance_of_a_wide_layer_grows_no_faster_than_its_kernel():
    def cells(depth):
        b = ModelBuilder()
        kernel = b.constant(np.ones((64, depth), np.int8), quantization=(0.01, 0))
        model = ontrain.load(b.build(b.op("FULLY_CONNECTED", [b.input((1, depth)), kernel, -1])))
        moments = LayerInputs(model.network.graph, model.network.weights, model.network.graph.inputs, 1).moments[
            "0/kernel"
        ]
        moments.add(np.ones((1, 1, depth), np.float32))
        return moments.metric(centred=True).size

    assert cells(100) == 100**2 and cells(50_000) < 1.01 * 64 * 50_000


def test_the_scores_of_kept_classes_stay_representable(tmp_path):
    model, x = ontrain.load(schemes.build(schemes.classifier, "int8")).with_new_head(10, keep=True), schemes.images()
    trainer = trainer_of(model, loss="categorical_crossentropy", learning_rate=1e-4)
    trainer.train_step(x / 50, np.zeros(32, int))
    assert relative_error(litert.run(exported(trainer, tmp_path), x), trainer.predict(x)) < 0.03


def hybrid_dense(activation):
    b, codes = ModelBuilder(), np.random.default_rng(0).integers(-127, 128, (4, 96), np.int8)
    operands = [b.input((1, 96)), b.constant(codes, quantization=(1 / 512, 0)), np.zeros(4)]
    return b.build(b.op("FULLY_CONNECTED", operands, (1, 4), fused_activation_function=activation))


@pytest.mark.parametrize("activation, function", [("TANH", np.tanh), ("SIGN_BIT", np.signbit)])
def test_a_fused_activation_that_only_hybrid_layers_have_survives_as_float32(activation, function, tmp_path):
    x = correlated(20)
    written = exported(trainer_of(hybrid_dense(activation), trainable="none"), tmp_path, dtype="float32")
    np.testing.assert_allclose(litert.run(written, x), function(trainer_of(hybrid_dense("NONE")).predict(x)), atol=1e-5)
    assert ontrain.load(written).outputs[0].shape == (4,)


@pytest.mark.parametrize("from_checkpoint", [False, True])
def test_an_offset_learned_on_quiet_samples_leaves_room_for_ordinary_ones(from_checkpoint, tmp_path):
    ordinary = np.random.default_rng(0).uniform(-0.5, 0.5, (200, 96)).astype(np.float32)
    trainer = trainer_of(coded_dense(), trainable="bias", learning_rate=1e-9)
    trainer.set_weights({"0/bias": np.full(4, 3.0)})
    quiet = correlated(32, seed=1) / 20
    trainer.fit(quiet, trainer.predict(quiet), epochs=1, verbose=False)
    if from_checkpoint:
        trainer.save_checkpoint(tmp_path / "kept")
        trainer = trainer_of(coded_dense(), trainable="bias")
        trainer.load_checkpoint(tmp_path / "kept")
    assert trainer.predict(ordinary).max() > 3.7
    assert np.abs(litert.run(exported(trainer, tmp_path), ordinary) - trainer.predict(ordinary)).max() < 0.05


def test_outputs_that_shrink_on_the_samples_alone_keep_their_range_for_other_inputs(tmp_path):
    trainer, x = trainer_of(coded_dense()), np.random.default_rng(0).uniform(-0.7, 0.7, (200, 96)).astype(np.float32)
    samples, kernel = x * (np.arange(96) < 48), trainer.get_weights()["0/kernel"]
    trainer.set_weights({"0/kernel": kernel * np.where(np.arange(96) < 48, 0.3, 1)})
    written = exported(trainer, tmp_path, calibration=samples)
    assert size(litert.run(written, x) - trainer.predict(x)) < 0.03 * size(trainer.predict(x))
