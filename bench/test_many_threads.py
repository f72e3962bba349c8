"""Estimates for more threads than this machine may have."""

import json
import subprocess
import sys

from bench.many_threads import THREADS, WORKLOADS
from bench.worker import ROOT


def test_estimates(benchmark):
    command = [sys.executable, "-m", "bench.many_threads"]
    rows = json.loads(benchmark.pedantic(subprocess.check_output, (command,), {"cwd": ROOT}, rounds=1))
    benchmark.extra_info.update(table="many threads", rows=rows)
    assert [row["threads"] for row in rows] == list(THREADS) * len(WORKLOADS)
    assert all(row["idle"] < row["teams"] for row in rows), "no team could have another member"
