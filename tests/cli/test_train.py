import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.training.parts.engine import Engine
from tests.support import litert
from tests.support.shared import MODELS, SHARED, needs_models

ARRAYS = "train model.tflite --inputs x.npy --targets y.npy --output out.tflite"
PHOTOS = "--inputs photos --learning-rate 0.05 --epochs 15 --output out.tflite"


def accuracy_in_litert(x, y):
    return (litert.run("out.tflite", x).argmax(-1) == y).mean()


def written():
    return Path("out.tflite").read_bytes()


def test_the_written_file_has_learned(command):
    ending = command(ARRAYS, "--learning-rate", "0.05")
    assert (ending.status, accuracy_in_litert(np.load("x.npy"), np.load("y.npy"))) == (0, 1)
    assert "Epoch 10/10" in ending.out and "\r" not in ending.out


@pytest.mark.parametrize(
    ("line", "options", "fit"),
    [
        (
            "--optimizer sgd --momentum 0.9 --nesterov --clipnorm 0.1 --batch-size 7 --seed 3",
            {"optimizer": ontrain.SGD(momentum=0.9, nesterov=True, clipnorm=0.1), "batch_size": 7, "seed": 3},
            {},
        ),
        (
            "--schedule cosine --warmup-steps 2 --learning-rate 0.1 --min-learning-rate 0.05 --validation-split 0.1",
            {"learning_rate": ontrain.CosineDecay(0.1, 4, 0.5, warmup_steps=2)},
            {"validation_split": 0.1},
        ),
        (
            "--schedule step --decay-rate 0.5 --no-shuffle --trainable bias --class-weight 1=4",
            {"learning_rate": ontrain.StepDecay(0.001, 2, 0.5), "trainable": "bias"},
            {"shuffle": False, "class_weight": {1: 4}},
        ),
        (
            "--label-smoothing 0.2 --reduction sum --trainable */kernel --planner bump --memory-budget 80MiB",
            {"loss": ontrain.CategoricalCrossentropy(label_smoothing=0.2, reduction="sum"), "trainable": ["0/kernel"]},
            {},
        ),
    ],
)
def test_options_mean_what_they_mean_in_python(command, line, options, fit):
    result = command(f"{ARRAYS} --epochs 3 --json {line}").json
    trainer = ontrain.Trainer("model.tflite", **options)
    history = trainer.fit(np.load("x.npy"), np.load("y.npy"), epochs=3, verbose=False, **fit)
    trainer.export("expected.tflite")
    assert result["history"] == history.history
    assert written() == Path("expected.tflite").read_bytes()


def test_a_european_table_with_class_names_trains_as_arrays_do(command):
    command(ARRAYS)
    expected = litert.run("out.tflite", np.load("x.npy"))
    ending = command("train model.tflite --inputs table.csv --target-column kind --output out.tflite")
    assert "a -> 0, b -> 1, c -> 2" in ending.out
    assert (litert.run("out.tflite", np.load("x.npy")) == expected).all()


def test_a_validation_table_is_read_by_column_name(command, folder):
    lines = (folder / "table.csv").read_text().splitlines()
    (folder / "turned.csv").write_text("\n".join(";".join(line.split(";")[::-1]) for line in lines))
    line = "train model.tflite --inputs table.csv --target-column kind -o out.tflite --json --validation-inputs"
    assert command(line, "turned.csv").json["history"] == command(line, "table.csv").json["history"]


def test_a_new_head_takes_the_folders_names_and_the_range_that_was_used(command):
    ending = command(f"train photo.tflite {PHOTOS} --new-head --input-range -1,1 --flip --crop")
    assert "input range: -1 to 1" in ending.out
    model = ontrain.load("out.tflite")
    data = ontrain.read_images("photos", model)
    assert model.labels == data.classes == ("blue", "green", "red")
    assert data.input_range == (-1, 1)
    assert accuracy_in_litert(data.x[:], data.y) == 1


def test_class_names_are_matched_to_the_files_labels(command):
    ontrain.Trainer(ontrain.load("photo.tflite").with_new_head(["Red", "pink", "blue", "green"])).export("named.tflite")
    assert "blue -> 2, green -> 3, red -> 0 (Red)" in command(f"train named.tflite {PHOTOS}").out
    data = ontrain.read_images("photos", ontrain.load("named.tflite"))
    assert data.y[::6].tolist() == [2, 3, 0]
    assert accuracy_in_litert(data.x[:], data.y) == 1
    shutil.move("photos/red", "photos/black")
    ending = command(f"train named.tflite {PHOTOS}")
    assert ending.status == 1 and "no class called 'black'" in ending.err


@pytest.mark.parametrize("more", ["", "--validation-split 0.3", "--quantization-aware --calibration photos"])
def test_a_quantized_file_stays_quantized_and_its_accuracy_is_reported(command, more):
    result = command(f"train int8.tflite {PHOTOS} --new-head --json {more}").json
    model = ontrain.load("out.tflite")
    data = ontrain.read_images("photos", model)
    assert model.inputs[0].dtype == "int8"
    assert result["quantized"]["samples"] == (5 if "split" in more else 18)
    assert result["quantized"]["accuracy"] == accuracy_in_litert(data.x[:], data.y) == 1


