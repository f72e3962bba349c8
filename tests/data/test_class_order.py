from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ontrain
from ontrain.model.head import classes
from tests.support.linear import TELLS_APART, linear

NAMES = ("owl", "cat", "fox")  # in the order in which `linear` answers
Y = np.arange(60) % 3
X = np.eye(4)[Y] + np.random.default_rng(0).uniform(-0.2, 0.2, (60, 4))
TABLE = "--inputs t.csv --target-column kind"


@pytest.fixture(autouse=True)
def files(write):
    write("t.csv", "a,b,c,d,kind", *(",".join([*map(str, x), NAMES[y]]) for x, y in zip(X, Y, strict=True)))
    write("m.tflite", linear())


def read(model, **options):
    return ontrain.read_table("t.csv", ontrain.load(model), target_column="kind", **options)


@pytest.mark.parametrize(
    "model", [linear(), linear(last=None), linear(TELLS_APART / 100)], ids=["odds", "logits", "weak"]
)
def test_a_files_answers_give_the_order_of_its_classes(model):
    data = read(model)
    assert (data.classes, data.y.tolist()) == (NAMES, Y.tolist())


def test_a_file_that_errs_now_and_then_still_shows_its_order(write):
    rows = np.eye(4)[Y] + np.random.default_rng(1).normal(0, 0.55, (60, 4))
    assert 0.7 < np.mean(rows[:, :3].argmax(1) == Y) < 0.9
    write("t.csv", "a,b,c,d,kind", *(",".join([*map(str, x), NAMES[y]]) for x, y in zip(rows, Y, strict=True)))
    assert read(linear()).classes == NAMES


@pytest.mark.parametrize("last", ["LOGISTIC", None])
def test_the_order_of_photos_for_a_single_output(last):
    for name, shade in {"night": 20, "day": 230}.items():
        Path("photos", name).mkdir(parents=True)
        Image.new("L", (2, 2), shade).save(f"photos/{name}/0.png")
    model = ontrain.load(linear(np.full((1, 4), 2), [-4], last, shape=(2, 2, 1)))
    assert ontrain.read_images("photos", model, input_range=(0, 1)).classes == ("night", "day")


def test_a_file_that_has_learned_nothing_keeps_the_sorted_order():
    drawn = [linear(np.random.default_rng(seed).normal(0, 0.1, (3, 4))) for seed in range(8)]
    constant, noise = linear(np.zeros((3, 4)), [0, 9, 0]), linear(np.outer([-50, 0, 50], [0, 0, 0, 1]), [0, 3, 0])
    assert {read(model).classes for model in (*drawn, constant, noise)} == {("cat", "fox", "owl")}


def test_a_file_that_confuses_classes_needs_labels():
    model = linear([[4, 0, 0, 0], [0, 4, 4, 0], [0, 0, 0, 0]])
    with pytest.raises(ontrain.DataError, match=r"which of its classes are 'cat', 'fox'.*--labels"):
        read(model)
    assert read(model, classes=NAMES).y.tolist() == Y.tolist()


def test_the_commands_find_the_order_and_write_it(command):
    assert command(f"evaluate m.tflite {TABLE}")["accuracy"] == 1
    assert command(f"convert-data m.tflite {TABLE} -o raw")["classes"] == list(NAMES)
    train = f"train m.tflite {TABLE} --learning-rate 1e-6 -o out.tflite --validation-inputs t.csv"
    for more in ("--epochs 1 --checkpoint c", "--epochs 2 --checkpoint c --resume", "--epochs 1 --new-head --keep"):
        history = command(f"{train} {more}")["history"]
        assert history["accuracy"][-1] == history["val_accuracy"][-1] == 1
        model = ontrain.load("out.tflite")
        answers = ontrain.Trainer(model, threads=1).predict(np.eye(3, 4)).argmax(1)
        assert tuple(model.labels[answer] for answer in answers) == NAMES


def test_old_rows_are_not_kept_for_other_classes_on_hope(command, write):
    write("t.csv", "a,b,c,d,kind", "1,0,0,0,owl", "0,1,0,0,cat")
    assert "--labels" in command(f"train m.tflite {TABLE} --new-head --keep -o out.tflite")["message"]


@pytest.mark.parametrize("cells", [NAMES, "012"])
def test_the_names_that_training_used_are_written(command, write, cells):
    write("t.csv", "a,b,c,d,kind", *(f"1,2,3,4,{cell}" for cell in cells))
    write("labels.txt", *NAMES)
    wrong = ontrain.load(linear()).with_new_head(sorted(NAMES))
    trainer, data = ontrain.Trainer(wrong, threads=1, learning_rate=1e-6), read(wrong, classes=NAMES)
    trainer.export("wrong.tflite")
    trainer.fit(data.x, data.y, verbose=False)
    trainer.export("python.tflite")
    command(f"train wrong.tflite {TABLE} --labels labels.txt --epochs 1 --learning-rate 1e-6 -o command.tflite")
    assert ontrain.load("python.tflite").labels == ontrain.load("command.tflite").labels == NAMES


def test_numbers_that_are_labels_go_by_name(write):
    write("t.csv", "a,b,c,d,kind", "1,2,3,4,1", "1,2,3,4,2")
    assert read(ontrain.load(linear()).with_new_head(["1", "2", "3"])).y.tolist() == [0, 1]


def test_keep_matches_names_as_data_does():
    labels = ("Other", "Golden Retriever", "tabby, tabby cat", "crane", "crane")
    assert classes.kept_rows(True, 3, ("Tabby_Cat", "owl", "golden_retriever"), 5, labels) == {0: 2, 2: 1}
    assert classes.kept_rows(["golden  retriever"], 2, ("owl", "GOLDEN_RETRIEVER"), 5, labels) == {1: 1}
    assert classes.kept_rows(True, 2, ("4", "2"), 5, labels) == {0: 4, 1: 2}
    with pytest.raises(ontrain.OptionError, match=r"'crane' fits the old classes \[3, 4\]"):
        classes.kept_rows(True, 1, ("crane",), 5, labels)


def test_matching_looks_at_each_name_a_few_times(monkeypatch):
    calls = []
    monkeypatch.setattr(classes, "name_key", lambda name: calls.append(name) or name.lower())
    labels = tuple(f"Kind {number}" for number in range(500))
    for keep in (True, labels):
        assert classes.kept_rows(keep, 500, tuple(map(str.lower, labels[::-1])), 500, labels)[0] == 499
    assert len(calls) < 20 * len(labels)


def test_names_are_not_matched_to_a_new_head_for_numbers(command, write):
    write("n.csv", "a,b,c,d,kind", *(f"1,2,3,4,{number}" for number in range(3)))
    line = "train m.tflite --inputs n.csv --target-column kind --new-head --validation-inputs t.csv -o out.tflite"
    assert "--labels" in command(line)["message"]


def test_a_head_that_was_just_made_is_not_asked(monkeypatch):
    monkeypatch.setattr("ontrain.tasks.class_order.Trainer", None)
    assert read(ontrain.load(linear()).with_new_head(3)).classes == tuple(sorted(NAMES))
