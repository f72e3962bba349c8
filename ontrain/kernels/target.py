"""The processor that kernels are compiled for."""

import functools
import os
import platform
from dataclasses import dataclass
from pathlib import Path

from llvmlite import binding
from numba.core import config

from ontrain.errors import OptionError


def _features() -> frozenset[str]:
    """What Numba will compile for, which the user may have set below what the processor has."""
    listed = config.CPU_FEATURES
    if listed is None:
        try:
            listed = binding.get_host_cpu_features().flatten()
        except RuntimeError:
            listed = ""
    enabled = {name[1:] for name in listed.split(",") if name.startswith("+")}
    return frozenset(name for name in enabled if config.ENABLE_AVX or not name.startswith("avx"))


def _lanes() -> int:
    chosen = os.environ.get("ONTRAIN_LANES")
    if not chosen:
        return NATIVE_LANES
    if chosen not in ("4", "8", "16"):
        raise OptionError(f"ONTRAIN_LANES is {chosen!r}, but must be 4, 8 or 16")
    return int(chosen)


def _cache_bytes(level: int, usual: int) -> int:
    try:
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            kind, depth, size = ((folder / name).read_text().strip() for name in ("type", "level", "size"))
            if kind != "Instruction" and int(depth) == level:
                return min(max(int(size.removesuffix("K")) * 1024, usual // 2), usual * 4)
    except (OSError, ValueError):
        pass
    return usual


IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
FEATURES = _features()
NATIVE_LANES = 16 if "avx512f" in FEATURES else 8 if "avx" in FEATURES else 4
LANES = _lanes()
VECTOR_REGISTERS = 16 if IS_X86 and "avx512f" not in FEATURES else 32
L1_BYTES = _cache_bytes(1, 32 * 1024)
L2_BYTES = _cache_bytes(2, 512 * 1024)
LINE = 16  # floats in a cache line

# Kernels load whole tiles and discard the lanes they do not need, so this much must be readable past any tensor.
OVERREAD_BYTES = 768


@dataclass(frozen=True)
class Target:
    """All that plans and kernels know of a processor."""

    lanes: int  # floats in a vector
    registers: int  # vector registers
    l1_bytes: int
    l2_bytes: int
    is_x86: bool


@functools.cache
def host() -> Target:
    """The processor that this process runs on."""
    return Target(LANES, VECTOR_REGISTERS, L1_BYTES, L2_BYTES, IS_X86)
