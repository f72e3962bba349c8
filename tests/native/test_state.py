"""Saved states, in C and in Python."""

from pathlib import Path

import numpy as np
import pytest

import ontrain
from tests.support.c_library import CTrainer, Refused, compile_into
from tests.support.training_models import bits, blobs, mlp

X, Y = blobs(12)[0], np.int32(blobs(12)[1])
STORED = Path(__file__).parent / "fixtures" / "two_steps.state"  # from `trained`, as version 0.2.0 saved it


def trained(library):
    c = CTrainer(library)
    c.train_step(X, Y)
    c.set_learning_rate(0.25)
    c.train_step(X, Y)
    return c


def test_both_go_on_from_a_state_with_the_same_bits(library, tmp_path):
    first, second, python = trained(library), CTrainer(library), ontrain.Trainer(mlp(), trainable=1)
    (tmp_path / "state").write_bytes(first.state())
    second.load_state(first.state() + b"room to spare")
    python.load_checkpoint(tmp_path / "state")
    assert (python.step, python.learning_rate) == (2, 0.25)
    for _ in range(2):
        assert first.train_step(X, Y) == second.train_step(X, Y) == np.float32(python.train_step(X, Y))
    assert python.fit(X, Y, resume=True, verbose=False).epochs == 1


def test_a_stored_state_still_opens(library):
    c, python, now = CTrainer(library), ontrain.Trainer(mlp(), trainable=1), trained(library)
    c.load_state(STORED.read_bytes())
    python.load_checkpoint(STORED)
    for _ in range(2):
        loss = now.train_step(X, Y)
        assert [c.train_step(X, Y), python.train_step(X, Y)] == pytest.approx([loss, loss], rel=1e-5)


def test_a_library_with_another_plan_takes_it(library, tmp_path):
    other = CTrainer(compile_into(tmp_path, mlp(), "--trainable 1 --batch-size 3 --beta-1 0.85 --threads 3"))
    other.load_state(trained(library).state())
    assert other.export() == trained(library).export()


def test_a_damaged_state_changes_nothing(library):
    c, state = CTrainer(library), trained(library).state()
    before = c.state()
    flipped = [state[:n] + bytes([state[n] ^ 4]) + state[n + 1 :] for n in range(len(state))]
    for damaged in (*flipped, *(state[:n] for n in range(0, len(state), 7)), bytes(len(state))):
        with pytest.raises(Refused, match="DAMAGED_STATE"):
            c.load_state(damaged)
    assert c.state() == before
    with pytest.raises(Refused, match=r"SHORT_STATE.*trainer_state_bytes"):
        c.state(short_by=1)


def test_a_state_is_refused_for_other_frozen_weights(library, tmp_path):
    python = ontrain.Trainer(mlp())
    python.train_step(X, Y)
    python.export(tmp_path / "other.tflite")
    python.save_checkpoint(tmp_path / "python.checkpoint")
    other, state = (tmp_path / "other.tflite").read_bytes(), trained(library).state()
    with pytest.raises(Refused, match="WRONG_STATE"):
        CTrainer(compile_into(tmp_path, other, "--trainable 1")).load_state(state)
    with pytest.raises(Refused, match="WRONG_STATE"):
        CTrainer(library).load_state((tmp_path / "python.checkpoint").read_bytes())
    (tmp_path / "state").write_bytes(state)
    python = ontrain.Trainer(other)
    before = bits(python)
    with pytest.raises(ontrain.CheckpointError, match="frozen weights have other values"):
        python.load_checkpoint(tmp_path / "state", weights_only=True)
    assert bits(python) == before
