"""The processor that calls are planned for and kernels are compiled for, as a value."""

import functools
import os
import platform
from dataclasses import dataclass, replace
from pathlib import Path

from ontrain.errors import OptionError

try:
    from numpy._core._multiarray_umath import __cpu_features__
except ImportError:  # NumPy 1
    from numpy.core._multiarray_umath import __cpu_features__  # type: ignore[no-redef]

LINE = 16  # floats in a cache line

# Kernels load whole tiles and discard the lanes they do not need, so this much must be readable past any tensor.
OVERREAD_BYTES = 768

_USUAL_CACHE_BYTES = {1: 32 * 1024, 2: 512 * 1024}  # by level


@dataclass(frozen=True)
class Target:
    """All that plans and kernels know of a processor."""

    lanes: int  # floats in a vector
    registers: int  # vector registers
    l1_bytes: int
    l2_bytes: int
    is_x86: bool

    def without_caches(self) -> "Target":
        """What code is compiled for. Cache sizes only choose arguments, so one set of kernels serves them all."""
        return replace(self, l1_bytes=0, l2_bytes=0)


@functools.cache
def host() -> Target:
    """The processor that this process runs on, as far as the environment lets kernels use it."""
    is_x86, native = platform.machine().lower() in ("x86_64", "amd64"), register_lanes(_features())
    chosen = os.environ.get("ONTRAIN_LANES") or str(native)
    if chosen not in ("4", "8", "16"):
        raise OptionError(f"ONTRAIN_LANES is {chosen!r}, but must be 4, 8 or 16")
    return Target(int(chosen), 16 if is_x86 and native < 16 else 32, _cache_bytes(1), _cache_bytes(2), is_x86)


def register_lanes(features: str) -> int:
    """The floats in the widest register, for features as LLVM lists them: "+avx,-avx512f"."""
    listed = features.split(",")
    return 16 if "+avx512f" in listed else 8 if "+avx" in listed else 4


def _features() -> str:
    """What Numba will compile for, by its own rules: asking it would load the compiler."""
    if os.environ.get("NUMBA_ENABLE_AVX") == "0":
        return ""
    if "NUMBA_CPU_FEATURES" in os.environ or os.environ.get("NUMBA_CPU_NAME", "").lower() == "generic":
        return os.environ.get("NUMBA_CPU_FEATURES", "")
    if not (__cpu_features__.get("AVX2") or os.environ.get("NUMBA_ENABLE_AVX")):
        return ""  # on the first processors that had AVX, Numba leaves it off
    return ",".join(f"+{name.lower()}" for name, is_there in __cpu_features__.items() if is_there)


def _cache_bytes(level: int) -> int:
    """Held near the usual size, because a virtual machine may report anything."""
    usual = _USUAL_CACHE_BYTES[level]
    try:
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            kind, depth, size = ((folder / name).read_text().strip() for name in ("type", "level", "size"))
            if kind != "Instruction" and int(depth) == level:
                return min(max(int(size.removesuffix("K")) * 1024, usual // 2), usual * 4)
    except (OSError, ValueError):
        pass
    return usual
