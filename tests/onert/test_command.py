import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ontrain
from ontrain.formats.packed.traininfo import TrainingInfo
from ontrain.model.export import export
from ontrain.onert._command import main, split_samples
from tests.onert import models
from tests.support.shared import MODELS, needs_models

RAW = "--load_input:raw in.bin --load_expected:raw res.bin"
SETTINGS = "--batch_size 8 --learning_rate 0.01 --loss 2 --loss_reduction_type 1 --optimizer 2"
CALL = f"m.circle {RAW} {SETTINGS}"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.circle").write_bytes(models.cnn())
    (x,), y = models.data_for(ontrain.load("m.circle"), 50)
    x.tofile("in.bin")
    y.tofile("res.bin")
    return x, y


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        found, printed = main(line.split()), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status else printed.out

    return run


def figures(text, name="loss"):
    return [float(value) for value in re.findall(rf" {name}: \[0\] (\S+)", text)]


def changed(path):
    before, after = (ontrain.Trainer(each).get_weights() for each in ("m.circle", path))
    return {name.split("/")[0] for name in before if not np.array_equal(before[name], after[name])}


def test_the_output_has_onerts_lines(run):
    text = run(f"{CALL} --epoch 2 --metric 0 --validation_split 0.2 -v 1 --output_sizes [0,40] --mem_poll")
    epoch = (
        "time: #.###ms/step - loss: [0] #.#### - categorical_accuracy: [0] #.#### - "
        "val_loss: [0] #.#### - val_categorical_accuracy: [0] #.####"
    )
    phases, rule = ["MODEL_LOAD  ", "PREPARE     ", "EXECUTE     "], "=" * 35
    expected = [
        "Model Filename m.circle",
        "== training parameter ==",
        "- learning_rate        = #.##",
        "- batch_size           = 8",
        "- loss_info            = {loss = categorical crossentropy, reduction = sum over batch size}",
        "- optimizer            = adam",
        "- num_of_trainable_ops = -1",
        "========================",
        *(f"Epoch {number}/2 - {epoch}" for number in (1, 2)),
        rule,
        *(f"{phase} takes #.#### ms" for phase in phases),
        *(f"- Epoch {number}      takes #.#### ms" for number in (1, 2)),
        rule,
    ]
    for kind in ("RSS", "HWM", "PSS"):
        expected += [kind, *(f"- {phase} takes # kb" for phase in phases), rule]
    masked = re.sub(r"\d+\.(\d+)", lambda found: "#." + "#" * len(found[1]), text)
    assert re.sub(r"\d+ kb", "# kb", masked).splitlines() == expected
    if sys.platform == "linux":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert all(10_000 < int(size) < 1.1 * peak for size in re.findall(r"(\d+) kb", text))


def test_samples_go_in_order_and_leftovers_are_dropped(run, data):
    x, y = data
    text = run(f"{CALL} --epoch 2 --metric 0 --validation_split 0.25")
    trainer, expected = ontrain.Trainer("m.circle", learning_rate=0.01), []
    for _ in range(2):
        epoch = trainer.fit(x[:32], y[:32], batch_size=8, shuffle=False, verbose=False)
        expected.append([epoch["loss"][0], epoch["accuracy"][0], *trainer.evaluate(x[37:45], y[37:45]).values()])
    names = ("loss", "categorical_accuracy", "val_loss", "val_categorical_accuracy")
    np.testing.assert_allclose(np.transpose([figures(text, name) for name in names]), expected, atol=1e-4)


def test_the_split_is_worked_out_in_float32():
    assert split_samples(1000, 0.2) == (range(800), range(800, 999))
    assert split_samples(2**24 + 1, 0)[0] == range(2**24 + 1)


def test_accuracy_ranks_all_of_a_samples_values(run):
    Path("m.circle").write_bytes(models.two_inputs())
    trainer = ontrain.Trainer("m.circle")
    inputs, _ = models.data_for(trainer.model, 8)
    y = trainer.predict(inputs)
    y[:2] *= -1
    ontrain.write_raw("in.bin", inputs, trainer.model.inputs)
    y.tofile("res.bin")
    assert figures(run(f"{CALL} --loss 1 --metric 0 --epoch 1"), "categorical_accuracy") == [0.75]
    assert figures(run(f"{CALL} --loss 1 --metric 3 --epoch 1"), "metric") == [0]


def test_older_spellings(run):
    Path("package/metadata").mkdir(parents=True)
    Path("package/metadata/MANIFEST").write_text('{"models": ["m.circle"]}')
    Path("package/m.circle").write_bytes(models.cnn())
    usual = run(f"-m {CALL} --epoch 1 --validation_split 0.5")
    older = run(
        f"--nnpackage package {RAW} {SETTINGS} --epoch 1 --data_length 25 --mem_poll 0 --export_path out.tflite"
    )
    assert older.startswith("Package Filename package\n")
    assert figures(older) == figures(usual)
    assert "RSS" in usual and "RSS" not in older
    assert "RSS" in run(f"--modelfile {CALL} --epoch 0 --mem_poll=1")
    assert Path("out.tflite").read_bytes()[4:8] == b"CIR0"


