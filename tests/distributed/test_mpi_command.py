import json
import signal

import numpy as np
import pytest

import ontrain
from ontrain.cli import main
from tests.distributed import launching, scenarios

CALL = ["train", "m.circle", "--inputs", "x.npy", "--targets", "y.npy", "--batch-size", "7"]
# Runs the command in a folder of the rank's own, as on machines that share no disk.
APART = "import os, sys, ontrain.cli; os.chdir(os.environ['PMI_RANK']); sys.exit(ontrain.cli.main())"


def prepare(folder, model=scenarios.MODEL):
    folder.mkdir(exist_ok=True)
    (folder / "m.circle").write_bytes(model)
    np.save(folder / "x.npy", scenarios.X)
    np.save(folder / "y.npy", scenarios.Y)


def weights(path):
    return np.concatenate([array.ravel() for array in ontrain.Trainer(path).get_weights().values()])


def test_a_signal_stops_the_job_and_it_resumes_to_the_weights_of_one_process(tmp_path, monkeypatch):
    prepare(tmp_path)
    monkeypatch.chdir(tmp_path)
    call = [*CALL, "--learning-rate", "0.001", "--optimizer", "sgd"]
    shared = ["-m", "ontrain", *call, "--mpi", "--checkpoint", "a.ckpt", "--output", "two.circle"]
    with launching.job(2, tmp_path, *shared, "--epochs", "1000000") as process:
        assert any(line.startswith("Epoch 1/") for line in process.stdout)
        process.send_signal(signal.SIGTERM)
        status, _, errors = launching.finish(process)
    assert status == 128 + signal.SIGTERM and errors.count("add --resume") == 1, errors
    assert not (tmp_path / "two.circle").exists()

    stopped = ontrain.Trainer("m.circle", optimizer="sgd")
    stopped.load_checkpoint("a.ckpt")
    epochs = ["--epochs", str(stopped.step // 5 + 3)]
    with launching.job(2, tmp_path, *shared, *epochs, "--resume") as process:
        status, printed, errors = launching.finish(process)
    assert status == 0 and printed.count("wrote two.circle") == 1, errors
    assert main([*call, *epochs, "--output", "one.circle"]) == 0
    start, one, two = map(weights, ("m.circle", "one.circle", "two.circle"))
    assert np.abs(two - one).max() < 0.001 * np.abs(one - start).max()


def test_the_first_rank_alone_reports_and_exports_a_quantized_file(tmp_path, monkeypatch, capsys):
    for rank in "01":
        prepare(tmp_path / rank, scenarios.quantized_model())
    (tmp_path / "0/out").mkdir()
    call = [*CALL, "--epochs", "2", "--json", "--output", "out/m.circle", "--history", "out/h.csv"]
    with launching.job(2, tmp_path, "-c", APART, *call, "--mpi") as process:
        status, printed, errors = launching.finish(process)
    assert status == 0 and errors.count("Epoch 2/2") == 1, errors
    assert sorted(path.name for path in (tmp_path / "0/out").iterdir()) == ["h.csv", "m.circle"]
    monkeypatch.chdir(tmp_path / "0")
    assert main(call) == 0
    two, one = json.loads(printed), json.loads(capsys.readouterr().out)
    assert two["history"]["loss"] == pytest.approx(one["history"]["loss"], rel=1e-5)
    assert two["quantized"]["trained"] == pytest.approx(one["quantized"]["trained"], rel=1e-5)


def test_a_file_that_one_rank_lacks_ends_all(tmp_path):
    for rank in "01":
        prepare(tmp_path / rank)
    (tmp_path / "1/y.npy").unlink()
    with launching.job(2, tmp_path, "-c", APART, *CALL, "--output", "out.circle", "--mpi") as process:
        status, _, errors = launching.finish(process)
    assert status == 1 and errors.count("error: on rank 1:") == 1 and "y.npy" in errors, errors
    assert not list(tmp_path.glob("*/out.circle"))
