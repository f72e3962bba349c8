import gc
import itertools
import json
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ontrain
from bench import models
from ontrain.backend import strategy
from ontrain.kernels.machine import cores
from tests.support.random_graphs import assert_same_gradients, batch_for, branching_models
from tests.support.shared import model_files

MIB = 2**20


@pytest.fixture(scope="module")
def mobilenet():
    return ontrain.load(models.mobilenet_v2())


def poisoned(model, **options):
    trainer = ontrain.Trainer(model, **options)
    trainer.parts.engine.session.executor.arenas.view(np.float32)[...] = np.nan
    trainer.parts.engine.session.flat_gradient[...] = 0
    for gradient in trainer.parts.engine.session.gradient_views.values():
        gradient[...] = np.nan
    return trainer


def smallest(model, **options):
    with pytest.raises(ontrain.MemoryBudgetError) as refusal:
        ontrain.plan_memory(model, memory_budget=1, **options)
    return refusal.value.smallest_bytes


@settings(max_examples=40)
@given(branching_models(), st.sampled_from([None, "first_fit", "wic"]), st.sampled_from(["layers", 1]))
def test_a_planned_arena_full_of_nan_gives_the_bits_of_no_reuse(data, planner, trainable):
    model, options = ontrain.load(data), {"batch_size": 3, "trainable": trainable}
    planned, plain = poisoned(model, planner=planner, **options), ontrain.Trainer(model, planner="bump", **options)
    x, y = batch_for(model, 5)
    np.testing.assert_equal(planned.gradients(x, y), plain.gradients(x, y))
    np.testing.assert_equal(planned.predict(x), plain.predict(x))
    for a, b in itertools.combinations(planned.memory_plan.tensors, 2):
        apart = a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset
        assert apart or a.last < b.first or b.last < a.first or (b.replaces == a.name and a.last == b.first)
    assert plain.memory_plan.arena_bytes == plain.memory_plan.no_reuse_bytes


@settings(max_examples=25)
@given(branching_models(most=16), st.sampled_from([0, 0, 0.1, 0.4, 0.8]))
def test_any_budget_that_can_be_met_is_met_with_the_same_gradients(data, share):
    model = ontrain.load(data)
    plain, least = ontrain.Trainer(model, batch_size=6, planner="bump"), smallest(model, batch_size=6)
    budget = least + int(share * (ontrain.plan_memory(model, batch_size=6).total_bytes - least))
    trainer = poisoned(model, batch_size=6, memory_budget=budget)
    assert trainer.memory_plan.total_bytes <= budget
    x, y = batch_for(model, 7)
    assert_same_gradients(trainer.gradients(x, y), plain.gradients(x, y))
    with pytest.raises(ontrain.MemoryBudgetError):
        ontrain.plan_memory(model, batch_size=6, memory_budget=least - 1)


def test_recomputing_gives_the_same_gradients_in_much_less_arena():
    net = models.Net()
    x = net.start(21, 21, 8)
    for _ in range(12):
        x = net.join("ADD", x, net.conv(net.conv(net.conv(x, 48), 0, 3), 8, activation="NONE"))
    model = ontrain.load(net.build(net.mean(x)))
    plain, tight = ontrain.Trainer(model, batch_size=1, threads=1), poisoned(model, memory_budget=smallest(model))
    assert tight.memory_plan.recomputed_operators > 0 == plain.memory_plan.recomputed_operators
    assert tight.memory_plan.arena_bytes < plain.memory_plan.arena_bytes / 3
    assert any("#2" in tensor.name for tensor in tight.memory_plan.tensors)
    assert_same_gradients(tight.gradients(*batch_for(model, 3)), plain.gradients(*batch_for(model, 3)))


