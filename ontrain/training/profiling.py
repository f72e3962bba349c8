"""`profile`: where a training step's time and a process's memory go."""

import dataclasses
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from ontrain._arithmetic import ceil_div
from ontrain._options import integer
from ontrain._startup import frozen
from ontrain.backend.executor import Chain
from ontrain.backend.plan import MemoryPlan
from ontrain.backend.program import BACKWARD, RECOMPUTE
from ontrain.backend.stages import Stage
from ontrain.backend.strategy import mebibytes
from ontrain.errors import OptionError
from ontrain.graph import Port
from ontrain.model.model import load
from ontrain.training.trainer import Trainer


@frozen
class OperatorTime:
    """One row of a profile. The parts of a step that are no operator, such as the update, have no index."""

    index: int | None
    kind: str
    forward_ms: float
    backward_ms: float
    share: float  # of the step
    gflops: float  # over all threads


@frozen
class PhaseMemory:
    phase: str  # import, load, prepare or train
    planned_bytes: int
    peak_rss_bytes: int | None  # of the process so far; None where the system does not tell


@frozen
class Profile:
    """What `profile` measured."""

    batch_size: int
    step_ms: float  # the median of steps with no timers inside
    operators: tuple[OperatorTime, ...]
    memory: tuple[PhaseMemory, ...]
    memory_plan: MemoryPlan

    def to_dict(self) -> dict[str, Any]:
        plan = {name: value for name, value in self.memory_plan.to_dict().items() if name != "tensors"}
        return {
            "batch_size": self.batch_size,
            "step_ms": self.step_ms,
            "operators": list(map(dataclasses.asdict, self.operators)),
            "memory": list(map(dataclasses.asdict, self.memory)),
            "memory_plan": plan,
        }

    def __str__(self) -> str:
        times = tabulate(
            map(dataclasses.astuple, self.operators),
            ("operator", "kind", "forward ms", "backward ms", "share", "GFLOP/s"),
            floatfmt=("", "", ".3f", ".3f", ".1%", ".1f"),
        )
        memory = tabulate(
            [
                (m.phase, mebibytes(m.planned_bytes), m.peak_rss_bytes and mebibytes(m.peak_rss_bytes))
                for m in self.memory
            ],
            ("phase", "planned", "peak RSS"),
            colalign=("left", "right", "right"),
        )
        step = f"{self.step_ms:.3f} ms a step of {self.batch_size} samples on {self.memory_plan.threads} thread(s)"
        return f"{times}\n\n{step}\n\n{memory}"


def peak_rss() -> int | None:
    try:
        # Not getrusage, which on Linux starts from the peak of the parent process.
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    except (OSError, IndexError):
        if sys.platform != "darwin":
            return None
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _made_up(port: Port, count: int, random: np.random.Generator, low: float) -> np.ndarray:
    if not port.dtype.startswith("float") and port.quantization is None:
        # 0 is the one index that is always in range, but a mask of zeros leaves attention nothing to look at.
        return np.full((count, *port.shape), "mask" in port.name.lower(), np.float32)
    values = random.random((count, *port.shape), np.float32)
    values *= 1 - low
    values += low
    return values


def profile(model: Any, *, steps: int = 5, **options: Any) -> Profile:
    """Time `steps` training steps on random data, and measure memory. The options are `Trainer`'s."""
    steps, peaks = integer("steps", steps), [peak_rss()]
    model = load(model)
    peaks.append(peak_rss())
    trainer = Trainer(model, **options)
    if trainer.parts.engine.settings.functions:
        raise OptionError("profile cannot make up targets for a loss function; name a built-in loss")
    session, count, random = trainer.parts.engine.session, trainer.batch_size, np.random.default_rng(0)
    session.optimizer = dataclasses.replace(session.optimizer, learning_rate=0.0)  # so that noise cannot diverge
    stages = session.plan.stages()
    timed = Chain([session.executor.bind(stage) for stage in stages], timed=True)
    peaks.append(peak_rss())
    inputs = [_made_up(port, count, random, -1) for port in model.inputs]
    targets = [_made_up(model.outputs[position], count, random, 0) for position in trainer.parts.engine.settings.losses]
    session.train(inputs, targets)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        session.train(inputs, targets)
        seconds.append(time.perf_counter() - start)
        session.train(inputs, targets, chain=timed)
    plan = trainer.memory_plan
    planned = (0, 0, plan.total_bytes, plan.total_bytes)
    memory = map(PhaseMemory, ("import", "load", "prepare", "train"), planned, (*peaks, peak_rss()))
    kinds = {operator.index: operator.kind for operator in model.network.stored.operators}
    rows = _rows(stages, timed, steps, kinds, ceil_div(count, session.unit))
    return Profile(count, 1e3 * statistics.median(seconds), rows, tuple(memory), plan)


def _rows(
    stages: list[Stage], chain: Chain, steps: int, kinds: dict[int, str], invocations: int
) -> tuple[OperatorTime, ...]:
    """Times are the first thread's; the others do the same work beside it."""
    totals: dict[tuple[int | None, str], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for stage, nanoseconds in zip(stages, chain.nanoseconds, strict=True):
        for call, spent in zip(stage.calls, nanoseconds.tolist(), strict=True):
            row = totals[call.operator, call.phase if call.operator is None else kinds[call.operator]]
            row[call.phase in (BACKWARD, RECOMPUTE)] += spent / steps / 1e6
            row[2] += call.flops * invocations
    whole = sum(forward + backward for forward, backward, _ in totals.values()) or 1.0
    return tuple(
        OperatorTime(
            index, kind, forward, backward, (forward + backward) / whole, flops / 1e6 / (forward + backward or 1)
        )
        for (index, kind), (forward, backward, flops) in sorted(totals.items(), key=lambda item: item[0][0] is None)
    )
