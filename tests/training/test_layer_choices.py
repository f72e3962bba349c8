"""A rate for each layer, and changing what trains on a live trainer."""

import numpy as np
import pytest

import ontrain
from tests.support import schemes
from tests.support.training_models import bits, blobs, drawn, mlp, trainer_for

X, Y = blobs(40)


@pytest.mark.parametrize("threads", [1, 2])
def test_each_weight_moves_by_its_share_of_the_rate(threads):
    shares = {"0/kernel": 0.25, "0/bias": 0.0, "1/kernel": 1.0, "1/bias": 0.5}
    rates = {"0/*": 0.25, "0/bias": 0, "scores/offsets": 0.5}
    optimizer = ontrain.AdamW(0.01, 0.2)
    trainer = ontrain.Trainer(mlp(hidden=13001), optimizer=optimizer, layer_rates=rates, threads=threads)
    weights = trainer.get_weights()
    gradients = [{name: drawn(n, *each.shape) for name, each in weights.items()} for n in range(3)]
    for each in gradients:
        trainer.apply_gradients(each)
    for name, share in shares.items():
        weight, m, v, rate = np.float64(weights[name]), 0, 0, 0.01 * share
        for step, each in enumerate(gradients, 1):
            m, v = 0.9 * m + 0.1 * np.float64(each[name]), 0.999 * v + 0.001 * np.float64(each[name]) ** 2
            weight = weight * (1 - rate * 0.2) - rate * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step) * m / (v**0.5 + 1e-7)
        np.testing.assert_allclose(trainer.get_weights()[name], weight, rtol=0, atol=1e-6)


@pytest.mark.parametrize("rates", [{"0/*": 2}, {"0/*": -1}, {"7/*": 0.5}, [0.5], {0: 0.5}])
def test_bad_layer_rates(rates):
    with pytest.raises(ontrain.OptionError, match="layer_rates"):
        trainer_for(layer_rates=rates)


def test_a_resumed_run_needs_its_layer_rates(tmp_path):
    trainer_for(layer_rates={"0/*": 0.1}).fit(X, Y, checkpoint=tmp_path / "run")
    with pytest.raises(ontrain.Error, match="layer_rates"):
        trainer_for().fit(X, Y, epochs=2, checkpoint=tmp_path / "run", resume=True)


@pytest.mark.parametrize(("before", "after"), [(1, "layers"), ("layers", 1), ("layers", "none")])
@pytest.mark.parametrize("scheme", ["float32", "int8"])
def test_assigning_trainable_is_a_new_trainer_with_the_same_weights(before, after, scheme, tmp_path):
    model, x, y = schemes.build(schemes.classifier, scheme), schemes.images(), np.arange(32) % 10
    live, fresh, loaded = (trainer_for(model, trainable=each) for each in (before, after, after))
    live.fit(x, y, epochs=2)
    fresh.set_weights(live.get_weights())
    live.trainable = after
    assert (live.trainable, bits(live)) == (fresh.trainable, bits(fresh))
    for trainer in (live, fresh) if fresh.trainable else ():
        trainer.fit(x, y, epochs=2, shuffle=False)
    assert bits(live) == bits(fresh)
    live.save_checkpoint(tmp_path / "saved")
    loaded.load_checkpoint(tmp_path / "saved")
    assert bits(loaded) == bits(live)


def test_a_trainable_that_is_refused_or_the_same_changes_nothing():
    class Meddling(ontrain.Callback):
        def on_epoch_end(self, epoch, logs):
            self.trainer.trainable = 1

    trainer = trainer_for()
    with pytest.raises(ontrain.OptionError, match="during fit"):
        trainer.fit(X, Y, callbacks=[Meddling()])
    before = bits(trainer)
    with pytest.raises(ontrain.OptionError, match="matches nothing"):
        trainer.trainable = ["nothing"]
    trainer.trainable = "layers"
    assert bits(trainer) == before
