"""A trainer inside an application: threads, forks and signals."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ontrain
from tests.support.training_models import bits, blobs, mlp, trainer_for

X, Y = blobs(512)
WIDE = {"model": mlp(hidden=2048), "batch_size": 256, "threads": 2}  # large enough to be worth the thread pool


def trained(seed=0):
    trainer = trainer_for(**WIDE, seed=seed)
    trainer.fit(X, Y, epochs=3, verbose=False)
    return bits(trainer)


def test_two_trainers_in_two_threads():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(trained, (1, 2))) == [trained(1), trained(2)]


def test_predict_from_another_thread_sees_whole_updates():
    trainer, done = trainer_for(), threading.Event()
    possible, seen = {trainer.predict(X[:4]).tobytes()}, set()

    class Recording(ontrain.Callback):
        def on_train_batch_end(self, batch, logs):
            possible.add(self.trainer.predict(X[:4]).tobytes())
            if len(seen) >= 20:
                self.stop_training()

    def predict():
        while not done.is_set():
            seen.add(trainer.predict(X[:4]).tobytes())

    with ThreadPoolExecutor(1) as pool:
        predicting = pool.submit(predict)
        try:
            history = trainer.fit(X, Y, epochs=1000, callbacks=Recording(), verbose=False)
        finally:
            done.set()
        predicting.result()
    assert history.stopped_early
    assert seen <= possible


def test_a_step_releases_the_gil():
    trainer, y = trainer_for(**WIDE), np.float32(Y)  # arrays that NumPy, which also releases it, need not convert
    trainer.train_step(X, y)
    gate, ran, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(gate.wait()))
    sys.setswitchinterval(1000)  # so that the other thread runs only if it is let
    try:
        other.start()
        gate.set()
        while not ran and trainer.step < 2000:
            trainer.train_step(X, y)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_processes_that_compile_at_once_and_one_with_nowhere_to_write(tmp_path):
    script = """
import logging
from tests.support.training_models import ModelBuilder, blobs, dense, trainer_for
logging.basicConfig(level="INFO")
builder = ModelBuilder()
trainer = trainer_for(builder.build(dense(builder, builder.input((1, 4)), 4, 3, "only", 0)), optimizer="sgd")
print([trainer.train_step(*blobs()) for _ in range(2)])
"""
    plain = {name: value for name, value in os.environ.items() if name not in ("ONTRAIN_CACHE_DIR", "XDG_CACHE_HOME")}
    shared = plain | {"ONTRAIN_CACHE_DIR": str(tmp_path / "cache")}
    (tmp_path / "file").touch()
    homeless = plain | {"HOME": str(tmp_path / "file" / "home")}  # which not even root can make

    def run(environment):
        options = {"env": environment, "cwd": Path(__file__).parents[2], "capture_output": True, "text": True}
        result = subprocess.run([sys.executable, "-c", script], **options)
        assert result.returncode == 0, result.stderr
        return result

    with ThreadPoolExecutor(3) as pool:
        first, second, third = pool.map(run, (shared, shared, homeless))
    later = run(shared)
    assert first.stdout == second.stdout == third.stdout == later.stdout != ""
    assert "compile on every run" in third.stderr
    assert "compiling" in third.stderr and "compiling" not in later.stderr


def test_fit_cannot_be_entered_twice():
    trainer = trainer_for()
    with pytest.raises(ontrain.OptionError, match="already in fit"):
        trainer.fit(X, Y, callbacks=lambda epoch, logs: trainer.fit(X, Y), verbose=False)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_trains_while_the_parent_is_in_fit():
    trainer, expected, started = trainer_for(**WIDE), trained(), threading.Event()

    def child():
        step = trainer.step
        trainer.fit(X, Y, verbose=False)
        assert trainer.step == step + 2
        assert trained() == expected

    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(trainer.fit, X, Y, epochs=10**9, callbacks=lambda *_: started.set(), verbose=False)
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        try:
            assert started.wait(120)
            process.start()
        finally:
            trainer.stop()
        process.join(120)
        assert fitting.result().interrupted
    assert process.exitcode == 0


def test_fit_installs_no_handler_and_the_applications_own_can_stop_it(tmp_path):
    trainer, interrupt = trainer_for(), signal.getsignal(signal.SIGINT)

    class Signalling(ontrain.Callback):
        def on_train_batch_end(self, batch, logs):
            assert signal.getsignal(signal.SIGINT) is interrupt
            if batch == 2:
                signal.raise_signal(signal.SIGTERM)

    previous = signal.signal(signal.SIGTERM, lambda *_: trainer.stop())
    try:
        history = trainer.fit(X, Y, callbacks=Signalling(), checkpoint=tmp_path / "run", verbose=False)
    finally:
        signal.signal(signal.SIGTERM, previous)
    other = trainer_for()
    other.load_checkpoint(tmp_path / "run")
    assert (history.interrupted, other.step, bits(other)) == (True, 3, bits(trainer))
