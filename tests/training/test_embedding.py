"""A trainer inside an application: threads, forks and signals."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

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
