"""Models that onert can train, and data for them."""

import numpy as np

from ontrain.formats.builder import ModelBuilder


def cnn():
    """Convolutions, both poolings, padding, a residual add and a mean; three layers share their zero bias."""
    random, b = np.random.default_rng(0), ModelBuilder()

    def kernel(*shape):
        return random.normal(0, 0.3, shape)

    zeros, full = b.constant(np.zeros(6)), (1, 8, 8, 6)
    x = b.op("CONV_2D", [b.input((1, 8, 8, 2)), kernel(6, 3, 3, 2), zeros], full, fused_activation_function="RELU6")
    y = b.op("DEPTHWISE_CONV_2D", [x, kernel(1, 3, 3, 6), zeros], full, fused_activation_function="RELU")
    x = b.op("ADD", [x, b.op("CONV_2D", [y, kernel(6, 1, 1, 6), zeros], full)], full)
    window = {"filter_height": 2, "filter_width": 2, "padding": "VALID"}
    x = b.op("MAX_POOL_2D", [x], (1, 4, 4, 6), stride_h=2, stride_w=2, **window)
    x = b.op("PAD", [x, np.array([[0, 0], [1, 2], [1, 2], [0, 0]], np.int32)], (1, 7, 7, 6))
    x = b.op("CONV_2D", [x, kernel(8, 3, 3, 6), kernel(8)], (1, 3, 3, 8), padding="VALID", stride_h=2, stride_w=2)
    x = b.op("AVERAGE_POOL_2D", [b.op("RELU", [x], (1, 3, 3, 8))], (1, 2, 2, 8), **window)
    x = b.op(
        "RESHAPE",
        [b.op("MEAN", [x, np.array([1, 2], np.int32)], (1, 1, 1, 8), keep_dims=True), np.array([1, 8], np.int32)],
        (1, 8),
    )
    x = b.op("FULLY_CONNECTED", [x, kernel(4, 8), kernel(4)], (1, 4))
    return b.build(b.op("SOFTMAX", [x], (1, 4)), "circle")


def two_inputs():
    """A dense layer on each input, their difference, and a dense layer whose output has three axes."""
    random, b = np.random.default_rng(1), ModelBuilder()

    def dense(x, units, size):
        return b.op("FULLY_CONNECTED", [x, random.normal(0, 0.4, (units, size)), random.normal(size=units)], (1, units))

    x = dense(b.op("SUB", [dense(b.input((1, 5)), 4, 5), dense(b.input((1, 3)), 4, 3)], (1, 4)), 6, 4)
    return b.build(b.op("RESHAPE", [x, np.array([1, 2, 3], np.int32)], (1, 2, 3)), "circle")


def chain(layers, seed=0, tied=False):
    """Dense layers of one size, so that only their values tell them apart. Some share a bias of equal values."""
    random, b = np.random.default_rng(seed), ModelBuilder()
    x, shared = b.input((1, 4)), [b.constant(np.full(4, group / 64)) for group in range(3)]
    b.tensor((1,))  # one that nothing refers to
    kernel = b.constant(np.linalg.qr(random.normal(size=(4, 4)))[0])
    for _ in range(layers):
        own = np.linalg.qr(random.normal(size=(4, 4)))[0]
        bias = shared[random.integers(3)] if random.random() < 0.7 else random.normal(0, 0.05, 4)
        x = b.op("FULLY_CONNECTED", [x, kernel if tied else own, bias], (1, 4))
    return b.build(x, "circle")


def data_for(model, count):
    random = np.random.default_rng(2)
    inputs = [random.normal(size=(count, *port.shape)).astype(np.float32) for port in model.inputs]
    shape = model.outputs[0].shape
    return inputs, np.eye(shape[-1], dtype=np.float32)[random.integers(shape[-1], size=(count, *shape[:-1]))]
