import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ontrain
from ontrain import distributed
from tests.onert import models
from tests.support import litert
from tests.support.training_models import blobs, mlp, trainer_for

EXAMPLE = Path(__file__).parents[2] / "examples/federated.py"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    monkeypatch.setenv("FLWR_DISABLE_UPDATE_CHECK", "1")


def make_trainer():
    return ontrain.Trainer(models.cnn(), optimizer="sgd", trainable=2)


@pytest.fixture
def data():
    return models.data_for(ontrain.load(models.cnn()), 20)


def test_a_round_trains_from_the_servers_weights_and_sends_only_the_trainable(data):
    trainer, alone = make_trainer(), make_trainer()
    client = distributed.FlowerClient(trainer, *data, validation_data=(data[0][0][:7], data[1][:7]), batch_size=5)
    given = [array / 2 for array in client.get_parameters({})]
    sent, count, figures = client.fit(given, {"local-epochs": 2, "lr": 0.1, "server_round": 1})

    alone.set_weights(dict(zip(alone.trainable, given, strict=True)))
    alone.learning_rate = 0.1
    history = alone.fit(*data, epochs=2, batch_size=5, verbose=False)
    np.testing.assert_equal(
        sent, [alone.get_weights()[name] for name in ("6/kernel", "6/bias", "11/kernel", "11/bias")]
    )
    assert (count, figures) == (20, {"loss": history["loss"][1], "accuracy": history["accuracy"][1]})
    held_out = alone.evaluate(data[0][0][:7], data[1][:7])
    assert client.evaluate(sent, {}) == (held_out.pop("loss"), 7, held_out)


def test_flowers_containers_are_taken():
    from flwr.common import ArrayRecord, ndarrays_to_parameters

    trainer = ontrain.Trainer(models.chain(7))
    for wrap in (ndarrays_to_parameters, ArrayRecord):
        wanted = [array + 1 for array in distributed.get_parameters(trainer)]
        distributed.set_parameters(trainer, wrap(wanted))
        np.testing.assert_equal(distributed.get_parameters(trainer), wanted)


def test_replies_are_what_flowers_own_strategy_averages(data):
    from flwr import app
    from flwr.serverapp.strategy import FedAvg

    def instruction(kind, node):
        content = app.RecordDict({"arrays": app.ArrayRecord(start), "config": app.ConfigRecord({"lr": 0.5})})
        metadata = app.Metadata(1, f"{kind} {node}", 1, node, "", "", 4e9, 3600, kind)
        return app.Message(content, metadata=metadata)

    (x,), y = data
    whole = make_trainer()
    start = distributed.get_parameters(whole)
    clients = [distributed.FlowerClient(make_trainer(), x[rows], y[rows]) for rows in (slice(5), slice(5, 20))]
    trained, evaluated = (
        [client.reply(instruction(kind, node)) for node, client in enumerate(clients, 2)]
        for kind in ("train", "evaluate")
    )
    # With one step of SGD on each client, the weighted average is one step on all the data.
    whole.learning_rate = 0.5
    assert FedAvg().aggregate_evaluate(1, evaluated)["loss"] == pytest.approx(whole.train_step(x, y))
    averaged = FedAvg().aggregate_train(1, trained)[0].to_numpy_ndarrays()
    for found, wanted in zip(averaged, distributed.get_parameters(whole), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("key", ["proximal_mu", "proximal-mu"])
@pytest.mark.parametrize("trainable", [1, 2], ids=["behind a frozen front", "whole"])
def test_fedprox_pulls_towards_the_servers_weights(key, trainable):
    x, y = blobs(8)
    trainer, alone = (trainer_for(mlp(last=None), optimizer="sgd", trainable=trainable) for _ in range(2))
    client = distributed.FlowerClient(trainer, x, y, epochs=4)
    for mu in (30.0, 0.0, 10.0):
        start = [array * 0.9 for array in client.get_parameters({})]
        distributed.set_parameters(alone, start)
        for _ in range(4):
            now, gradients = alone.get_weights(), alone.gradients(x, y)
            pairs = zip(alone.trainable, start, strict=True)
            alone.apply_gradients({name: gradients[name] + mu * (now[name] - anchor) for name, anchor in pairs})
        trained = client.fit(start, {key: mu} if mu else {})[0]
        for found, wanted in zip(trained, distributed.get_parameters(alone), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6)
    with pytest.raises(ontrain.OptionError, match="proximal_mu must be"):
        client.fit(start, {key: -1.0})


def test_an_update_is_clipped_as_differential_privacy_asks():
    def one_round(**config):
        client = distributed.FlowerClient(trainer_for(), *blobs(24))
        start = client.get_parameters({})
        trained, _, figures = client.fit(start, config)
        return np.concatenate([(new - old).ravel() for new, old in zip(trained, start, strict=True)]), figures

    free, _ = one_round()
    length = float(np.linalg.norm(free))
    for share in (0.5, 2):
        change, figures = one_round(clipping_norm=share * length)
        np.testing.assert_allclose(change, min(share, 1) * free, rtol=2e-4, atol=1e-7)
        assert figures["norm_bit"] == (share < 1)


def test_a_rounds_average_owes_nothing_to_the_last(data):
    trainer = ontrain.Trainer(models.cnn(), optimizer=ontrain.SGD(0.1, use_ema=True), trainable=2)
    client = distributed.FlowerClient(trainer, *data)
    moved = [array + 1 for array in client.fit(client.get_parameters({}), {})[0]]
    for found, wanted in zip(client.fit(moved, {"lr": 0.0})[0], moved, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_what_does_not_fit_is_refused_and_changes_nothing(data):
    trainer = make_trainer()
    good = distributed.get_parameters(trainer)
    client = distributed.FlowerClient(trainer, *data)
    moved = [array + 1 for array in good]
    for given, words in [
        (moved[:3], "same trainable"),
        (moved[::-1], "shaped"),
        ([*moved[:3], moved[3] * np.nan], "not finite"),
        (None, "list of arrays"),
    ]:
        with pytest.raises(ontrain.OptionError, match=words):
            client.fit(given, {})
    np.testing.assert_equal(distributed.get_parameters(trainer), good)
    with pytest.raises(ontrain.DataError):
        distributed.FlowerClient(trainer, data[0], data[1][:3])
    with pytest.raises(ontrain.OptionError, match="epoch is not an option"):
        distributed.FlowerClient(trainer, *data, epoch=2)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "ontrain.distributed._flower", raising=False)
    monkeypatch.delitem(vars(ontrain.distributed), "FlowerClient", raising=False)  # kept there once it has loaded
    monkeypatch.setitem(sys.modules, "flwr.client", None)
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ontrain.MissingExtraError, match=r"\[flower\]"):
        _ = distributed.FlowerClient
    with pytest.raises(ontrain.MissingExtraError, match=r"\[mpi\]"):
        distributed.MPITrainer(models.cnn())


def test_three_client_processes_beat_each_alone(tmp_path):
    from sklearn.datasets import load_digits

    command = [sys.executable, EXAMPLE, "--data", "digits"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    *alone, federated = map(float, re.findall(r"([\d.]+)%", ended.stdout))
    assert len(alone) == 3 and federated > max(alone) + 20
    x, y = (array[::5] for array in load_digits(return_X_y=True))
    outputs = litert.run((tmp_path / "federated.tflite").read_bytes(), [x.astype(np.float32) / 16])
    assert 100 * np.mean(outputs.argmax(-1) == y) == pytest.approx(federated, abs=0.06)
