"""The checker that the other tests rely on must itself be able to fail."""

import numpy as np
import pytest

from tests.support.finite_differences import check_gradients
from tests.support.operators import Net, check, trainer_for


def _one_cell_lost(gradient):
    return np.where(np.abs(gradient) == np.abs(gradient).max(), 0, gradient)


FAULTS = {
    "half a percent too large": lambda gradient: gradient * 1.005,
    "one cell lost": _one_cell_lost,
    "shifted": lambda gradient: np.roll(gradient, 1),
    "zero": np.zeros_like,
    "not a number": lambda gradient: gradient * np.nan,
}


@pytest.mark.parametrize("name", ["0/alpha", "3/kernel", "3/bias"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_gradient_fails(fault, name):
    net = Net()
    y = net.op("FULLY_CONNECTED", [net.x(3, 7), net.weight(9, 7), net.weight(9)], fused_activation_function="RELU")
    trainer = trainer_for(net.finish(y)[0])

    def spoiled(x, y):
        gradients = trainer.gradients(x, y)
        return gradients | {name: FAULTS[fault](gradients[name])}

    check_gradients(trainer, net.data, np.random.default_rng(0))
    with pytest.raises(AssertionError, match=f"{name}: the gradient says"):
        check_gradients(trainer, net.data, np.random.default_rng(0), spoiled)


def test_a_wrong_prediction_fails():
    def build(net):
        net.expect(lambda x: np.tanh(x) * 1.0001)
        return net.op("TANH", [net.x(19)])

    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(build)
