"""The loop: order, splits, weights, streams and warnings."""

import itertools
import threading
import warnings

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support.training_models import CENTRES, Lazy, Noisy, StopAt, bits, blobs, mlp, trainer_for

X, Y = blobs()
BATCHES = [(X[start : start + 8], Y[start : start + 8]) for start in range(0, 50, 8)]
QUIET = {"verbose": False}


def test_it_learns():
    history = trainer_for().fit(*blobs(300), epochs=5, validation_data=blobs(90, seed=1), **QUIET)
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history.epochs == len(history["loss"]) == 5
    assert history["val_accuracy"][-1] > 0.95
    assert history["loss"][-1] < history["loss"][0] / 4


def test_an_epoch_is_its_steps_with_the_short_batch_weighted_by_its_size():
    fitted, stepped = trainer_for(), trainer_for()
    history = fitted.fit(X, Y, shuffle=False, **QUIET)
    total = sum(stepped.train_step(x, y) * len(x) for x, y in BATCHES)
    assert bits(fitted) == bits(stepped)
    assert history["loss"] == [pytest.approx(total / 50)]


def orders(seed, *epochs):
    x, trainer = Lazy(X), trainer_for(seed=seed)
    for count in epochs:
        trainer.fit(x, Y, epochs=count, **QUIET)
    return np.reshape(np.concatenate(x.reads), (-1, 50)).tolist()


def test_shuffling_is_seeded_and_never_repeats():
    first, second = orders(0, 2)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert orders(0, 1, 1) == [first, second]
    assert orders(1, 1) != [first]


def held_out(y, share, model=None):
    x = Noisy(np.zeros((len(y), 4), np.float32))  # so that only validation reads it plainly
    trainer_for(model).fit(x, y, epochs=2, validation_split=share, **QUIET)
    rows = np.concatenate(x.reads).reshape(2, -1)
    assert (rows[0] == rows[1]).all()
    return rows[0]


@pytest.mark.parametrize("form", [lambda y: y, lambda y: np.eye(3)[y], Lazy], ids=["numbers", "one-hot", "lazy"])
def test_a_split_of_sorted_data_holds_out_every_class(form):
    y = np.repeat([0, 1, 2], [70, 28, 2])
    assert np.bincount(y[held_out(form(y), 0.1)]).tolist() == [6, 3, 1]
    assert np.bincount(y[held_out(form(y), 0.001)]).tolist() == [1, 1, 1]
    assert np.bincount(y[held_out(form(y), 0.999)]).tolist() == [69, 27, 1]


def test_splits_of_binary_and_real_targets():
    y = np.repeat([0, 1], [98, 2])
    assert np.bincount(y[held_out(y, 0.05, mlp(1, "LOGISTIC"))]).tolist() == [4, 1]
    assert len(held_out(np.linspace(0, 1, 100), 0.25, mlp(1, None))) == 25


def test_validation_figures_are_those_of_evaluate_and_leave_training_alone():
    trainer, plain, validation = trainer_for(), trainer_for(), blobs(20, seed=1)

    class Evaluating(ontrain.Callback):
        def on_train_batch_end(self, batch, logs):
            self.trainer.evaluate(*validation)
            self.trainer.gradients(*validation)

    history = trainer.fit(X, Y, validation_data=validation, callbacks=[Evaluating()], **QUIET)
    assert history["val_loss"] == [trainer.evaluate(*validation)["loss"]]
    assert history["loss"] == plain.fit(X, Y, **QUIET)["loss"]
    assert bits(trainer) == bits(plain)


def fitted(x=X, y=Y, model=None, **options):
    trainer = trainer_for(model)
    history = trainer.fit(x, y, **QUIET, **options)
    return bits(trainer), history.history


def test_class_weights_are_sample_weights_by_class():
    table, extra = np.float32([0.5, 1, 4]), np.float32(np.arange(50) % 5)
    expected = fitted(sample_weight=table[Y])
    assert expected != fitted()
    assert fitted(class_weight={0: 0.5, 2: 4}) == fitted(class_weight=[0.5, 1, 4]) == expected
    assert fitted(class_weight=table, sample_weight=extra) == fitted(sample_weight=table[Y] * extra)
    assert fitted(X, np.eye(3)[Y], class_weight=table) == fitted(X, np.eye(3)[Y], sample_weight=table[Y])
    assert fitted(class_weight="balanced") == fitted(class_weight=50 / 3 / np.bincount(Y))
    binary = X, Y == 2, mlp(1, "LOGISTIC")
    assert fitted(*binary, class_weight={1: 3}) == fitted(*binary, sample_weight=1 + 2 * (Y == 2))


