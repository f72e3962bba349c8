"""Estimates for more threads than this machine may have."""

from bench.many_threads import THREADS, WORKLOADS, estimates


def test_estimates(benchmark):
    rows = benchmark.pedantic(lambda: list(estimates()), rounds=1)
    benchmark.extra_info.update(table="many threads", rows=rows)
    assert [row["threads"] for row in rows] == list(THREADS) * len(WORKLOADS)
    assert all(row["idle"] < row["teams"] for row in rows), "no team could have another member"
