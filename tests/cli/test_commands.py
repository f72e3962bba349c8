import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support import litert
from tests.support.shared import model_files


def test_help_loads_neither_numpy_nor_numba():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ontrain", "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "convert-data" in done.stdout
    assert "ontrain.cli" in done.stderr and "numpy" not in done.stderr and "numba" not in done.stderr


@pytest.mark.parametrize(
    "name", ["train", "evaluate", "inspect", "profile", "convert-data", "warmup", "compile", "demo"]
)
def test_each_command_has_help_and_json(command, name):
    ending = command(name, "--help")
    assert ending.status == 0 and "--json" in ending.out


def test_no_command_is_a_wrong_call(command):
    assert command("").status == 2


def test_version(command):
    assert command("--version").out.startswith(f"ontrain {ontrain.__version__}\ninstructions: ")
    assert {"lanes", "threads", "threading_layer", "cache_folder"} < command("--version --json").json.keys()


def test_a_refusal_is_json_too(command):
    ending = command("inspect x.npy --json")
    assert (ending.status, json.loads(ending.out)["error"]) == (1, "ModelError")


def test_evaluate_agrees_with_litert_and_scikit_learn(command):
    y, predicted = np.load("y.npy"), litert.run("model.tflite", np.load("x.npy")).argmax(-1)
    line = "evaluate model.tflite --inputs table.csv --target-column kind"
    result = command(line, "--json", "--confusion-matrix", "matrix.png").json
    assert result["accuracy"] == pytest.approx((y == predicted).mean())
    assert result["confusion_matrix"] == confusion_matrix(y, predicted).tolist()
    expected = precision_recall_fscore_support(y, predicted, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "samples"), expected, strict=True):
        assert [row[key] or 0 for row in result["classes"]] == pytest.approx(values)
    assert [row["name"] for row in result["classes"]] == ["a", "b", "c"]
    assert Image.open("matrix.png").width > 400
    assert "Recall" in command(line).out


def test_evaluate_one_logit_and_a_regression(command, folder):
    builder = ModelBuilder()
    logit = builder.op("FULLY_CONNECTED", [builder.input((1, 4)), np.eye(4)[:1], np.array([-0.35])], (1, 1))
    (folder / "one.tflite").write_bytes(builder.build(logit))
    np.save("first", np.load("y.npy") == 0)
    line = "evaluate one.tflite --inputs x.npy --targets first.npy --json"
    assert command(line, "--loss", "binary_crossentropy").json["confusion_matrix"] == [[40, 0], [0, 20]]
    assert command(line).json["accuracy"] == 1
    assert command(line, "--loss", "mse").json.keys() == {"samples", "loss"}


def test_codes_are_refused_as_values_and_taken_when_declared(command):
    codes = np.random.default_rng(0).integers(-128, 128, (60, 2, 2, 3))
    np.save("codes", codes)
    np.save("real", codes / 128)
    line = "evaluate int8.tflite --targets y.npy --json --inputs"
    assert "--input-codes" in command(line, "codes.npy").err
    assert command(line, "codes.npy", "--input-codes").json == command(line, "real.npy").json


def test_inspect_shows_a_file_that_cannot_be_trained(command, folder):
    builder = ModelBuilder()
    (folder / "custom.circle").write_bytes(
        builder.build(builder.op("Mystery", [builder.input((1, 4))], (1, 4)), "circle")
    )
    assert "Mystery" in command("inspect custom.circle --json").json["unsupported"][0]
    facts = command("inspect int8.tflite --json").json
    assert (facts["parameters"], facts["unsupported"]) == (65, [])
    assert facts["inputs"][0]["quantization"] == {"scale": 1 / 128, "zero_point": 0}


@pytest.mark.parametrize("path", model_files("quantized/m*"), ids=lambda path: path.name)
def test_inspect_shows_published_files(command, path):
    assert "CONV_2D" in command("inspect", str(path)).out


@pytest.mark.parametrize("more", ["--operators", "--outputs absent"])
def test_names_from_a_file_cannot_drive_the_terminal(command, more):
    ending = command(f"inspect odd_name.tflite {more}")
    assert "\\x1b[2Jwiped" in ending.out + ending.err and "\x1b" not in ending.out + ending.err


def test_inspect_memory_gives_the_trainers_plan(command):
    plan = command("inspect model.tflite --memory --optimizer sgd --batch-size 4 --plot plan.png --json").json["memory"]
    assert plan["total_bytes"] == ontrain.Trainer("model.tflite", optimizer="sgd", batch_size=4).memory_plan.total_bytes
    assert Image.open("plan.png").width > 400


def test_profile_names_each_operator(command):
    assert "FULLY_CONNECTED" in command("profile model.tflite --steps 2").out
    assert "FULLY_CONNECTED" in json.dumps(command("profile model.tflite --steps 2 --json").json)


def test_warmup_leaves_kernels_in_the_cache(command, folder):
    assert any((folder / command("warmup int8.tflite --json").json["cache_folder"]).rglob("*.kernel"))


def test_convert_data_writes_raw_files_that_train_the_same(command, folder):
    assert (
        command("convert-data model.tflite --inputs table.csv --target-column kind -o set --json").json["samples"] == 60
    )
    assert (folder / "set.input.bin").read_bytes() == np.load("x.npy").tobytes()
    assert (folder / "set.output.bin").read_bytes() == np.eye(3, dtype="f4")[np.load("y.npy")].tobytes()
    raw, arrays = (
        command(f"train model.tflite --inputs {x} --targets {y} -o out.tflite --json").json["history"]["loss"]
        for x, y in (("set.input.bin", "set.output.bin"), ("x.npy", "y.npy"))
    )
    assert raw == pytest.approx(arrays, rel=1e-5)


def test_convert_data_shuffles_inputs_and_targets_alike(command, folder):
    (folder / "labels.txt").write_text("red\ngreen\nblue\npink\ngrey\n")
    line = "convert-data photo.tflite --inputs photos --labels labels.txt -o set"
    assert "add --shuffle" in command(line).err
    command(line, "--shuffle", "--limit", "10")
    x, y = np.fromfile("set.input.bin", "f4").reshape(10, 4, 3), np.fromfile("set.output.bin", "f4").reshape(10, 5)
    assert x.mean(1).argmax(-1).tolist() == y.argmax(-1).tolist() != sorted(y.argmax(-1), reverse=True)


def test_convert_data_writes_nothing_if_a_class_is_out_of_range(command, folder):
    np.save("bad", np.arange(60))
    ending = command("convert-data model.tflite --inputs x.npy --targets bad.npy -o set")
    assert ending.status == 1 and "sample 3 has class 3" in ending.err and not list(folder.glob("*.bin"))


def test_the_demo_writes_a_file_that_reads_digits(command):
    result = command("demo --save-data digits.npz --json").json
    digits = np.load("digits.npz")
    accuracy = (litert.run("digits.tflite", digits["x_test"]).argmax(-1) == digits["y_test"]).mean()
    assert result["accuracy"] == pytest.approx(accuracy) and accuracy > 0.95