def refilled():
    x, y = np.empty((10, 4), np.float32), np.empty(10, int)
    for start in range(0, 50, 10):
        x[:], y[:] = X[start : start + 10], Y[start : start + 10]
        yield x, y


@pytest.mark.parametrize("prefetch", [True, False])
def test_streams_train_as_arrays_do(prefetch):
    expected = fitted(epochs=2, shuffle=False, validation_data=(X, Y))
    options = {"epochs": 2, "validation_data": BATCHES, "prefetch": prefetch}
    assert fitted(BATCHES, None, **options) == expected
    assert fitted(lambda: map(list, BATCHES), None, **options) == expected
    assert fitted(itertools.cycle(BATCHES), None, steps_per_epoch=7, **options) == expected
    assert fitted(refilled, None, prefetch=prefetch) == fitted(shuffle=False, batch_size=10)
    assert trainer_for().evaluate(iter(BATCHES)) == trainer_for().evaluate(X, Y)


def test_steps_per_epoch_carries_on_where_the_last_epoch_ended():
    assert fitted(epochs=7, steps_per_epoch=2)[0] == fitted(epochs=2)[0]
    assert fitted(BATCHES, None, epochs=7, steps_per_epoch=2)[0] == fitted(epochs=2, shuffle=False)[0]
    counter = itertools.count()
    fitted((BATCHES[0] for _ in counter), None, epochs=2, steps_per_epoch=3)
    assert next(counter) == 6


@pytest.mark.parametrize("steps", [5, 7])
def test_a_stream_that_runs_out_ends_the_run(steps):
    trainer = trainer_for()
    with pytest.warns(ontrain.TrainingWarning, match="ran out in epoch 2, after 7 batches"):
        history = trainer.fit(iter(BATCHES), epochs=4, steps_per_epoch=steps, **QUIET)
    assert (trainer.step, history.stopped_early, history.epochs) == (7, True, 2 if steps == 5 else 1)


def test_the_next_batch_is_made_while_this_one_trains():
    made = [threading.Event() for _ in BATCHES]

    def stream():
        for event, batch in zip(made, BATCHES, strict=True):
            event.set()
            yield batch

    class Waiting(ontrain.Callback):
        def on_train_batch_end(self, batch, logs):
            assert all(event.wait(20) for event in made[: batch + 2])
            assert not any(event.is_set() for event in made[batch + 2 :])

    fitted(stream(), None, callbacks=Waiting())
    assert not [thread for thread in threading.enumerate() if thread.name == "ontrain-prefetch"]


def test_a_stop_does_not_wait_for_a_blocked_stream():
    trainer, released = trainer_for(), threading.Event()

    def stream():
        yield BATCHES[0]
        released.wait(60)

    try:
        assert trainer.fit(stream(), callbacks=StopAt(1), **QUIET).interrupted
    finally:
        released.set()


