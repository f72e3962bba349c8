"""A dropped trainer's memory goes at once, with no help from the cycle collector."""

import contextlib
import gc
import weakref

import numpy as np
import pytest

import ontrain
from tests.support.training_models import Lazy, StopAt, blobs, int8_mlp, mlp, trainer_for

X, Y = blobs(24)


class Raising(ontrain.Callback):
    def __init__(self, kind):
        self.kind = kind

    def on_epoch_end(self, epoch, logs):
        raise self.kind


def fit(trainer, *data, **options):
    return trainer.fit(*(data or (X, Y)), epochs=2, **options)


def failing_stream():
    yield X, Y
    yield X, Y + 9


USES = {
    "nothing": ({}, lambda trainer: None),
    "steps": ({}, lambda trainer: [trainer.train_step(X, Y), trainer.evaluate(X, Y), trainer.warmup()]),
    "callbacks": ({}, lambda trainer: fit(trainer, validation_split=0.2, callbacks=[ontrain.KeepBest(), print])),
    "a stop": ({}, lambda trainer: fit(trainer, callbacks=StopAt(2), checkpoint="run")),
    "a frozen front": ({"trainable": 1}, lambda trainer: fit(trainer, validation_split=0.2)),
    "no rate": ({"learning_rate": None, "model": mlp(last=None)}, fit),
    "lazy data": ({}, lambda trainer: fit(trainer, Lazy(X), Y, class_weight="balanced")),
    "a function": ({"loss": lambda y, _: (0.0, y), "metrics": ["accuracy"]}, fit),
    "an export": ({"model": int8_mlp()}, lambda trainer: [fit(trainer), trainer.export("out.tflite")]),
    "divergence": ({"optimizer": "sgd", "learning_rate": 1e30}, fit),
    "bad data": ({}, lambda trainer: trainer.train_step(X, Y + 9)),
    "a bad stream": ({}, lambda trainer: fit(trainer, failing_stream)),
    "an error": ({}, lambda trainer: fit(trainer, callbacks=Raising(ZeroDivisionError))),
    "ctrl-c": ({}, lambda trainer: fit(trainer, callbacks=Raising(KeyboardInterrupt))),
}


def remains(options, use):
    trainer, kept = trainer_for(**options), None
    with contextlib.suppress(ontrain.Error, ZeroDivisionError, KeyboardInterrupt):
        kept = use(trainer)
    session = trainer.parts.engine.session
    block = session.flat_weights.base
    assert isinstance(block, np.ndarray) and block.flags.owndata
    return kept, [weakref.ref(each) for each in (trainer, block, trainer.model, session.plan.graph)]


@pytest.mark.filterwarnings("ignore::ontrain.TrainingWarning")
@pytest.mark.parametrize("name", USES)
def test_after(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gc.disable()
    try:
        _history, references = remains(*USES[name])
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()
