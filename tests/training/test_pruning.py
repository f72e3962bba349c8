"""A pruned layer's zeros stay, and zeros that are there by chance train."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.training.step.pruning import pruned_weights
from tests.support.shared import model_files
from tests.support.training_models import StopAt, bits, drawn, trainer_for

X, Y = drawn(3, 24, 32), drawn(4, 24, 2)
DENSE = drawn(0, 16, 32)
RANKS = np.abs(DENSE).reshape(-1, 4).argsort().argsort().reshape(DENSE.shape)
PRUNED = {
    "smallest": DENSE * (np.abs(DENSE) > np.quantile(np.abs(DENSE), 0.6)),
    "at random": DENSE * (drawn(1, 16, 32) > 0),
    "2:4": DENSE * (RANKS >= 2),
    "outputs": DENSE * (np.arange(16) % 4 > 0)[:, None],
    "inputs": DENSE * (np.arange(32) % 4 > 0),
}


def rounded(kernel, highest, axis):
    scale = np.abs(kernel).max(axis, keepdims=True).clip(1e-6) / highest
    return np.rint(kernel / scale), scale


def model(kernel, bias=None, highest=None, axis=1):
    builder = ModelBuilder()
    x = builder.input((1, 32))
    if highest:
        codes, scale = rounded(kernel, highest, axis)
        kernel = builder.constant(np.int8(codes), quantization=(scale.ravel(), 0))
    y = builder.op("FULLY_CONNECTED", [x, kernel, np.zeros(16) if bias is None else bias], (1, 16))
    y = builder.op("FULLY_CONNECTED", [builder.op("TANH", [y], (1, 16)), drawn(2, 2, 16), drawn(5, 2)], (1, 2))
    return builder.build(y)


def found_in(source):
    loaded = ontrain.load(source)
    return pruned_weights(loaded, {weight.name for weight in loaded.network.weights})


@pytest.mark.parametrize("storage", [(None,), (127, 1), (127, None), (7, 1), (7, None)], ids=str)
def test_pruning_is_told_from_rounding(storage):
    for name, kernel in PRUNED.items():
        assert found_in(model(kernel, None, *storage)) == {"0/kernel"}, name
    for seed in range(20):
        for kernel in (drawn(seed, 16, 32), np.random.default_rng(seed).laplace(size=(16, 32))):
            assert not found_in(model(kernel, None, *storage))
            if storage[0]:
                assert not found_in(model(np.multiply(*rounded(kernel, *storage)))), "a float copy of it"


@pytest.mark.parametrize("kernel", [np.zeros((16, 32)), np.eye(16, 32)], ids=["zeros", "identity"])
def test_a_layer_that_was_set_by_hand_trains_whole(kernel):
    trainer = trainer_for(model(kernel))
    trainer.train_step(X, Y)
    assert trainer.get_weights()["0/kernel"].all()


def test_a_tables_empty_rows_are_for_words_to_come():
    builder = ModelBuilder()
    y = builder.op("GATHER", [PRUNED["outputs"], builder.input((1,), dtype="int32")], (1, 32))
    assert not found_in(builder.build(y))


# These two have layers that training left mostly zeros, which nothing tells from pruned ones.
@pytest.mark.parametrize(
    "path", [path for path in model_files() if not path.name.startswith(("yolov8", "ssd"))], ids=lambda path: path.name
)
def test_no_quantized_layer_of_a_real_model_counts_as_pruned(path):
    model, found = ontrain.load(path), found_in(path)
    assert not [
        each
        for each in model.network.weights
        if each.name in found and model.network.stored.tensors[each.tensor].quantization
    ]


@pytest.mark.parametrize(
    "optimizer",
    [
        ontrain.SGD(momentum=0.9, nesterov=True, weight_decay=0.1),
        ontrain.AdamW(amsgrad=True, use_ema=True, ema_overwrite_frequency=2),
        ontrain.RMSprop(clipvalue=0.1),
        ontrain.Adadelta(clipnorm=0.1),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_zeros_stay_and_the_rest_trains(optimizer, tmp_path):
    kernel = PRUNED["2:4"]
    trainer = trainer_for(model(kernel), optimizer=optimizer, learning_rate=0.1)
    ones = {name: np.ones_like(array) for name, array in trainer.get_weights().items()}
    trainer.set_optimizer_state({slot: ones for slot in trainer.get_optimizer_state() if slot != "average"})
    trainer.fit(X, Y, verbose=False)
    trainer.apply_gradients(ones)
    trainer.export(tmp_path / "trained.tflite")
    after = trainer_for(tmp_path / "trained.tflite").get_weights()
    np.testing.assert_equal(after["0/kernel"] == 0, kernel == 0)
    assert (after["0/kernel"] != kernel)[kernel != 0].all()
    assert after["0/bias"].all()


def test_clipping_heeds_only_what_trains():
    kernel = PRUNED["smallest"]
    trainer = trainer_for(model(kernel), optimizer=ontrain.SGD(global_clipnorm=0.1), trainable="0/kernel")
    gradient = np.float64(trainer.gradients(X, Y)["0/kernel"]) * (kernel != 0)
    trainer.train_step(X, Y)
    wanted = kernel - 0.01 * 0.1 * gradient / np.linalg.norm(gradient)
    np.testing.assert_allclose(trainer.get_weights()["0/kernel"], wanted, rtol=0, atol=1e-7)


def test_a_weight_that_would_land_on_zero_is_not_lost():
    kernel = PRUNED["smallest"]
    trainer = trainer_for(model(kernel), optimizer="sgd", learning_rate=1, trainable="0/kernel")
    for _ in range(2):
        trainer.apply_gradients({"0/kernel": kernel})
    np.testing.assert_equal(trainer.get_weights()["0/kernel"] == 0, kernel == 0)


def test_a_pruned_channels_bias_stays_zero_too():
    bias = drawn(6, 16) * PRUNED["outputs"].any(1)
    trainer = trainer_for(model(PRUNED["outputs"], bias))
    trainer.fit(X, Y, verbose=False)
    np.testing.assert_equal(trainer.get_weights()["0/bias"] != bias, bias != 0)


def test_it_costs_no_memory_and_can_be_turned_off():
    kept, filled = (trainer_for(model(PRUNED["2:4"]), keep_zeros=keep) for keep in (True, False))
    assert kept.memory_plan.total_bytes == filled.memory_plan.total_bytes
    filled.train_step(X, Y)
    assert filled.get_weights()["0/kernel"].all()


def test_a_run_resumes_to_the_same_bits(tmp_path):
    whole, stopped, resumed = (trainer_for(model(PRUNED["at random"])) for _ in range(3))
    whole.fit(X, Y, epochs=2, verbose=False)
    stopped.fit(X, Y, epochs=2, checkpoint=tmp_path / "run", callbacks=StopAt(4), verbose=False)
    resumed.fit(X, Y, epochs=2, checkpoint=tmp_path / "run", resume=True, verbose=False)
    assert bits(resumed) == bits(whole)
