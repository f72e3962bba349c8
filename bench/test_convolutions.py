"""`ontrain.kernels`' convolutions beside PyTorch's, on all cores, with their checks and their allocations."""

import functools
import json
import subprocess
import sys

import numpy as np
import pytest

from bench import convolutions, peers
from bench.worker import ROOT


@functools.cache
def measured(peer):
    printed = subprocess.check_output([sys.executable, "-m", "bench.convolutions", peer], cwd=ROOT)
    return json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize("peer", [peer for peer in peers.installed() if peer in convolutions.PEERS])
def test_convolutions(benchmark, peer):
    rows = benchmark.pedantic(measured, (peer,), rounds=1)
    benchmark.extra_info.update(table="convolutions", peer=peer, rows=rows)
    assert len(rows) == len(convolutions.LAYERS) * len(convolutions.PASSES)
    for theirs, ours in zip(rows, measured("ontrain"), strict=True):
        difference = np.abs(np.subtract(theirs["cells"], ours["cells"])).max()
        assert difference < 1e-4 * np.abs(ours["cells"]).max(), "the peers must compute the same thing"