def test_a_streams_own_errors_reach_the_caller():
    with pytest.raises(ZeroDivisionError):
        fitted((BATCHES[1 // n] for n in (1, 0)), None)


def test_augmentation_is_seeded_anew_for_each_batch():
    first, second = Noisy(X), Noisy(X)
    assert fitted(first, epochs=2) == fitted(second, epochs=2) != fitted(epochs=2)
    assert len(set(first.seeds)) == 14


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ((X, Y), {"epochs": -1}, ontrain.OptionError, "epochs"),
        ((X, Y), {"validation_split": 1}, ontrain.OptionError, "validation_split"),
        ((X, Y), {"validation_split": 0.1, "validation_data": (X, Y)}, ontrain.OptionError, "not both"),
        ((X, Y), {"validation_data": X}, ontrain.OptionError, r"is \(x, y\)"),
        ((X, Y), {"validation_data": (X, Y + 1)}, ontrain.DataError, "validation_data: sample 2"),
        ((X[:1], Y[:1]), {"validation_split": 0.5}, ontrain.DataError, "at least 2 samples"),
        ((X, Y), {"class_weight": {3: 1}}, ontrain.OptionError, "classes are 0 to 2"),
        ((X, Y), {"class_weight": {0: -1}}, ontrain.OptionError, "not negative"),
        ((X, Y), {"sample_weight": 1 - Y}, ontrain.DataError, "sample 2 of the sample weights"),
        ((X, Y), {"sample_weight": np.ones((50, 3))}, ontrain.DataError, r"shaped \(N,\)"),
        ((X, Y), {"callbacks": [ontrain.KeepBest]}, ontrain.OptionError, "a callback is"),
        ((X, Y), {"callbacks": [ontrain.KeepBest("val_loss")]}, ontrain.OptionError, "give validation_split"),
        ((X, Y), {"checkpoint": "no/such/folder/run"}, ontrain.OptionError, "cannot write"),
        ((X, Y), {"callbacks": [ontrain.HistoryLogger("no/such/folder.csv")]}, ontrain.OptionError, "cannot write"),
        ((X, Y), {"checkpoint_every": 5}, ontrain.OptionError, "needs checkpoint"),
        (((X, Y),), {}, ontrain.DataError, "two arguments"),
        (("photos/",), {}, ontrain.DataError, "not str"),
        ((iter(BATCHES),), {"epochs": 2}, ontrain.OptionError, "read only once"),
        ((BATCHES,), {"validation_split": 0.1}, ontrain.OptionError, "needs arrays"),
        ((iter([]),), {}, ontrain.DataError, "no batches"),
        ((iter([X]),), {}, ontrain.DataError, r"batch 0 of the stream: expected \(x, y\)"),
        (([(X, Y + 1)],), {}, ontrain.DataError, "batch 0 of the stream: sample 2"),
    ],
)
def test_mistakes_show_before_any_step(data, options, error, message):
    trainer = trainer_for()
    with pytest.raises(error, match=message):
        trainer.fit(*data, **options, **QUIET)
    assert trainer.step == 0
    assert trainer.fit(X, Y, **QUIET).epochs == 1


def test_a_fixed_batch_that_mixes_samples_refuses_a_remainder_before_any_step():
    builder = ModelBuilder()
    x = builder.input((3, 4))
    centred = builder.op("SUB", [x, builder.op("MEAN", [x, np.int32([0])], (1, 4), keep_dims=True)], (3, 4))
    trainer = ontrain.Trainer(builder.build(builder.op("FULLY_CONNECTED", [centred, CENTRES, None], (3, 3))))
    with pytest.raises(ontrain.DataError, match="multiples of 3"):
        trainer.fit(X, Y, **QUIET)
    assert trainer.step == 0
    assert trainer.fit(X[:48], Y[:48], validation_split=0.1, **QUIET).epochs == 1


def test_divergence_leaves_the_last_finite_weights():
    trainer, seen = trainer_for(mlp(last=None), optimizer="sgd", learning_rate=1000), []

    class Recording(ontrain.Callback):
        def on_train_batch_end(self, batch, logs):
            seen.append(bits(self.trainer))

    with pytest.raises(ontrain.DivergenceError, match="learning rate") as caught:
        trainer.fit(X, Y, epochs=50, callbacks=Recording(), **QUIET)
    assert caught.value.step == trainer.step == len(seen)
    assert bits(trainer) == seen[-1]
    assert all(np.isfinite(array).all() for array in trainer.get_weights().values())


def pretrained(rate):
    first, second = trainer_for(), trainer_for(learning_rate=rate)
    first.fit(*blobs(300), epochs=5, **QUIET)
    second.set_weights(first.get_weights())
    return second


@pytest.mark.parametrize("steps", [2, 20])
def test_wrecking_a_good_model_warns_once_and_names_a_lower_rate(steps):
    trainer = pretrained(5)
    with pytest.warns(ontrain.TrainingWarning, match=r"worse.* learning rate of 0\.05,") as caught:
        trainer.fit(X, Y, steps_per_epoch=steps, **QUIET)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_gentle_rate_and_an_untrained_model_do_not_warn():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ontrain.TrainingWarning)
        pretrained(0.01).fit(*blobs(200, seed=3), epochs=5, **QUIET)
        trainer_for(learning_rate=5).fit(X, (Y + 1) % 3, epochs=2, **QUIET)
    assert not [warning for warning in caught if warning.category is ontrain.TrainingWarning]
