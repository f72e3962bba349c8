"""How many threads this process may use."""

import functools
import math
import os

from ontrain._container_limits import cpu_quota

LARGEST_POOL = 1024


def most_threads() -> int:
    """NUMBA_NUM_THREADS, or else one for each core of the affinity mask."""
    try:
        threads = int(os.environ["NUMBA_NUM_THREADS"])
    except (KeyError, ValueError):
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(threads, 1), LARGEST_POOL)


@functools.cache
def default_threads() -> int:
    """The most, lowered to a container's CPU quota."""
    return max(math.ceil(min(most_threads(), cpu_quota())), 1)
