"""Fresh weights, batch norm and dropout."""

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.formats.builder import ModelBuilder
from ontrain.graph import ABSENT
from tests.support import litert, schemes
from tests.support.c_library import CTrainer, Refused, compile_into
from tests.support.coded import exported
from tests.support.training_models import bits, blobs, drawn, mlp

X, Y = blobs(21)
EPSILON = 1e-3


def convolutional(batch=1):
    """A convolution, a depthwise one, a sum, and a head. No count of channels fills a vector."""
    builder, window = ModelBuilder(), {"padding": "SAME"}
    x, shape = builder.input((batch, 6, 5, 3)), (batch, 6, 5, 19)
    x = builder.op(
        "CONV_2D", [x, drawn(1, 19, 3, 3, 3), drawn(2, 19)], shape, fused_activation_function="RELU6", **window
    )
    y = builder.op("DEPTHWISE_CONV_2D", [x, drawn(3, 1, 3, 3, 19), drawn(4, 19)], shape, **window)
    y = builder.op("ADD", [x, y], shape, fused_activation_function="RELU")
    y = builder.op("MEAN", [y, np.int32([1, 2])], (batch, 19))
    y = builder.op("FULLY_CONNECTED", [y, drawn(5, 3, 19) / 4, drawn(6, 3)], (batch, 3))
    return builder.build(builder.op("SOFTMAX", [y], (batch, 3)))


PICTURES = drawn(7, 21, 6, 5, 3) + 3


def reference_loss(weights, x, y, group, measured=None):
    """Of `convolutional` in training, in float64."""

    def patches(values):
        return np.lib.stride_tricks.sliding_window_view(
            np.pad(values, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2)
        )

    def normalized(values, layer):
        groups = np.split(values, range(group, len(values), group))
        if measured is not None:
            squares = sum(each.var((0, 1, 2)) * each[..., 0].size for each in groups)
            measured[f"{layer}/moving_variance"] = squares / (values[..., 0].size - len(groups))
            measured[f"{layer}/moving_mean"] = values.mean((0, 1, 2))
        unit = [(each - each.mean((0, 1, 2))) / np.sqrt(each.var((0, 1, 2)) + EPSILON) for each in groups]
        return np.concatenate(unit) * weights[f"{layer}/gamma"] + weights[f"{layer}/bias"]

    first = np.clip(normalized(np.einsum("nhwcij,fijc->nhwf", patches(np.float64(x)), weights["0/kernel"]), 0), 0, 6)
    second = normalized(np.einsum("nhwcij,ijc->nhwc", patches(first), weights["1/kernel"][0]), 1)
    logits = np.maximum(first + second, 0).mean((1, 2)) @ weights["4/kernel"].T + weights["4/bias"]
    return np.mean(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(y)), y])


PLANS = [{"threads": 1}, {"threads": 2, "parallel": "samples"}, {"threads": 2, "parallel": "operators"}]


@pytest.mark.parametrize("plan", PLANS)
def test_batch_norm_agrees_with_float64_also_in_a_short_group(plan):
    trainer = ontrain.Trainer(ontrain.load(convolutional()).with_batch_norm(group=4), batch_size=8, **plan)
    trainer.set_weights({"0/gamma": 1 + drawn(8, 19), "1/gamma": 1 + drawn(9, 19)})
    weights = {name: np.float64(values) for name, values in trainer.get_weights().items()}
    for name, gradient in trainer.gradients(PICTURES, Y).items():
        direction = 1e-7 * np.float64(drawn(10, *gradient.shape))
        up, down = (
            reference_loss(weights | {name: weights[name] + d}, PICTURES, Y, 4) for d in (direction, -direction)
        )
        assert np.sum(gradient * direction) == pytest.approx((up - down) / 2, rel=2e-4), name
    measured = {}
    assert trainer.train_step(PICTURES, Y) == pytest.approx(reference_loss(weights, PICTURES, Y, 4, measured), rel=1e-5)
    for name, values in measured.items():
        np.testing.assert_allclose(trainer.get_weights()[name], values, rtol=1e-4, atol=1e-5, err_msg=name)


def everything(data=None):
    return ontrain.load(data or convolutional()).reinitialized(3).with_batch_norm(group=4).with_dropout(0.3)


