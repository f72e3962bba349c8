import struct

import numpy as np
import pytest

import ontrain
from tests.support.operators import Net, check, ints


def window(padding="SAME", strides=(1, 1), dilations=None):
    options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
    return options | ({"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]} if dilations else {})


def filters_and_bias(net, shape, channels, bias=True):
    return [net.weight(*shape, scale=(np.prod(shape) / channels) ** -0.5), net.weight(channels) if bias else None]


CONVOLUTIONS = {
    "short patches": ((1, 7, 5, 3), (5, 3, 3, 3), window()),
    "short patches, strided": ((2, 8, 7, 1), (9, 5, 4, 1), window("SAME", (2, 3))),
    "short patches, dilated": ((1, 9, 8, 2), (3, 2, 3, 2), window("VALID", (1, 2), (3, 2))),
    "short patches, mostly border": ((1, 7, 6, 2), (3, 3, 3, 2), window("SAME", (1, 1), (5, 4))),
    "short patches, grouped": ((1, 5, 6, 4), (6, 2, 2, 2), window()),
    "long patches": ((2, 5, 7, 11), (19, 3, 3, 11), window()),
    "long patches, strided": ((1, 8, 9, 7), (10, 3, 3, 7), window("SAME", (2, 2))),
    "long patches, valid": ((1, 9, 8, 7), (5, 3, 2, 7), window("VALID", (2, 3))),
    "long patches, dilated": ((1, 7, 9, 5), (7, 3, 3, 5), window("SAME", (1, 1), (2, 3))),
    "strided and dilated": ((1, 11, 10, 5), (4, 3, 3, 5), window("SAME", (2, 3), (2, 2))),
    "long patches, grouped": ((1, 5, 6, 15), (27, 3, 3, 5), window("SAME", (1, 2))),
    "deeper than a block": ((1, 3, 3, 131), (35, 3, 3, 131), window()),
    "1 x 1": ((2, 3, 5, 13), (21, 1, 1, 13), window()),
    "1 x 1, strided": ((1, 6, 5, 9), (7, 1, 1, 9), window("VALID", (2, 2))),
    "1 x 1, grouped": ((1, 3, 3, 6), (4, 1, 1, 3), window()),
    "stride beyond the window": ((1, 9, 10, 9), (3, 2, 2, 9), window("SAME", (4, 3))),
    "window beyond the image": ((1, 2, 3, 4), (3, 5, 7, 4), window()),
    "one output cell": ((1, 3, 4, 5), (1, 3, 4, 5), window("VALID", (2, 2))),
    "one row": ((1, 1, 17, 9), (6, 1, 5, 9), window("SAME", (1, 2))),
}


@pytest.mark.parametrize("x, w, options", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_conv_2d(x, w, options):
    check(lambda net: net.op("CONV_2D", [net.x(*x), *filters_and_bias(net, w, w[0])], **options))


DEPTHWISE = {
    "3 x 3": ((2, 5, 8, 11), (1, 3, 3, 11), window()),
    "strided": ((1, 9, 8, 17), (1, 3, 3, 17), window("SAME", (2, 2))),
    "strided, valid": ((1, 8, 9, 3), (1, 4, 3, 3), window("VALID", (3, 2))),
    "dilated": ((1, 7, 8, 9), (1, 2, 3, 9), window("SAME", (1, 1), (3, 2))),
    "strided and dilated": ((1, 11, 10, 5), (1, 3, 2, 5), window("SAME", (2, 3), (2, 2))),
    "multiplier": ((1, 4, 8, 3), (1, 3, 3, 12), window() | {"depth_multiplier": 4}),
    "window beyond the image": ((1, 2, 8, 1), (1, 7, 3, 1), window()),
}


@pytest.mark.parametrize("x, w, options", DEPTHWISE.values(), ids=DEPTHWISE)
def test_depthwise_conv_2d(x, w, options):
    check(lambda net: net.op("DEPTHWISE_CONV_2D", [net.x(*x), *filters_and_bias(net, w, w[3])], **options))


@pytest.mark.parametrize("kind, w", [("CONV_2D", (5, 3, 3, 5)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 5))])
def test_absent_bias(kind, w):
    """LiteRT's own kernels insist on a bias, so the reference is a plain sum over the taps."""

    def build(net):
        filters = net.weight(*w)
        formula = "nyxc,fc->nyxf" if kind == "CONV_2D" else "nyxc,fc->nyxc"
        net.expect(
            lambda x: sum(np.einsum(formula, x[:, i : i + 2, j : j + 8], filters[:, i, j]) for i, j in np.ndindex(3, 3))
        )
        return net.op(kind, [net.x(1, 4, 10, 5), filters, None], **window("VALID"))

    check(build)


@pytest.mark.parametrize(
    "kind, w, amounts, options",
    [
        ("CONV_2D", (4, 3, 3, 3), [(0, 1), (0, 1)], window("VALID", (2, 2))),
        ("CONV_2D", (4, 3, 3, 7), [(4, 1), (2, 5)], window("SAME", (2, 1))),
        ("CONV_2D", (4, 1, 1, 7), [(1, 0), (0, 2)], window("VALID")),
        ("CONV_2D", (4, 1, 1, 7), [(0, 1), (0, 1)], window("VALID", (2, 2))),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 9), [(0, 1), (0, 1)], window("VALID", (2, 2))),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 9), [(4, 3), (4, 4)], window("SAME")),
    ],
)
def test_a_pad_that_is_folded_in(kind, w, amounts, options):
    def build(net):
        padded = net.op("PAD", [net.x(1, 6, 8, w[3]), ints((0, 0), *amounts, (0, 0))])
        return net.op(kind, [padded, *filters_and_bias(net, w, w[0 if kind == "CONV_2D" else 3])], **options)

    check(build)


