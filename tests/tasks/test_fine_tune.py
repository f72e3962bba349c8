import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ontrain
from examples.tasks.common import Net
from ontrain.cli import main
from ontrain.tasks.fine_tuning.best_epoch import BestEpoch
from ontrain.tasks.fine_tuning.judging import Score
from ontrain.tasks.fine_tuning.pace import Pace
from ontrain.tasks.photos import PhotoTask
from tests.support import litert, schemes
from tests.support.training_models import blobs, drawn, mlp

NAMES = ("<b>across", "down", "spot")
RANGE = (-128 / 127.5, 127 / 127.5)  # from -1 to 1, every pixel would lie halfway between two of the input's codes


def pictures(count, seed):
    """Noisy bars and spots, none of which a mirror changes."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 3
    x = rng.uniform(0, 170, (count, 8, 8))
    for picture, kind, at in zip(x, y, rng.integers(1, 6, count), strict=True):
        picture[[np.s_[at : at + 2], np.s_[:, at : at + 2], np.s_[2:6, 2:6]][kind]] += 70
    return x.astype(np.uint8), y


def save(folder, x, y, names=NAMES):
    for number, (picture, kind) in enumerate(zip(x, y, strict=True)):
        Path(folder, names[kind]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(Path(folder, names[kind], f"{number}.png"))


def save_table(path, x, y):
    rows = [",".join(map(str, [*row, target])) for row, target in zip(x, y, strict=True)]
    Path(path).write_text("a,b,c,d,target\n" + "\n".join(rows))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(schemes.build(schemes.classifier, "float32"))
    save("photos/train", *pictures(120, 0))
    save("photos/test", *pictures(90, 1))


def fine_tune(model="model.tflite", data="photos", output="out.tflite", **options):
    ranges = {"input_range": RANGE} if Path(data).is_dir() else {}
    return ontrain.fine_tune(model, data, output, **{"verbose": False, "threads": 1, **ranges, **options})


def scores_in_litert(path):
    x, y = pictures(90, 1)
    return litert.run(path, (x[..., None] / 127.5 + RANGE[0]).astype(np.float32)), y


def answers_in_litert(path):
    scores, y = scores_in_litert(path)
    return scores.argmax(1), y


class Ending(ontrain.Callback):
    def __init__(self, step, problem):
        self.step, self.problem = step, problem

    def on_train_batch_end(self, batch, logs):
        if self.trainer.step == self.step:
            raise self.problem


def test_the_figures_are_those_of_the_written_file():
    result = fine_tune()
    predicted, y = answers_in_litert("out.tflite")
    assert result.accuracy == np.mean(predicted == y) > 0.8
    assert [row["recall"] for row in result.classes] == [np.mean(predicted[y == kind] == kind) for kind in range(3)]
    wrong = {f"{NAMES[y[number]]}/{number}.png" for number in np.flatnonzero(predicted != y)}
    assert {row["name"] for row in result.mistakes} <= wrong
    assert len(result.mistakes) == min(len(wrong), 12)
    assert (ontrain.load("out.tflite").labels, result.is_optimistic) == (NAMES, False)
    assert "quantization-aware" not in result.choices[-2]
    assert sorted(path.name for path in Path().iterdir()) == ["model.tflite", "out.tflite", "photos"]


@pytest.mark.parametrize(("scheme", "dtype"), [("float32", "int8"), ("int8", None)])
def test_an_int8_file_is_trained_and_measured_with_its_rounding(scheme, dtype):
    result = fine_tune(schemes.build(schemes.classifier, scheme), dtype=dtype)
    scores, y = scores_in_litert("out.tflite")
    lead = scores[np.arange(len(y)), y] - np.where(np.eye(3)[y], 0, scores).max(1)
    tie = 4 / 256  # LiteRT's own two sets of kernels differ by as much
    assert 0.8 < np.mean(lead > tie) <= result.accuracy <= np.mean(lead >= -tie)
    assert ontrain.load("out.tflite").inputs[0].dtype == "int8"
    assert "quantization-aware" in result.choices[-2]


def test_a_stage_that_does_harm_is_dropped(monkeypatch):
    monkeypatch.setattr(PhotoTask, "pace", Pace(1e3))
    result = fine_tune(data="photos/train")
    assert result.kept == "the head"
    assert result.score == result.stages[0].score
    assert "leans high" in result.summary()


def test_the_rate_follows_the_network_and_not_its_first_guess(monkeypatch):
    def top_rate(guess):
        monkeypatch.setattr(PhotoTask, "pace", replace(PhotoTask.pace, rate=guess, drift=0.03))
        stage = next(line for line in fine_tune().choices if line.startswith("training all layers"))
        return float(re.search(r"Adam at (\S+)", stage)[1])

    assert top_rate(0.005) == pytest.approx(top_rate(0.02), rel=0.1)


def test_the_most_accurate_epoch_stands_in_for_a_best_whose_file_loses(monkeypatch):
    scored, epochs = BestEpoch._scored, iter(range(1000))  # noqa: SLF001

    def flattering_ruined_weights(self):
        weights = scored(self)[1]
        if (epoch := next(epochs)) == 60:
            return Score(18, 1.0, 0.5, 0), weights
        return Score(18, 0.99, 1 / (100 + epoch), 0), {name: 0 * values for name, values in weights.items()}

    monkeypatch.setattr(BestEpoch, "_scored", flattering_ruined_weights)
    monkeypatch.setattr(PhotoTask, "head_epochs", lambda self, samples: 1)
    result = fine_tune()
    assert "dropped" in result.choices[-2]
    assert [(stage.name, stage.best_epoch) for stage in result.stages] == [("the head", None), ("all layers", 60)]
    assert result.accuracy > 0.8


def test_each_choice_has_its_own_epochs_weights_after_a_tie(monkeypatch):
    scores = [Score(20, 0.9, 0.2, 0), Score(20, 0.9, 0.3, 0), Score(20, 0.8, 0.1, 0)]
    monkeypatch.setattr(BestEpoch, "_scored", lambda self: (scores[len(self.scores)], {"0/bias": len(self.scores)}))
    chooser, resumed = (BestEpoch(None, Score(20, 0.5, 1, 0), np.inf) for _ in range(2))
    chooser.params = {"epochs": 3}
    for epoch in range(3):
        chooser.on_epoch_end(epoch, {})
    resumed.set_state(chooser.get_state())
    for each in (chooser, resumed):
        assert (each.choices, each.weights) == ([2, 0], {2: {"0/bias": 2}, 0: {"0/bias": 0}})


def test_the_files_own_classes_keep_its_head_and_their_order():
    order = ["spot", "<b>across", "down"]
    ontrain.Trainer(ontrain.load("model.tflite").with_new_head(order)).export("own.tflite")
    result = fine_tune("own.tflite")
    assert [stage.name for stage in result.stages] == ["the source", "the head", "all layers"]
    predicted, y = answers_in_litert("out.tflite")
    assert result.accuracy == np.mean(np.array(order)[predicted] == np.array(NAMES)[y]) > 0.8


def test_the_validation_folder_is_used():
    shutil.move("photos/test", "photos/val")
    result = fine_tune()
    assert (result.score.samples, result.is_optimistic) == (90, True)
    assert "training on 120 samples" in result.choices[2]


def test_a_class_called_train_with_folders_of_its_own_is_still_a_class():
    save("vehicles", *pictures(30, 0), ("bus", "train/steam", "train/diesel"))
    assert [row["name"] for row in fine_tune(data="vehicles", time=1e-6).classes] == ["bus", "train"]


def test_classes_that_a_mirror_swaps_get_no_flips():
    x, y = np.random.default_rng(0).integers(0, 100, (80, 8, 8), np.uint8), np.arange(80) % 2
    x[y == 0, :, :3] += 150
    x[y == 1, :, 5:] += 150
    save("sides", x, y, ("left", "train"))
    assert "flips" not in fine_tune(data="sides").choices[-2]
    assert "flips" in fine_tune().choices[-2]


@pytest.mark.parametrize("problem", [KeyboardInterrupt, SystemExit])
def test_a_run_that_is_cut_short_carries_on_to_the_same_file(problem):
    fine_tune(output="whole.tflite")
    with pytest.raises(problem):
        fine_tune(callbacks=[Ending(42, problem)])
    assert Path("out.tflite").exists() == (problem is KeyboardInterrupt)
    if problem is KeyboardInterrupt:
        assert np.mean(np.equal(*answers_in_litert("out.tflite"))) > 0.5
    result = fine_tune(callbacks=[Ending(3, AssertionError("it started again"))])
    assert any("carrying on" in line for line in result.choices)
    assert Path("out.tflite").read_bytes() == Path("whole.tflite").read_bytes()
    assert not Path("out.tflite.unfinished").exists()


def test_other_data_starts_anew():
    with pytest.raises(SystemExit):
        fine_tune(callbacks=[Ending(42, SystemExit)])
    save("photos/train", *pictures(3, 7))
    assert not any("carrying on" in line for line in fine_tune().choices)


def test_a_model_with_other_weights_starts_anew():
    with pytest.raises(SystemExit):
        fine_tune(callbacks=[Ending(42, SystemExit)])
    other = ontrain.Trainer("model.tflite")
    other.set_weights({"0/kernel": -other.get_weights()["0/kernel"]})
    other.export("model.tflite")
    assert not any("carrying on" in line for line in fine_tune().choices)


def test_with_no_time_only_the_head_trains():
    assert [stage.name for stage in fine_tune(time=1e-6).stages] == ["the head"]
    assert [stage.name for stage in fine_tune(time="9h").stages] == ["the head", "all layers"]


@pytest.mark.parametrize("targets", [["x", "y", "z"], [0, 1, 2], [5, 7, 9]])
@pytest.mark.parametrize("outputs", [3, 5])
def test_a_table_of_classes(targets, outputs):
    x, y = blobs(150)
    save_table("table.csv", x, np.array(targets)[y])
    result = fine_tune(mlp(outputs), "table.csv", target_column="target")
    predicted = np.array(ontrain.load("out.tflite").labels or ["0", "1", "2"])[litert.run("out.tflite", x).argmax(1)]
    assert np.mean(predicted == np.array(targets, str)[y]) > 0.9
    assert result.accuracy > 0.85


def test_one_sigmoid_tells_two_classes():
    x, y = blobs(150)
    save_table("table.csv", x, (y == 1) * 1)
    fine_tune(mlp(1, "LOGISTIC"), "table.csv", target_column="target")
    assert np.mean((litert.run("out.tflite", x)[:, 0] > 0.5) == (y == 1)) > 0.9


def test_a_table_of_values():
    x = drawn(0, 300, 4)
    y = 40 + 30 * x[:, 0] - 20 * abs(x[:, 1])
    save_table("table.csv", x, y)
    result = fine_tune(mlp(1, None, hidden=32), "table.csv", target_column="target")
    error = np.sqrt(np.mean(np.square(litert.run("out.tflite", x)[:, 0] - y)))
    assert result.accuracy is None
    assert max(error, result.score.value) < y.std() / 5


def test_the_command_its_json_and_its_report(capsys):
    save("photos/test", *pictures(3, 5)[:1], [1, 2, 0])  # sure mistakes
    line = "fine-tune model.tflite photos -o out.h --input-range -1 1 --report report.html --json"
    assert main(line.split()) == 0
    result, page = json.loads(capsys.readouterr().out), Path("report.html").read_text()
    assert result["interval"][0] < result["accuracy"] < result["interval"][1]
    assert "out_labels" in Path("out.h").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;across" in page
    assert "<polyline" in page
    assert page.count("data:image/jpeg") == len(re.findall("src=|href=", page)) == len(result["mistakes"]) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "soon"}, "time must be"),
        ({"dtype": "int3"}, "dtype is None"),
        ({"report": "model.tflite"}, "named twice"),
        ({"output": "nowhere/out.tflite"}, "nowhere"),
        ({"target_column": "kind"}, "does not apply to the task .photos"),
        ({"data": "photos/train/spot"}, "subfolder of photos"),
    ],
)
def test_refusals_come_before_any_work(options, message):
    with pytest.raises(ontrain.Error, match=message):
        fine_tune(**options)
    assert sorted(path.name for path in Path().iterdir()) == ["model.tflite", "photos"]


def test_logistic_scores_can_be_held_against_a_threshold():
    net, (x, y) = (
        Net(),
        (np.tile(np.eye(4), (30, 1)) + np.random.default_rng(0).normal(0, 0.05, (120, 4)), np.arange(120) % 4),
    )
    save_table("table.csv", x, y)
    model = net.build(net.op("LOGISTIC", [net.dense(net.input((1, 4)), 7)], (1, 7)))
    ontrain.fine_tune(model, "table.csv", "out.tflite", target_column="target", verbose=False)
    assert ((litert.run("out.tflite", x.astype(np.float32)) > 0.5) == np.eye(4)[y]).all()
