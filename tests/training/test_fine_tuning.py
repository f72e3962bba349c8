"""The inputs that are kept for calibration, and the frozen front that runs once."""

import numpy as np
import pytest

import ontrain
from ontrain.graph import Port, Quantization
from ontrain.training.fit.checkpoints import file_format
from ontrain.training.reservoir import Reservoir
from tests.support import litert
from tests.support.coded import coded_dense, correlated, exported, trainer_of
from tests.support.training_models import Lazy, Noisy, blobs, int8_mlp, mlp, trainer_for

X, Y = blobs(120)


def test_export_measures_ranges_on_the_training_inputs(tmp_path):
    trainer, x = trainer_for(int8_mlp()), np.round(X * 16) / 16
    trainer.fit(x, Y, epochs=8, verbose=False)
    model = exported(trainer, tmp_path)
    assert model == exported(trainer, tmp_path, calibration=x)
    assert model != exported(trainer, tmp_path, calibration=x * 1.5)
    scores = litert.run(model, x)
    assert np.mean(scores.argmax(1) == Y) > 0.95
    assert np.abs(scores - trainer.predict(x)).max() < 0.06


def test_changed_weights_need_inputs_or_the_ranges_in_a_checkpoint(tmp_path):
    source, trainer = trainer_for(int8_mlp(), learning_rate=0.1), trainer_for(int8_mlp())
    assert exported(trainer, tmp_path) == int8_mlp()
    source.train_step(X, Y)
    source.save_checkpoint(tmp_path / "run")
    trainer.set_weights(source.get_weights())
    with pytest.raises(ontrain.DataError, match="calibration=x"):
        exported(trainer, tmp_path)
    trainer.load_checkpoint(tmp_path / "run", weights_only=True)
    assert np.abs(litert.run(exported(trainer, tmp_path), X) - source.predict(X)).max() < 0.08


def kept_of(count, batch_size, seed):
    reservoir = Reservoir([Port("x", (), "float32")])
    for start in range(0, count, batch_size):
        reservoir.offer([np.arange(start, min(start + batch_size, count))], seed)
    return reservoir.kept()[0]


def test_the_reservoir_is_even_seeded_and_bounded():
    kept = kept_of(20_000, 32, 0)
    assert len(set(kept)) == 512
    assert np.histogram(kept, 4, (0, 20_000))[0] == pytest.approx([128] * 4, abs=35)
    assert (kept == kept_of(20_000, 7, 0)).all()
    assert (kept != kept_of(20_000, 32, 1)).any()
    assert kept_of(5, 2, 0).tolist() == [0, 1, 2, 3, 4]
    photos = Reservoir([Port("x", (224, 224, 3), "uint8", Quantization(np.ones(1), np.zeros(1)))])
    assert photos.kept(photos.capacity)[0].nbytes == pytest.approx(16 << 20, rel=0.01)


def head_run(x, trainer=None, **options):
    trainer = trainer or trainer_for(trainable=1)
    history = trainer.fit(x, Y, epochs=3, validation_split=0.2, verbose=False, **options)
    return np.concatenate([*history.values(), *(array.ravel() for array in trainer.get_weights().values())])


def reads(x):
    return sum(map(len, x.reads))


def test_a_frozen_front_sees_each_sample_once():
    cached, plain = Lazy(X), Lazy(X)
    np.testing.assert_allclose(head_run(cached), head_run(plain, cache_frozen=False), rtol=1e-5, atol=1e-6)
    assert (reads(cached), reads(plain)) == (120, 360)


def test_data_that_varies_is_not_cached():
    x = Noisy(X)
    head_run(x)
    assert len(x.seeds) == 3 * 12


def test_the_cache_keeps_to_the_memory_budget():
    options = {"model": mlp(hidden=64), "trainable": 1}
    planned = trainer_for(**options).memory_plan.total_bytes
    for room, expected in ((0, 360), (96 * 64 * 4, 96 + 3 * 24), (120 * 64 * 4, 120)):
        x, trainer = Lazy(X), trainer_for(**options, memory_budget=planned + room)
        head_run(x, trainer)
        assert reads(x) == expected


def test_setting_a_frozen_weight_during_fit_empties_the_cache():
    class Editing(ontrain.Callback):
        def on_train_batch_end(self, batch, logs):
            if self.trainer.step == 15:
                self.trainer.set_weights({"0/bias": np.ones(8)})

    cached, plain = (head_run(Lazy(X), callbacks=Editing(), cache_frozen=choice) for choice in (True, False))
    np.testing.assert_allclose(cached, plain, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_a_checkpoint_holds_no_sample(count, tmp_path):
    trainer, x = trainer_of(coded_dense(float_input=True)), np.round(correlated(count) * 127) / np.float32(127)
    trainer.fit(x, np.ones((count, 4)), verbose=False)
    trainer.save_checkpoint(tmp_path / "run")
    kept = {name: each for name, each in file_format.read(tmp_path / "run")[1].items() if "calibration" in name}
    assert sum(each.size for each in kept.values()) == (6 if count == 40 else 0)
    assert not any(np.isin(each, x[x != 0]).any() for each in kept.values())
    again = trainer_of(coded_dense(float_input=True))
    again.load_checkpoint(tmp_path / "run")
    again.set_weights({"1/bias": np.ones(4)})
    with pytest.raises(ontrain.DataError, match="calibration=x"):
        exported(again, tmp_path)


def test_the_samples_of_a_format_1_checkpoint_serve_and_are_not_passed_on(tmp_path):
    source, trainer = trainer_for(int8_mlp(), learning_rate=0.1), trainer_for(int8_mlp())
    source.train_step(X, Y)
    source.save_checkpoint(tmp_path / "run")
    (header, arrays), codes = file_format.read(tmp_path / "run"), np.int8(np.rint(X * 16))
    header["calibration"] = {"seen": 120, "wanted": 120, "chance": 1}
    arrays = {name: array for name, array in arrays.items() if not name.startswith("calibration/")}
    file_format.write(tmp_path / "old", header, {**arrays, "calibration/0": codes})
    trainer.load_checkpoint(tmp_path / "old", weights_only=True)
    assert exported(trainer, tmp_path) == exported(source, tmp_path)
    trainer.save_checkpoint(tmp_path / "run")
    assert codes[:4].tobytes() not in (tmp_path / "run").read_bytes()


def test_another_fit_on_the_same_lazy_data_does_not_read_it_all_again(tmp_path):
    trainer, same, other = trainer_for(int8_mlp()), Lazy(X), Lazy(X[::-1])
    for x in (Lazy(X), same, other):
        trainer.fit(x, Y, verbose=False)
    assert reads(same) < 130 < 240 <= reads(other)
