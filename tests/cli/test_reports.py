"""A run outlives whatever happens to the streams that it reports on."""

import contextlib
import errno
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import ontrain
from ontrain.cli.signals import on_signals

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
TRAIN = "train model.tflite --inputs x.npy --targets y.npy --epochs 2 --output out.tflite"


@contextlib.contextmanager
def broken(kind):
    """Closing it would raise, if anything unwritten were left in its buffer."""
    if kind == "missing":
        yield None
        return
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, open("/dev/full", "w") as full:
        if kind == "closed":
            full.close()
        yield pipe if kind == "pipe" else full


CAUSES = {"full": "No space left", "pipe": "Broken pipe", "closed": "closed file", "missing": "it is closed"}


def fit(*callbacks):
    trainer = ontrain.Trainer("model.tflite", threads=1)
    return trainer.fit(np.load("x.npy"), np.load("y.npy"), epochs=2, callbacks=list(callbacks))


@pytest.mark.parametrize("kind", CAUSES)
@pytest.mark.parametrize("more", ["", " --json"])
def test_train_writes_its_model_without_standard_output(command, kind, more):
    with broken(kind) as stream, contextlib.redirect_stdout(stream):
        ending = command(TRAIN + more)
    assert ending.status == 0 and ontrain.load("out.tflite")
    assert ending.err.count("cannot write to standard output") == 1 and CAUSES[kind] in ending.err


@pytest.mark.parametrize("kind", CAUSES)
def test_json_stays_whole_without_standard_error(command, kind):
    with broken(kind) as stream, contextlib.redirect_stderr(stream):
        ending = command(TRAIN + " --json --verbose")
    assert ending.json["epochs"] == 2 and ontrain.load("out.tflite")


def test_an_error_that_standard_error_cannot_take_is_still_said(command):
    with broken("full") as stream, contextlib.redirect_stderr(stream):
        ending = command("inspect absent.tflite")
    assert ending.status == 1 and "absent.tflite" in ending.out and "cannot write to standard error" in ending.out


def test_another_librarys_lost_message_leaves_nothing_to_fail_on_exit(command):
    with broken("full") as stream, contextlib.redirect_stderr(stream):
        stream.write("building a font cache")
        assert command("inspect model.tflite").status == 0


def test_an_errors_notes_are_shown_with_it(command, monkeypatch):
    problem = ontrain.DataError("a bad sample")
    problem.add_note("resume=True carries on")
    monkeypatch.setattr("ontrain.cli.inspect.run", mock.Mock(side_effect=problem))
    ending = command("inspect model.tflite --json")
    assert ending.err == "ontrain: error: a bad sample\nresume=True carries on (on the command line: --resume)\n"
    assert json.loads(ending.out)["message"] == "a bad sample\nresume=True carries on"


@pytest.mark.parametrize(("kind", "status"), [("full", 1), ("pipe", 0)])
def test_a_result_that_is_lost_is_a_failure_unless_its_reader_left(command, kind, status):
    with broken(kind) as stream, contextlib.redirect_stdout(stream):
        assert command("inspect model.tflite").status == status


@pytest.mark.parametrize("kind", CAUSES)
@pytest.mark.parametrize("bar", [None, True])
def test_fit_says_once_that_it_cannot_show_progress(caplog, kind, bar):
    with broken(kind) as stream, contextlib.redirect_stdout(stream):
        assert fit(ontrain.Progress(bar=bar)).epochs == 2
    assert sum(CAUSES[kind] in message for message in caplog.messages) == 1


def test_progress_comes_back_with_the_disk():
    class FullAtFirst(io.StringIO):
        def write(self, text):
            if text.startswith("Epoch 1"):
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(text)

    fit(ontrain.Progress(log := FullAtFirst()))
    assert "Epoch 1/2" not in log.getvalue() and "Epoch 2/2" in log.getvalue()


@pytest.mark.parametrize("encoding", ["ascii", "cp1251", "utf-16"])
def test_any_name_is_shown_in_any_encoding(encoding):
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    fit(lambda epoch, logs: logs.update({"\N{SNOWMAN}": 1}), ontrain.Progress(screen, bar=True))
    assert ("\N{SNOWMAN}" if encoding == "utf-16" else "\\u2603") + ": 1.0" in screen.buffer.getvalue().decode(encoding)


def test_progress_refuses_a_path():
    with pytest.raises(ontrain.OptionError, match="open text file"):
        ontrain.Progress("log.txt")


PROGRAM = """
import json, multiprocessing, numpy, ontrain
trainer = ontrain.Trainer("model.tflite", threads=1)
history = trainer.fit(numpy.load("x.npy"), numpy.load("y.npy"), epochs=2, callbacks=ontrain.Progress(bar=True))
multiprocessing.set_start_method("spawn")
history.to_json("history.json")
"""


def test_a_program_whose_streams_are_both_full_ends_well():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONUNBUFFERED": ""}
    with open("/dev/full", "w") as full:
        assert (
            subprocess.run([sys.executable, "-c", PROGRAM], stdout=full, stderr=full, env=environment).returncode == 0
        )
    assert len(json.loads(Path("history.json").read_text())["loss"]) == 2


@pytest.mark.parametrize(("before", "stops"), [(lambda *_: None, 1), (signal.SIG_IGN, 0)], ids=["plain", "nohup"])
def test_a_terminal_that_closes_stops_the_run_in_good_order(before, stops):
    stopped, previous = [], signal.signal(signal.SIGHUP, before)
    try:
        with on_signals(lambda: stopped.append(True)):
            signal.raise_signal(signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert len(stopped) == stops
