"""MAX_POOL_2D and AVERAGE_POOL_2D over x[images, height, width, channels]."""

import math

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.jit.compiler import Kernel
from ontrain.kernels.pooling import Pool, PoolGradient, pool, pool_gradient, tiled_pool_gradient
from ontrain.kernels.window import Window, output_shape
from ontrain.ops.common.windows import window_of
from ontrain.ops.facts import CODES, FLOATS, Fused, RangeRule, Scales, Trait, Types, Versions
from ontrain.ops.layer import Layer
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op
from ontrain.ops.registry import integer_forms, register

_MOST_TAPS = 2**24  # the winner's number is kept in a float


def _window(node: Node) -> Window:
    return window_of(node, node.shape(0, rank=4), node.positive("filter_height"), node.positive("filter_width"))


def gradient_kernel(p: PoolGradient) -> Kernel:
    w = p.window
    apart = (w.taps_y, w.taps_x, 0, 0) == (w.stride_y, w.stride_x, w.top, w.left)
    exact = (w.height, w.width) == (w.out_height * w.taps_y, w.out_width * w.taps_x)
    return tiled_pool_gradient if p.maximum and apart and exact else pool_gradient


@register("MAX_POOL_2D", types=Types(CODES | {"float32"}), traits=Trait.RESAMPLES | Trait.KEEPS_PROBABILITIES)
@register(
    "AVERAGE_POOL_2D",
    types=Types(FLOATS | CODES, other_results=dict.fromkeys(FLOATS, FLOATS)),
    versions=Versions("1.5.0 1.14.0 2.3.0", {"int8": 2, "int16": 3}),
    traits=Trait.RESAMPLES | Trait.KEEPS_PROBABILITIES | Trait.KEEPS_SIGNS | Trait.CARRIES_VARIANCE,
)
class Pool2D(Op):
    scales = Scales(RangeRule.SHARED)
    activation = Fused.ONLY_CLAMPS
    options_table = "Pool2DOptions"
    fuses_clamp = True
    limits = "A tie goes to the first cell. Padding never wins, and is left out of averages"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0)
        window = _window(node)
        if window.taps_y * window.taps_x > _MOST_TAPS:
            raise node.unsupported(f"its window has more than {_MOST_TAPS} cells")
        return [output_shape(window, window.channels)]

    def keeps_samples_apart(self, node: Node) -> bool:
        return True

    def expand(self, node: Node, add: Add) -> list[int] | None:
        w = _window(node)
        covers_all = w.out_height == w.out_width == 1 and w.taps_y - w.top >= w.height and w.taps_x - w.left >= w.width
        if node.kind == "AVERAGE_POOL_2D" and covers_all:
            return [add("MEAN", node.operator.inputs[0], np.array([1, 2], np.int32), keep_dims=True)]
        return None

    def forward(self, layer: Layer) -> None:
        x, y, maximum = layer.input(0), layer.output(), layer.node.kind == "MAX_POOL_2D"
        winners = layer.scratch(y.shape, per_sample=bool(y.sample_stride)) if maximum and layer.wants(0) else None
        layer.saved["winners"] = winners
        low, high = layer.node.option("clamp", (-math.inf, math.inf))
        arguments = Pool(x=x, y=y, winners=winners, window=_window(layer.node), low=low, high=high, maximum=maximum)
        layer.call(pool, arguments, layer.parts(x.size * layer.samples), flops=x.size)

    def backward(self, layer: Layer) -> None:
        target = layer.gradient(0)
        arguments = PoolGradient(
            dy=layer.output_gradient(),
            winners=layer.saved["winners"],
            dx=target.view,
            window=_window(layer.node),
            then=target.epilogue(),
            maximum=layer.node.kind == "MAX_POOL_2D",
        )
        kernel = gradient_kernel(arguments)
        layer.call(kernel, arguments, layer.parts(target.view.size * layer.samples), flops=target.view.size)


integer_forms("MAX_POOL_2D", (2, "1.14.0"), (3, "2.3.0"))
