"""Contestants take turns in short bursts, so that a machine whose speed drifts slows them all alike."""

import contextlib
import statistics
import time
from collections.abc import Iterable
from typing import NamedTuple

from bench.worker import Burst, Worker

_BURST_SECONDS = 0.2
_PAUSE_SECONDS = 0.1  # for the last contestant's threads to stop spinning
_WAKING_SECONDS = 0.02  # untimed, to wake threads and fill caches; a longer call does not notice either


class Outcome(NamedTuple):
    first: Burst
    bursts: list[Burst]

    @property
    def figures(self) -> dict[str, float]:
        """As the report takes them."""
        return {"s": statistics.median(burst.seconds for burst in self.bursts), "peak_mib": self.bursts[-1].peak_mib}


def race(workers: Iterable[Worker], turns: int = 5) -> list[Outcome]:
    """It ends the workers. Those of a generator start one after another, so their first calls can be compared."""
    with contextlib.ExitStack() as stack:
        outcomes = {worker: Outcome(stack.enter_context(worker).first, []) for worker in workers}
        for _ in range(turns):
            for worker, (first, bursts) in outcomes.items():
                time.sleep(_PAUSE_SECONDS)
                if (bursts[-1] if bursts else first).seconds < _WAKING_SECONDS:
                    worker.run(seconds=_WAKING_SECONDS)
                bursts.append(worker.run(seconds=_BURST_SECONDS))
    return list(outcomes.values())


def warm_up(worker: Worker) -> Burst:
    """Fill the kernel cache, so that a later worker's time and peak memory are not the compiler's."""
    with worker:
        return worker.first
