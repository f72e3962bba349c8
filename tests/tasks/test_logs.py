from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ontrain
from examples.tasks import logs
from ontrain.cli import main
from ontrain.tasks.fine_tuning.parts import divide
from ontrain.tasks.fine_tuning.task import Options
from ontrain.tasks.logs import LogTask
from tests.support import litert


def task_of(path, **options):
    return LogTask.read(ontrain.load(logs.model()), Path(path), Options(str, **options))


def test_the_written_file_tells_the_motions_in_litert(data, figures):
    logs.write_data(data)
    result = figures("fine-tune model.tflite data -o mine.tflite", logs.model())
    assert (result["task"], result["accuracy"]) == ("logs", 1)
    assert ontrain.load("mine.tflite").conventions.columns == ("ax", "ay", "az")
    windows = np.array([logs.recording(axis, 99)[:16] for axis in range(3)], np.float32)
    assert litert.run("mine.tflite", windows).argmax(1).tolist() == [0, 1, 2]
    for path in data.glob("*/*.csv"):  # the file knows its columns by name
        path.write_text("\n".join(",".join(line.split(",")[::-1]) for line in path.read_text().splitlines()))
    assert figures("evaluate mine.tflite --inputs data")["accuracy"] == 1
    assert (
        figures("train mine.tflite --inputs data --vary --validation-split 0.2 --epochs 1 -o b.tflite")["samples"]
        == 12 * 17
    )


def test_evaluate_heeds_each_option_or_refuses_it(data, figures, capsys):
    logs.write_data(data)
    figures("fine-tune model.tflite data -o mine.tflite --dtype int8 --time 0.001", logs.model())
    line = "evaluate mine.tflite --inputs data"
    with mock.patch("ontrain.tasks.fine_tuning.judging.Trainer", wraps=ontrain.Trainer) as made:
        assert figures(line)["accuracy"] == figures(f"{line} --no-rounding --planner bump")["accuracy"] == 1
    given = [(call.kwargs["quantization_aware"], call.kwargs.get("planner")) for call in made.call_args_list]
    assert given == [(True, None), (False, "bump")]
    for option in ("--loss mse", "--metrics auc", "--label-smoothing 0.1", "--pair-by-position"):
        assert main(f"{line} {option}".split()) == 2
        assert f"{option.split()[0]} does not apply to the task 'logs'" in capsys.readouterr().err


@pytest.mark.parametrize("runs", [1, 5])
def test_no_row_of_a_long_log_is_on_both_sides_or_under_another_label(runs, data):
    labels = np.repeat(np.tile(["sit", "walk"], runs), 500 // runs)
    Path("log.csv").write_text(
        "x;y;z;activity\n" + "\n".join(f"{n};0,5;{n % 7};{label}" for n, label in enumerate(labels))
    )
    parts = divide(task_of("log.csv"), 0, 1, str)
    trained, held = (each.x[:][..., 0].astype(int) for each in (parts.training, parts.validation))
    assert len(held) > 10 and not np.isin(held, trained).any()
    assert (labels[trained] == np.array(parts.training.classes)[parts.training.y][:, None]).all()


def test_a_window_stays_within_one_subject(data):
    rows = (f"{n // 40},{n // 40},{n % 3},{n % 5},{'ab'[n // 160]}" for n in range(320))
    Path("log.csv").write_text("subject,x,y,z,label\n" + "\n".join(rows))
    task = task_of("log.csv")
    assert not np.ptp(task.data.x[:][..., 0], axis=1).any() and task.groups.max() == 7


def test_logs_that_give_no_window_or_no_label_are_refused(data):
    Path("short.csv").write_text(
        "x,y,z,label\n" + "\n".join(f"{n % 4},{n % 3},3.5,{'ab'[n // 5 % 2]}" for n in range(50))
    )
    with pytest.raises(ontrain.DataError, match="no 16 rows"):
        task_of("short.csv")
    Path("bare.csv").write_text("x,y,z,w\n" + "1,2,3,4\n" * 50)
    with pytest.raises(ontrain.OptionError, match="--target-column"):
        task_of("bare.csv")
