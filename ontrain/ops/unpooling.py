"""MediaPipe's pooling that says which cell of each window won, and the unpooling that puts values back there."""

import struct
from collections.abc import Collection

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.common.windows import VALID
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, reshaped
from ontrain.ops.registry import register

_MARGIN = 0.1  # MediaPipe adds it to a winner's number, which it keeps as a float


class _Tiled(Op):
    """The options are int32: the padding, the strides across and down, and the window's width and height."""

    limits = "MediaPipe's custom operator. Its windows must cover the image once"

    def window(self, node: Node) -> tuple[int, int]:
        if len(stored := node.option("custom", b"")) < 20:
            raise node.malformed(f"its options have {len(stored)} bytes, but must hold five 32-bit integers")
        stride_w, stride_h, width, height = struct.unpack_from("<4i", stored, 4)
        if min(width, height) < 1:
            raise node.malformed(f"its window is {height} x {width}")
        if (stride_h, stride_w) != (height, width):
            raise node.unsupported("its strides are not the sides of its window")
        return height, width

    def differentiable(self, node: Node) -> Collection[int]:
        return (0,)


@register("MaxPoolingWithArgmax2D")
class PoolWithWinners(_Tiled):
    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0)
        (images, rows, columns, channels), (height, width) = node.shape(0, rank=4), self.window(node)
        if rows % height or columns % width:
            raise node.unsupported(f"windows of {height} x {width} do not tile an image of {rows} x {columns}")
        return [(images, rows // height, columns // width, channels)] * 2

    def expand(self, node: Node, add: Add) -> list[int] | None:
        (images, rows, columns, channels), (height, width) = node.output().shape, self.window(node)
        x, window = node.operator.inputs[0], {"filter_height": height, "filter_width": width, "padding": VALID}
        pooled = add("MAX_POOL_2D", x, dtype="float32", stride_h=height, stride_w=width, **window)
        tiles = reshaped(add, x, (images, rows, height, columns, width, channels))
        taps = reshaped(
            add, add("TRANSPOSE", tiles, np.array([0, 1, 3, 2, 4, 5], np.int32)), (images, rows, columns, -1, channels)
        )
        winners = add("CAST", add("ARG_MAX", taps, np.array(3, np.int32), dtype="int32"))
        return [pooled, add("ADD", winners, np.array(_MARGIN, np.float32))]


@register("MaxUnpooling2D")
class Unpool(_Tiled):
    operands = (2, 2)

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0, 1)
        (images, rows, columns, channels), (height, width) = node.shape(0, rank=4), self.window(node)
        if node.shape(1) != node.shape(0):
            raise node.malformed(f"it has winners of shape {list(node.shape(1))} for values of {list(node.shape(0))}")
        return [(images, rows * height, columns * width, channels)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        (images, rows, columns, channels), (height, width) = node.shape(0), self.window(node)
        x, winners = (reshaped(add, each, (images, rows, 1, columns, 1, channels)) for each in node.operator.inputs)
        taps = np.arange(height * width, dtype=np.float32).reshape(height, 1, width, 1)
        spread = add("SELECT_V2", add("EQUAL", add("FLOOR", winners), taps, dtype="bool"), x, np.zeros((), np.float32))
        return [reshaped(add, spread, node.output().shape)]
