"""Random branching models, drawn by Hypothesis."""

import numpy as np
from hypothesis import strategies as st

from ontrain.formats.builder import ModelBuilder

KINDS = ("conv", "pointwise", "depthwise", "pool", "ADD", "ADD", "SUB", "MUL", "RELU6", "TANH", "squeeze", "reshape")
HEIGHT, WIDTH, CHANNELS = 5, 7, 6


@st.composite
def branching_models(draw, most=12):
    """Every tensor has one shape, so any may feed any operator. Whatever nothing reads is an output."""
    b, random = ModelBuilder(), np.random.default_rng(draw(st.integers(0, 99)))
    shape = (1, HEIGHT, WIDTH, CHANNELS)

    def layer(kind, x, weights):
        activation = draw(st.sampled_from(["NONE", "RELU", "RELU6"]))
        operands = [x, random.normal(0, 0.3, weights), random.normal(0, 0.3, CHANNELS)]
        return b.op(kind, operands, shape, padding="SAME", fused_activation_function=activation)

    tensors = [layer("CONV_2D", b.input(shape), (CHANNELS, 1, 1, CHANNELS))]
    unread = set(tensors)
    for kind in draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=most)):
        x, other = (tensors[-1 - draw(st.integers(0, min(3, len(tensors) - 1)))] for _ in range(2))
        if kind in ("conv", "pointwise"):
            y = layer("CONV_2D", x, (CHANNELS, *[3 if kind == "conv" else 1] * 2, CHANNELS))
        elif kind == "depthwise":
            y = layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, CHANNELS))
        elif kind == "pool":
            y = b.op("MAX_POOL_2D", [x], shape, filter_height=2, filter_width=2, padding="SAME")
        elif kind == "squeeze":
            y = b.op("MUL", [x, b.op("MEAN", [other, np.array([1, 2], np.int32)], keep_dims=True)], shape)
        elif kind == "reshape":
            y = b.op("RESHAPE", [x, np.array(shape, np.int32)], shape)
        elif kind in ("RELU6", "TANH"):
            y = b.op(kind, [x], shape)
        else:
            y = b.op(kind, [x, other], shape, fused_activation_function=draw(st.sampled_from(["NONE", "RELU"])))
        unread = unread - {x, other if kind in ("ADD", "SUB", "MUL", "squeeze") else x} | {y}
        tensors.append(y)
    return b.build(sorted(unread))


def batch_for(model, count, seed=0):
    random = np.random.default_rng(seed)
    return [
        [random.standard_normal((count, *port.shape), np.float32) for port in side]
        for side in (model.inputs, model.outputs)
    ]


def assert_same_gradients(got, want, tolerance=2e-5):
    """Up to the order in which float32 sums are taken."""
    assert got.keys() == want.keys()
    floor = 1e-3 * max(np.abs(each).max() for each in want.values())
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=0, atol=tolerance * max(np.abs(want[name]).max(), floor))
