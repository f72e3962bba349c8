"""A step is data: it holds no address, and needs no arithmetic from Python."""

import json
import pickle

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.backend.executor import Chain, Executor
from ontrain.backend.lending import Lender
from ontrain.kernels.step import control
from ontrain.training.step.state import TrainingState
from tests.support.random_graphs import batch_for
from tests.support.training_models import int8_mlp

OPTIMIZER = ontrain.AdamW(0.01, use_ema=True, ema_overwrite_frequency=2)
CASES = {"float": (models.two_inputs, False), "quantization-aware": (int8_mlp, True)}


def trainer_for(case):
    build, is_aware = CASES[case]
    return ontrain.Trainer(build(), loss="mse", optimizer=OPTIMIZER, batch_size=6, quantization_aware=is_aware)


@pytest.mark.parametrize("case", CASES)
def test_two_trainers_of_one_model_have_equal_steps_of_plain_values(case):
    first, second = (trainer_for(case).parts.engine.session.plan.stages() for _ in range(2))
    assert first == second
    assert json.dumps(first) == json.dumps(second)


@pytest.mark.parametrize("case", CASES)
def test_a_step_that_was_written_out_trains_alike_in_fresh_memory(case):
    trainer = trainer_for(case)
    session, (x, y) = trainer.parts.engine.session, batch_for(trainer.model, 6)
    plan, context = session.plan, session.plan.context
    stages = pickle.loads(pickle.dumps(plan.stages()))

    executor = Executor(context.registry, context.strategy.teams, context.target)
    state, chain = TrainingState(trainer.model, plan, executor), Chain([executor.bind(stage) for stage in stages])
    inputs, targets = Lender(executor, plan.main.harness.inputs), Lender(executor, plan.objective.targets)
    inputs.lend_batch(x, 6)
    targets.lend_batch(y, 6)
    words = executor.array(context.control)
    words[[control.SAMPLES, control.TOTAL, control.LEARNING_RATE]] = 6, 6, 0.01

    for _ in range(5):
        chain.run(6)
        assert words[control.LOSS] == trainer.train_step(x, y)
    assert state.step == trainer.step == 5 and not np.shares_memory(state.flat_weights, session.flat_weights)
    for name in ("live_weights", "state_views", "extra_state"):
        np.testing.assert_equal(getattr(state, name), getattr(session, name))
    assert any((state.extra_state[name] != ends).any() for name, ends in plan.ranges.items()) == CASES[case][1]
