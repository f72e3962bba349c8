"""Chooses how to spread a step over threads, and the fastest plan that fits a memory budget."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from ontrain._arithmetic import ceil_div
from ontrain._container_limits import memory_limit
from ontrain._startup import frozen
from ontrain.backend.context import Strategy
from ontrain.backend.flow import Flow
from ontrain.backend.graph_plan import GraphPlan
from ontrain.backend.parameters import Parameters
from ontrain.errors import MemoryBudgetError
from ontrain.graph import Tensor
from ontrain.graph.quantization import is_quantized
from ontrain.kernels.calls.views import FLOAT32
from ontrain.kernels.target import Target
from ontrain.ops import OPS

_SEGMENT_COUNTS = (2, 3, 4, 6, 9, 14, 24)
_MOST_INVOCATIONS = 2**31  # a larger batch has the same best plan, and could overflow the estimates
_SPARE_BYTES = 512 * 2**20  # with no budget, more teams than fit here are not worth their memory

# The cost model.
_REGION_CYCLES, _MEETING_CYCLES, _CALL_CYCLES = 12_000, 600, 300  # to start threads, to share a call, to make one
_REGIONS = 2  # in a step
_PASSES = 3  # over a layer that trains: forward, and two gradients
VECTORS_A_CYCLE = 1.5  # of multiply-adds
CYCLES_A_CELL = 0.5  # to finish and store a result
MEMORY_BYTES_A_CYCLE, _UPDATE_BYTES_A_CYCLE = 6, 8
_UPDATE_SWEEPS = 3  # over arrays as large as the gradient, besides one for each team
_MEMBER_SCALING, _UPDATE_SCALING = 0.8, 0.7  # n threads are as fast as n to this power
L3_SHARE = 4 * 2**20  # bytes that a core can count on, whatever its L2: more gained nothing on Zen 3 or Zen 4
_PASSING_ROOM = 3  # a frozen layer's tensors should leave most of the cache to the weights
_OUTWEIGHS = 3  # activations of so many times the weights' bytes make reading those again cheap


@frozen
class _Load:
    """Rough costs of one invocation, from the graph alone. They only have to rank strategies."""

    cycles: float
    arena_bytes: int  # its activations and their gradients
    moved_bytes: int  # every activation, written and read, whether or not it is kept
    weight_bytes: int
    gradient_bytes: int
    calls: int

    @classmethod
    def of(cls, flow: Flow, parameters: Parameters, target: Target) -> "_Load":
        graph, cycles, calls = flow.graph, 0.0, 0
        cells = made = sum(graph.tensors[n].size for n in graph.inputs)  # they are copied into the arena
        passing = 0  # the most that a layer holds which keeps nothing for backward
        for operator in graph.operators:
            if OPS[operator.kind].is_view:
                continue
            output, passes = graph.tensors[operator.outputs[0]], _PASSES if operator in flow.wanted else 1
            operands = (graph.tensors[n] for n in operator.inputs if n >= 0)
            weights = max((each.size for each in operands if each.weight or _is_coded_kernel(each)), default=0)
            depth = weights / output.shape[-1] if output.shape else 0
            cycles += passes * output.size * (depth / (VECTORS_A_CYCLE * target.lanes) + CYCLES_A_CELL)
            calls, made = calls + passes, made + output.size
            if operator in flow.wanted:
                cells += output.size
            else:
                varying = flow.varying.intersection(operator.inputs)
                passing = max(passing, output.size + sum(graph.tensors[n].size for n in varying))
        arena_bytes = FLOAT32.itemsize * max(2 * cells + _PASSING_ROOM * passing, 1)
        moved_bytes = max(2 * FLOAT32.itemsize * made, arena_bytes)
        codes = sum(each.size for n, each in enumerate(graph.tensors) if graph.consumers[n] and _is_coded_kernel(each))
        weight_bytes = parameters.weight_bytes + codes * FLOAT32.itemsize // target.codes_in_a_word
        return cls(cycles, arena_bytes, moved_bytes, weight_bytes, parameters.gradient_bytes, calls)

    def step_cycles(self, strategy: Strategy) -> float:
        members, threads, rounds = strategy.members, strategy.threads, ceil_div(strategy.batch, strategy.micro_batch)
        work = strategy.batch * self.cycles + rounds * (self.weight_bytes + self.gradient_bytes) / MEMORY_BYTES_A_CYCLE
        work *= 1 + (1 - 1 / strategy.segments) / _PASSES
        overhead = rounds * self.calls * (_CALL_CYCLES + _MEETING_CYCLES * math.log2(members))
        swept = self.gradient_bytes * (strategy.teams + _UPDATE_SWEEPS)
        update = swept / _UPDATE_BYTES_A_CYCLE / threads**_UPDATE_SCALING
        return work / members**_MEMBER_SCALING + overhead + update + _REGIONS * _REGION_CYCLES * (threads > 1)

    def micro_batch(self, batch: int, members: int) -> int:
        """As many samples as stay in a core's share of L3, or else enough to outweigh reading the weights again."""
        samples = max(L3_SHARE * members // self.arena_bytes, _OUTWEIGHS * self.weight_bytes // self.moved_bytes, 1)
        return ceil_div(batch, ceil_div(batch, samples))


def _is_coded_kernel(tensor: Tensor) -> bool:
    return tensor.data is not None and is_quantized(tensor)


def _team_shapes(threads: int, invocations: int, parallel: str) -> list[tuple[int, int]]:
    """The (teams, members) that the options allow. One thread may serve a tiny step best."""
    most_teams = min(threads, invocations)
    if parallel == "operators":
        return [(1, threads)]
    if parallel == "samples":
        return [(most_teams, 1)]
    # For each size of team, as many as there is room for, less those that would not shorten the longest share.
    shares = {ceil_div(invocations, min(threads // members, most_teams)) for members in range(1, threads + 1)}
    counts = sorted(ceil_div(invocations, share) for share in shares)
    return [(teams, threads // teams) for teams in counts] + [(1, 1)] * (threads > 1)


def _candidates(load: _Load, shapes: list[tuple[int, int]], groups: int, group: int) -> Iterator[Strategy]:
    for teams, members in shapes:
        batch = group * ceil_div(groups, teams)
        at_once = max(load.micro_batch(batch, members) // group, 1)
        while True:
            yield Strategy(teams, members, group * at_once, batch, group=group)
            if at_once == 1:
                break
            at_once = ceil_div(at_once, 2)


def choose(
    flow: Flow,
    parameters: Parameters,
    build: Callable[[Strategy], GraphPlan],
    *,
    invocations: int,
    threads: int,
    parallel: str,
    budget: int | None,
    target: Target,
    group: int = 1,
) -> GraphPlan:
    """The placed plan of the fastest strategy that fits `budget`, or else this machine's memory."""
    load, limit = _Load.of(flow, parameters, target), min(budget or math.inf, available_bytes())
    groups = ceil_div(min(invocations, _MOST_INVOCATIONS), group)
    shapes = _team_shapes(threads, groups, parallel)
    if budget is None and parallel == "auto":
        per_team = load.gradient_bytes + group * load.arena_bytes
        shapes = [shape for shape in shapes if shape[0] <= max(_SPARE_BYTES // per_team, 2)]
    strategies = list(_candidates(load, shapes, groups, group))
    # Only under pressure: fewer teams than asked for, then one thread, then recomputing.
    spare = [
        (teams, 1) for teams in (2**n for n in range(threads.bit_length())) if teams < max(shapes)[0] or teams == 1
    ]
    tight = [each for each in _candidates(load, spare, groups, group) if each not in strategies]
    single = [each for each in strategies + tight if each.micro_batch == group]
    counts = [count for count in _SEGMENT_COUNTS if count <= len(flow.graph.operators) // 2]
    tight += [replace(each, segments=count) for each in single for count in counts]
    order = sorted(strategies, key=load.step_cycles)[:1]
    order += sorted([each for each in strategies + tight if each not in order], key=load.step_cycles)

    too_large: list[tuple[int, Strategy]] = []  # with a lower bound on each one's total
    for strategy in order:
        least = parameters.weight_bytes + parameters.state_bytes + strategy.teams * parameters.gradient_bytes
        if least <= limit:
            plan = build(strategy)
            least += strategy.teams * plan.arena_lower_bound
            if least <= limit:
                plan.place()
                if (least := plan.total_bytes(plan.arena_bytes)) <= limit:
                    return plan
        too_large.append((least, strategy))
    raise _refusal(_smallest(too_large, build), int(limit), limit == budget, parameters)


def _smallest(bounds: list[tuple[int, Strategy]], build: Callable[[Strategy], GraphPlan]) -> int:
    smallest = math.inf
    for least, strategy in sorted(bounds, key=lambda pair: (pair[1].teams, pair[1].micro_batch, pair[0])):
        if least < smallest:
            plan = build(strategy)
            if plan.total_bytes(plan.arena_lower_bound) < smallest:
                plan.place()
                smallest = min(smallest, plan.total_bytes(plan.arena_bytes))
    return int(smallest)


def _refusal(smallest: int, limit: int, is_budget: bool, parameters: Parameters) -> MemoryBudgetError:
    remedies = []
    if parameters.state_bytes:
        remedies.append(f"plain SGD would save {mebibytes(parameters.state_bytes)} of optimizer state")
    if parameters.gradients:
        remedies.append("training fewer layers (trainable=) would save their gradients and activations")
    if parameters.tallies:
        remedies.append("smaller groups for batch norm would hold fewer samples at once")
    remedies.append("a smaller input (input_shapes=) would shrink every activation")
    return MemoryBudgetError(
        f"the smallest plan needs {mebibytes(smallest)} ({smallest:,} bytes), but "
        f"{'the memory budget is' if is_budget else 'this machine or container has'} {mebibytes(limit)}: "
        + "; ".join(remedies),
        smallest,
    )


def mebibytes(size: int) -> str:
    """Rounded up, so that the figure for the smallest plan works as a budget."""
    unit, name = (2**20, "MiB") if size >= 2**20 else (2**10, "KiB")
    return f"{math.ceil(10 * size / unit) / 10:,.1f} {name}"


def available_bytes() -> float:
    """The machine's memory, or the container's if that is less."""
    limits = [memory_limit()]
    if hasattr(os, "sysconf") and "SC_PHYS_PAGES" in os.sysconf_names:
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min(limits)