def trained(model, steps=3, x=PICTURES, y=Y, **options):
    trainer = ontrain.Trainer(model, **{"optimizer": ontrain.SGD(0.05), **options})
    for _ in range(steps):
        trainer.train_step(x, y)
    return trainer


def assert_same_weights(one, other):
    for name, values in one.get_weights().items():
        np.testing.assert_allclose(other.get_weights()[name], values, rtol=2e-4, atol=2e-6, err_msg=name)


def test_results_do_not_depend_on_the_plan():
    model = ontrain.load(models.resnet8()).with_batch_norm(group=4).with_dropout(0.3)
    data = {"x": drawn(0, 10, 32, 32, 3), "y": Y[:10], "steps": 1, "batch_size": 10}
    with pytest.raises(ontrain.MemoryBudgetError, match="smaller groups") as refusal:
        ontrain.Trainer(model, memory_budget=1, optimizer="sgd")
    tight = trained(model, memory_budget=refusal.value.smallest_bytes, **data)
    assert tight.memory_plan.recomputed_operators
    for plan in PLANS:
        assert_same_weights(tight, trained(model, **data, **plan))


def cross_entropy(outputs, targets):
    right = np.eye(3)[targets]
    return -np.mean(np.log((outputs * right).sum(1))), -right / outputs / len(outputs)


@pytest.mark.parametrize("batch_size", [4, 32])
def test_a_loss_in_python_sees_the_outputs_of_training(batch_size):
    assert_same_weights(trained(everything()), trained(everything(), loss=cross_entropy, batch_size=batch_size))


def test_a_fixed_batch_and_a_loop_of_ones_own_change_nothing():
    usual, own = trained(everything()), trained(everything(), steps=0)
    for _ in range(3):
        own.apply_gradients(own.gradients(PICTURES, Y))
    assert_same_weights(usual, own)
    assert_same_weights(usual, trained(everything(convolutional(batch=3))))


def without_biases():
    builder = ModelBuilder()
    y = builder.op(
        "FULLY_CONNECTED", [builder.input((1, 4)), drawn(1, 8, 4), ABSENT], (1, 8), fused_activation_function="RELU"
    )
    y = builder.op("FULLY_CONNECTED", [y, drawn(2, 3, 8)], (1, 3))
    return builder.build(builder.op("SOFTMAX", [y], (1, 3)))


@pytest.mark.parametrize("data, x", [(convolutional(), PICTURES), (mlp(), X), (without_biases(), X)], ids=range(3))
def test_the_export_has_the_sources_operators_and_the_trained_answers(data, x, tmp_path):
    trainer = trained(everything(data), 20, x)
    written = exported(trainer, tmp_path)
    kinds = [[operator.kind for operator in ontrain.load(each).network.stored.operators] for each in (data, written)]
    assert kinds[0] == kinds[1]
    np.testing.assert_allclose(litert.run(written, x), trainer.predict(x), atol=2e-5)


@pytest.mark.parametrize("aware", [False, True])
def test_a_quantized_file_trains_from_scratch(aware, tmp_path):
    x, y = 0.99 * schemes.images(), np.arange(32) % 10
    trainer = trained(everything(schemes.build(schemes.classifier, "int8")), 40, x, y, quantization_aware=aware)
    assert np.abs(litert.run(exported(trainer, tmp_path), x) - trainer.predict(x)).max() < 0.05


def test_batch_norm_starts_as_the_identity_and_is_still_while_frozen():
    model = ontrain.load(convolutional()).with_batch_norm()
    plain, frozen = (trained(each, trainable=["?/kernel"]) for each in (convolutional(), model))
    assert_same_weights(plain, frozen)
    assert not frozen.get_weights()["0/moving_mean"].any()
    assert not any("moving" in name for name in ontrain.Trainer(model, trainable="all").trainable)


def test_a_run_resumes_with_the_same_bits(tmp_path):
    def fitted(*epochs, **options):
        for count in epochs:
            trainer = ontrain.Trainer(everything(), batch_size=8, seed=5 * (count == epochs[0]))
            trainer.fit(PICTURES, Y, epochs=count, verbose=False, mixup=0.4, **options)
        return bits(trainer)

    assert fitted(3) == fitted(1, 3, checkpoint=tmp_path / "run", resume=True)


