import functools

import pytest

from bench import peers
from bench.models import WORKLOADS


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """A workload's file, by the workload's name."""

    @functools.cache
    def write(name):
        path = tmp_path_factory.mktemp(name) / "model.tflite"
        path.write_bytes(WORKLOADS[name].build())
        peers.write_outline(path)
        return path

    return write


@pytest.fixture
def time_steps(benchmark):
    """Time a worker in bursts that dwarf the cost of talking to it."""

    def measure(worker, **labels):
        steps = max(int(0.4 * 3 / worker.run(3)["seconds"]), 1)
        steps = max(int(0.4 * steps / worker.run(steps)["seconds"]), 1)
        last = benchmark.pedantic(worker.run, (steps,), rounds=7)
        benchmark.extra_info.update(labels, steps=steps, peak_mib=last["peak_mib"], first_loss=worker.first["loss"])
        assert last["loss"] < worker.first["loss"], "it must really have trained"

    return measure
