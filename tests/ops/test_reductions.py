import numpy as np
import pytest

from tests.support.operators import Net, check, ints, trainer_for


@pytest.mark.parametrize("kind", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize(
    "shape, axes, keep",
    [
        ((2, 5, 7, 11), (1, 2), True),
        ((2, 5, 19), (-1,), False),
        ((19, 3, 2), (0,), False),
        ((2, 3, 4, 5), (0, 2), False),
        ((2, 3, 4, 5), (3, 1, -1), True),
        ((3, 9), (0, 1), False),
        ((3, 1, 9), (1,), False),
        ((3, 9), (), False),
    ],
    ids=str,
)
def test_reductions(kind, shape, axes, keep):
    check(lambda net: net.op(kind, [net.x(*shape), ints(*axes)], keep_dims=keep))


@pytest.mark.parametrize("shape", [(1, 10), (2, 3, 19), (8,), (3, 1)], ids=str)
@pytest.mark.parametrize("kind, options", [("SOFTMAX", {}), ("SOFTMAX", {"beta": 2.5}), ("LOG_SOFTMAX", {})], ids=str)
def test_softmax(kind, options, shape):
    check(lambda net: net.op(kind, [net.x(*shape)], **options))


def pool(net, kind, x, taps, strides, padding):
    sizes = {"filter_height": taps[0], "filter_width": taps[1], "stride_h": strides[0], "stride_w": strides[1]}
    return net.op(kind, [x], padding=padding, **sizes)


@pytest.mark.parametrize("kind", ["MAX_POOL_2D", "AVERAGE_POOL_2D"])
@pytest.mark.parametrize(
    "shape, taps, strides, padding",
    [
        ((2, 6, 4, 11), (2, 2), (2, 2), "VALID"),
        ((1, 7, 5, 3), (3, 3), (2, 2), "SAME"),
        ((1, 5, 6, 17), (3, 2), (1, 1), "SAME"),
        ((1, 8, 9, 2), (2, 1), (3, 4), "VALID"),
        ((1, 3, 4, 9), (3, 4), (1, 1), "VALID"),
        ((1, 2, 3, 9), (5, 7), (1, 2), "SAME"),
        ((1, 3, 3, 9), (2, 2), (4, 4), "SAME"),
    ],
    ids=str,
)
def test_pooling(kind, shape, taps, strides, padding):
    # Mostly negative values, so that padding with zeros would win.
    check(lambda net: pool(net, kind, net.x(*shape, high=0.2), taps, strides, padding))


def gradient_of_tied_cells(reduce):
    """Of the sum of the outputs, by each of four cells that all hold 2."""
    net = Net()
    cells = net.op("PRELU", [net.input((1, 2, 2, 1)), np.full((2, 2, 1), -2, np.float32)])
    trainer, x = trainer_for(net.build(reduce(net, cells))), np.full((1, 2, 2, 1), -1, np.float32)
    y = trainer.predict(x)
    return trainer.gradients(x, y + y.size / 2)["0/alpha"].ravel().tolist()


def test_a_tie_in_max_pooling_goes_to_the_first_cell():
    assert gradient_of_tied_cells(lambda net, x: pool(net, "MAX_POOL_2D", x, (2, 2), (2, 2), "VALID")) == [1, 0, 0, 0]
    assert gradient_of_tied_cells(lambda net, x: pool(net, "MAX_POOL_2D", x, (3, 3), (1, 1), "SAME")) == [4, 0, 0, 0]


@pytest.mark.parametrize("kind", ["REDUCE_MAX", "REDUCE_MIN"])
def test_a_tie_in_a_reduction_is_shared(kind):
    assert gradient_of_tied_cells(lambda net, x: net.op(kind, [x, ints(1, 2)])) == [0.25] * 4


@pytest.mark.parametrize("kind", ["ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize("axis, dtype", [(0, "int32"), (1, "int64"), (-1, "int32")])
def test_arg_extremes_take_the_first_of_a_tie_and_pass_no_gradient(kind, axis, dtype):
    def build(net):
        x = net.x(3, 4, 11, low=-3, high=3)
        found = net.op(kind, [net.op("FLOOR", [x]), np.int32(axis)], dtype=dtype, output_type=dtype)
        return [net.real(found), x]

    check(build)


@pytest.mark.parametrize("shape", [(1, 19), (2, 3, 2, 5), (9,)], ids=str)
def test_l2_normalization(shape):
    check(lambda net: net.op("L2_NORMALIZATION", [net.x(*shape)]))


def test_l2_normalization_of_zeros_is_finite():
    net = Net()
    y = net.op("L2_NORMALIZATION", [net.op("FULLY_CONNECTED", [net.input((1, 3)), net.weight(4, 3), np.zeros(4)])])
    trainer, x = trainer_for(net.build(y)), np.zeros((1, 3), np.float32)
    assert not trainer.predict(x).any()
    np.testing.assert_allclose(trainer.gradients(x, np.ones((1, 4)))["0/bias"], -0.5e6, rtol=1e-5)


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
@pytest.mark.parametrize(
    "shape, axes, scales", [((2, 3, 5, 9), (1, 2), (9,)), ((1, 4, 2, 3), (1, 2), (1,)), ((2, 3, 11), (2,), (3, 1))]
)
def test_instance_norm(shape, axes, scales, activation):
    def build(net):
        gamma, beta = net.weight(*scales), net.weight(*scales)

        def reference(x):
            y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.01) * gamma + beta
            return np.maximum(y, 0) if activation == "RELU" else y

        net.expect(reference, "circle")
        operands = [net.x(*shape), gamma.ravel(), beta.ravel()]
        return net.op("INSTANCE_NORM", operands, epsilon=0.01, fused_activation_function=activation)

    check(build)


@pytest.mark.parametrize(
    "shape, scales, has_beta", [((2, 3, 19), 19, False), ((1, 2, 2, 5), 1, False), ((3, 9), 9, True)]
)
def test_rms_norm(shape, scales, has_beta):
    def build(net):
        gamma, beta = net.weight(scales), net.weight(scales) * has_beta
        net.expect(lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.01) * gamma + beta, "circle")
        return net.op("RMS_NORM", [net.x(*shape), gamma, *[beta] * has_beta], epsilon=0.01)

    check(build)
