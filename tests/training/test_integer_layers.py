"""The frozen layers of an 8-bit file run on its codes, for as long as their weights are the file's."""

import functools

import numpy as np
import pytest

import ontrain
from tests.support import litert, schemes

X = np.random.default_rng(0).uniform(-1, 1, (8, 32, 32, 3)).astype(np.float32)
Y = np.arange(8) % 5
RELU = {"fused_activation_function": "RELU"}


def backbone(net):
    x = net.layer("CONV_2D", net.input((1, 32, 32, 3)), (32, 3, 3, 3), "first", **RELU)
    x = net.layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, 32), "depthwise", stride_h=2, stride_w=2, **RELU)
    x = net.layer("CONV_2D", x, (80, 1, 1, 32), "pointwise")
    return net.layer("FULLY_CONNECTED", x, (40, 80), "dense", keep_num_dims=True)


def classifier(net):
    flat = net.op("RESHAPE", [backbone(net), [1, -1]], "flat", like="dense")
    return net.op("SOFTMAX", [net.layer("FULLY_CONNECTED", flat, (5, 16 * 16 * 40), "logits")], "probabilities")


@functools.cache
def file_of(describe=classifier, scheme="int8"):
    return schemes.build(describe, scheme, X)


def trainer_of(trainable=1, model=None, **options):
    return ontrain.Trainer(model or file_of(), trainable=trainable, batch_size=4, learning_rate=1e-4, **options)


def integer_layers(trainer):
    return [each.index for each in trainer.parts.engine.session.plan.graph.operators if "INTEGER" in each.kind]


@pytest.mark.parametrize("scheme", ["int8", "int8_per_tensor", "uint8"])
def test_the_results_are_the_runtimes_own_codes(scheme):
    data = file_of(backbone, scheme)
    step, theirs = ontrain.load(data).outputs[0].quantization.scale[0], litert.run(data, X)
    frozen, real = (trainer_of(each, data, loss="mse").predict(X) for each in ("none", "all"))
    assert np.mean(np.abs(frozen - theirs) < step / 100) > 0.97  # a tie that falls the other way spreads
    assert np.mean(np.abs(real - theirs) < step / 100) < 0.1


def test_only_layers_before_any_that_trains_run_on_codes():
    assert integer_layers(trainer_of(1)) == [0, 1, 2, 3]
    assert integer_layers(trainer_of(["2/bias"])) == [0, 1]
    assert integer_layers(trainer_of(["0/kernel"])) == []
    assert integer_layers(trainer_of(model=schemes.build(schemes.classifier, "int8"))) == []
    assert integer_layers(trainer_of(model=file_of(scheme="int16"))) == []


def test_the_plan_does_not_change_the_results():
    first = trainer_of(threads=1).predict(X)
    for options in ({"parallel": "operators"}, {"parallel": "samples"}, {"planner": "bump"}):
        np.testing.assert_allclose(trainer_of(**options).predict(X), first, atol=1e-6)


def test_their_kernels_take_no_float32_copy_and_can_still_be_read():
    frozen, real = trainer_of(), trainer_of("all")
    assert "0/kernel" not in frozen.parts.engine.session.live_weights
    np.testing.assert_equal(frozen.get_weights(), real.get_weights())
    frozen.get_weights()["0/kernel"][...] = 0  # a copy


@pytest.mark.parametrize("name", ["0/kernel", "0/bias"])
def test_an_edited_frozen_weight_is_used_as_it_is_given(name):
    frozen, real = trainer_of(), trainer_of("all")
    frozen.train_step(X, Y)
    original, before, state = frozen.get_weights(), frozen.predict(X), frozen.get_optimizer_state()
    edited = original | {name: original[name] * 1.37}
    for trainer in (frozen, real):
        trainer.set_weights(edited)
    np.testing.assert_equal((frozen.get_weights(), frozen.get_optimizer_state(), frozen.step), (edited, state, 1))
    np.testing.assert_allclose(frozen.predict(X), real.predict(X), atol=1e-6)
    frozen.set_weights({name: original[name]})
    np.testing.assert_array_equal(frozen.predict(X), before)


def test_a_refused_edit_changes_nothing():
    trainer = trainer_of()
    with pytest.raises(ontrain.OptionError, match="shaped"):
        trainer.set_weights({"0/kernel": np.zeros((32, 3, 3, 3)), "0/bias": np.zeros(1)})
    assert integer_layers(trainer) == [0, 1, 2, 3]


def test_a_checkpoint_brings_its_frozen_weights(tmp_path):
    whole, head = trainer_of("all"), trainer_of()
    for name, trainer in (("whole", whole), ("head", head)):
        trainer.train_step(X, Y)
        trainer.save_checkpoint(tmp_path / name)
    loading = trainer_of()
    loading.load_checkpoint(tmp_path / "whole", weights_only=True)
    np.testing.assert_equal(loading.get_weights(), whole.get_weights())
    np.testing.assert_allclose(loading.predict(X), whole.predict(X), atol=1e-6)
    loading.load_checkpoint(tmp_path / "head")
    np.testing.assert_array_equal(loading.predict(X), head.predict(X))


def test_an_edit_during_fit_reaches_the_cached_features_and_keeps_the_epochs_figures():
    class Edit(ontrain.Callback):
        def on_train_batch_end(self, *_):
            if self.trainer.step == 3:
                self.trainer.set_weights({"2/kernel": self.trainer.get_weights()["2/kernel"] / 3})

    cached = trainer_of().fit(X, Y, epochs=3, shuffle=False, callbacks=[Edit()], verbose=False)
    by_hand, losses = trainer_of(), []
    for step in range(6):
        rows = slice(step % 2 * 4, step % 2 * 4 + 4)
        losses.append(by_hand.train_step(X[rows], Y[rows]))
        if step == 2:
            by_hand.set_weights({"2/kernel": by_hand.get_weights()["2/kernel"] / 3})
    np.testing.assert_allclose(cached["loss"], np.reshape(losses, (3, 2)).mean(1), rtol=1e-5)


def test_the_export_predicts_what_was_trained(tmp_path):
    trainer = trainer_of()
    trainer.fit(X, Y, epochs=5, verbose=False)
    trainer.export(tmp_path / "model.tflite")
    np.testing.assert_allclose(litert.run((tmp_path / "model.tflite").read_bytes(), X), trainer.predict(X), atol=0.03)
