"""A resumed run is the same run: what it leaves out is the run's or is asked for, and other data is refused."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.training.fit.checkpoints import file_format
from tests.support.training_models import Lazy, bits, blobs, dense, mlp, trainer_for

X, Y = blobs(200)


@pytest.fixture
def run(tmp_path):
    def run(trainer, x=X, y=Y, **options):
        trainer.fit(x, y, **{"checkpoint": tmp_path / "run", "resume": True, "verbose": False, **options})
        return trainer

    return run


def bare(model=None, **options):
    return ontrain.Trainer(model or mlp(), threads=1, **options)


@pytest.mark.parametrize(
    "rate", [2e-5, ontrain.CosineDecay(0.02, 60, 0.1, warmup_steps=3), ontrain.StepDecay(0.02, 30)], ids=str
)
def test_the_rate_and_the_batch_size_are_the_runs(rate, run):
    whole = run(trainer_for(learning_rate=rate), epochs=3, checkpoint=None)
    run(trainer_for(learning_rate=rate))
    resumed = run(bare(), epochs=3)
    assert (resumed.step, resumed.optimizer) == (75, whole.optimizer)
    for name, array in whole.get_weights().items():
        np.testing.assert_allclose(resumed.get_weights()[name], array, atol=1e-6)


def test_a_rate_in_the_file_is_kept_but_yields_to_the_runs(run, tmp_path):
    trainer_for(learning_rate=0.5).export(tmp_path / "plus.circle", training_metadata=True)
    assert run(bare(tmp_path / "plus.circle"), checkpoint=None).learning_rate == 0.5
    run(bare(tmp_path / "plus.circle", learning_rate=0.002))
    assert run(bare(tmp_path / "plus.circle"), epochs=2).learning_rate == 0.002


def test_a_new_run_does_not_inherit_a_spent_schedule(run, tmp_path):
    run(trainer_for(learning_rate=ontrain.CosineDecay(0.02, 25)))
    trainer = bare()
    trainer.load_checkpoint(tmp_path / "run")
    assert trainer.learning_rate == 0
    trainer.fit(X, Y, verbose=False)
    assert trainer.learning_rate > 0


@pytest.mark.parametrize(
    ("trainer_options", "fit_options", "name"),
    [
        ({"learning_rate": lambda step: 0.01}, {}, "a function"),
        ({"optimizer": ontrain.Adam(beta_1=0.5)}, {}, "beta_1"),
        ({"optimizer": ontrain.Adam(global_clipnorm=1)}, {}, "global_clipnorm"),
        ({"loss": "mse"}, {}, "loss"),
        ({"loss": ontrain.CategoricalCrossentropy(label_smoothing=0.1)}, {}, "label_smoothing"),
        ({}, {"class_weight": "balanced"}, "class_weight"),
        ({}, {"sample_weight": Y + 1}, "sample_weight"),
        ({}, {"validation_split": 0.2}, "validation"),
        ({}, {"shuffle": False}, "shuffle"),
        ({}, {"steps_per_epoch": 25}, "steps_per_epoch"),
    ],
)
def test_a_setting_that_is_left_out_is_asked_for(trainer_options, fit_options, name, run, tmp_path):
    run(trainer_for(**trainer_options), **fit_options)
    saved = (tmp_path / "run").read_bytes()
    with pytest.raises(ontrain.CheckpointError, match=f"made with {name}"):
        run(bare(), epochs=2)
    assert (tmp_path / "run").read_bytes() == saved
    assert run(trainer_for(**trainer_options), epochs=2, **fit_options).step > 25


def with_one_change(array):
    changed = array.copy()
    changed[101] = changed[100]
    return changed


@pytest.mark.parametrize("epochs", [1, 2], ids=["finished", "unfinished"])
@pytest.mark.parametrize("wrap", [np.asarray, Lazy])
def test_a_checkpoint_does_not_stand_in_for_other_data(epochs, wrap, run):
    run(trainer_for(), wrap(X), wrap(Y))
    for x, y, change in (
        (with_one_change(X), Y, "other inputs"),
        (X, with_one_change(Y), "other targets"),
        (X[:-1], Y[:-1], "samples"),
    ):
        with pytest.raises(ontrain.CheckpointError, match=f"has changed.*{change}"):
            run(trainer_for(), wrap(x), wrap(y), epochs=epochs)
    assert run(trainer_for(), np.asfortranarray(X, np.float64), Y.astype(np.uint8), epochs=epochs).step == 25 * epochs


def test_a_finished_run_does_not_stand_in_for_another(run):
    same = {"class_weight": {0: 3}, "validation_data": (X, Y)}
    run(trainer_for(), **same)
    for trainer, options, message in (
        (trainer_for(), {"validation_data": (X + 1, Y), "epochs": 2}, "other validation data"),
        (trainer_for(), {"class_weight": {0: 30}}, "finished.*another loss"),
        (trainer_for(batch_size=4), {}, "finished.*another batch_size"),
        (trainer_for(learning_rate=0.5), {}, "finished.*another optimizer or rate"),
    ):
        with pytest.raises(ontrain.CheckpointError, match=message):
            run(trainer, **same | options)


@pytest.mark.parametrize(("given", "expected"), [(None, 0.005), (0.01, 0.005), (1e-6, 1e-6)])
def test_the_drops_of_a_plateau_hold_unless_another_rate_is_given(given, expected, run):
    def plateau(patience):
        return [ontrain.ReduceLROnPlateau(factor=0.5, patience=patience, min_delta=99)]

    run(trainer_for(), epochs=2, callbacks=plateau(1))
    assert run(trainer_for(learning_rate=given), epochs=3, callbacks=plateau(9)).learning_rate == expected


def test_format_1_is_not_resumed_under_another_default_loss(run, tmp_path):
    run(trainer_for(mlp(last=None), loss="mse"))
    header, arrays = file_format.read(tmp_path / "run")
    for owner, key in ((header, "rate"), (header["run"]["plan"], "stated"), (header["run"]["plan"], "objective")):
        del owner[key]
    file_format.write(tmp_path / "run", header, arrays)
    with pytest.raises(ontrain.CheckpointError, match='loss="mse"'):
        run(trainer_for(mlp(last=None)), epochs=2)
    assert run(trainer_for(mlp(last=None), loss="mse"), epochs=2).step == 50


def test_format_1_goes_on_training_the_front_end_that_it_trained(run, tmp_path):
    builder = ModelBuilder()
    bands = builder.op("FULLY_CONNECTED", [builder.input((1, 4)), np.float32([[1, 1, 0, 0], [0, 0, 1, 1]])], (1, 2))
    scores = dense(builder, builder.op("LOG", [bands], (1, 2)), 2, 3, "scores", 1)
    model, x = builder.build(builder.op("SOFTMAX", [scores], (1, 3))), X**2 + 1
    first = run(trainer_for(model, trainable="all", learning_rate=1e-5), x)
    header, arrays = file_format.read(tmp_path / "run")
    del header["rate"]
    file_format.write(tmp_path / "run", header, arrays)
    later = trainer_for(model)
    assert "0/kernel" not in later.trainable
    later.load_checkpoint(tmp_path / "run")
    assert (later.trainable, bits(later)) == (first.trainable, bits(first))


def test_an_average_does_not_undo_weights_that_were_set(run):
    trainer = run(trainer_for(optimizer=ontrain.Adam(use_ema=True)), checkpoint=None)
    trainer.set_weights({"1/bias": np.full(3, -5)})
    assert run(trainer, checkpoint=None, resume=False).get_weights()["1/bias"].max() < -4.5
    with pytest.raises(ontrain.OptionError, match="use_ema"):
        run(trainer, checkpoint=None, resume=False, callbacks=[ontrain.KeepBest()])


def test_other_class_names_are_refused(run, tmp_path):
    def named(*names):
        return trainer_for(ontrain.load(mlp()).with_new_head(names))

    first = run(named("oak", "pine", "yew"))
    with pytest.raises(ontrain.CheckpointError, match=r"classes 'oak', 'pine', 'yew'.*'ash', 'oak', 'pine'"):
        run(named("ash", "oak", "pine"))
    with pytest.raises(ontrain.CheckpointError, match="classes"):
        named("ash", "oak", "pine").load_checkpoint(tmp_path / "run", weights_only=True)
    other = named("oak", "elm", "fir")
    other.load_checkpoint(tmp_path / "run", weights_only=True)
    assert bits(other)[1][0] == bits(first)[1][0]


def test_a_new_run_overwrites_only_its_trainers_own_checkpoint(run, tmp_path):
    trainer = run(trainer_for(), resume=False)
    saved = (tmp_path / "run").read_bytes()
    with pytest.raises(ontrain.CheckpointError, match=r"exists.*resume"):
        run(trainer_for(), resume=False)
    assert (tmp_path / "run").read_bytes() == saved
    assert run(trainer, resume=False).step == 50


def test_a_bad_sample_late_in_a_run_costs_no_step(run, tmp_path):
    def batches():
        yield from [(X[:8], Y[:8])] * 3
        yield X[:8], Y[:8] + 9

    with pytest.raises(ontrain.DataError):
        run(trainer_for(), batches, None)
    later = trainer_for()
    later.load_checkpoint(tmp_path / "run")
    assert later.step == 3
