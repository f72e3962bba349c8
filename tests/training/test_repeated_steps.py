"""A small step like the one before takes a shorter way through Python, which must change nothing."""

import weakref

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.training.step.session import Session
from tests.support.operators import Net
from tests.support.random_graphs import batch_for


def warmed_up():
    trainer = ontrain.Trainer(models.two_inputs(), loss="mse", metrics=["mae"])
    x, y = batch_for(trainer.model, 6)
    trainer.train_step(x, y)
    return trainer, x, y


def mixed_calls(trainer):
    random, results = np.random.default_rng(0), []
    for _ in range(300):
        count, kind = random.choice([6, 6, 6, 6, 6, 3]), random.integers(16)
        a, b, y = random.standard_normal((3, count, 10)).astype("f4" if kind else "f8")
        x = [[a, b], (a, b), [np.asfortranarray(a), b[::-1]], [a.tolist(), b], [a, b.astype("f2")]][max(kind - 11, 0)]
        if kind == 1:
            results.append(trainer.predict([b, a]))
        elif kind == 2:
            results.append(trainer.evaluate([b[:2], a[:2]], y[:2]))
        elif kind == 3:
            results.append(trainer.train_step(x, y, random.random(count)))
        results.append(trainer.train_step(x, [y] if kind % 2 else y))
    return results, trainer.get_weights(), trainer.step


def test_any_mix_of_calls_gives_what_the_long_way_does(monkeypatch):
    losses, train_again = [], Session.train_again
    monkeypatch.setattr(Session, "train_again", lambda *given: losses.append(train_again(*given)) or losses[-1])
    quick = mixed_calls(warmed_up()[0])
    assert sum(loss is not None for loss in losses) > 50 and None in losses
    monkeypatch.setattr(Session, "train_again", lambda *_: None)
    np.testing.assert_equal(quick, mixed_calls(warmed_up()[0]))


def test_bad_data_is_still_refused_and_nothing_is_lost():
    trainer, (a, b), y = warmed_up()
    assert trainer.parts.engine.session.train_again([a, b], y) is not None
    weights, poisoned = trainer.get_weights(), b.copy()
    poisoned[4, 2] = np.nan
    with pytest.raises(ontrain.DataError, match="sample 4"):
        trainer.train_step([a, poisoned], y)
    for x, targets in (([a], [b, *y]), ([a, b[:5]], y), ([a, b], None)):
        with pytest.raises(ontrain.DataError):
            trainer.train_step(x, targets)
    np.testing.assert_equal(trainer.get_weights(), weights)
    trainer.train_step([a, b], y)
    with pytest.raises(ontrain.DivergenceError):
        trainer.train_step([a * np.float32(1e30), b], y)
    assert trainer.step == 3


def test_a_schedule_that_evaluates_is_called_once_a_step_and_does_not_swap_the_data():
    (plain, x, y), (watched, _, _), steps = warmed_up(), warmed_up(), []

    def rate(step):
        steps.append(step)
        watched.evaluate(*batch_for(watched.model, 6, seed=1))
        return 0.01

    plain.learning_rate, watched.learning_rate = 0.01, rate
    assert [watched.train_step(x, y) for _ in range(4)] == [plain.train_step(x, y) for _ in range(4)]
    assert steps == [1, 2, 3, 4]


def test_large_arrays_are_read_where_they_lie_and_are_not_kept(monkeypatch):
    def steps():
        trainer = ontrain.Trainer(models.two_inputs(), loss="mse")
        (a, b), (y,) = batch_for(trainer.model, 500)
        frozen = a.copy()
        frozen.flags.writeable = False
        given = [a, a, a + 1, np.asfortranarray(a), a, frozen, a.astype("f8"), a, a[::-1], a - 1]
        losses = [trainer.train_step([each, b], [y]) for each in given]
        last = weakref.ref(given.pop())
        assert last() is None
        b[7, 0] = np.inf
        with pytest.raises(ontrain.DataError, match="sample 7"):
            trainer.train_step([a, b], [y])
        return losses, trainer.get_weights()

    losses, train_again = [], Session.train_again
    monkeypatch.setattr(Session, "train_again", lambda *given: losses.append(train_again(*given)) or losses[-1])
    quick = steps()
    assert losses[1] is not None and losses[2] is not None and losses[3] is None
    monkeypatch.setattr(Session, "train_again", lambda *_: None)
    np.testing.assert_equal(quick, steps())


@pytest.mark.filterwarnings("ignore:.*broadcast_array:FutureWarning")
def test_a_large_array_that_only_claims_to_be_writeable_is_taken():
    net = Net()
    model = net.build([net.op("FULLY_CONNECTED", [net.input((1, 5000)), net.weight(1, 5000), net.weight(1)])])
    x, y = net.weight(1, 5000), net.weight(1, 1)

    def losses(second):
        trainer = ontrain.Trainer(model, loss="mse", trainable="all", batch_size=1)
        return [trainer.train_step(each, y) for each in (x, x, second, x)]

    assert losses(np.broadcast_arrays(x[0], x)[0]) == losses(x)