def test_a_refused_step_leaves_the_statistics():
    trainer = trained(everything())
    before = bits(trainer)
    with pytest.raises(ontrain.Error):
        trainer.train_step(PICTURES * np.float32(5e37), Y)
    assert bits(trainer) == before


def test_c_takes_the_same_steps_and_leaves_the_export_to_python(tmp_path):
    options = "--reinitialize --seed 3 --batch-norm 4 --dropout 0.3 --batch-size 8"
    c, python = (
        CTrainer(compile_into(tmp_path, convolutional(), options)),
        trained(everything(), 0, seed=3, batch_size=8, optimizer="adam"),
    )
    for _ in range(3):
        assert c.train_step(PICTURES, np.int32(Y)) == np.float32(python.train_step(PICTURES, Y))
    with pytest.raises(Refused):
        c.export()
    (tmp_path / "state").write_bytes(c.state())
    (other := ontrain.Trainer(everything())).load_checkpoint(tmp_path / "state")
    assert bits(other) == bits(python)


def masks(rate, seed=0, step=0):
    """What dropout makes of ones, read from the gradient that passes back through it: [samples, cells]."""
    builder = ModelBuilder()
    y = builder.op("FULLY_CONNECTED", [builder.input((1, 6)), drawn(0, 4001, 6), drawn(1, 4001)], (1, 4001))
    model = ontrain.load(
        builder.build(builder.op("FULLY_CONNECTED", [y, np.ones((1, 4001), "f4"), drawn(2, 1)], (1, 1)))
    )
    trainer = ontrain.Trainer(model.with_dropout(rate), loss=lambda y, _: (0.0, np.ones_like(y)), seed=seed)
    trainer.step = step
    return trainer.gradients(np.eye(6), np.zeros(6))["0/kernel"].T


def test_dropout_drops_its_share_anew_for_each_sample_step_and_seed():
    drawn_masks = np.concatenate([masks(0.25), masks(0.25, seed=1), masks(0.25, step=1)])
    np.testing.assert_allclose(np.unique(drawn_masks), [0, 4 / 3], rtol=1e-6)
    assert np.mean(drawn_masks == 0) == pytest.approx(0.25, abs=0.006)
    assert np.abs(np.corrcoef(drawn_masks) - np.eye(18)).max() < 0.07
    np.testing.assert_array_equal(masks(0.25), drawn_masks[:6])


def test_kept_features_are_dropped_anew():
    trainers = [ontrain.Trainer(ontrain.load(mlp()).with_dropout(0.5), trainable=1, learning_rate=0.01) for _ in "ab"]
    for trainer, caches in zip(trainers, (True, False), strict=True):
        trainer.fit(X, Y, epochs=3, cache_frozen=caches, verbose=False)
    assert_same_weights(*trainers)


def test_fresh_weights_keep_the_signal_through_a_mobilenet():
    source = ontrain.load(models.mobilenet_v2(10), input_shapes=(64, 64, 3)).with_new_head(4)
    trainer = ontrain.Trainer(source.reinitialized())
    assert len(trainer.trainable) == 2 * len(source.layers)
    features = trainer.predict(drawn(0, 2, 64, 64, 3), outputs=source.layers[-2].name)
    assert 0.2 < np.std(features[0] - features[1]) < 5
    kernels = [ontrain.Trainer(ontrain.load(mlp()).reinitialized(seed)).get_weights()["0/kernel"] for seed in (0, 0, 1)]
    assert (kernels[0] == kernels[1]).all() and (kernels[0] != kernels[2]).all()


@pytest.mark.parametrize(
    "derive, message",
    [
        (lambda model: model.with_dropout(1), "rate"),
        (lambda model: model.with_batch_norm(group=1), "group"),
        (lambda model: model.with_batch_norm().with_batch_norm(), "already"),
        (lambda model: model.with_dropout().with_dropout(), "already"),
        (lambda model: ontrain.load(model, outputs="hidden").with_dropout(), "no head or dense layer"),
    ],
)
def test_refusals(derive, message):
    with pytest.raises(ontrain.OptionError, match=message):
        derive(ontrain.load(mlp()))
