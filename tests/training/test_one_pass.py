"""A loss in Python runs forward once where the plan holds the batch, with the results of running it twice."""

import numpy as np
import pytest

import ontrain
from ontrain.backend.executor import Executor
from ontrain.backend.program import FORWARD
from ontrain.training.step import planning
from tests.support.training_models import blobs, int8_mlp, mlp

X, Y = blobs(48)
MODEL = mlp(2, None)


def contrastive(outputs, classes):
    """Pulls the samples of a class together, and pushes others apart."""
    signs = np.where(classes[:, None] == classes, 1.0, -0.1) / len(classes) ** 2
    gaps = outputs[:, None] - outputs
    return np.sum(signs[..., None] * gaps**2), 4 * np.sum(signs[..., None] * gaps, axis=1)


def both_ways(monkeypatch, loss=contrastive, model=MODEL, **options):
    options = {"loss": loss, "batch_size": 24, "optimizer": "sgd", **options}
    once = ontrain.Trainer(model, **options)
    with monkeypatch.context() as patch:
        patch.setattr(planning, "in_one_pass", lambda *_: None)
        return once, ontrain.Trainer(model, **options)


def assert_close(first, second):
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("parallel", ["samples", "operators"])
@pytest.mark.parametrize("count", [1, 7, 24, 25, 48])
def test_both_ways_give_the_same_gradients_and_updates(monkeypatch, parallel, count):
    once, twice = both_ways(monkeypatch, threads=2, parallel=parallel)
    x, y = X[:count], Y[:count]
    assert_close(once.gradients(x, y), twice.gradients(x, y))
    for _ in range(3):
        assert once.train_step(x, y) == pytest.approx(twice.train_step(x, y), rel=1e-4)
    assert_close(once.get_weights(), twice.get_weights())


@pytest.mark.parametrize(("count", "passes"), [(24, 1), (5, 1), (25, 2)])
def test_forward_runs_once_in_a_batch_that_is_held(monkeypatch, count, passes):
    bound, bind = [], Executor.bind
    monkeypatch.setattr(Executor, "bind", lambda self, stage: bound.append(stage) or bind(self, stage))
    ontrain.Trainer(MODEL, loss=contrastive, batch_size=24, threads=1).train_step(X[:count], Y[:count])
    assert sum(any(call.phase == FORWARD for call in stage.calls) for stage in bound) == passes


@pytest.mark.parametrize("through_schedule", [False, True])
@pytest.mark.parametrize("action", ["predict", "set_weights", "apply_gradients", "load_checkpoint"])
def test_the_trainer_may_be_called_between_the_halves(monkeypatch, tmp_path, action, through_schedule):
    running = []

    def meddle():
        trainer = running[-1]
        others = {name: values + 0.25 for name, values in trainer.get_weights().items()}
        arguments = {"predict": X[24:], "load_checkpoint": tmp_path / str(len(running))}
        if trainer.step == 1:
            getattr(trainer, action)(arguments.get(action, others))

    def loss(outputs, classes):
        if not through_schedule:
            meddle()
        return contrastive(outputs, classes)

    def rate(step):
        if through_schedule and step not in asked:
            asked.add(step)
            meddle()
        return 0.1

    for trainer in both_ways(monkeypatch, loss, learning_rate=rate):
        asked = set()
        running.append(trainer)
        trainer.save_checkpoint(tmp_path / str(len(running)))
        for _ in range(2):
            trainer.train_step(X[:24], Y[:24])
    assert_close(*(trainer.get_weights() for trainer in running))


def test_quantized_ranges_follow_the_same_values(monkeypatch):
    trainers = both_ways(monkeypatch, model=int8_mlp(), quantization_aware=True)
    sessions = [trainer.parts.engine.session for trainer in trainers]
    assert [session.plan.main.pauses for session in sessions] == [True, False] and sessions[0].extra_state
    for trainer in trainers:
        for _ in range(3):
            trainer.train_step(3 * X[:24], Y[:24])
    assert_close(*(session.extra_state for session in sessions))
    assert_close(*(trainer.get_weights() for trainer in trainers))


def test_a_function_that_raises_leaves_nothing_behind(monkeypatch):
    def loss(outputs, classes):
        if classes[0] < 0:
            raise KeyError("no such class")
        return contrastive(outputs, classes)

    once, twice = both_ways(monkeypatch, loss)
    with pytest.raises(KeyError):
        once.train_step(X[24:], np.full(24, -1))
    assert once.step == 0
    assert_close(once.gradients(X, Y), twice.gradients(X, Y))


def test_the_batch_is_held_only_within_the_budget():
    options = {"loss": contrastive, "batch_size": 512, "threads": 1}
    held = ontrain.plan_memory(MODEL, **options)
    assert held.micro_batch == 512 and held == ontrain.Trainer(MODEL, **options).memory_plan
    assert ontrain.plan_memory(MODEL, memory_budget=held.total_bytes, **options) == held
    tight = ontrain.plan_memory(MODEL, memory_budget=held.total_bytes // 2, **options)
    assert tight.micro_batch < 512 and tight.total_bytes <= held.total_bytes // 2
    assert ontrain.plan_memory(MODEL, loss=contrastive, batch_size=2**40).total_bytes < 2**28
