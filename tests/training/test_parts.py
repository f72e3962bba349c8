"""The parts behind a trainer, and the one way that data takes through them."""

import sys

import numpy as np
import pytest

import ontrain
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.data.targets import ClassTargets, Targets
from ontrain.training.parts.engine import Engine
from tests.support.training_models import Lazy, bits, blobs, mlp, trainer_for

X, Y = blobs(8)


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("train", lambda trainer: trainer.fit(X, Y, shuffle=False, verbose=False)),
        ("train", lambda trainer: trainer.fit([(X, Y)], verbose=False)),
        ("train", lambda trainer: trainer.train_step(X, Y)),
        ("gradients", lambda trainer: trainer.gradients(X, Y)),
        ("evaluate", lambda trainer: trainer.evaluate(X, Y)),
        ("predict", lambda trainer: trainer.predict(X)),
    ],
)
def test_every_call_reaches_the_engine_as_a_batch(method, call, monkeypatch):
    batches, original = [], getattr(Engine, method)
    monkeypatch.setattr(Engine, method, lambda engine, batch: batches.append(batch) or original(engine, batch))
    call(trainer_for())
    (batch,) = batches
    np.testing.assert_equal((batch.inputs, batch.targets), ([X], None if method == "predict" else [Y]))


def test_a_repeated_step_goes_straight_to_the_session():
    trainer, called = trainer_for(), []
    trainer.train_step(X, Y)
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_globals["__name__"]))
    try:
        trainer.train_step(X, Y)
    finally:
        sys.setprofile(earlier)
    assert called[:2] == ["ontrain.training.trainer", "ontrain.training.step.session"]
    assert len(called) <= 6


def test_only_samples_for_training_settle_the_loss_and_the_layout_follows():
    trainer = trainer_for(mlp(last=None))
    engine, intake, _, _ = trainer.parts
    first, weights = engine.session, bits(trainer)
    assert type(intake.layout.expected[0]) is Targets
    assert isinstance(intake.samples(X, Y, for_training=False), Samples)
    assert (type(intake.layout.expected[0]), intake.are_losses_settled) == (ClassTargets, False)
    assert isinstance(intake.samples([(X, Y)], None, for_training=True), Stream)
    assert (type(intake.layout.expected[0]), intake.are_losses_settled) == (ClassTargets, True)
    assert engine.session is not first and bits(trainer) == weights


def test_shared_steps_are_made_anew_for_each_session():
    trainer, sessions = trainer_for(mlp(last=None)), []
    engine = trainer.parts.engine
    engine.share_batches(engine.settings, lambda session, settings: sessions.append(session) or session)
    first = engine.session
    trainer.train_step(X, Y)
    assert sessions == [first, engine.session] and engine.session is not first


def test_separate_sums_leave_those_of_an_epoch_alone():
    engine, intake, _, _ = trainer_for().parts
    batch = intake.batch(X, Y, None)
    loss = engine.evaluate(batch)
    before, own = engine.steps.sums.copy(), np.zeros_like(engine.steps.sums)
    for sums in (own, None, own):
        with engine.separate_sums(sums):
            engine.evaluate(batch)
    np.testing.assert_equal((engine.steps.sums, own), (before, 2 * before))
    assert engine.steps.take_means()["loss"] == pytest.approx(loss)


def test_rows_that_need_no_inputs_are_not_read():
    x = Lazy(X)
    samples = trainer_for(loss="categorical_crossentropy").parts.intake.samples(x, Y, for_training=True)
    samples.needs_no_inputs = np.arange(8) < 5
    assert [batch.inputs is None for batch in samples.in_order(4)] == [True, False]
    assert x.reads == [[4, 5, 6, 7]]


def test_a_given_rate_replaces_one_that_was_found_and_its_schedule():
    trainer = trainer_for(learning_rate=None)
    rate = trainer.parts.rate
    rate.follow(lambda highest: ontrain.CosineDecay(highest, 10))
    rate.use_found(0.5)
    assert (trainer.optimizer.learning_rate, rate.is_open) == (ontrain.CosineDecay(0.5, 10), True)
    trainer.learning_rate = 0.25
    assert (trainer.optimizer.learning_rate, rate.is_open, rate.found) == (0.25, False, None)


def test_a_callback_gets_the_trainer_itself():
    trainer, callback = trainer_for(), ontrain.Callback()
    trainer.fit(X, Y, callbacks=callback, verbose=False)
    assert callback.trainer is trainer


def test_a_subclass_cannot_take_the_name_of_the_parts():
    with pytest.raises(AttributeError):
        trainer_for().parts = ["arm", "leg"]
    with pytest.raises(TypeError, match="redefines `parts`"):
        type("Mine", (ontrain.Trainer,), {"parts": ()})


def test_a_model_is_not_made_directly():
    with pytest.raises(ontrain.OptionError, match=r"use ontrain\.load"):
        ontrain.Model(b"TFL3")


def test_the_last_step_that_can_be_set_trains_on_and_is_saved(tmp_path):
    trainer, other = trainer_for(), trainer_for()
    trainer.step = 2**53
    with pytest.raises(ontrain.OptionError, match=r"at most 2\*\*53"):
        trainer.step += 1
    trainer.train_step(X, Y)
    trainer.save_checkpoint(tmp_path / "run")
    other.load_checkpoint(tmp_path / "run")
    assert other.step == 2**53 + 1


def test_a_checkpoint_opens_at_a_step_that_cannot_be_set(tmp_path):
    trainer, other = trainer_for(), trainer_for()
    trainer.parts.engine.session.step = 2**62 - 1
    trainer.save_checkpoint(tmp_path / "run")
    other.load_checkpoint(tmp_path / "run")
    assert other.step == 2**62 - 1
