"""Operators with weights, from the file to the export; and that a new one needs nothing but its class."""

from unittest import mock

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.kernels.calls.elementwise import compute
from ontrain.ops import OPS, Op, Unsupported, op_of
from ontrain.ops.common.products import BIAS, W, X, bias_gradient, check_bias, flipped, matmul
from ontrain.ops.facts import Types, Weights
from ontrain.ops.registry import RUNNABLE, register
from tests.support.layers import Drawn, check_layer
from tests.support.operators import ints

IMAGE = (1, 5, 4, 3)
LAYERS = {
    "CONV_2D": [IMAGE, Drawn(4, 3, 3, 3), Drawn(4)],
    "DEPTHWISE_CONV_2D": [IMAGE, Drawn(1, 3, 3, 3), Drawn(3)],
    "FULLY_CONNECTED": [(1, 7), Drawn(5, 7), Drawn(5)],
    "TRANSPOSE_CONV": [ints(1, 5, 4, 2), Drawn(2, 3, 3, 3), IMAGE, Drawn(2)],
    "BATCH_MATMUL": [(1, 3, 7), Drawn(7, 5)],
    "PRELU": [IMAGE, Drawn(3)],
}


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_trains_and_exports(kind):
    assert check_layer(kind, LAYERS[kind]) == ["float32", "int8 weights", "int8"]


def test_a_layer_that_litert_lacks():
    def reference(x, gamma):
        return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + 1e-3) * gamma

    check_layer("RMS_NORM", [(1, 3, 6), Drawn(6)], reference=reference, format="circle", epsilon=1e-3)


class Conv3D(Op):
    """The example of docs/architecture.md."""

    operands = (2, 3)
    types = Types(kernel_types={"float32": {"float32"}})
    weights = Weights({W: "kernel", BIAS: "bias"}, channel_axis=-1)
    fuses_clamp = True
    limits = "Windows of one cell, at a stride of 1"

    def shapes(self, node):
        node.floats(X, W, BIAS)
        (*places, channels), (*taps, depth, filters) = node.shape(X, rank=5), node.shape(W, rank=5)
        if depth != channels:
            raise node.malformed(f"its filter has {depth} channels, and its input {channels}")
        if max(*taps, *(node.positive(f"stride_{axis}") for axis in "dhw")) > 1:
            raise node.unsupported("its window or its stride is larger than 1")
        check_bias(node, BIAS, filters)
        return [(*places, filters)]

    def forward(self, layer):
        matmul(layer, layer.input(X), layer.input(W), layer.result(BIAS))

    def backward(self, layer):
        dy = layer.output_gradient()
        bias_gradient(layer, BIAS, dy)
        if layer.wants(W):
            matmul(layer, flipped(layer.input(X)), dy, layer.gradient(W))
        if layer.wants(X):
            matmul(layer, dy, flipped(layer.input(W)), layer.gradient(X))


VOLUME = [(1, 2, 3, 4, 5), Drawn(1, 1, 1, 5, 6), Drawn(6)]


@pytest.fixture
def registry():
    """Whatever a test registers is gone after it."""
    with mock.patch.dict(RUNNABLE, dict(OPS)):
        RUNNABLE.pop("CONV_3D", None)
        yield


def test_a_new_layer_is_one_class(registry):
    b = ModelBuilder()
    data = b.build(b.op("CONV_3D", [b.input(VOLUME[0]), np.ones(VOLUME[1].shape)]))
    assert not ontrain.load(data).layers
    register("CONV_3D")(Conv3D)
    assert [list(layer.weights) for layer in ontrain.load(data).layers] == [["0/kernel"]]
    assert check_layer("CONV_3D", VOLUME, fused_activation_function="RELU") == ["float32", "int8 weights"]


class ScaleShift(Op):
    """A custom operator whose input is not its first operand, and whose bias no product adds."""

    operands = (3, 3)
    types = Types(kernel_types={"float32": {"float32"}})
    weights = Weights({0: "kernel", BIAS: "bias"}, input=1, kernel=0)

    def shapes(self, node):
        return [node.shape(1)]

    def forward(self, layer):
        compute(layer, "MUL", [layer.input(0), layer.input(1)], layer.result(BIAS))

    def backward(self, layer):
        dy = layer.output_gradient()
        bias_gradient(layer, BIAS, dy)
        for slot in filter(layer.wants, (0, 1)):
            compute(layer, "MUL", [dy, layer.input(1 - slot)], layer.gradient(slot))


def test_elementwise_calls_add_a_bias(registry):
    register("ScaleShift")(ScaleShift)
    check_layer("ScaleShift", [Drawn(3), IMAGE, Drawn(3)], reference=lambda scale, x, shift: x * scale + shift)


def test_the_check_finds_a_weight_with_no_role(registry):
    register("CONV_3D", weights=Weights({W: "kernel"}))(Conv3D)
    with pytest.raises(AssertionError, match="no role"):
        check_layer("CONV_3D", VOLUME)


def test_a_class_takes_the_place_of_an_unsupported_entry(registry):
    RUNNABLE.pop("SVDF", None)
    assert isinstance(op_of("SVDF"), Unsupported)
    register("SVDF")(Conv3D)
    assert isinstance(op_of("SVDF"), Conv3D)


def test_mistakes_in_registering(registry):
    with pytest.raises(ValueError, match="CONV_2D is registered twice"):
        register("CONV_2D")(Conv3D)
    with pytest.raises(TypeError, match="no fact 'fuse_clamp'"):
        register("CONV_3D", fuse_clamp=True)(Conv3D)
