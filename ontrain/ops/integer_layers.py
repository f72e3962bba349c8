"""What `passes/integer_layers.py` makes of the frozen layers of an 8-bit file. No gradient goes through them.

Their options are a `window`, the `forms` of x and of the result, and a `clamp`.
"""

from collections.abc import Collection

from ontrain.graph import Shape, Tensor
from ontrain.kernels.calls.depthwise import correlate_codes
from ontrain.kernels.calls.integer_products import CodedFilters, convolve
from ontrain.ops.common.products import BIAS, W, X
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import register


def coded_filters(kernel: Tensor) -> CodedFilters:
    assert kernel.data is not None and kernel.quantization is not None
    return CodedFilters(kernel.data, kernel.quantization.zero_point, kernel.quantization.scale)


class _IntegerLayer(Op):
    operands = (2, 3)
    internal = True

    def shapes(self, node: Node) -> list[Shape]:
        return [node.output().shape]

    def differentiable(self, node: Node) -> Collection[int]:
        return ()


@register("INTEGER_PRODUCT")
class IntegerProduct(_IntegerLayer):
    """Its kernel is the file's own constant."""

    def forward(self, layer: Layer) -> None:
        node, filters = layer.node, coded_filters(layer.node.input(W))
        convolve(layer, layer.input(X), filters, layer.result(BIAS), node.option("window"), node.option("forms"))


@register("INTEGER_DEPTHWISE")
class IntegerDepthwise(_IntegerLayer):
    """It computes in floats, but takes or gives codes, which move a quarter of the bytes."""

    def forward(self, layer: Layer) -> None:
        x, w, node = layer.input(X), layer.input(W), layer.node
        correlate_codes(layer, x, w, layer.result(BIAS), node.option("window"), node.option("forms"))
