"""Nothing is lost: stopping, resuming, and checkpoints that are damaged or foreign."""

import errno
import hashlib
import itertools
import json
import os
import random
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ontrain
from ontrain.backend.executor import Chain
from tests.support.training_models import Noisy, StopAt, bits, blobs, int8_mlp, mlp, trainer_for

X, Y = blobs()
BATCHES = [(X[start : start + 8], Y[start : start + 8]) for start in range(0, 50, 8)]
FIXTURE = Path(__file__).parent / "fixtures" / "format1.checkpoint"
FIXTURES = [FIXTURE, FIXTURE.with_name("format2.checkpoint")]


def callbacks():
    worsening = lambda epoch, logs: logs.update(score=abs(epoch - 1))  # noqa: E731
    plateau = ontrain.ReduceLROnPlateau("score", patience=1)
    return [worsening, plateau, ontrain.EarlyStopping("score", patience=2, restore_best_weights=True)]


# The trainer's options, and a function that gives fit's.
RUNS = {
    "split": ({}, lambda: {"x": X, "y": Y, "validation_split": 0.2, "class_weight": "balanced"}),
    "schedule": ({"learning_rate": ontrain.CosineDecay(0.05, 20, warmup_steps=4)}, lambda: {"x": X, "y": Y}),
    "short epochs": ({"optimizer": ontrain.SGD(momentum=0.9)}, lambda: {"x": X, "y": Y, "steps_per_epoch": 5}),
    "augmented": ({}, lambda: {"x": Noisy(X), "y": Y}),
    "stream": ({}, lambda: {"x": BATCHES, "validation_data": (X, Y)}),
    "restarted stream": ({}, lambda: {"x": BATCHES, "steps_per_epoch": 5}),
    "endless stream": ({}, lambda: {"x": itertools.cycle(BATCHES), "steps_per_epoch": 5}),
    "callbacks": ({}, lambda: {"x": X, "y": Y, "steps_per_epoch": 4, "epochs": 9, "callbacks": callbacks()}),
    "quantized head": ({"model": int8_mlp(), "trainable": 1}, lambda: {"x": blobs(600)[0], "y": blobs(600)[1]}),
    "quantization-aware": ({"model": int8_mlp(), "quantization_aware": True}, lambda: {"x": X, "y": Y}),
    "function": ({"loss": lambda y, t: (np.sum((y - t) ** 2), 2 * (y - t))}, lambda: {"x": X, "y": np.eye(3)[Y]}),
}


def fit(trainer, name, stop=None, **options):
    options = {"epochs": 3, "verbose": False, "callbacks": []} | RUNS[name][1]() | options
    options["callbacks"] += [] if stop is None else [StopAt(stop)]
    return trainer.fit(**options)


def outcome(trainer, history, folder):
    trainer.export(folder / "result.tflite")
    return bits(trainer), history.history, history.best_epoch, (folder / "result.tflite").read_bytes()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_stopped_again_and_again_ends_with_the_same_bits(name, tmp_path):
    whole = trainer_for(**RUNS[name][0])
    expected = outcome(whole, fit(whole, name), tmp_path)
    options = {"checkpoint": tmp_path / "run.checkpoint", "resume": True}
    for stop in (2, 5, 7, 9, whole.step - 1):
        trainer = trainer_for(**RUNS[name][0], seed=0 if stop == 2 else stop)  # the checkpoint's seed wins
        assert fit(trainer, name, stop, **options).interrupted
        assert trainer.step == stop
    for _ in range(2):  # the second time, there is nothing left to do
        trainer = trainer_for(**RUNS[name][0])
        assert outcome(trainer, fit(trainer, name, **options), tmp_path) == expected


def test_resuming_without_a_file_and_with_more_epochs():
    whole, broken = trainer_for(), trainer_for()
    expected = fit(whole, "split")
    first = fit(broken, "split", stop=7, epochs=2)
    broken.evaluate(X, Y)
    fit(broken, "split", resume=True, epochs=2)
    assert fit(broken, "split", resume=True) == expected
    assert (bits(broken), first.epochs, first.interrupted) == (bits(whole), 1, True)


def test_a_stop_before_fit_is_not_lost_and_holds_once():
    trainer = trainer_for()
    trainer.stop()
    assert (fit(trainer, "split").interrupted, trainer.step) == (True, 0)
    assert not fit(trainer, "split").interrupted


