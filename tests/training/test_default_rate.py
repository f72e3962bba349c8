"""With no rate given, fit finds one that keeps a good model good, and leaves new weights the usual one."""

import itertools
import math

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.training.fit.rate.search import harmless_rate, quickest_rate
from ontrain.training.fit.rate.untrained_weights import look_untrained
from tests.support.disks import files_limited_to
from tests.support.training_models import StopAt, bits, blobs, drawn, mlp

PROTOTYPES = 2 * np.random.default_rng(1).standard_normal((3, 300))


def readings(count, seed=0):
    """Large raw values, on which a step of the usual size is a great one."""
    y = np.arange(count) % 3
    return np.float32(200 + PROTOTYPES[y] + 12 * np.random.default_rng(seed).standard_normal((count, 300))), y


def trained_classifier():
    kernel = (PROTOTYPES - PROTOTYPES.mean(0)) / 144
    bias = -200 * kernel.sum(1) - (PROTOTYPES**2).sum(1) / 288
    builder = ModelBuilder()
    scores = builder.op("FULLY_CONNECTED", [builder.input((1, 300)), kernel, bias], (1, 3))
    return builder.build(builder.op("SOFTMAX", [scores], (1, 3)))


def trainer_of(model=None, **options):
    return ontrain.Trainer(model or trained_classifier(), threads=1, **options)


def accuracy(trainer):
    return trainer.evaluate(*readings(900, seed=5))["accuracy"]


def batches_of(x, y):
    return [(x[start : start + 32], y[start : start + 32]) for start in range(0, len(x), 32)]


def test_the_usual_rate_would_wreck_it():
    trainer = trainer_of(learning_rate=0.001)
    with pytest.warns(ontrain.TrainingWarning, match="worse"):
        trainer.fit(*readings(160), verbose=False)
    assert accuracy(trainer_of()) > 0.95 and accuracy(trainer) < 0.75


@pytest.mark.parametrize("optimizer", [None, "sgd", "rmsprop", ontrain.AdamW(), ontrain.SGD(momentum=0.9)], ids=str)
@pytest.mark.parametrize("epochs", [1, 8])
def test_a_trained_model_stays_good(optimizer, epochs, capsys):
    trainer = trainer_of(optimizer=optimizer)
    trainer.fit(*readings(160), epochs=epochs)
    assert trainer.step == 5 * epochs
    assert accuracy(trainer) > accuracy(trainer_of()) - 0.02
    assert f"Learning rate {trainer.learning_rate:g}" in capsys.readouterr().out


@pytest.mark.parametrize("kind", [list, iter])
def test_a_stream_loses_no_batch_to_the_probe(kind):
    batches = batches_of(*readings(640))
    trainer = trainer_of()
    trainer.fit(kind(batches), verbose=False)
    assert trainer.learning_rate < 2e-4
    given = trainer_of(learning_rate=trainer.learning_rate)
    given.fit(batches, verbose=False)
    assert bits(trainer) == bits(given)


def test_the_probe_leaves_no_trace():
    trainer = trainer_of()
    history = trainer.fit(*readings(160), epochs=2, validation_split=0.2, verbose=False)
    given = trainer_of(learning_rate=trainer.learning_rate)
    assert given.fit(*readings(160), epochs=2, validation_split=0.2, verbose=False) == history
    assert bits(trainer) == bits(given)


@pytest.mark.parametrize(("count", "wrong", "is_sorted"), [(18, 0, False), (180, 0.2, False), (1500, 0, True)])
@pytest.mark.parametrize("seed", range(3))
def test_few_mislabelled_or_sorted_samples_do_no_harm(count, wrong, is_sorted, seed):
    x, y = readings(count, seed)
    y = np.where(np.random.default_rng(seed).random(count) < wrong, (y + 1) % 3, y)
    rows = np.argsort(y) if is_sorted else np.arange(count)
    trainer = trainer_of()
    trainer.fit(x[rows], y[rows], epochs=3, shuffle=not is_sorted, verbose=False)
    assert accuracy(trainer) > accuracy(trainer_of()) - 0.03


def test_a_stop_saves_no_harm_and_the_resumed_run_is_held_to_the_same_start(tmp_path):
    whole, first, resumed = (trainer_of() for _ in range(3))
    for trainer in (whole, first):
        trainer.parts.rate.use_found(0.001)
    whole.fit(*readings(160), epochs=2, verbose=False)
    options = {"epochs": 2, "verbose": False, "checkpoint": tmp_path / "run", "checkpoint_every": 1, "resume": True}
    assert first.fit(*readings(160), callbacks=[StopAt(1)], **options).interrupted
    assert bits(first) == bits(trainer_of())
    resumed.fit(*readings(160), **options)
    assert bits(resumed) == bits(whole)


def test_a_new_head_keeps_the_usual_rate_under_a_loss_in_python():
    trainer = trainer_of(ontrain.load(mlp()).with_new_head(3), loss=lambda y, t: (np.sum(y * t), t))
    trainer.fit(blobs()[0], drawn(0, 50, 3), verbose=False)
    assert trainer.learning_rate == 0.001


def test_a_full_disk_does_not_stop_the_probe(monkeypatch):
    roomy, cramped = trainer_of(), trainer_of()
    roomy.fit(*readings(160), verbose=False)
    monkeypatch.setattr("ontrain.training.fit.rate.snapshot._MOST_IN_MEMORY", 1)
    with files_limited_to(100):
        cramped.fit(*readings(160), verbose=False)
    assert bits(cramped) == bits(roomy)


