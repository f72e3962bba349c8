import itertools

import numpy as np
import pytest

from tests.support.operators import check


@pytest.mark.parametrize(
    "x, w, keep",
    [
        ((1, 13), (7, 13), False),
        ((1, 1), (1, 1), False),
        ((11, 5), (33, 5), False),
        ((1, 3, 4, 5), (9, 60), False),
        ((2, 3, 4, 5), (9, 10), False),
        ((2, 3, 4, 5), (17, 5), True),
        ((19,), (3, 19), True),
        ((1, 601), (131, 601), False),
        ((300, 2), (40, 2), False),
    ],
)
@pytest.mark.parametrize("bias", [True, False])
def test_fully_connected(x, w, keep, bias):
    def build(net):
        operands = [net.x(*x), net.weight(*w, scale=w[1] ** -0.5), net.weight(w[0]) if bias else None]
        return net.op("FULLY_CONNECTED", operands, keep_num_dims=keep)

    check(build)


@pytest.mark.parametrize("x, w", [("x", "x"), ("x", "shared"), ("shared", "x")])
def test_fully_connected_with_computed_weights(x, w):
    check(lambda net: net.op("FULLY_CONNECTED", [getattr(net, x)(3, 11), getattr(net, w)(9, 11), net.weight(9)]))


def test_tied_weights_get_the_sum_of_their_gradients():
    def build(net):
        w = net.constant(net.weight(9, 9))
        return net.op("FULLY_CONNECTED", [net.op("FULLY_CONNECTED", [net.x(2, 9), w, None]), w, None])

    check(build)


def matrices(net, source, shape, adjoint):
    return getattr(net, source)(*shape[:-2], *shape[-2:][:: -1 if adjoint else 1])


@pytest.mark.parametrize("adjoints", list(itertools.product([False, True], repeat=2)), ids=str)
@pytest.mark.parametrize(
    "a, b, sources",
    [
        ((5, 7), (7, 9), ("x", "x")),
        ((1, 3, 13, 8), (1, 3, 8, 13), ("x", "x")),
        ((2, 1, 3, 5), (3, 5, 17), ("x", "x")),
        ((2, 1, 2, 3, 4), (1, 3, 1, 4, 2), ("x", "x")),
        ((2, 1, 9), (2, 9, 1), ("x", "x")),
        ((2, 9, 1), (2, 1, 5), ("x", "x")),
        ((2, 3, 5), (5, 11), ("x", "weight")),
        ((2, 3, 5), (2, 5, 11), ("x", "weight")),
        ((6, 5), (3, 5, 11), ("weight", "x")),
        ((2, 6, 5), (5, 3), ("shared", "x")),
    ],
    ids=str,
)
def test_batch_matmul(a, b, sources, adjoints):
    def build(net):
        operands = [matrices(net, *each) for each in zip(sources, (a, b), adjoints, strict=True)]
        return net.op("BATCH_MATMUL", operands, adjoint_lhs=adjoints[0], adjoint_rhs=adjoints[1])

    check(build)


def test_batch_matmul_of_a_tensor_with_itself():
    check(lambda net: net.op("RELU", [net.op("BATCH_MATMUL", [net.x(2, 5, 3)] * 2, adjoint_rhs=True)]))


def test_batch_matmul_over_more_batch_axes_than_the_kernel_walks():
    def build(net):
        net.expect(np.matmul)
        return net.op("BATCH_MATMUL", [net.x(2, 1, 2, 1, 3, 4), net.x(2, 2, 2, 3, 4, 2)])

    check(build)


@pytest.mark.parametrize("weights", ["weight", "x"])
@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_a_dense_layer_of_one_unit(weights, activation):
    def build(net):
        operands = [net.x(5, 19), getattr(net, weights)(1, 19), net.weight(1)]
        return net.op("FULLY_CONNECTED", operands, fused_activation_function=activation)

    check(build)
