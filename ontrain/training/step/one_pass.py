"""Whether a step whose loss is in Python holds the whole batch's activations, so that forward runs only once."""

import math
from collections.abc import Callable
from dataclasses import replace

from ontrain.backend.context import Strategy
from ontrain.backend.graph_plan import GraphPlan
from ontrain.backend.program import FORWARD
from ontrain.backend.strategy import CYCLES_A_CELL, L3_SHARE, MEMORY_BYTES_A_CYCLE, VECTORS_A_CYCLE, available_bytes
from ontrain.kernels.calls.views import FLOAT32

_MODEST_BYTES = 64 * 2**20  # with no budget, what one pass may add to a plan
_TRIPS = 2  # an activation that leaves the caches is written out, and read back


def in_one_pass(usual: GraphPlan, build: Callable[[Strategy], GraphPlan], budget: int | None) -> GraphPlan | None:
    """A placed plan like `usual` in which each team takes its share at once. None if that would not fit or not pay."""
    strategy, size = usual.context.strategy, usual.total_bytes(usual.arena_bytes)
    limit = min(budget or size + _MODEST_BYTES, available_bytes())
    arena_bytes = usual.arena_bytes * strategy.batch // strategy.micro_batch  # about; scratch may not grow
    if strategy.teams * _output_bytes(usual) * strategy.batch > limit:
        return None
    if strategy.batch > strategy.micro_batch and not _pays(usual, arena_bytes):
        return None
    plan = build(replace(strategy, micro_batch=strategy.batch, segments=1))
    if plan.total_bytes(plan.arena_lower_bound) > limit:
        return None
    plan.place()
    return plan if plan.total_bytes(plan.arena_bytes) <= limit else None


def _output_bytes(plan: GraphPlan) -> int:
    """The least that an invocation takes in an arena. It rules out a huge batch before that is planned."""
    return FLOAT32.itemsize * max(map(math.prod, plan.harness.output_shapes))


def _pays(usual: GraphPlan, arena_bytes: int) -> bool:
    """Whether a forward pass takes longer than moving what an arena of this size has beyond the caches."""
    strategy, target, graph = usual.context.strategy, usual.context.target, usual.harness.graph
    calls = [call for call in usual.inference.calls if call.phase == FORWARD]
    cells = sum(graph.tensors[each.outputs[0]].size for each in {call.operator for call in calls} if each)
    cycles = sum(call.flops for call in calls) / (2 * VECTORS_A_CYCLE * target.lanes) + cells * CYCLES_A_CELL
    spilled = arena_bytes - max(usual.arena_bytes, L3_SHARE * strategy.members)
    return strategy.batch * cycles > _TRIPS * spilled / MEMORY_BYTES_A_CYCLE