def test_a_trained_model_still_learns_what_is_new():
    x, y = readings(600)
    shifted = np.float32(x + 0.6 * PROTOTYPES[0])
    trainer = trainer_of()
    before = trainer.evaluate(shifted, y)["loss"]
    trainer.fit(shifted, y, epochs=10, verbose=False)
    assert trainer.evaluate(shifted, y)["loss"] < 0.5 * before


@pytest.mark.parametrize("model", [mlp(hidden=32), ontrain.load(mlp()).with_new_head(3)], ids=["fresh", "new head"])
def test_new_weights_train_as_at_the_usual_rate(model):
    x, y = blobs(90)
    y = np.random.default_rng(0).permutation(y)
    found, given = trainer_of(model), trainer_of(model, learning_rate=0.001)
    for trainer in (found, given):
        trainer.fit(x, y, epochs=3, verbose=False)
    assert bits(found) == bits(given)


def test_an_epoch_that_diverges_is_taken_again_at_a_lower_rate(capsys):
    x = 30 * drawn(3, 200, 4)
    y = x @ np.float32([[1], [-2], [3], [0.5]])
    with pytest.raises(ontrain.DivergenceError):
        trainer_of(mlp(1, None), optimizer=ontrain.SGD(0.01)).fit(x, y, epochs=5, verbose=False)
    trainer = trainer_of(mlp(1, None), optimizer="sgd")
    trainer.set_weights({"0/bias": np.zeros(8), "1/bias": np.zeros(1)})  # new weights, which get no trial
    history = trainer.fit(x, y, epochs=20)
    assert (history.epochs, trainer.step) == (20, 140)
    assert history["loss"][-1] < 0.05 * y.var()
    assert "epoch 1 again" in capsys.readouterr().out


def test_harm_in_a_later_fit_is_undone():
    x, y = readings(160)
    trainer = trainer_of()
    trainer.parts.rate.use_found(0.001)  # as if found on gentler data
    trainer.fit(x, y, epochs=2, verbose=False)
    assert (trainer.step, trainer.learning_rate < 0.001) == (10, True)
    assert accuracy(trainer) > 0.9
    trainer.parts.rate.use_found(0.01)
    before = bits(trainer)
    with pytest.raises(ontrain.DivergenceError, match=r"loss rose.*iterator"):
        trainer.fit(iter(batches_of(x, y)), verbose=False)
    assert bits(trainer) == before


@pytest.mark.parametrize("stop", [None, 2, 5])
def test_a_resumed_run_keeps_the_rate_that_was_found(stop, tmp_path):
    whole, first, resumed = (trainer_of() for _ in range(3))
    whole.fit(*readings(160), epochs=3, verbose=False)
    options = {"epochs": 3, "verbose": False, "checkpoint": tmp_path / "run", "resume": True}
    if stop is None:
        first.stop()  # before any rate is found
    assert first.fit(*readings(160), callbacks=[StopAt(stop)], **options).interrupted
    resumed.fit(*readings(160), **options)
    assert bits(resumed) == bits(whole)


def test_an_endless_stream_gives_no_more_than_the_run_uses():
    taken = itertools.count()
    stream = (batch for batch, _ in zip(itertools.cycle(batches_of(*readings(160))), taken))
    trainer_of().fit(stream, steps_per_epoch=3, verbose=False)
    assert next(taken) == 3


@pytest.mark.parametrize(
    ("start", "losses", "expected"),
    [
        (0.5, {1e-3: 0.3, 1e-4: 0.45}, 1e-3),
        (0.5, {1e-3: 0.34, 1e-4: 0.3, 1e-5: 0.47}, 1e-3),  # nearly as good, and quicker in the long run
        (0.5, {1e-3: math.inf, 3e-4: 2, 1e-4: 0.9, 3e-5: 0.51, 1e-5: 0.49}, 3e-5),
        (2.3, {1e-3: 1.4, 3e-4: 2.1}, 1e-3),
        (2.3, {1e-3: 2.31, 3e-4: 2.02, 1e-4: 2.16}, 3e-4),
        (2.3, {1e-3: 2.3, 3e-4: 2.36, 1e-4: 2.3, 3e-5: 2.2, 1e-5: 1.5, 3e-6: 2.1}, 1e-5),  # collapsed to guessing
        (9, {1e-3: 2.35, 3e-4: 2.25, 1e-4: 2.24, 3e-5: 4}, 3e-4),
        (2.3, dict.fromkeys((1e-3, 3e-4, 1e-4, 3e-5, 1e-5), 2.3), 1e-3),  # nothing to learn
    ],
)
def test_the_choice_among_trials(start, losses, expected):
    assert (harmless_rate if start < 1 else quickest_rate)(1e-3, start, math.log(10), losses.__getitem__) == expected


def test_drawn_weights_are_told_from_trained_ones():
    random = np.random.default_rng(0)
    shapes = [(32, 3, 3, 16), (1, 3, 3, 64), (10, 500), (10,)]
    for draw in (random.standard_normal, random.random, np.zeros):
        assert look_untrained(draw(shape) for shape in shapes)
    assert not look_untrained(random.standard_normal(shape) * random.uniform(0, 2, shape[-1]) for shape in shapes)