def test_mobilenet_plans(mobilenet):
    plan = ontrain.plan_memory(mobilenet, batch_size=10, threads=2)
    assert sum(plan.bytes_by_kind.values()) == plan.total_bytes
    assert plan.lower_bound_bytes <= plan.arena_bytes <= 1.05 * plan.lower_bound_bytes < plan.no_reuse_bytes
    assert ontrain.plan_memory(mobilenet, batch_size=100, threads=2).total_bytes <= 1.05 * plan.total_bytes
    assert ontrain.plan_memory(mobilenet, batch_size=10, memory_budget="80MiB").total_bytes <= 80 * MIB
    head = ontrain.plan_memory(mobilenet, batch_size=10, threads=2, trainable=1, optimizer="sgd")
    assert head.total_bytes <= 40 * MIB
    assert head.bytes_by_kind["optimizer state"] == 0
    assert head.bytes_by_kind["gradient"] == head.arenas * head.bytes_by_kind["trainable"] < 11 * MIB


def test_a_refusal_comes_before_any_allocation_and_says_what_would_help(mobilenet):
    tracemalloc.start()
    with pytest.raises(ontrain.MemoryBudgetError, match=r"needs ([\d.]+ MiB).*SGD.*fewer layers") as refusal:
        ontrain.Trainer(mobilenet, batch_size=1, threads=1, memory_budget="20MiB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * MIB
    named = re.search(r"needs ([\d.]+ MiB)", str(refusal.value))[1]
    plan = ontrain.plan_memory(mobilenet, batch_size=1, threads=1, memory_budget=named)
    assert plan.total_bytes >= refusal.value.smallest_bytes


def test_with_no_budget_the_machine_is_the_limit(monkeypatch):
    monkeypatch.setattr(strategy, "available_bytes", lambda: 100_000)
    with pytest.raises(ontrain.MemoryBudgetError, match="machine or container"):
        ontrain.Trainer(models.autoencoder())


def test_many_cores_do_not_take_an_arena_each(mobilenet, monkeypatch):
    monkeypatch.setattr(cores, "most_threads", lambda: 64)
    plan = ontrain.plan_memory(mobilenet, batch_size=64, threads=64)
    assert plan.arenas <= 8 and plan.threads == 64 - 64 % plan.arenas  # teams are of one size


def test_views_and_elementwise_operators_take_no_memory_of_their_own():
    net = models.Net()
    x = net.apply("RESHAPE", [net.start(4, 256), np.array([1, 1024], np.int32)], (1, 1024))
    for kind in ("TANH", "ABS", "LOGISTIC"):
        x = net.apply(kind, [x], (1, 1024))
    plan = ontrain.plan_memory(net.build(net.dense(x, 1)), batch_size=1)
    wide = [tensor for tensor in plan.tensors if tensor.kind == "activation" and tensor.bytes == 4096]
    assert len(wide) == 4 and len({tensor.offset for tensor in wide}) == 1


def test_a_step_allocates_nothing():
    trainer = ontrain.Trainer(models.small_cnn(), batch_size=8, loss="mse")
    x, y = batch_for(trainer.model, 8)
    for _ in range(2):  # the first loads kernels, which empties caches of Python's that the second fills
        trainer.train_step(x, y)
    tracemalloc.start()
    peak = 0
    for _ in range(20):
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        trainer.train_step(x, y)
        peak = max(peak, tracemalloc.get_traced_memory()[1] - before)
    gc.collect()  # it empties Python's lists of freed objects, which would count as kept
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert max(peak, kept) < 4096  # a few Python floats and lists


def test_a_plan_prints_serializes_and_draws(tmp_path):
    plan = ontrain.plan_memory(models.resnet8())
    assert "optimizer state" in str(plan)
    assert json.loads(json.dumps(plan.to_dict()))["tensors"][0]["offset"] == plan.tensors[0].offset
    plan.plot(tmp_path / "plan.png")
    assert (tmp_path / "plan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("path", model_files(), ids=lambda path: path.name)
def test_arenas_of_real_models_are_near_their_lower_bound(path):
    try:
        plan = ontrain.plan_memory(path)
    except ontrain.UnsupportedModelError:
        pytest.skip("it needs a cut")
    assert plan.arena_bytes <= 1.05 * plan.lower_bound_bytes