@pytest.mark.parametrize(
    ("name", "owner", "method", "at"),
    [
        ("split", Chain, "run", (1, 2, 5, 8)),  # where Ctrl-C nearly always arrives: as a compiled step returns
        ("quantization-aware", Chain, "run", (1, 2, 5, 8)),
        ("quantized head", Chain, "run", (1, 2, 5, 8)),
        ("callbacks", ontrain.ReduceLROnPlateau, "on_epoch_end", (1, 2)),
    ],
)
def test_keyboard_interrupt_writes_a_true_checkpoint(name, owner, method, at, tmp_path, monkeypatch):
    whole, original, calls = trainer_for(**RUNS[name][0]), getattr(owner, method), itertools.count()
    expected = outcome(whole, fit(whole, name), tmp_path)

    def interrupted(*arguments):
        result = original(*arguments)
        if next(calls) in at:
            raise KeyboardInterrupt
        return result

    monkeypatch.setattr(owner, method, interrupted)
    history, interruptions = None, 0
    while history is None:
        trainer = trainer_for(**RUNS[name][0])
        try:
            history = fit(trainer, name, checkpoint=tmp_path / "run", resume=True)
        except KeyboardInterrupt:
            interruptions += 1
    assert interruptions == len(at)
    assert outcome(trainer, history, tmp_path) == expected


def test_a_killed_process_leaves_a_checkpoint_that_gives_the_same_bits(tmp_path):
    script = """
import os, sys, ontrain
from tests.support.training_models import blobs, trainer_for
trainer, replace = trainer_for(), os.replace
os.replace = lambda old, new: os._exit(9) if trainer.step == 12 and str(new) == sys.argv[1] else replace(old, new)
trainer.fit(*blobs(), epochs=3, checkpoint=sys.argv[1], checkpoint_every=3, verbose=False)
"""
    path = tmp_path.resolve() / "run"
    assert subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parents[2]).returncode == 9
    whole, resumed = trainer_for(), trainer_for()
    resumed.load_checkpoint(path)
    assert resumed.step == 9
    assert resumed.fit(X, Y, epochs=3, resume=True, verbose=False) == whole.fit(X, Y, epochs=3, verbose=False)
    assert bits(resumed) == bits(whole)


def test_a_full_disk_leaves_the_previous_files(tmp_path, monkeypatch):
    trainer = trainer_for()
    writers = {trainer.save_checkpoint: tmp_path / "run", trainer.export: tmp_path / "model.tflite"}
    for write, path in writers.items():
        write(path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    trainer.train_step(X, Y)

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for write, path in writers.items():
        with pytest.raises(OSError, match="No space"):
            write(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_exporting_changes_no_state(tmp_path):
    trainer = trainer_for(int8_mlp(), quantization_aware=True)
    fit(trainer, "split", stop=8)
    trainer.save_checkpoint(tmp_path / "before")
    trainer.export(tmp_path / "model.tflite")
    trainer.export(tmp_path / "model.tflite", calibration=X * 2)
    trainer.save_checkpoint(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"batch_size": 4}, "batch_size"), ({"x": X[:40], "y": Y[:40]}, "samples"), ({"y": (Y + 1) % 3}, "other targets")],
)
def test_half_an_epoch_cannot_go_on_with_other_data(options, message):
    trainer = trainer_for()
    fit(trainer, "split", stop=3)
    with pytest.raises(ontrain.CheckpointError, match=message):
        fit(trainer, "split", resume=True, **options)


def test_resuming_with_another_rate_says_so(tmp_path):
    fit(trainer_for(), "split", stop=3, checkpoint=tmp_path / "run")
    with pytest.warns(ontrain.TrainingWarning, match=r"learning_rate=0\.01.*learning_rate=0\.002"):
        fit(trainer_for(learning_rate=0.002), "split", checkpoint=tmp_path / "run", resume=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": mlp(hidden=9)}, "another model"),
        ({"model": mlp(last="LOGISTIC")}, "another model"),
        ({"optimizer": "sgd"}, "'Adam', and this trainer uses 'SGD'"),
        ({"trainable": 1}, "other trainable weights"),
    ],
)
def test_a_foreign_checkpoint_changes_nothing(options, message, tmp_path):
    source, trainer = trainer_for(), trainer_for(**options)
    fit(source, "split", checkpoint=tmp_path / "run")
    before = bits(trainer)
    with pytest.raises(ontrain.CheckpointError, match=message):
        trainer.load_checkpoint(tmp_path / "run")
    assert bits(trainer) == before
    if "model" not in options:
        trainer.load_checkpoint(tmp_path / "run", weights_only=True)
        assert (trainer.step, bits(trainer)[1][0]) == (0, bits(source)[1][0])


