"""Planned bytes beside measured memory, on MobileNetV2."""

import json
import subprocess
import sys

import pytest

import ontrain
from bench.models import WORKLOADS, Net
from bench.worker import Worker

CROSSENTROPY = "categorical_crossentropy"
SETTINGS = {
    "batch 1": (1, {}),
    "batch 10": (10, {}),
    "batch 100": (100, {}),
    "batch 10, budget 100 MiB": (10, {"memory_budget": "100MiB"}),
    "batch 10, budget 80 MiB": (10, {"memory_budget": "80MiB"}),
    "batch 10, budget 70 MiB": (10, {"memory_budget": "70MiB"}),
    "batch 10, last layer, SGD, budget 40 MiB": (10, {"trainable": 1, "optimizer": "sgd", "memory_budget": "40MiB"}),
}


@pytest.fixture(scope="module")
def floor_mib(model_file):
    """The peak of a process that trains a tiny model: Python, NumPy and Numba."""
    for _ in range(2):
        with Worker("ontrain", model_file("two_inputs"), 20, "mean_squared_error") as worker:
            peak = worker.run(10)["peak_mib"]
    return peak


@pytest.mark.parametrize("setting", SETTINGS)
def test_plan_and_rss(time_steps, model_file, floor_mib, setting):
    path, (batch, options) = model_file("mobilenet_v2"), SETTINGS[setting]
    with Worker("ontrain", path, batch, CROSSENTROPY, **options):
        planned = ontrain.plan_memory(path, batch_size=batch, **options).total_bytes / 2**20
    with Worker("ontrain", path, batch, CROSSENTROPY, **options) as worker:
        sizes = {"planned_mib": planned, "floor_mib": floor_mib, "batch_mib": worker.batch_bytes / 2**20}
        time_steps(worker, table="memory", setting=setting, **sizes)


def test_by_phase(benchmark, model_file):
    command = [sys.executable, "-m", "ontrain", "profile", model_file("mobilenet_v2"), "--batch-size", "10", "--json"]
    printed = benchmark.pedantic(subprocess.check_output, (command,), rounds=1, warmup_rounds=1)
    benchmark.extra_info.update(table="phases", phases=json.loads(printed)["memory"])
    assert len(benchmark.extra_info["phases"]) == 4


def test_ten_thousand_steps(benchmark, model_file):
    with Worker("ontrain", model_file("autoencoder"), 64, "mean_squared_error") as worker:
        before = worker.run(100)
        after = benchmark.pedantic(worker.run, (10_000,), rounds=1)
    benchmark.extra_info.update(table="growth", before=before["rss_mib"], after=after["rss_mib"])
    assert after["loss"] < before["loss"]


def long_network():
    net = Net()
    x = net.conv(net.start(56, 56, 3), 24)
    for _ in range(170):
        x = net.join("ADD", x, net.conv(net.conv(net.conv(x, 96), 0, 3), 24, activation="NONE"))
    return net.classifier(net.mean(x), 10)


@pytest.mark.parametrize("build", [WORKLOADS["mobilenet_v2"].build, long_network])
def test_planning(benchmark, build):
    model = ontrain.load(build())
    plan = benchmark.pedantic(ontrain.plan_memory, (model,), {"batch_size": 10}, rounds=5)
    benchmark.extra_info.update(table="planning", operators=len(model.network.stored.operators))
    assert plan.arena_bytes >= plan.lower_bound_bytes
