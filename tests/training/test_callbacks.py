"""Callbacks, the history and the progress display."""

import csv
import io
import json
import re

import numpy as np
import pytest

import ontrain
from tests.support import litert
from tests.support.training_models import bits, blobs, trainer_for

X, Y = blobs(20)


def scripted(*values):
    """A callback that adds a figure with known values."""
    return lambda epoch, logs: logs.update(score=values[epoch])


def run(epochs, *callbacks):
    trainer = trainer_for()
    return trainer, trainer.fit(X, Y, epochs=epochs, callbacks=list(callbacks), verbose=False)


def test_hooks_come_in_order():
    calls = []

    class Recording(ontrain.Callback):
        def on_train_begin(self, logs):
            calls.append(self.params)

        def on_epoch_begin(self, epoch, logs):
            calls.append(f"epoch {epoch}")

        def on_train_batch_end(self, batch, logs):
            calls.append((batch, logs["size"]))

        def on_epoch_end(self, epoch, logs):
            calls.append(list(logs))

        def on_train_end(self, logs):
            calls.append(logs["loss"])

    _, history = run(2, Recording())
    epoch = [(0, 8), (1, 8), (2, 4), ["loss", "accuracy"]]
    params = {"epochs": 2, "steps": 3, "figures": ["loss", "accuracy"]}
    assert calls == [params, "epoch 0", *epoch, "epoch 1", *epoch, history["loss"][-1]]


@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ({}, 3),
        ({"patience": 2}, 6),
        ({"patience": 2, "min_delta": 1.5}, 4),
        ({"patience": 1, "mode": "max"}, 2),
        ({"start_from_epoch": 2}, 5),
    ],
)
def test_early_stopping(options, epochs):
    _, history = run(8, scripted(5, 3, 4, 2, 2, 3, 1, 0), ontrain.EarlyStopping("score", **options))
    assert (history.epochs, history.stopped_early, history.best_epoch) == (epochs, True, None)


@pytest.mark.parametrize(
    "callback", [ontrain.KeepBest("score"), ontrain.EarlyStopping("score", patience=2, restore_best_weights=True)]
)
def test_the_best_weights_come_back(callback):
    trainer, history = run(5, scripted(5, 3, np.nan, 4, 3), callback)
    assert history.best_epoch == 1
    assert bits(trainer)[1][0] == bits(run(2)[0])[1][0]


def test_accuracy_is_best_when_highest_and_is_exported(tmp_path):
    trainer, history = run(6, ontrain.KeepBest("accuracy", path=tmp_path / "best.tflite"))
    assert history.best_epoch == np.argmax(history["accuracy"]) > 0
    np.testing.assert_allclose(litert.run((tmp_path / "best.tflite").read_bytes(), X), trainer.predict(X), atol=1e-6)


def test_the_rate_falls_on_a_plateau():
    rates = []

    class Recording(ontrain.Callback):
        def on_epoch_begin(self, epoch, logs):
            rates.append(self.trainer.learning_rate)

    plateau = ontrain.ReduceLROnPlateau("score", factor=0.5, patience=2, min_lr=0.003)
    trainer, _ = run(8, scripted(2, 1, 1, 1, 1, 1, 1, 1), plateau, Recording())
    assert rates == [0.01] * 4 + [0.005] * 2 + [0.003] * 2
    by_schedule = trainer_for(learning_rate=lambda step: rates[step // 3])
    by_schedule.fit(X, Y, epochs=8, verbose=False)
    assert bits(by_schedule) == bits(trainer)


def test_history_files(tmp_path):
    loggers = [ontrain.HistoryLogger(tmp_path / f"history.{suffix}") for suffix in ("csv", "json")]
    _, history = run(2, scripted(1.5, np.nan), *loggers)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "history.csv").read_text())))
    assert [(row["epoch"], float(row["loss"])) for row in rows] == [
        ("1", history["loss"][0]),
        ("2", history["loss"][1]),
    ]
    assert json.loads((tmp_path / "history.json").read_text()) == {**history, "score": [1.5, None]}


def test_the_plot_pairs_training_with_validation(tmp_path):
    history = trainer_for().fit(X, Y, epochs=3, validation_split=0.2, verbose=False)
    figure = history.plot(tmp_path / "history.png")
    assert [axes.get_title() for axes in figure.axes] == ["loss", "accuracy"]
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [history["loss"], history["val_loss"]]
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")


def test_names_stay_text(tmp_path):
    name, screen = "=<b>$\\bad{$\x1b[2J", io.StringIO()
    _, history = run(1, lambda epoch, logs: logs.update({name: 1}), ontrain.Progress(screen))
    assert "\x1b" not in screen.getvalue() + repr(history)
    assert "<th>=&lt;b&gt;" in history._repr_html_()
    assert history.to_csv().splitlines()[0].endswith(",'" + name)
    assert history.plot(tmp_path / "history.svg").axes[-1].get_title().startswith("=<b>$\\bad{$")


def test_a_pipe_gets_a_plain_line_for_each_epoch(capsys):
    trainer_for().fit(X, Y, epochs=2, validation_split=0.2)
    line = (
        r"Epoch {}/2 - [\d.]+ s - [\d,.]+ samples/s - loss: \S+ - accuracy: \S+ - val_loss: \S+ - val_accuracy: \S+\n"
    )
    assert re.fullmatch(line.format(1) + line.format(2), capsys.readouterr().out)
    trainer_for().fit(X, Y, verbose=False)
    assert capsys.readouterr().out == ""


def test_a_terminal_gets_a_bar_with_speed_and_time_left():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    screen = Terminal()
    run(1, ontrain.Progress(screen))
    assert re.search(r"\rEpoch 1/1 1/3 \|.+\| loss: \S+ - \S+ samples/s - \d\d:\d\d left", screen.getvalue())
    assert "accuracy" in screen.getvalue().split("\r")[-1]


def test_a_closed_pipe_does_not_end_the_run():
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    assert run(2, ontrain.Progress(Closed()))[1].epochs == 2


@pytest.mark.parametrize("name", ["h.csv", "h.png"])
def test_a_history_that_cannot_be_written_does_not_end_the_run(tmp_path, caplog, name):
    (folder := tmp_path / "logs").mkdir()
    _, history = run(3, lambda epoch, logs: epoch == 0 and folder.rmdir(), ontrain.HistoryLogger(folder / name))
    assert history.epochs == 3 and sum(name in message for message in caplog.messages) == 1


def test_a_best_epoch_that_cannot_be_written_is_tried_again_at_the_end(tmp_path, monkeypatch):
    def refuse(trainer, path):
        raise ontrain.ModelError(f"not at step {trainer.step}")

    monkeypatch.setattr(ontrain.Trainer, "export", refuse)
    with pytest.raises(ontrain.ModelError, match="not at step 9"):
        run(3, ontrain.KeepBest(path=tmp_path / "best.tflite"))
