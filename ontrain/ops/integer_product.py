"""What `passes/integer_layers.py` makes of a frozen quantized convolution or dense layer. It has no gradient."""

from collections.abc import Collection

from ontrain.graph import Shape
from ontrain.kernels.calls.integer_products import CodedFilters, convolve
from ontrain.ops.common.products import BIAS, W, X
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Op
from ontrain.ops.registry import register


@register("INTEGER_PRODUCT")
class IntegerProduct(Op):
    """Its kernel is the file's own constant. The options are a `window`, the `grids` of x and y, and a `clamp`."""

    operands = (2, 3)
    internal = True

    def shapes(self, node: Node) -> list[Shape]:
        return [node.output().shape]

    def differentiable(self, node: Node) -> Collection[int]:
        return ()

    def forward(self, layer: Layer) -> None:
        node, kernel = layer.node, layer.node.input(W)
        assert kernel.data is not None and kernel.quantization is not None
        filters = CodedFilters(kernel.data, kernel.quantization.zero_point, kernel.quantization.scale)
        convolve(layer, layer.input(X), filters, layer.result(BIAS), node.option("window"), node.option("grids"))