def test_dtype_and_circle_plus(command):
    assert "quantized" not in command(f"train int8.tflite {PHOTOS} --new-head --dtype float32 --json").json
    assert ontrain.load("out.tflite").inputs[0].dtype == "float32"
    command(ARRAYS, "--output", "plus.circle", "--circle-plus", "--optimizer", "sgd", "--batch-size", "12")
    trainer = ontrain.Trainer("plus.circle")
    assert (type(trainer.optimizer), trainer.batch_size) == (ontrain.SGD, 12)


@pytest.mark.parametrize(("targets", "more", "size"), [("y.npy", "", 3), ("y.npy", "7", 7), ("hot.npy", "", 4)])
def test_the_size_of_a_new_head(command, targets, more, size):
    np.save("hot", np.eye(4)[np.load("y.npy")])
    command(f"train model.tflite --inputs x.npy --targets {targets} -o out.tflite --epochs 1 --new-head {more}")
    assert ontrain.load("out.tflite").outputs[0].shape == (size,)


def test_several_outputs_and_a_cut(command, folder):
    builder = ModelBuilder()
    x = builder.input((1, None), "x")
    a, b = (builder.op("FULLY_CONNECTED", [x, np.zeros((3, 4)), None], (1, 3), name=name) for name in "ab")
    (folder / "two.tflite").write_bytes(builder.build([a, builder.op("Mystery", [b], (1, 3))]))
    line = "train two.tflite --inputs x.npy --targets y.npy -o out.tflite --input-shape 1,4 --json"
    for more, trained, untouched in (("--loss a=categorical_crossentropy", 0, 1), ("--outputs b", 1, 0)):
        assert command(f"{line} {more}").json["history"]["accuracy"][-1] > 0.9
        weights = ontrain.Trainer(ontrain.load("out.tflite", ["a", "b"], {"x": (1, 4)})).get_weights()
        assert weights[f"{trained}/kernel"].any() and not weights[f"{untouched}/kernel"].any()


def test_early_stopping_keeps_the_best_epoch_and_history_is_written(command, folder):
    np.save("wrong", (np.load("y.npy") + 1) % 3)
    validation = "--validation-inputs x.npy --validation-targets wrong.npy --early-stopping 2"
    result = command(f"{ARRAYS} --learning-rate 0.05 {validation} --history h.csv h.json --json").json
    assert (result["epochs"], result["stopped_early"], result["best_epoch"]) == (3, True, 1)
    assert json.loads((folder / "h.json").read_text()) == result["history"]
    assert len((folder / "h.csv").read_text().splitlines()) == 4
    kept = command("evaluate out.tflite --inputs x.npy --targets wrong.npy --json").json
    assert kept["loss"] == pytest.approx(result["history"]["val_loss"][0], rel=1e-5)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_within_a_step_and_resuming_gives_the_same_bits(command, folder, monkeypatch, number):
    line = f"train photo.tflite {PHOTOS} --new-head --flip --crop --batch-size 5 --schedule cosine --epochs 3"
    command(line)
    unbroken = written()
    os.remove("out.tflite")
    train_batch, handler = Engine.train, signal.getsignal(number)

    def signalled(engine, batch):
        if engine.session.step == 5:
            signal.raise_signal(number)
        return train_batch(engine, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "train", signalled)
        ending = command(line, "--checkpoint", "run.ckpt")
    assert ending.status == 128 + number and "stopped at step 6" in ending.err
    assert not (folder / "out.tflite").exists() and signal.getsignal(number) == handler
    assert "Epoch 1/3" not in command(line, "--checkpoint", "run.ckpt", "--resume").out
    assert written() == unbroken


@pytest.mark.parametrize(
    ("more", "status", "message"),
    [
        ("--output absent/out.tflite", 1, "no folder"),
        ("--history absent/h.csv", 1, "no folder"),
        ("--output x.npy", 2, "named twice"),
        ("--checkpoint model.tflite", 2, "named twice"),
        ("--output out.circle --circle-plus --optimizer rmsprop", 2, "SGD and Adam only"),
        ("--inputs absent.npy", 1, "absent.npy"),
        ("--validation-inputs x.npy --validation-targets x.npy", 1, "must be shaped"),
        ("--memory-budget 10", 1, "budget"),
        ("--trainable nothing*", 2, "nothing*"),
        ("--momentum 0.9", 2, "--momentum does not apply to Adam"),
        ("--decay-steps 4", 2, "needs --schedule"),
        ("--resume", 2, "need --checkpoint"),
        ("--epochs 0", 2, "at least 1"),
        ("--input-range 0", 2, "two numbers"),
        ("--flip", 2, "apply to images"),
        ("--epoch 1", 2, "unrecognized"),
    ],
)
def test_what_cannot_work_is_refused_before_training(command, folder, more, status, message):
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    ending = command(f"{ARRAYS} {more}")
    assert (ending.status, message in ending.err) == (status, True), ending.err
    assert "Epoch" not in ending.out
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before


@needs_models
def test_a_published_model_improves_on_its_own_table(command):
    table = SHARED / "data/hand_keypoints.csv"
    model = MODELS / "float/hand_keypoint_classifier.tflite"
    command("train --target-column 0 --epochs 20 --output out.tflite", str(model), "--inputs", str(table))
    rows = np.loadtxt(table, delimiter=",")
    original = (litert.run(model, rows[:, 1:]).argmax(-1) == rows[:, 0]).mean()
    assert accuracy_in_litert(rows[:, 1:], rows[:, 0]) > original
