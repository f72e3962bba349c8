import functools

import pytest

from bench import peers
from bench.models import WORKLOADS
from bench.race import race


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
def enter(benchmark):
    """Race workers, and give each one's figures and labels to a table, as a row."""

    def run(table, labels, workers, **options):
        outcomes = benchmark.pedantic(race, (workers,), options, rounds=1)
        rows = [
            {**own, **outcome.figures, "first_s": outcome.first.seconds}
            for own, outcome in zip(labels, outcomes, strict=True)
        ]
        benchmark.extra_info.update(table=table, rows=rows)
        return outcomes

    return run
