"""How a step would be shared among many threads, counted from its plan. Nothing is compiled or run.

`python -m bench.many_threads` prints the figures as JSON.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.models import mobilenet_v2, resnet8
from ontrain._arithmetic import ceil_div
from ontrain.backend.program import Call
from ontrain.kernels.calls.views import FLOAT32, Kind
from ontrain.kernels.step.runner import FIRST_ONLY, SHARED
from ontrain.kernels.target import named_target
from ontrain.training.settings import resolve
from ontrain.training.step.planning import StepPlan

THREADS = (4, 16, 64)
WORKLOADS = (("MobileNetV2", mobilenet_v2, 10), ("MobileNetV2", mobilenet_v2, 64), ("ResNet-8", resnet8, 32))
_TARGET = named_target("x86_64-linux", "x86-64-v3")  # the same on any host
_FLOPS_A_CELL = 16  # what a core could compute while it stores a result


def _runs(call: Call, samples: int, micro_batch: int) -> int:
    return 1 if call.cadence == FIRST_ONLY else ceil_div(samples, max(call.cadence, micro_batch))


def _work(call: Call, samples: int, micro_batch: int) -> int:
    """Its arithmetic in a team's step. One that states none, such as a copy, counts by the cells that it writes."""
    runs = _runs(call, samples, micro_batch)
    if call.flops:
        return call.flops * (runs if call.cadence in (SHARED, FIRST_ONLY) else samples)
    return runs * _FLOPS_A_CELL * sum(buffer.bytes for buffer in call.writes) // FLOAT32.itemsize


def _closing(plan: StepPlan) -> Iterator[tuple[Call, int]]:
    """The calls that follow the teams', each with its work."""
    for call in plan.reduction():
        yield call, plan.context.strategy.teams * _FLOPS_A_CELL * plan.parameters.gradient_bytes // FLOAT32.itemsize
    for call in plan.summary() + plan.update():
        yield call, _work(call, 1, 1)


def count(plan: StepPlan, batch: int) -> dict[str, Any]:
    """The parts of a call are taken to be equal. Part n is the work of a team's nth member."""
    strategy, calls = plan.context.strategy, plan.main.training.calls
    teams, members, micro_batch = strategy.teams, strategy.members, strategy.micro_batch
    shares, serial = np.zeros(plan.threads), 0
    for team, samples in enumerate(np.array_split(range(batch), teams)):  # the first team has the most
        for call in calls:
            work = _work(call, len(samples), micro_batch)
            shares[team * members :][: call.parts] += work / call.parts
            serial += work * (team == 0 and call.parts == 1 < members)
    idle = int(np.sum(shares == 0))
    for call, work in _closing(plan):
        shares[: call.parts] += work / call.parts
        serial += work * (call.parts == 1)
    shared = [call for call in calls if call.parts > 1]
    return {
        "teams": teams,
        "members": members,
        "idle": idle,
        "most": shares.max() / shares.sum(),
        "least": shares.min() / shares.sum(),
        "serial": serial / shares.max(),
        "meetings": sum(_runs(call, strategy.batch, micro_batch) for call in calls) if shared else 0,
        "team_sum_bytes": (teams + 1) * plan.parameters.gradient_bytes * (teams > 1),
        "member_sum_bytes": teams * _member_sum_bytes(plan) * (members > 1),
        "planned_bytes": plan.memory_plan.total_bytes,
    }


def _member_sum_bytes(plan: StepPlan) -> int:
    """What a team reads to add up the pieces of weight gradients that a layer leaves in its own tensors."""
    strategy = plan.context.strategy
    return sum(
        _runs(call, strategy.batch, strategy.micro_batch) * buffer.bytes
        for call in plan.main.training.calls
        if call.kernel.name == "elementwise" and call.writes[0].kind == Kind.GRADIENT
        for buffer in set(call.reads)
        if buffer.kind == Kind.LAYER_SCOPE
    )


def estimates() -> Iterator[dict[str, Any]]:
    for title, build, batch in WORKLOADS:
        data = build()
        for threads in THREADS:
            settings = resolve(data, batch_size=batch, threads=threads)
            plan = StepPlan(settings.model, target=_TARGET, **settings.session_options())
            yield {"title": f"{title}, batch {batch}", "threads": plan.threads, **count(plan, batch)}


if __name__ == "__main__":
    print(json.dumps(list(estimates())))
