import pytest

import ontrain
from bench import models
from ontrain.kernels.calls import winograd
from tests.support.random_graphs import assert_same_gradients, batch_for
from tests.support.rig import assert_close


def kernels_by_phase(trainer):
    return {(call.kernel.name, call.phase) for call in trainer.parts.engine.session.plan.main.training.calls}


@pytest.mark.parametrize("parallel", ["samples", "operators"])
@pytest.mark.parametrize("build", [models.resnet8, models.small_cnn])
def test_winograd_gives_the_same_predictions_and_gradients(build, parallel, monkeypatch):
    fast = ontrain.Trainer(build(), loss="mse", parallel=parallel)
    monkeypatch.setattr(winograd, "pays_off", lambda *_: False)
    plain = ontrain.Trainer(build(), loss="mse", parallel=parallel)
    expected = {("winograd", "forward"), ("winograd", "backward"), ("winograd_filters", "backward")}
    assert expected <= kernels_by_phase(fast) - kernels_by_phase(plain)
    x, y = batch_for(fast.model, 21)
    assert_close(fast.predict(x), plain.predict(x))
    assert_same_gradients(fast.gradients(x, y), plain.gradients(x, y))
