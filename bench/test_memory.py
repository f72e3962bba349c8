"""Planned bytes beside measured memory, on MobileNetV2."""

import json
import subprocess
import sys

import pytest

import ontrain
from bench.models import WORKLOADS, Net
from bench.race import warm_up
from bench.steps import batch_file, step_worker

CROSSENTROPY = "categorical_crossentropy"
SETTINGS = {
    "batch 1": (1, {}),
    "batch 10": (10, {}),
    "batch 100": (100, {}),
    "batch 10, budget 80 MiB": (10, {"memory_budget": "80MiB"}),
    "batch 10, budget 61 MiB": (10, {"memory_budget": "61MiB"}),
    "batch 10, last layer, SGD, budget 40 MiB": (10, {"trainable": 1, "optimizer": "sgd", "memory_budget": "40MiB"}),
}


@pytest.fixture(scope="module")
def floor_mib(model_file):
    """The peak of a process that trains a tiny model: Python and NumPy."""
    for _ in range(2):
        peak = warm_up(step_worker("ontrain", model_file("two_inputs"), 20, "mean_squared_error")).peak_mib
    return peak


def test_plan_and_rss(enter, model_file, floor_mib):
    path, labels = model_file("mobilenet_v2"), []
    for setting, (batch, options) in SETTINGS.items():
        warm_up(step_worker("ontrain", path, batch, CROSSENTROPY, **options))
        planned_mib = ontrain.plan_memory(path, batch_size=batch, **options).total_bytes / 2**20
        batch_mib = batch_file(path, batch, CROSSENTROPY).stat().st_size / 2**20
        labels.append({"setting": setting, "planned_mib": planned_mib, "floor_mib": floor_mib, "batch_mib": batch_mib})
    workers = [step_worker("ontrain", path, batch, CROSSENTROPY, **options) for batch, options in SETTINGS.values()]
    for first, bursts in enter("memory", labels, workers, turns=3):
        assert bursts[-1].result < first.result


def test_by_phase(benchmark, model_file):
    command = [sys.executable, "-m", "ontrain", "profile", model_file("mobilenet_v2"), "--batch-size", "10", "--json"]
    printed = benchmark.pedantic(subprocess.check_output, (command,), rounds=1, warmup_rounds=1)
    benchmark.extra_info.update(table="phases", phases=json.loads(printed)["memory"])
    assert len(benchmark.extra_info["phases"]) == 4


def test_ten_thousand_steps(benchmark, model_file):
    with step_worker("ontrain", model_file("autoencoder"), 64, "mean_squared_error") as worker:
        before = worker.run(100)
        after = benchmark.pedantic(worker.run, (10_000,), rounds=1)
    benchmark.extra_info.update(table="growth", before=before.rss_mib, after=after.rss_mib)
    assert after.result < before.result


def long_network():
    net = Net()
    x = net.conv(net.start(56, 56, 3), 24)
    for _ in range(170):
        x = net.join("ADD", x, net.conv(net.conv(net.conv(x, 96), 0, 3), 24, activation="NONE"))
    return net.classifier(net.mean(x), 10)


@pytest.mark.parametrize("build", [WORKLOADS["mobilenet_v2"].build, long_network])
def test_planning(benchmark, build):
    model = ontrain.load(build())
    plan = benchmark.pedantic(ontrain.plan_memory, (model,), {"batch_size": 10}, rounds=3)
    benchmark.extra_info.update(table="planning", operators=len(model.network.stored.operators))
    assert plan.arena_bytes >= plan.lower_bound_bytes
