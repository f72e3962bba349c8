"""This machine's float32 limit: multiply-adds that wait for nothing."""

import time

import numba
import numpy as np

from ontrain.kernels.jit.binding import bound
from ontrain.kernels.jit.simd import fma, lane_sum, splat, vectors
from ontrain.kernels.target import host

_CHAINS = 12


def _spin(start: float, rounds: int) -> float:
    sums, factor = vectors(_CHAINS), splat(start)
    for n in range(_CHAINS):
        sums[n] = splat(start + n)
    for _ in range(rounds):
        for n in range(_CHAINS):
            sums[n] = fma(sums[n], factor, factor)
    total = splat(0)
    for n in range(_CHAINS):
        total += sums[n]
    return lane_sum(total)


def gflops_of_one_core(rounds: int = 10_000_000) -> float:
    spin, seconds = numba.njit(nogil=True)(bound(_spin, host())), []
    for _ in range(10):
        start = time.perf_counter()
        spin(np.float32(0.5), rounds)
        seconds.append(time.perf_counter() - start)
    return 2 * _CHAINS * host().lanes * rounds / min(seconds) / 1e9
