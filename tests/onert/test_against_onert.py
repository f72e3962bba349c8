"""The real onert, in one process of its own because it can crash, beside ontrain on the same files."""

import contextlib
import importlib.util
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import ontrain
from ontrain import onert as train
from ontrain.onert._command import main
from tests.onert import models, script

CCE, MSE = "CategoricalCrossentropy", "MeanSquaredError"
# The model, optimizer, loss, reduction and number of trainable operators.
RUNS = {
    "sgd": ("cnn", "SGD", CCE, "mean", -1),
    "adam": ("cnn", "Adam", CCE, "mean", -1),
    "sgd frozen": ("cnn", "SGD", CCE, "sum", 2),
    "adam frozen": ("cnn", "Adam", MSE, "mean", 11),
    "nothing trains": ("cnn", "Adam", CCE, "mean", 1),
    "shared kernel": ("tied", "Adam", MSE, "mean", -1),
    "two inputs": ("two_inputs", "Adam", MSE, "sum", -1),
}
CHAINS = {f"chain{layers}": layers for layers in (2, 5, 13, 30, 70)}
CHECKPOINTS = RUNS | {name: (name, "SGD", MSE, "mean", -1) for name in CHAINS}
# The rate, batch size, optimizer, loss, reduction and number of trainable operators, as the flags number them.
RECORDS = {
    "sgd": [0.02, 6, 1, 2, 1, -1],
    "adam": [0.005, 4, 2, 2, 1, -1],
    "sgd frozen": [0.01, 6, 1, 1, 2, 3],
    "adam frozen": [0.005, 12, 2, 2, 2, 8],
}
FLAGS = ("learning_rate", "batch_size", "optimizer", "loss", "loss_reduction_type", "num_of_trainable_ops")
RAW = ["--load_input:raw", "in.bin", "--load_expected:raw", "res.bin"]


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """What ontrain gave when it wrote its files, and the results of all onert's jobs."""
    if importlib.util.find_spec("onert") is None:
        (pytest.fail if os.environ.get("ONTRAIN_REQUIRE_ONERT") else pytest.skip)("onert is not installed")
    folder, ours, jobs = tmp_path_factory.mktemp("onert"), {}, {}
    files = {"cnn": models.cnn(), "two_inputs": models.two_inputs(), "tied": models.chain(4, tied=True)}
    with contextlib.chdir(folder):
        for name, data in (files | {name: models.chain(count, count) for name, count in CHAINS.items()}).items():
            (folder / f"{name}.circle").write_bytes(data)
            inputs, expected = models.data_for(ontrain.load(data), 36)
            np.savez(f"{name}.npz", *inputs, expected)
            if name == "cnn":
                inputs[0].tofile("in.bin")
                expected.tofile("res.bin")
        for name, run in CHECKPOINTS.items():
            ours[name] = script.save(train, f"our {name}", *run)
            jobs |= {f"save {name}": ["save", f"their {name}", *run], f"resume {name}": ["resume", f"our {name}", *run]}
        for name, record in RECORDS.items():
            flags = [f"--{flag}={value}" for flag, value in zip(FLAGS, record, strict=True)]
            assert main(["cnn.circle", *RAW, *flags, "--epoch=1", f"--export_circleplus=our {name}+.circle"]) == 0
            jobs[f"write {name}"] = ["write_circleplus", f"their {name}+.circle", "cnn", *record]
            for side in ("our", "their"):
                jobs[f"{side} {name}+"] = ["train_as_recorded", f"{side} {name}+.circle", "cnn"]
        jobs |= {f"run {name}": ["whole_run", *run] for name, run in RUNS.items()}
        jobs["infer"] = ["infer", script.file_name("our adam", "circle"), "cnn"]
        (folder / "jobs.json").write_text(json.dumps(jobs))
        ended = subprocess.run([sys.executable, script.__file__], capture_output=True, text=True, timeout=300)
        assert ended.returncode == 0, ended.stderr[-2000:]
        yield ours, json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("name", RUNS)
def test_one_script_gives_the_same_with_either_import(sides, name):
    ours, theirs = script.whole_run(train, *RUNS[name]), sides[1][f"run {name}"]
    assert_same(ours["losses"], theirs["losses"])
    assert ours["exact"] == theirs["exact"]
    # onert's accuracy is of no use here: its Python binding leaves the outputs at zero.
    texts = [re.sub(r"[\d.]+ms|(?<=Accuracy: )\d\.\d{4}", "", side["printed"]) for side in (ours, theirs)]
    figure = r"(?<=Loss: )[\d.]+"
    assert re.sub(figure, "", texts[0]) == re.sub(figure, "", texts[1])
    np.testing.assert_allclose(*(np.array(re.findall(figure, text), float) for text in texts), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_onert_carries_on_from_our_checkpoint(sides, name):
    assert_same(sides[0][name], sides[1][f"resume {name}"])


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_we_carry_on_from_onerts_checkpoint(sides, name):
    assert_same(script.resume(train, f"their {name}", *CHECKPOINTS[name]), sides[1][f"save {name}"])


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_is_written_back_byte_for_byte(sides, name, tmp_path):
    session = script.compiled(train, *RUNS[name])
    session.train_import_checkpoint(script.file_name(f"their {name}", "ckpt"))
    session.train_export_checkpoint(tmp_path / "again.ckpt")
    with open(script.file_name(f"their {name}", "ckpt"), "rb") as file:
        assert (tmp_path / "again.ckpt").read_bytes() == file.read()


@pytest.mark.parametrize("writer", ["our", "their"])
@pytest.mark.parametrize("name", RECORDS)
def test_circleplus_trains_alike_on_both_sides(sides, name, writer, capsys):
    path, theirs = f"{writer} {name}+.circle", sides[1][f"{writer} {name}+"]
    ours = script.train_as_recorded(train, path, "cnn")
    assert ours["settings"] == theirs["settings"] == RECORDS[name]
    assert_same(ours["losses"], theirs["losses"])

    assert main([path, *RAW, "--epoch=1"]) == 0
    printed = float(re.search(r"loss: \[0\] (\S+)", capsys.readouterr().out)[1])
    assert printed == pytest.approx(np.mean(theirs["losses"]), rel=1e-4, abs=1e-4)

    trainer, ((x,), (y,)) = ontrain.Trainer(path), script.data_of("cnn")
    if any(len(weight.uses) > 1 for weight in trainer.model.network.weights):
        return  # onert wrote one of three trained biases over the tensor that they shared, which a Trainer ties
    size = trainer.batch_size
    assert_same([trainer.train_step(x[n : n + size], y[n : n + size]) for n in range(0, 36, size)], theirs["losses"])


def test_onert_runs_the_circle_that_we_export(sides):
    x = script.data_of("cnn")[0][0][:3]
    trained = ontrain.Trainer(script.file_name("our adam", "circle")).predict(x)
    assert_same(trained, sides[1]["infer"])
    assert np.abs(trained - ontrain.Trainer("cnn.circle").predict(x)).max() > 0.01
