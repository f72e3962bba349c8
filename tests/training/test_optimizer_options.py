"""amsgrad, clipvalue and the moving average, against plain float64 arithmetic and through fit."""

import numpy as np
import pytest

import ontrain
from tests.support.training_models import StopAt, bits, blobs, drawn, mlp, trainer_for

X, Y = blobs(40)
EVERYTHING = {"beta_2": 0.6, "amsgrad": True, "clipvalue": 0.3, "use_ema": True, "ema_momentum": 0.7}


def trainer_with(**options):
    return trainer_for(optimizer=ontrain.Adam(**EVERYTHING | options))


def test_updates_of_a_large_layer_on_two_threads():
    optimizer = ontrain.AdamW(0.01, 0.2, **EVERYTHING, ema_overwrite_frequency=4)
    trainer = ontrain.Trainer(mlp(hidden=13001), optimizer=optimizer, trainable=["*/kernel"], threads=2)
    weights = {name: np.float64(trainer.get_weights()[name]) for name in trainer.trainable}
    gradients = [{name: drawn(n, *each.shape) / (n + 1) for name, each in weights.items()} for n in range(6)]
    for each in gradients:
        trainer.apply_gradients(each)
    for name, weight in weights.items():
        m = v = largest = average = 0
        for step, each in enumerate(gradients, 1):
            g = np.float64(each[name]).clip(-0.3, 0.3)
            m, v = 0.9 * m + 0.1 * g, 0.6 * v + 0.4 * g * g
            largest = np.maximum(largest, v)
            rate = 0.01 * (1 - 0.6**step) ** 0.5 / (1 - 0.9**step)
            weight = weight * (1 - 0.01 * 0.2) - rate * m / (largest**0.5 + 1e-7)
            average = weight if step == 1 else 0.7 * average + 0.3 * weight
            weight = average if step == 4 else weight
        state = trainer.get_optimizer_state()
        np.testing.assert_allclose(trainer.get_weights()[name], weight, rtol=0, atol=1e-6)
        np.testing.assert_allclose(state["average"][name], average, rtol=0, atol=1e-6)
        np.testing.assert_allclose(state["v_hat"][name], largest, rtol=1e-5)


def test_fit_ends_with_the_average_and_train_step_does_not():
    fitted, stepped = trainer_with(), trainer_with()
    fitted.fit(X, Y, shuffle=False, verbose=False)
    for start in range(0, len(X), 8):
        stepped.train_step(X[start : start + 8], Y[start : start + 8])
    np.testing.assert_equal(fitted.get_weights(), stepped.get_optimizer_state()["average"])
    assert not np.allclose(fitted.get_weights()["0/kernel"], stepped.get_weights()["0/kernel"])


@pytest.mark.parametrize("first", [{"epochs": 3, "callbacks": StopAt(7)}, {"epochs": 2}], ids=["stopped", "ended"])
def test_a_run_resumes_to_the_same_bits(tmp_path, first):
    whole, resumed = (trainer_with(ema_overwrite_frequency=4) for _ in range(2))
    whole.fit(X, Y, epochs=3, verbose=False)
    trainer_with(ema_overwrite_frequency=4).fit(X, Y, checkpoint=tmp_path / "run", verbose=False, **first)
    resumed.fit(X, Y, epochs=3, checkpoint=tmp_path / "run", resume=True, verbose=False)
    assert bits(resumed) == bits(whole)


def test_the_plan_counts_their_state():
    sizes = trainer_with().memory_plan.bytes_by_kind
    assert sizes["optimizer state"] == 4 * sizes["trainable"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"clipvalue": 1, "clipnorm": 1}, "clipnorm or clipvalue, not both"),
        ({"clipvalue": 0}, "clipvalue must be"),
        ({"amsgrad": "yes"}, "amsgrad must be"),
        ({"use_ema": True, "ema_momentum": 1.5}, "ema_momentum must be"),
        ({"use_ema": True, "ema_overwrite_frequency": 0}, "ema_overwrite_frequency must be"),
        ({"ema_momentum": 0.5}, "no effect without use_ema"),
        ({"ema_overwrite_frequency": 5}, "no effect without use_ema"),
    ],
)
def test_what_makes_no_sense_is_refused(options, words):
    with pytest.raises(ontrain.OptionError, match=words):
        ontrain.Adam(**options)
