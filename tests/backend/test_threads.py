import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ontrain
from bench import models
from ontrain.backend import strategy
from ontrain.kernels.calls import emitter
from ontrain.kernels.gemm import BATCH
from ontrain.kernels.machine import cores
from ontrain.kernels.machine.threads import call_in_pool
from tests.support.random_graphs import assert_same_gradients, batch_for, branching_models

two_cores = pytest.mark.skipif(cores.most_threads() < 2, reason="it needs two threads")


@two_cores
@settings(max_examples=20)
@given(branching_models(), st.sampled_from(["samples", "operators"]), st.integers(1, 7))
def test_both_ways_of_threading_agree_with_one_thread(data, parallel, count):
    model = ontrain.load(data)
    x, y = batch_for(model, count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(emitter, "_WORTH_SHARING", 1)
        shared = ontrain.Trainer(model, batch_size=4, threads=2, parallel=parallel)
        gradients = shared.gradients(x, y)
    assert (shared.memory_plan.threads, shared.memory_plan.arenas) == (2, 2 if parallel == "samples" else 1)
    alone = ontrain.Trainer(model, batch_size=1, threads=1)
    assert_same_gradients(gradients, alone.gradients(x, y))
    assert shared.evaluate(x, y)["loss"] == pytest.approx(alone.evaluate(x, y)["loss"], rel=1e-5)


def trained(steps=3, **options):
    trainer = ontrain.Trainer(models.resnet8(), batch_size=6, loss="mse", **options)
    for seed in range(steps):
        trainer.train_step(*batch_for(trainer.model, 6, seed))
    return trainer


@two_cores
@pytest.mark.parametrize("parallel", ["samples", "operators"])
def test_the_bits_do_not_depend_on_which_thread_runs_a_part(parallel):
    first = trained(threads=2, parallel=parallel).get_weights()
    np.testing.assert_equal(trained(threads=2, parallel=parallel).get_weights(), first)
    results = []
    # As if another trainer had the pool.
    assert call_in_pool(1, lambda: results.append(trained(threads=2, parallel=parallel)))
    threads = [threading.Thread(target=lambda: results.append(trained(threads=2, parallel=parallel))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_equal([trainer.get_weights() for trainer in results], [first] * 4)


def test_teams_of_several_threads_on_fewer_cores(monkeypatch):
    want = trained(0, threads=1)
    monkeypatch.setattr(cores, "most_threads", lambda: 6)
    monkeypatch.setattr(strategy, "_team_shapes", lambda *_: [(2, 3)])
    got, batch = trained(0, threads=6), batch_for(want.model, 5)
    assert (got.memory_plan.threads, got.memory_plan.arenas) == (6, 2)
    assert_same_gradients(got.gradients(*batch), want.gradients(*batch))


@pytest.mark.parametrize("count", [1, 5, 16, 37])
def test_a_wide_head_sweeps_its_gradient_once_for_many_samples(count):
    net = models.Net()
    model = ontrain.load(net.build(net.dense(net.mean(net.conv(net.start(48, 48, 4), 256)), 200)))
    stashing, plain = (ontrain.Trainer(model, batch_size=size, threads=1) for size in (32, 1))
    calls = stashing.parts.engine.session.plan.main.training.calls
    assert any(call.cadence > 0 for call in calls)
    assert_same_gradients(stashing.gradients(*batch_for(model, count)), plain.gradients(*batch_for(model, count)))


def test_a_tiny_step_stays_on_one_thread():
    assert ontrain.plan_memory(models.two_inputs(), batch_size=20).threads == 1


def test_the_callers_settings_are_left_as_they_were():
    assert trained(1, threads=1000).memory_plan.threads <= cores.most_threads()
    assert np.float32(1e-38) / np.float32(100) > 0  # denormals are not flushed here


@two_cores
def test_a_warm_cache_serves_a_new_process_and_compiles_nothing():
    want = trained(1, threads=2, parallel="operators").get_weights()["0/bias"]
    code = "import logging; logging.basicConfig(level='INFO')\nfrom tests.backend.test_threads import trained as t\n"
    code += "print(t(1, threads=2, parallel='operators').get_weights()['0/bias'].tolist())"
    root = os.path.dirname(os.path.dirname(models.__file__))
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, cwd=root)
    assert run.stdout.strip() == str(want.tolist())
    assert "compiling" not in run.stderr


@two_cores
@pytest.mark.parametrize("count", [1, 5])
def test_members_sum_a_gradient_over_their_own_rows(count):
    net = models.Net()
    model = net.build(net.conv(net.conv(net.start(40, 40, 16), 72), 19, activation="NONE"))
    shared, alone = (ontrain.Trainer(model, batch_size=3, threads=n, parallel="operators") for n in (2, 1))
    calls = shared.parts.engine.session.plan.main.training.calls
    assert sum(call.kernel.name == "product" and call.arguments.split == BATCH for call in calls) == 2
    x, y = batch_for(alone.model, count)
    assert_same_gradients(shared.gradients(x, y), alone.gradients(x, y))
