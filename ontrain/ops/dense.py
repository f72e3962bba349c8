"""FULLY_CONNECTED: y[rows, units] = x[rows, features] @ w[units, features].T + bias[units]."""

from collections.abc import Collection

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.calls import dense
from ontrain.kernels.window import Window, slide
from ontrain.ops.common.products import BIAS, ProductLayer, W, X, bias_gradient, check_bias
from ontrain.ops.facts import CODES, FLOATS, Fused, Implied, Scales, Types, Versions, Weights
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.registry import register


@register("FULLY_CONNECTED")
class FullyConnected(ProductLayer):
    operands = (2, 3)
    types = Types(
        kernel_types={"uint8": {"uint8"}, **{dtype: {dtype, "int8", "int4"} for dtype in FLOATS | {"int8", "int16"}}},
        other_results=dict.fromkeys(CODES, CODES),
        unfit_biases={("float16", "int8", "float16"), ("float16", "int4", "float16")},
    )
    weights = Weights({W: "kernel", BIAS: "bias"})
    scales = Scales(
        implied_relu=Implied.BETWEEN_LAYERS, symmetric_int16=True, checks_bias_scale=True, signed_hybrid=True
    )
    versions = Versions(
        "1.5.0 1.10.0 1.14.0 1.14.0 2.0.0 2.1.0 2.3.0 2.3.0 2.3.0 2.11.0 2.15.0 2.17.0 2.18.0",
        {"int8": 4, "int16": 7},
        {
            3: lambda use: use.is_hybrid,
            5: lambda use: use.options.get("keep_num_dims"),
            6: lambda use: len(use.inputs) == 2,
            9: lambda use: use.is_hybrid and use.options.get("asymmetric_quantize_inputs"),
            10: lambda use: use.types == ("int8", "int4"),
            11: lambda use: use.names_bias_type,
            12: lambda use: use.is_hybrid_per_channel,
            13: lambda use: use.types == ("int16", "int4"),
        },
    )
    activation = Fused.CLAMPS_UNLESS_HYBRID
    fuses_clamp = can_be_front_end = True
    limits = "Any rank. The weights may be computed; shuffled weight formats are refused"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(X, W, BIAS)
        shape, (units, features) = node.shape(X), node.shape(W, rank=2)
        if node.option("weights_format"):
            raise node.unsupported("its weights are in a shuffled format")
        keeps = node.option("keep_num_dims")
        if not shape or not features or node.input(X).size % features or (keeps and shape[-1] != features):
            raise node.malformed(f"its input of shape {list(shape)} does not fit weights of {[units, features]}")
        check_bias(node, BIAS, units)
        return [(*shape[:-1], units) if keeps else (node.input(X).size // features, units)]

    def shared_slots(self, node: Node) -> Collection[int]:
        return (BIAS,)

    def keeps_samples_apart(self, node: Node) -> bool:
        return node.input(W).weight is not None and len(node.shape(X)) > 1

    def forward(self, layer: Layer) -> None:
        dense.forward(layer, layer.input(X), layer.input(W), layer.result(BIAS))

    def backward(self, layer: Layer) -> None:
        w, dy = layer.input(W), layer.output_gradient()
        bias_gradient(layer, BIAS, dy)
        if layer.wants(W):
            dense.weight_gradient(layer, layer.input(X), dy, layer.gradient(W), sole_user=layer.is_only_use(W))
        if layer.wants(X):
            dense.input_gradient(layer, dy, w, layer.gradient(X))

    def classes(self, node: Node, kernel: Shape, is_squashed: bool) -> int | None:
        return kernel[0] if len(kernel) == self.kernel_rank else None

    def as_convolution(self, node: Node) -> Window | None:
        features = node.shape(W)[1]
        return slide((1, node.input(X).size // features, 1, features), (1, 1), (1, 1), (1, 1), same=False)

    def factors(self, node: Node, kernel: np.ndarray) -> np.ndarray | None:
        return kernel[None]
