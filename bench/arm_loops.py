"""`python -m bench.arm_loops` estimates the inner loops' speed on Arm, from their assembly and llvm-mca's models."""

import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from shutil import which

from tabulate import tabulate

from bench import models
from ontrain.kernels.calls.products import ARM_TILES
from ontrain.kernels.depthwise_tiles import depthwise
from ontrain.kernels.gemm import product
from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.jit.numba_private import only_translate
from ontrain.kernels.machine import codegen
from ontrain.kernels.target import Target, named_target
from ontrain.training.settings import resolve
from ontrain.training.step.session import Session

# LLVM times both of the first two as a Cortex-A57. The third is built on the A76, and has a model of its own.
PROCESSORS = ("cortex-a72", "cortex-a76", "neoverse-n1")
_ROUNDS = 300

Loop = list[str]  # instructions


def variants(target: Target) -> Iterator[tuple[str, Variant]]:
    """Every tile of the product, and MobileNetV2's depthwise kernels."""
    for rows, vectors in ARM_TILES:
        statics = (("tile_rows", rows), ("tile_vectors", vectors))
        yield f"product, {rows} x {vectors * target.lanes}", product.variant(statics, target)
    settings = resolve(models.mobilenet_v2(), batch_size=1, threads=1)
    for variant in dict.fromkeys(Session(settings.model, **settings.session_options(), target=target).variants()):
        if variant.routine is depthwise:
            s = dict(variant.parameters[0].statics)
            way, edge = "backward" if s["learns"] else "forward", "" if s["whole"] else ", ragged"
            yield f"depthwise {way}, stride {max(s['stride_x'], s['spread_x'])}{edge}", variant


def inner_loops(variant: Variant) -> list[Loop]:
    """Those that multiply and add, and have no branch inside."""
    pattern = r"(?m)^(\.LBB\w+):\n((?:\t(?!b\.|[ct]bn?z|b\t).*\n)*\t(?:b\.|[ct]bn?z).*\1)$"
    bodies = (body for _, body in re.findall(pattern, codegen.assembly(variant)) if "fmla" in body)
    return [[line.strip() for line in body.splitlines() if not line.startswith("\t.")] for body in bodies]


def _loops_for(processor: str) -> dict[str, list[Loop]]:
    return {name: inner_loops(variant) for name, variant in variants(named_target("aarch64-linux", processor))}


def shipped_loops(processor: str) -> dict[str, list[Loop]]:
    """From a process that is set up as those are which fill the cache. In any other, Numba would optimize first."""
    with ProcessPoolExecutor(1, get_context("spawn"), only_translate) as pool:
        return pool.submit(_loops_for, processor).result()


def spills(loop: Loop) -> int:
    """Loads and stores of the stack."""
    return sum("[sp" in instruction for instruction in loop)


def find_mca() -> str | None:
    return which("llvm-mca") or next(map(str, sorted(Path("/usr/bin").glob("llvm-mca-*"), reverse=True)), None)


def share_of_peak(loop: Loop, processor: str) -> float:
    """Its multiply-adds a cycle, beside those of a loop that has nothing else. All loads are taken to hit L1."""
    alone = [f"fmla v{n}.4s, v30.4s, v31.s[0]" for n in range(24)]
    return _rate(loop, processor) / _rate(alone, processor)


def _rate(loop: Loop, processor: str) -> float:
    command = [find_mca() or "llvm-mca", "-mtriple=aarch64", f"-mcpu={processor}", f"-iterations={_ROUNDS}"]
    report = subprocess.run(command, input="\n".join(loop), capture_output=True, text=True, check=True).stdout
    cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0])
    return _ROUNDS * sum(instruction.startswith("fmla") for instruction in loop) / cycles


def main() -> None:
    if not find_mca():
        sys.exit("this needs llvm-mca, which Debian has in the package llvm-19")
    rows: dict[str, list[str]] = {}
    for processor in PROCESSORS:
        for name, loops in shipped_loops(processor).items():
            shares = ", ".join(f"{share_of_peak(loop, processor):.0%}" for loop in loops)
            rows.setdefault(name, [name]).extend([shares, str(sum(map(spills, loops)))])
    print(tabulate(rows.values(), ["Loop", *(each for name in PROCESSORS for each in (name, "Spills"))], "github"))


if __name__ == "__main__":
    main()