@pytest.mark.parametrize(("count", "layers"), [(0, ""), (1, ""), (2, "11"), (7, "6 11"), (-1, "0 1 2 6 11")])
def test_trainable_operators_count_weightless_ones(run, count, layers):
    run(f"{CALL} --epoch 1 --num_of_trainable_ops {count} --export_circle out.circle")
    assert changed("out.circle") == set(layers.split())


@pytest.mark.parametrize(("listed", "layers"), [((), "0 1 2 6 11"), ((11, 12), "11"), ((1, 6), "1 6")])
def test_the_circleplus_list_applies_and_is_kept(run, listed, layers):
    recorded = TrainingInfo("sgd", 0.1, "categorical_crossentropy", batch_size=5, trainable_ops=listed)
    export(ontrain.load("m.circle"), "plus.circle", {}, training=recorded)
    text = run(f"plus.circle {RAW} --epoch 1 --batch_size 8 --export_circleplus out.circle")
    assert "= 0.1\n- batch_size           = 8\n" in text
    assert changed("out.circle") == set(layers.split())
    written = ontrain.load("out.circle").source.training_defaults
    assert (written.batch_size, written.trainable_ops) == (8, listed or tuple(range(13)))


def test_a_run_carries_on_from_its_checkpoint(run):
    whole = figures(run(f"{CALL} --epoch 2"))
    resumed = run(f"{CALL} --epoch 1 --export_checkpoint a.ckpt") + run(f"{CALL} --epoch 1 --checkpoint a.ckpt")
    assert figures(resumed) == whole


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        (RAW, 1, "name one model"),
        (f"other.circle {RAW}", 1, "cannot find 'other.circle'"),
        (f"{CALL} --checkpoint a.ckpt", 1, "cannot find 'a.ckpt'"),
        (f"{CALL} --loss 0", 1, "--loss"),
        (f"{CALL} --batch_size 0", 1, "above 0"),
        (f"{CALL} --learning_rate nan", 1, "above 0"),
        (f"{CALL} --validation_split 1.5", 1, "from 0 to 1"),
        (f"{CALL} --output_sizes [0]", 1, "JSON"),
        (f"{CALL} --export_circle nowhere/out.circle", 1, "no folder"),
        (f"{CALL} --export_checkpoint m.circle", 1, "named twice"),
        (f"m.circle {SETTINGS}", 255, "--load_input:raw"),
        (f"m.circle {RAW} --batch_size 8 --loss 1", 255, "--learning_rate, --loss_reduction_type, --optimizer"),
        (f"in.bin {RAW} {SETTINGS}", 255, "E: "),
        (f"{CALL} --batch_size 51", 255, "training data is not enough"),
        (f"{CALL} --validation_split 0.1", 255, "validation data is not enough"),
        (f"{CALL} --data_length 51", 255, "50 samples"),
        (f"{CALL} --load_expected:raw in.bin", 255, "in.bin has 1600"),
        (f"{CALL} --num_of_trainable_ops 14", 255, "the model's 13"),
        (f"{CALL} --checkpoint in.bin", 255, "not in onert's format"),
        (f"{CALL} --optimizer 1 --learning_rate 1e30", 255, "finite"),
    ],
)
def test_refusals(run, line, status, words):
    assert words in run(line, status)


def test_a_file_of_no_whole_number_of_samples_is_refused(capsys):
    with open("in.bin", "ab") as file:
        file.write(bytes(7))
    assert main(f"{CALL} --epoch 0".split()) == 255
    assert "50 x 512 + 7" in capsys.readouterr().err


def test_the_installed_command_tells_its_version_without_numba():
    command = [sys.executable, "-X", "importtime", str(Path(sys.executable).with_name("onert_train")), "--version"]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    assert ended.stdout == f"onert_train (nnfw runtime: v{ontrain.__version__})\n"
    assert "numba" not in ended.stderr


@needs_models
def test_two_inputs_follow_the_float64_curve(run):
    random = np.random.RandomState(123)
    left, right = random.rand(3000, 10) * 100, random.rand(3000, 10) * 100
    np.array([left, right], np.float32).tofile("in.bin")
    (left @ random.rand(10, 10).T + right @ random.rand(10, 10).T).astype(np.float32).tofile("res.bin")
    Path("m.circle").write_bytes((MODELS / "seed/two_inputs_sub.circle").read_bytes())
    text = run(
        "--modelfile m.circle --load_input:raw in.bin --load_expected:raw res.bin "
        "--epoch 5 --batch_size 20 --learning_rate 0.001 --loss 1 --loss_reduction_type 1 --optimizer 2"
    )
    curve = json.loads((MODELS / "seed/losses.json").read_text())["two_inputs_sub"]["float64"]
    np.testing.assert_allclose(figures(text), curve, rtol=2e-4)
