"""With nothing but defaults, the command is right or refuses, and loses no work."""

import re
from pathlib import Path

import numpy as np
import pytest

import ontrain

ARRAYS = "train model.tflite --inputs x.npy --targets y.npy --output out.tflite --epochs 4"


@pytest.mark.parametrize(
    "option",
    [
        "--min-delta 0.1",
        "--validation-steps 2",
        "--calibration x.npy",
        "--calibration x.npy --dtype float32",
        "--nesterov --optimizer sgd",
        "--alpha 0.3 --loss binary_focal_crossentropy",
    ],
)
def test_an_option_with_no_effect_is_refused(option, command):
    ending = command(f"{ARRAYS} {option}")
    assert (ending.status, option.split()[0] in ending.err) == (2, True)


def test_the_rate_is_said_and_a_schedule_follows_it(command):
    ending = command(ARRAYS, "--schedule", "cosine", "--json")
    rate = ending.json["learning_rate"]
    assert f"Learning rate {rate:g}" in ending.err
    found = Path("out.tflite").read_bytes()
    assert command(ARRAYS, "--schedule", "cosine", "--learning-rate", str(rate)).status == 0
    assert Path("out.tflite").read_bytes() == found


def test_resuming_takes_the_runs_rate_and_asks_for_its_other_options(command):
    line = f"{ARRAYS} --schedule step --decay-steps 3 --keep-best"
    assert command(line, "--learning-rate", "0.07").status == 0
    whole = Path("out.tflite").read_bytes()
    assert command(line, "--learning-rate", "0.07", "--epochs", "1", "--checkpoint", "run").status == 0
    ending = command(ARRAYS, "--checkpoint", "run", "--resume")
    assert (ending.status, "--decay-steps, --keep-best, --schedule" in ending.err) == (1, True)
    assert command(line, "--checkpoint", "run", "--resume", "--json").json["learning_rate"] == 0.07
    assert Path("out.tflite").read_bytes() == whole


def test_a_long_run_is_not_cut_short_by_the_default_length(command):
    assert command(ARRAYS, "--epochs", "11", "--checkpoint", "run").status == 0
    ending = command(ARRAYS.removesuffix("--epochs 4"), "--checkpoint", "run", "--resume")
    assert (ending.status, "made with --epochs" in ending.err) == (1, True)


def test_a_forgotten_resume_is_refused(command):
    assert command(ARRAYS, "--checkpoint", "run").status == 0
    saved = Path("run").read_bytes()
    ending = command(ARRAYS, "--checkpoint", "run")
    assert (ending.status, "--resume" in ending.err, Path("run").read_bytes()) == (1, True, saved)


def test_a_failed_export_keeps_the_training(command, monkeypatch):
    def refuse(*arguments, **options):
        raise ontrain.ModelError("not as trained")

    assert command(ARRAYS).status == 0
    expected = Path("out.tflite").rename("out.checkpoint").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(ontrain.Trainer, "export", refuse)
        ending = command(ARRAYS)
    assert (ending.status, Path("out.tflite").exists(), Path("out.checkpoint").read_bytes()) == (1, False, expected)
    advice = re.search("not as trained.*(--checkpoint out-2.checkpoint --resume)", ending.err, re.DOTALL)
    assert "Epoch" not in command(f"{ARRAYS} {advice[1]}").out
    assert Path("out.tflite").read_bytes() == expected


def test_logits_get_cross_entropy(command):
    logits = ontrain.load("model.tflite").layers[0].name
    for more in ([], ["--label-smoothing", "0.1"], ["--reduction", "sum"]):
        assert "CategoricalCrossentropy" in command(ARRAYS, "--outputs", logits, *more).out


@pytest.mark.parametrize("option", ["--class-weight 255=0", "--sample-weight w.npy", "--ignore-class 255"])
def test_a_void_label_is_left_out(option, command):
    y = np.load("y.npy")
    np.save("w", y < 2)
    np.save("y", np.where(y < 2, y, 255))
    assert command(ARRAYS).status == 1
    assert command(f"{ARRAYS} {option} --learning-rate 0.3 --json").json["history"]["accuracy"][-1] == 1


def test_a_new_head_has_no_class_for_the_void_label(command):
    np.save("y", np.where(np.load("y.npy") < 2, np.load("y.npy"), 255))
    assert "--ignore-class 255" in command(ARRAYS, "--new-head").err
    for option in ("--ignore-class 255", "--class-weight 255=0"):
        assert command(f"{ARRAYS} --new-head {option}").status == 0
        assert ontrain.load("out.tflite").outputs[0].shape == (2,)


def test_the_demo_takes_a_free_name(command, monkeypatch):
    digits = type("Digits", (), {"images": np.zeros((40, 8, 8)), "target": np.arange(40) % 10})
    monkeypatch.setattr("sklearn.datasets.load_digits", digits)
    Path("digits.tflite").write_bytes(b"mine")
    assert command("demo --epochs 1 --json").json["output"] == "digits-2.tflite"
    assert Path("digits.tflite").read_bytes() == b"mine"
