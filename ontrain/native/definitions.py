"""plan.h: the names and numbers that the runtime takes from Python, so that each is stated once."""

import itertools
import json
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.jit.instructions import Int, Words
from ontrain.kernels.machine import pool
from ontrain.kernels.machine.cache import symbol_of
from ontrain.kernels.step import control, handles, runner
from ontrain.kernels.target import X86_LEVELS, Target
from ontrain.native import state, statuses
from ontrain.native.c_text import defines
from ontrain.native.tables import STORAGES

# For each x86 level, the bits that it adds: to ECX of CPUID's leaf 1, to EBX and ECX of leaf 7, and to XCR0.
_X86_BITS = (
    ((), (), (), ()),
    ((0, 9, 13, 19, 20, 23), (), (), ()),
    ((12, 22, 27, 28, 29), (3, 5, 8), (), (1, 2)),
    ((), (16, 17, 28, 30, 31), (), (5, 6, 7)),
    ((), (), (11,), ()),
)


def drivers(target: Target) -> dict[str, Variant]:
    """The compiled code that the runtime itself calls."""
    run_stages, run_thread = runner.entries(target, is_parallel=False)
    return {
        "RUN_STAGES": run_stages,
        "RUN_THREAD_OF_JOB": run_thread,
        "SERVE": pool.server(target),
        "SHARE_OUT": Variant.of(pool.share_out, (Words, Int, Int, Int), target),
        "CALL_INTO_ROUND": Variant.of(pool.call_into_round, (Words, Int, Int), target),
    }


def plan_header(name: str, target: Target, sizes: Mapping[str, Any]) -> str:
    messages = statuses.messages(name)
    groups: dict[str, Mapping[str, Any]] = {
        "RUNNER_": _numbers(runner),
        "POOL_": _numbers(pool),
        "CONTROL_": _numbers(control),
        "HANDLE_": _numbers(handles),
        "STATE_": state.POSITIONS,
        "STORED_": {storage.upper(): number for number, storage in enumerate(STORAGES)},
        "STATUS_": {"COUNT": len(messages), "MESSAGES": ", ".join(map(json.dumps, messages.values()))},
        "SHA256_": {"STARTS": _fractions_of_roots(2, 8), "ROUND_CONSTANTS": _fractions_of_roots(3, 64)},
        "X86_": _x86_needs(target),
        "": {
            **sizes,
            **{status: number for number, status in enumerate(messages)},
            **{macro: symbol_of(variant) for macro, variant in drivers(target).items()},
            "PUBLIC(function)": f"{name}_##function",
        },
    }
    return "".join(f"{line}\n" for prefix, values in groups.items() for line in defines(values, prefix))


def _numbers(module: ModuleType) -> dict[str, int]:
    return {name: value for name, value in vars(module).items() if name[0].isupper() and type(value) is int}


def _fractions_of_roots(degree: int, count: int) -> str:
    """The first 32 bits after the point, for so many primes."""
    return ", ".join(f"{int(prime ** (1 / degree) % 1 * 2**32)}u" for prime in itertools.islice(_primes(), count))


def _primes() -> Iterator[int]:
    return (n for n in itertools.count(2) if all(n % divisor for divisor in range(2, n)))


def _x86_needs(target: Target) -> dict[str, str]:
    levels = _X86_BITS[: X86_LEVELS.index(target.instructions) + 1] if target.is_x86 else ()
    names = ("LEAF_1_ECX", "LEAF_7_EBX", "LEAF_7_ECX", "SAVED_REGISTERS")
    return {name: f"{sum(1 << bit for level in levels for bit in level[n])}u" for n, name in enumerate(names)}
