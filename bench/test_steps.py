"""Whole training steps: beside the peers, and against threads, batch size and age."""

import os
import subprocess
import sys
import time
import timeit

import numpy as np
import pytest

import ontrain
from bench import peers
from bench.models import WORKLOADS
from bench.race import warm_up
from bench.steps import batch_file, random_batch, step_worker

CROSSENTROPY = "categorical_crossentropy"


@pytest.mark.parametrize("name", WORKLOADS)
def test_step(enter, model_file, name):
    job, present = (model_file(name), WORKLOADS[name].batch, WORKLOADS[name].loss), peers.installed()
    loss = warm_up(step_worker("ontrain", *job)).result
    labels = [{"workload": name, "peer": peer} for peer in present]
    for first, bursts in enter("steps", labels, [step_worker(peer, *job) for peer in present]):
        assert first.result == pytest.approx(loss, rel=1e-3), "the peers must compute the same thing"
        assert bursts[-1].result < loss, "it must really have trained"


def test_scaling(enter, model_file):
    labels = [{"batch": batch, "threads": threads} for batch in (1, 10) for threads in (1, 2)]
    workers = (step_worker("ontrain", model_file("mobilenet_v2"), loss=CROSSENTROPY, **each) for each in labels)
    for first, bursts in enter("scaling", labels, workers):
        assert bursts[-1].result < first.result


@pytest.mark.parametrize("zeros", ["half zeros", "no zeros"])
def test_share_of_zeros(benchmark, model_file, zeros):
    trainer = ontrain.Trainer(model_file("mobilenet_v2"), batch_size=10, learning_rate=0.0)
    if zeros == "no zeros":  # each result is then close to its bias, which lies inside ReLU6's range
        trainer.set_weights({name: w / 20 if w.ndim > 1 else w + 1 for name, w in trainer.get_weights().items()})
    x, y = random_batch(model_file("mobilenet_v2"), 10, CROSSENTROPY)
    benchmark.pedantic(trainer.train_step, (x, y), rounds=10, warmup_rounds=1)
    benchmark.extra_info.update(table="zeros", zeros=zeros)
    has_dead_units = not all(each.all() for each in trainer.gradients(x, y).values() if each.ndim == 1)
    assert has_dead_units == (zeros == "half zeros")


@pytest.mark.parametrize("call", ["predict", "train_step"])
def test_last_layer_only(benchmark, model_file, call):
    trainer = ontrain.Trainer(model_file("mobilenet_v2"), batch_size=10, trainable=1)
    x, y = random_batch(model_file("mobilenet_v2"), 10, CROSSENTROPY)
    benchmark.pedantic(getattr(trainer, call), (x,) if call == "predict" else (x, y), rounds=15, warmup_rounds=2)
    benchmark.extra_info.update(table="last layer", call=call)
    assert len(trainer.trainable) == 2


@pytest.mark.parametrize("call", ["train_step", "fit"])
@pytest.mark.parametrize(("name", "steps"), [("two_inputs", 2000), ("small_cnn", 50)])
def test_cost_of_fit(benchmark, model_file, name, steps, call):
    batch, loss = WORKLOADS[name].batch, WORKLOADS[name].loss
    trainer = ontrain.Trainer(model_file(name), batch_size=batch, loss=loss, learning_rate=peers.RATE)
    x, y = random_batch(model_file(name), batch * steps, loss)
    batches = [[[a[n : n + batch] for a in side] for side in (x, y)] for n in range(0, batch * steps, batch)]
    runs = {
        "fit": lambda: trainer.fit(x, y, verbose=False),
        "train_step": lambda: [trainer.train_step(*b) for b in batches],
    }
    benchmark.pedantic(runs[call], rounds=5, warmup_rounds=1)
    benchmark.extra_info.update(table="fit", workload=name, call=call, steps=steps)
    assert trainer.step % steps == 0 < trainer.step


def with_dead_units(path, age):
    """The step of a trainer that has taken so many."""
    trainer, (x, y) = ontrain.Trainer(path, batch_size=64), random_batch(path, 64, "mean_squared_error")
    for step in range(age):
        trainer.train_step(x, y)
        if step == 10:  # half of the units die, and their Adam state decays from here on
            biases = {name: bias for name, bias in trainer.get_weights().items() if bias.shape == (128,)}
            trainer.set_weights({name: np.where(np.arange(128) % 2, bias, -1e3) for name, bias in biases.items()})
    assert not trainer.gradients(x, y)["1/bias"][::2].any()
    return lambda: trainer.train_step(x, y)


def test_old_step_with_dead_units(benchmark, model_file):
    steps = {age: with_dead_units(model_file("autoencoder"), age) for age in (50, 5000)}

    def in_turns():  # long bursts would age the young one
        return np.median([[timeit.timeit(step, number=10) / 10 for step in steps.values()] for _ in range(20)], 0)

    seconds = benchmark.pedantic(in_turns, rounds=1).tolist()
    benchmark.extra_info.update(table="age", rows=[{"age": age, "s": s} for age, s in zip(steps, seconds, strict=True)])


def test_first_step(benchmark, model_file, tmp_path):
    job, env = (model_file("mobilenet_v2"), 10, CROSSENTROPY), {**os.environ, "ONTRAIN_CACHE_DIR": str(tmp_path)}
    batch_file(*job)

    def start(cache):
        began = time.perf_counter()
        with step_worker("ontrain", *job, env) as worker:
            assert worker.first.result > 0
            return {"what": f"First step of MobileNetV2, {cache} cache", "s": time.perf_counter() - began}

    rows = benchmark.pedantic(lambda: [start("cold"), start("warm")], rounds=1)
    benchmark.extra_info.update(table="start", rows=rows)
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("what", "words"),
    [("`import ontrain`", ["-c", "import ontrain"]), ("`ontrain --help`", ["-m", "ontrain", "--help"])],
)
def test_start(benchmark, what, words):
    run = benchmark.pedantic(subprocess.run, ([sys.executable, *words],), {"capture_output": True}, rounds=5)
    benchmark.extra_info.update(table="start", what=what)
    assert run.returncode == 0
