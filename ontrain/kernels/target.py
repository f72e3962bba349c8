"""The processor that calls are planned for and kernels are compiled for, as a value."""

import functools
import os
import platform
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ontrain._startup import frozen
from ontrain.errors import OptionError

try:
    from numpy._core._multiarray_umath import __cpu_features__
except ImportError:  # NumPy 1
    from numpy.core._multiarray_umath import __cpu_features__  # type: ignore[no-redef]

LINE = 16  # floats in a cache line

# Kernels load whole tiles and discard the lanes they do not need, so this much must be readable past any tensor.
OVERREAD_BYTES = 768

HOST = "host"  # as a tuning: the processor on which the compiler runs

_VNNI = "avx512vnni"
_USUAL_CACHE_BYTES = {1: 32 * 1024, 2: 512 * 1024}  # by level


class InstructionSet(NamedTuple):
    """Code for one of these runs on every processor that has it, whichever that code was tuned for."""

    machine: str
    name: str
    lanes: int = 4  # floats in a register
    registers: int = 32
    extensions: tuple[str, ...] = ()  # as NumPy names them, beyond those of the level before

    @property
    def multiplies_bytes(self) -> bool:
        return _VNNI in self.extensions


X86_LEVELS = (
    InstructionSet("x86_64", "x86-64", 4, 16),
    InstructionSet("x86_64", "x86-64-v2", 4, 16, ("ssse3", "sse42", "popcnt")),
    InstructionSet("x86_64", "x86-64-v3", 8, 16, ("avx", "avx2", "fma3", "f16c")),
    InstructionSet("x86_64", "x86-64-v4", 16, 32, ("avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl")),
    InstructionSet("x86_64", f"x86-64-v4+{_VNNI}", 16, 32, (_VNNI,)),
)
ARM = InstructionSet("aarch64", "armv8-a")

# The processors that can be named, as LLVM knows them. A machine's first is its default.
_PROCESSORS = {
    ARM: "generic cortex-a35 cortex-a53 cortex-a55 cortex-a57 cortex-a72 cortex-a73 cortex-a75 cortex-a76 cortex-a77 "
    "cortex-a78 cortex-a78ae cortex-a520 cortex-a710 cortex-a720 cortex-x1 carmel neoverse-n1 neoverse-n2 neoverse-v1 "
    "neoverse-v2",
    X86_LEVELS[0]: "x86-64",
    X86_LEVELS[1]: "x86-64-v2 silvermont goldmont tremont",
    X86_LEVELS[2]: "x86-64-v3 haswell skylake alderlake gracemont znver1 znver2 znver3",
    X86_LEVELS[3]: "x86-64-v4 skylake-avx512",
    X86_LEVELS[4]: "cascadelake icelake-server sapphirerapids znver4 znver5",
}
NAMED_TARGETS = ("aarch64-linux", "x86_64-linux")


@frozen
class Target:
    """All that plans and kernels know of a processor."""

    instructions: InstructionSet
    lanes: int  # floats in a vector: those of a register, unless they were chosen
    l1_bytes: int = _USUAL_CACHE_BYTES[1]
    l2_bytes: int = _USUAL_CACHE_BYTES[2]
    system: str = "linux"
    tuning: str = HOST  # the processor for which instructions are ordered

    @property
    def registers(self) -> int:
        return self.instructions.registers

    @property
    def is_x86(self) -> bool:
        return self.instructions.machine == "x86_64"

    @property
    def is_arm(self) -> bool:
        return self.instructions == ARM

    @property
    def codes_in_a_word(self) -> int:
        """How many codes a lane multiplies at once: four bytes, two 16-bit integers, or one float."""
        if not self.is_x86 or self.lanes > self.instructions.lanes:
            return 1
        return 4 if self.instructions.multiplies_bytes else 2

    @property
    def platform(self) -> str:
        """Such as "aarch64-linux"."""
        return f"{self.instructions.machine}-{self.system}"

    @functools.cache  # noqa: B019 (a process has few targets, and asks this for every call that it binds)
    def without_caches(self) -> "Target":
        """What code is compiled for. Cache sizes only choose arguments, so one set of kernels serves them all."""
        return replace(self, l1_bytes=0, l2_bytes=0)


@functools.cache
def host() -> Target:
    """The processor that this process runs on, as far as the environment lets kernels use it."""
    machine = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    instructions = (
        _x86_level() if machine == "x86_64" else ARM if machine == "aarch64" else InstructionSet(machine, machine)
    )
    chosen = os.environ.get("ONTRAIN_LANES") or str(instructions.lanes)
    if chosen not in ("4", "8", "16"):
        raise OptionError(f"ONTRAIN_LANES is {chosen!r}, but must be 4, 8 or 16")
    target = Target(instructions, int(chosen), system=sys.platform)
    # A board must plan as the machine did that compiled for it, and many boards do not tell their cache sizes.
    return target if target.is_arm else replace(target, l1_bytes=_cache_bytes(1), l2_bytes=_cache_bytes(2))


def named_target(name: str | None, cpu: str | None) -> Target:
    """What `--target` and `--cpu` ask for. With neither, the host."""
    if name is None and cpu is None:
        return host()
    name = name or host().platform
    if name not in NAMED_TARGETS:
        raise OptionError(f"the target must be {' or '.join(NAMED_TARGETS)}, not {name!r}")
    known = {
        processor: instructions
        for instructions, processors in _PROCESSORS.items()
        if name.startswith(instructions.machine)
        for processor in processors.split()
    }
    cpu = next(iter(known)) if cpu is None else cpu
    if cpu not in known:
        raise OptionError(f"{name} has no processor named {cpu!r}: choose from {', '.join(known)}")
    return Target(known[cpu], known[cpu].lanes, tuning=cpu)


def _x86_level() -> InstructionSet:
    """The highest that the processor has, and that Numba's own settings allow."""
    has = {name.lower() for name, is_there in __cpu_features__.items() if is_there}
    listed = os.environ.get("NUMBA_CPU_FEATURES", "" if os.environ.get("NUMBA_CPU_NAME") == "generic" else None)
    highest = len(X86_LEVELS) - 1
    if listed is not None:
        allowed = listed.split(",")
        signs = ("+sse4.2", "+avx2", "+avx512f", f"+{_VNNI}")  # of each level but the lowest
        highest = max((level for level, sign in enumerate(signs, 1) if sign in allowed), default=0)
    if os.environ.get("NUMBA_ENABLE_AVX") == "0":
        highest = min(highest, 1)
    lacking = (n for n, level in enumerate(X86_LEVELS) if not has.issuperset(level.extensions))
    return X86_LEVELS[min(highest, next(lacking, len(X86_LEVELS)) - 1)]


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
