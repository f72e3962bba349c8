import json

import pytest

import ontrain
from bench import models


def test_a_profile_accounts_for_each_operator_and_phase():
    profile = ontrain.profile(models.small_cnn(), steps=2, batch_size=4)
    rows = {row.index: row for row in profile.operators}
    assert [rows[n].kind for n in (0, 2, 4)] == ["CONV_2D", "MAX_POOL_2D", "FULLY_CONNECTED"]
    assert {"input", "loss", "update"} <= {row.kind for row in profile.operators if row.index is None}
    assert sum(row.share for row in profile.operators) == pytest.approx(1)
    arithmetic = rows[4].gflops * (rows[4].forward_ms + rows[4].backward_ms) * 1e6
    assert 1 <= arithmetic / (3 * 2 * 4 * 4608 * 64) < 1.1  # a forward product and two backward ones
    assert [phase.phase for phase in profile.memory] == ["import", "load", "prepare", "train"]
    assert profile.memory[-1].planned_bytes == profile.memory_plan.total_bytes
    assert json.loads(json.dumps(profile.to_dict()))["operators"][0]["kind"] == "CONV_2D"
    assert "GFLOP/s" in str(profile) and "peak RSS" in str(profile)
