"""`ontrain.kernels`' convolutions beside PyTorch's, on all cores, with their checks and their allocations."""

import statistics

import numpy as np

from bench import convolutions, peers
from bench.race import race
from bench.worker import Worker


def test_convolutions(benchmark):
    present, rows = [peer for peer in peers.installed() if peer in convolutions.PEERS], []
    outcomes = benchmark.pedantic(race, ((Worker(convolutions.timings, peer) for peer in present), 3), rounds=1)
    for peer, (first, bursts) in zip(present, outcomes, strict=True):
        assert len(first.result) == len(convolutions.LAYERS) * len(convolutions.PASSES)
        for n, (theirs, ours) in enumerate(zip(first.result, outcomes[0].first.result, strict=True)):
            difference = np.abs(np.subtract(theirs["cells"], ours["cells"])).max()
            assert difference < 1e-4 * np.abs(ours["cells"]).max(), "the peers must compute the same thing"
            seconds = statistics.median(burst.result[n]["s"] for burst in bursts)
            rows.append({"peer": peer, "layer": ours["layer"], "pass": ours["pass"], "s": seconds})
    benchmark.extra_info.update(table="convolutions", rows=rows)
