import numpy as np
import pytest

import ontrain
from ontrain import onert as train
from ontrain.formats.builder import ModelBuilder
from tests.onert import models


@pytest.fixture
def session(tmp_path):
    (tmp_path / "m.circle").write_bytes(models.chain(2))
    return train.session(str(tmp_path / "m.circle"))


def test_the_long_name_is_the_same_module():
    assert train.experimental.train is train


def test_a_short_batch_repeats_its_own_samples():
    loader = train.DataLoader([np.arange(7)], [-np.arange(7)], 5)
    for _ in range(2):
        assert [x.tolist() for (x,), _ in loader] == [[0, 1, 2, 3, 4], [5, 6, 5, 6, 5]]
    assert [part.num_samples for part in loader.split(0.3)] == [4, 3]
    assert list(loader.split(0)[1]) == []


def test_datasets_from_files_and_bare_arrays(tmp_path):
    x = np.arange(12, dtype=np.float32).reshape(4, 3)
    np.save(tmp_path / "x.npy", x)
    x.tofile(tmp_path / "x.bin")
    loader = train.DataLoader(str(tmp_path / "x.npy"), tmp_path / "x.bin", 4, expected_shape=(4, 3))
    np.testing.assert_equal(next(iter(loader)), ([x], [x]))
    np.testing.assert_equal(next(iter(train.DataLoader(np.array([x, -x]), [x], 4))), ([x, -x], [x]))
    for arguments, words in [
        ((tmp_path / "x.bin", [x], 4), "needs input_shape"),
        ((tmp_path / "x.bin", [x], 4, (5, 3)), "has 48 bytes"),
        ((x, [x], 4), r"as \[array\]"),
        (([x], [x[:3]], 4), "same number"),
        (([[1]], [x], 4), "NumPy arrays"),
        (([x], [x], 0), "batch_size"),
    ]:
        with pytest.raises(ValueError, match=words):
            train.DataLoader(*arguments)


def test_mistakes_raise_the_types_that_onert_does(session):
    x = [np.ones((2, 4), np.float32)]
    for kind, call in [
        (RuntimeError, lambda: session.train(train.DataLoader(x, x, 2), 1)),
        (RuntimeError, lambda: session.train_step(x, x)),
        (RuntimeError, lambda: session.train_get_loss(0)),
        (ValueError, lambda: session.train_prepare()),
        (ValueError, lambda: session.compile("rmsprop", "mean_squared_error")),
        (ValueError, lambda: session.compile("sgd", "mean_squared_error", ["categorical_accuracy"] * 2)),
        (TypeError, lambda: session.compile("sgd", "mean_squared_error", [len])),
        (ValueError, lambda: train.losses.MeanSquaredError("none")),
        (ValueError, lambda: session.train_set_input(1, x[0])),
    ]:
        with pytest.raises(kind) as caught:
            call()
        assert isinstance(caught.value, ontrain.Error)
    with pytest.raises(NotImplementedError):
        train.optimizer.SGD(momentum=0.9)
    session.compile("sgd", "mean_squared_error", batch_size=1)
    with pytest.raises(ValueError, match="batch_size is 1"):
        session.train_step(x, x)
    with pytest.raises(ontrain.DataError, match="whole samples"):
        session.train_step([np.ones(3)], x)


def test_adams_settings_apply(session):
    (x,), y = models.data_for(ontrain.load(models.chain(2)), 4)
    session.compile(train.optimizer.Adam(0.1, beta1=0.5, beta2=0.6, epsilon=0.01), "mean_squared_error")
    trainer = ontrain.Trainer(models.chain(2), optimizer=ontrain.Adam(0.1, 0.5, 0.6, 0.01), loss="mse")
    for _ in range(4):
        assert session.train_step([x.ravel()], [y])["loss"] == pytest.approx([trainer.train_step(x, y)])


def test_validation_treats_logits_as_training_does(session):
    inputs, y = models.data_for(ontrain.load(models.chain(2)), 4)
    session.compile("sgd", "categorical_crossentropy")
    assert session.eval_step(inputs, [y])["loss"] == pytest.approx(session.train_step(inputs, [y])["loss"])


def test_outputs_and_metrics_are_those_before_the_update(session, capsys):
    (x,), y = models.data_for(ontrain.load(models.chain(2)), 16)
    trainer = ontrain.Trainer(models.chain(2), optimizer=ontrain.SGD(0.5), loss="mse", metrics=["accuracy"])
    session.compile(train.optimizer.SGD(0.5), "mean_squared_error", ["categorical_accuracy"], batch_size=16)
    assert session.train_step([x], [y])["metrics"] == {"CategoricalAccuracy": trainer.evaluate(x, y)["accuracy"]}
    trainer.train_step(x, y)

    output = np.zeros(y.size, np.float32)
    session.train_set_input(0, x)
    session.train_set_expected(0, y)
    session.train_set_output(0, output)
    session.session.train()
    np.testing.assert_allclose(output, trainer.predict(x).ravel(), atol=1e-6)
    trainer.train_step(x, y)

    session.train(train.DataLoader([np.concatenate([x, -x])], [np.concatenate([y, y])], 16), 1, validation_split=0.5)
    trainer.train_step(x, y)
    assert capsys.readouterr().out.endswith(f"CategoricalAccuracy: {trainer.evaluate(-x, y)['accuracy']:.4f}\n")


def test_export_keeps_every_copy_of_a_shared_constant(tmp_path):
    session = train.session(models.chain(4, tied=True))
    session.compile(train.optimizer.Adam(0.1), "mean_squared_error")
    inputs, y = models.data_for(ontrain.load(models.chain(4)), 8)
    session.train_step(inputs, [y])
    session.train_export_circle(tmp_path / "out.circle")
    exported = ontrain.Trainer(tmp_path / "out.circle", loss="mse")
    assert sum(name.endswith("kernel") for name in exported.trainable) == 4
    assert [exported.evaluate(inputs, y)["loss"]] == pytest.approx(session.eval_step(inputs, [y])["loss"])


def test_each_output_has_its_own_loss():
    b = ModelBuilder()
    x = b.input((1, 2))
    session = train.session(b.build([b.op("FULLY_CONNECTED", [x, scale * np.eye(2), None]) for scale in (1, 3)]))
    session.compile("sgd", train.losses.MeanSquaredError("sum"))
    assert session.train_step([np.ones((3, 2))], [np.zeros((3, 2))] * 2)["loss"] == pytest.approx([3, 27])