def test_files_that_are_not_whole_checkpoints(tmp_path):
    good, trainer = FIXTURE.read_bytes(), trainer_for(int8_mlp())
    for data, message in [
        (b"", "not an ontrain checkpoint"),
        (mlp(), "not an ontrain checkpoint"),
        (good[:12], "cut short"),
        (good[:-1], "should have"),
        (good[:-40] + bytes([good[-40] ^ 1]) + good[-39:], "checksum"),
        (good[:8] + b"\3" + good[9:], "format 3"),
    ]:
        (tmp_path / "run").write_bytes(data)
        with pytest.raises(ontrain.CheckpointError, match=message):
            trainer.load_checkpoint(tmp_path / "run")
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ontrain.CheckpointError):
            trainer.load_checkpoint(path)
    assert bits(trainer) == bits(trainer_for(int8_mlp()))


def fixture_run(trainer, *more, **options):
    """Each fixture is this run on `int8_mlp`, stopped at step 8. It is never written again."""
    options |= {"callbacks": [ontrain.KeepBest(), *more], "verbose": False}
    return trainer.fit(X, Y, epochs=2, validation_split=0.2, **options)


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_a_stored_checkpoint_still_loads_and_resumes(fixture):
    whole, resumed = trainer_for(int8_mlp()), trainer_for(int8_mlp())
    resumed.load_checkpoint(fixture)
    assert resumed.step == 8
    expected, history = fixture_run(whole), fixture_run(resumed, resume=True)
    # Another processor rounds differently from the one that wrote the file.
    np.testing.assert_allclose(list(history.values()), list(expected.values()), rtol=1e-4)
    for name, array in whole.get_weights().items():
        np.testing.assert_allclose(resumed.get_weights()[name], array, atol=1e-5)


ODD_VALUES = [None, True, -1, 0, 1, 7, 2**70, 1e308, float("nan"), "", "x", "float64", [], [[]], [-1], [0, 2**70], {}]


def mutated(data, chance):
    """A checkpoint with some damage, mostly under a checksum that is right again."""
    (size,) = struct.unpack_from("<I", data, 12)
    text, body = data[24 : 24 + size], bytearray(data[24 + size : -32])
    kind = chance.random()
    if kind < 0.75:
        header = json.loads(text)
        parent, key = header, chance.choice([*header, "run", "run", "run"])
        while isinstance(child := parent[key], list | dict) and child and chance.random() < 0.85:
            parent, key = child, chance.choice(list(child) if isinstance(child, dict) else range(len(child)))
        if chance.random() < 0.2:
            del parent[key]
        else:
            parent[key] = chance.choice(ODD_VALUES)
        text = json.dumps(header).encode()
    elif kind < 0.85:
        start = chance.randrange(len(body) - 4)
        body[start : start + 4] = chance.choice([b"\xff" * 4, b"", chance.randbytes(4)])
    signed = data[:12] + struct.pack("<IQ", len(text), 56 + len(text) + len(body)) + text + body
    signed += hashlib.sha256(signed).digest()
    start = chance.randrange(chance.choice([24, len(signed)]))
    return signed if kind < 0.85 else signed[:start] + chance.randbytes(chance.randrange(4)) + signed[start + 2 :]


@pytest.mark.filterwarnings("ignore::ontrain.TrainingWarning")
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_mutations_end_in_a_result_or_an_error(fixture, tmp_path):
    trainer, chance, good = trainer_for(int8_mlp()), random.Random(0), fixture.read_bytes()
    endings = {"refused": 0, "failed later": 0, "trained": 0}
    for _ in range(int(os.environ.get("ONTRAIN_MUTATIONS", 500))):
        (tmp_path / "run").write_bytes(mutated(good, chance))
        before = bits(trainer)
        try:
            trainer.load_checkpoint(tmp_path / "run")
        except ontrain.CheckpointError:
            assert bits(trainer) == before
            endings["refused"] += 1
            continue
        try:
            fixture_run(trainer, resume=True)
            endings["trained"] += 1
        except ontrain.Error:
            endings["failed later"] += 1
    assert all(endings.values()), endings