@pytest.mark.parametrize("kind, w", [("CONV_2D", (5, 3, 3, 5)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 5))])
def test_computed_filters_and_a_shared_input(kind, w):
    def build(net):
        filters, bias = net.shared(*w), net.shared(5)
        return [net.op(kind, [x, filters, bias]) for x in (net.x(1, 3, 8, 5), net.shared(1, 2, 8, 5))]

    check(build)


TRANSPOSED = {
    "doubling": ((1, 4, 5, 9), (7, 3, 3, 9), (8, 10), window("SAME", (2, 2))),
    "odd output": ((2, 4, 3, 3), (10, 4, 3, 3), (7, 8), window("SAME", (2, 3))),
    "2 x 2, one channel": ((1, 3, 4, 17), (1, 2, 2, 17), (6, 8), window("SAME", (2, 2))),
    "valid": ((1, 3, 4, 5), (2, 3, 2, 5), (7, 5), window("VALID", (2, 1))),
    "valid, with spare cells": ((1, 3, 2, 5), (6, 3, 3, 5), (8, 8), window("VALID", (2, 3))),
    "stride beyond the window": ((1, 3, 2, 4), (5, 1, 2, 4), (9, 8), window("SAME", (3, 4))),
    "no stride": ((1, 4, 5, 6), (9, 3, 3, 6), (4, 5), window()),
    "from one cell": ((1, 1, 1, 6), (3, 4, 4, 6), (4, 5), window("VALID", (2, 2))),
}


@pytest.mark.parametrize("bias, activation", [(True, "RELU"), (False, "NONE")])
@pytest.mark.parametrize("x, w, size, options", TRANSPOSED.values(), ids=TRANSPOSED)
def test_transpose_conv(x, w, size, options, bias, activation):
    def build(net):
        operands = [ints(x[0], *size, w[0]), net.weight(*w), net.x(*x), *[net.weight(w[0])] * bias]
        return net.op("TRANSPOSE_CONV", operands, version=4, fused_activation_function=activation, **options)

    check(build)


@pytest.mark.parametrize(
    "taps, padding, strides, size",
    [((2, 2), 1, (2, 2), (8, 6)), ((3, 4), 1, (2, 3), (7, 9)), ((3, 2), 2, (2, 1), (9, 4))],
)
def test_mediapipe_transpose_conv(taps, padding, strides, size):
    def build(net):
        operands = [net.x(1, 4, 3, 5), net.weight(2, *taps, 5), net.weight(2)]
        options = struct.pack("<3i", padding, strides[1], strides[0])
        return net.op("Convolution2DTransposeBias", operands, (1, *size, 2), custom=options)

    check(build, delegate=True)


def test_mediapipe_transpose_conv_with_no_recorded_shape():
    def build(net):
        filters, bias = net.weight(3, 2, 2, 5), net.weight(3)
        net.expect(lambda x: np.einsum("nyxc,fijc->nyixjf", x, filters).reshape(1, 8, 4, 3) + bias)
        operands = [net.x(1, 4, 2, 5), filters, bias]
        return net.op("Convolution2DTransposeBias", operands, custom=struct.pack("<3i", 1, 2, 2))

    check(build)


def test_the_memory_for_short_patches_does_not_grow_with_the_dilation():
    def planned_bytes(dilation):
        net = Net()
        operands = [net.input((1, 8, 8, 3)), *filters_and_bias(net, (4, 3, 3, 3), 4)]
        model = net.build([net.op("CONV_2D", operands, **window(dilations=(dilation, dilation)))])
        return ontrain.Trainer(model, loss="mse", trainable="all", batch_size=4).memory_plan.total_bytes

    assert planned_bytes(1000) < 2 * planned_bytes(1)
