import pytest

import ontrain
from bench import models
from ontrain._arithmetic import ceil_div
from ontrain.backend import strategy
from ontrain.kernels.machine import cores


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(cores, "most_threads", lambda: 64)
    monkeypatch.setattr(strategy, "available_bytes", lambda: 2**36)


@pytest.mark.parametrize(("batch", "threads"), [(10, 16), (10, 7), (32, 6), (32, 12), (9, 8), (5, 64)])
def test_few_threads_are_idle_and_no_team_is_needless(batch, threads):
    plan = ontrain.plan_memory(models.resnet8(), batch_size=batch, threads=threads)
    share, members = ceil_div(batch, plan.arenas), plan.threads // plan.arenas
    assert (plan.arenas - 1) * share < batch
    assert batch / share * members >= threads / 2


def test_teams_need_not_divide_the_threads():
    plan = ontrain.plan_memory(models.resnet8(), batch_size=3, threads=64)
    assert (plan.arenas, plan.threads) == (3, 63)
    plan = ontrain.plan_memory(models.resnet8(), batch_size=10, threads=16)
    assert (plan.arenas, plan.threads) == (5, 15)


def test_more_threads_get_more_teams_of_a_large_model_unless_a_budget_forbids():
    model = ontrain.load(models.mobilenet_v2())
    few, many = (ontrain.plan_memory(model, batch_size=64, threads=threads) for threads in (4, 64))
    assert 4 == few.arenas < many.arenas and many.total_bytes < 512 * 2**20
    plan = ontrain.plan_memory(model, batch_size=64, threads=16, memory_budget="200MiB")
    assert plan.total_bytes <= 200 * 2**20
    assert plan.arenas < plan.threads


def test_frozen_layers_leave_room_for_a_larger_micro_batch():
    frozen, trained = (
        ontrain.plan_memory(models.resnet8(), batch_size=256, threads=2, trainable=each) for each in ("none", "all")
    )
    assert frozen.micro_batch > trained.micro_batch
