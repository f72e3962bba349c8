import numpy as np
import pytest

from tests.support.lstm import lstm_inputs, lstm_weights, plain_lstm
from tests.support.operators import Net, check, trainer_for

LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
EVERYTHING = {"peepholes": True, "norms": True, "outputs": 5}
CASES = {
    "plain": ((1, 6, 5), 9, {}, {}),
    "one step": ((1, 1, 3), 4, {}, {}),
    "one unit": ((2, 3, 1), 1, {}, {}),
    "several sequences": ((3, 4, 5), 19, {}, {}),
    "time-major": ((4, 3, 5), 9, {}, {"time_major": True}),
    "CIFG": ((1, 4, 5), 9, {"cifg": True}, {}),
    "peepholes": ((2, 4, 5), 9, {"peepholes": True}, {}),
    "projection": ((2, 4, 5), 9, {"outputs": 17}, {}),
    "layer normalization": ((2, 4, 5), 11, {"norms": True}, {}),
    "cell clip": ((1, 3, 5), 9, {}, {"cell_clip": 0.4, "proj_clip": 0.01}),
    "projection clip": ((1, 3, 5), 9, {"outputs": 4}, {"proj_clip": 0.3}),
    "diagonal": ((2, 4, 5), 9, {"diagonal": True}, {"diagonal_recurrent_tensors": True}),
    "ReLU": ((1, 3, 5), 9, {}, {"fused_activation_function": "RELU"}),
    "clamp": ((1, 3, 5), 9, {}, {"fused_activation_function": "RELU_N1_TO_1"}),
    "everything": ((3, 2, 5), 9, EVERYTHING | {"cifg": True}, {"time_major": True, "cell_clip": 0.9, "proj_clip": 1.0}),
}


@pytest.mark.parametrize("shape, units, parts, options", CASES.values(), ids=CASES)
def test_lstm(shape, units, parts, options):
    def build(net):
        weights = lstm_weights(net, shape[2], units, **parts)
        operands = lstm_inputs(net, net.x(*shape), weights, shape[options.get("time_major", 0)])
        return net.op(LSTM, operands, **{"fused_activation_function": "TANH"} | options)

    check(build)


def test_no_activation():
    def build(net):
        weights = lstm_weights(net, 3, 5)
        net.expect(lambda x: plain_lstm(x, weights, "NONE"))  # LiteRT then outputs a stale buffer for the cell state
        return net.op(LSTM, lstm_inputs(net, net.x(1, 4, 3), weights, 1))

    check(build)


def test_twenty_inputs_and_a_projection_with_no_bias():
    def build(net):
        weights = lstm_weights(net, 3, 5, outputs=2)
        del weights["projection_bias"]
        return net.op(LSTM, lstm_inputs(net, net.x(1, 4, 3), weights, 1)[:20], fused_activation_function="TANH")

    check(build)


@pytest.mark.parametrize("parallel", ["samples", "operators"])
@pytest.mark.parametrize("parts", [{}, EVERYTHING, EVERYTHING | {"cifg": True}], ids=["plain", "everything", "CIFG"])
def test_values_and_gradients_as_in_float64(parts, parallel):
    net, clips = Net(), {"cell_clip": 0.8, "proj_clip": 0.7}
    weights = lstm_weights(net, 3, 11, **parts)
    y = net.op(LSTM, lstm_inputs(net, net.input((1, 7, 3)), weights, 1), fused_activation_function="TANH", **clips)
    trainer, x = trainer_for(net.build(y), parallel), net.weight(9, 7, 3, scale=1).astype(np.float64)
    wanted = plain_lstm(x, weights, **clips)
    np.testing.assert_allclose(trainer.predict(x), wanted, rtol=0, atol=1e-5)
    target = net.weight(*wanted.shape)
    gradients = trainer.gradients(x, target)
    assert set(gradients) == {f"0/{role}" for role in weights}
    for role, weight in weights.items():
        move, gradient = 1e-7 * net.rng.standard_normal(weight.shape), gradients[f"0/{role}"]
        up, down = (
            np.mean((plain_lstm(x, weights | {role: weight + m}, **clips) - target) ** 2) for m in (move, -move)
        )
        assert abs(np.sum(gradient * move) - (up - down) / 2) < 1e-4 * 1e-7 * np.linalg.norm(gradient), role


def test_the_plan_does_not_grow_with_the_steps():
    def tensors(steps):
        net = Net()
        operands = lstm_inputs(net, net.input((1, steps, 3)), lstm_weights(net, 3, 4, **EVERYTHING), 1)
        return len(trainer_for(net.build(net.op(LSTM, operands, fused_activation_function="TANH"))).memory_plan.tensors)

    assert tensors(800) == tensors(400)
