"""The tensor registry is the one source of every size, lifetime and address."""

import logging
import re

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.backend.executor import Chain, Executor
from ontrain.backend.stages import over_samples
from ontrain.backend.tensor_registry import ARENA, Entry, TensorRegistry
from ontrain.kernels.calls.views import Buffer, Kind
from ontrain.model.probe import Probe, source_weights
from tests.support.random_graphs import batch_for


def session_of(model, **options):
    return ontrain.Trainer(model, **options).parts.engine.session


def logged(caplog, action):
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "ontrain"):
        result = action()
    return result, [line for line in caplog.messages if line.startswith("register ")]


def tensors_of(*programs):
    return {buffer for program in programs for call in program.calls for buffer in call.reads + call.writes}


def test_every_tensor_is_registered_and_logged(caplog):
    session, lines = logged(caplog, lambda: session_of(models.small_cnn()))
    for pattern in (
        r"register layer-scope tensor for Conv2D: @1-\d+, \d+ bytes, backward",
        r"register layer-scope tensor for Conv2D: @0-0, \d+ bytes, forward",
        r"register layer-scope tensor for Pool2D: @2-0, \d+ bytes, forward to backward",
        r"register layer-scope tensor for Conv2D: @0-0, \d+ bytes, forward \(inference\)",
        r"register trainable tensor: 0/kernel, 576 bytes, whole run",
    ):
        assert any(re.fullmatch(pattern, line) for line in lines), pattern
    registry = session.plan.context.registry
    assert all(buffer in registry for buffer in tensors_of(*session.plan.main.programs))
    assert sorted(lines) == sorted(f"register {entry}" for entry in registry if not entry.is_overlay)


def test_only_the_live_tensors_of_the_winning_plan_are_kept_and_logged(caplog):
    with pytest.raises(ontrain.MemoryBudgetError) as refusal:
        logged(caplog, lambda: ontrain.plan_memory(models.resnet8(), memory_budget=1))
    assert not caplog.messages
    session, lines = logged(caplog, lambda: session_of(models.resnet8(), memory_budget=refusal.value.smallest_bytes))
    assert session.memory_plan.recomputed_operators and len(set(lines)) == len(lines)
    recorded = (entry for entry in session.plan.context.registry if entry.program or entry.block.name == "constants")
    assert {entry.buffer for entry in recorded} <= tensors_of(*session.plan.main.programs)


def test_the_memory_plan_and_the_allocation_are_what_the_registry_says():
    session = session_of(models.small_cnn(), batch_size=4)
    plan, registry = session.memory_plan, session.plan.context.registry
    entries = [(each.buffer.name, each.buffer.bytes, each.offset) for each in registry.in_arena("training")]
    assert [(tensor.name, tensor.bytes, tensor.offset) for tensor in plan.tensors] == entries
    blocks = sum(size * (plan.arenas if block.per_team else 1) for block, size in registry.block_bytes().items())
    assert 0 <= plan.total_bytes - blocks <= session.flat_weights.base.nbytes - blocks < 1024


def test_a_tensor_lies_wherever_the_registry_puts_it():
    trainer = ontrain.Trainer(models.two_inputs(), loss="mse", batch_size=2, threads=1)
    session, (x, y) = trainer.parts.engine.session, batch_for(trainer.model, 2)
    entries = session.plan.context.registry.in_arena("training")
    fed = next(entry for entry in entries if entry.lifetime.phases[0] == "input")
    spare = next(entry for entry in session.plan.context.registry if entry.buffer.kind == Kind.OPTIMIZER_STATE)
    fed.block, fed.offset = spare.block, spare.offset
    trainer.gradients(x, y)
    state = session.executor.copies(spare.buffer)[0, : fed.buffer.size]
    assert any(np.array_equal(state, array.ravel()) for array in x)


def test_without_the_registry_nothing_runs():
    session = session_of(models.two_inputs(), loss="mse")
    plan, registry = session.plan, session.plan.context.registry
    calls = plan.main.training.calls
    assert Chain([session.executor.bind(over_samples(plan.context, calls))])
    with pytest.raises(LookupError):
        Executor(TensorRegistry(), 1, plan.context.target).bind(over_samples(plan.context, calls))
    for buffer in tensors_of(plan.main.training):
        entry = registry[buffer]
        registry.drop(buffer)
        with pytest.raises(LookupError, match=f"{re.escape(buffer.name)} is not registered"):
            over_samples(plan.context, calls)
        registry.register(entry)


def test_a_tensor_has_no_place_until_it_is_planned():
    registry, buffer = TensorRegistry(), Buffer("@4-0", Kind.LAYER_SCOPE, 16)
    registry.register(Entry(buffer, ARENA, "training"))
    with pytest.raises(LookupError, match="not planned"):
        registry.place(buffer)


def test_the_registry_refuses_a_name_twice():
    registry = TensorRegistry()
    for program in ("training", "inference"):
        registry.register(Entry(Buffer("@4-0", Kind.LAYER_SCOPE, 16), ARENA, program))
    with pytest.raises(ValueError, match="twice"):
        registry.register(Entry(Buffer("@4-0", Kind.LAYER_SCOPE, 16), ARENA, "training"))


def test_a_frozen_front_and_its_tail_register_too(caplog):
    session = session_of(models.small_cnn(), trainable=1)
    shapes, lines = logged(caplog, session.front_shapes)
    assert shapes and not any("trainable" in line for line in lines)
    for program in ("front inference", "tail training", "tail inference"):
        assert (
            sum(line.endswith(f"({program})") for line in lines)
            == len(session.plan.context.registry.in_arena(program))
            > 0
        )


def test_a_probe_registers_too(caplog):
    model = ontrain.load(models.two_inputs())
    graph = model.network.graph
    _, lines = logged(caplog, lambda: Probe(graph, graph.outputs, source_weights(model.network)))
    assert any(re.fullmatch(r"register activation tensor: t\d+, .* \(probe inference\)", line) for line in lines)


def test_halves_that_do_not_fit_the_arena_leave_no_claim_on_it():
    net = models.Net()
    x = net.conv(net.start(21, 21, 8), 8)
    for _ in range(12):
        x = net.conv(net.conv(x, 48), 8)
    model, options = net.build(net.mean(x)), {"trainable": 24, "batch_size": 1}
    with pytest.raises(ontrain.MemoryBudgetError) as refusal:
        ontrain.plan_memory(model, memory_budget=1, **options)
    roomy, tight = (
        session_of(model, **options),
        session_of(model, memory_budget=refusal.value.smallest_bytes, **options),
    )
    assert roomy.front_shapes() and tight.front_shapes() is None
    assert tight.plan.context.registry.block_bytes()[ARENA] == tight.memory_plan.arena_bytes
