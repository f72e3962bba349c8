"""Sliding windows: their geometry from an operator's options, and the cells that they cover."""

import math

import numpy as np

from ontrain.graph import Shape
from ontrain.kernels.window import LARGEST_REACH, Window, reach, slide
from ontrain.ops.common.products import Choose
from ontrain.ops.node import Node

SAME, VALID = range(2)


def _checked_axis(node: Node, name: str, size: int, taps: int) -> tuple[int, int]:
    """The stride and the dilation."""
    stride, dilation = node.positive(f"stride_{name}"), node.positive(f"dilation_{name}_factor", 1)
    if taps < 1 or (span := reach(taps, dilation)) > LARGEST_REACH:
        raise node.malformed(f"its window has {taps} taps at a dilation of {dilation}")
    if node.option("padding") not in (SAME, VALID):
        raise node.malformed(f"its padding is {node.option('padding')}, which is neither SAME nor VALID")
    if node.option("padding") == VALID and span > size:
        raise node.malformed(f"its window spans {span} cells, but the input has only {size}")
    return stride, dilation


def window_of(node: Node, shape: Shape, taps_y: int, taps_x: int) -> Window:
    """Over an input of `shape`. The option "zeros" holds the rows and columns of a PAD that was folded in."""
    rows, columns = node.option("zeros", ((0, 0), (0, 0)))
    stride_y, dilation_y = _checked_axis(node, "h", shape[1] + sum(rows), taps_y)
    stride_x, dilation_x = _checked_axis(node, "w", shape[2] + sum(columns), taps_x)
    same = node.option("padding") == SAME
    return slide(shape, (taps_y, taps_x), (stride_y, stride_x), (dilation_y, dilation_x), same, (rows, columns))


def patch_rows(
    node: Node, window: Window, x: np.ndarray, groups: int, choose: Choose, backwards: bool = False
) -> np.ndarray:
    """The `rows` of a convolution. With `backwards`, the window slides over the output, as a transposed one's does."""
    x = x.reshape(-1, *x.shape[2:])
    places = (len(x), *node.output().shape[1:3])
    image, *place = np.unravel_index(choose(math.prod(places)), places)
    axes = (
        (window.taps_y, window.stride_y, window.dilation_y, window.top),
        (window.taps_x, window.stride_x, window.dilation_x, window.left),
    )
    sources, inside = [], []
    for at, size, (taps, stride, dilation, before) in zip(place, x.shape[1:3], axes, strict=True):
        offsets = np.arange(taps) * dilation - before
        source, rest = divmod(at[:, None] - offsets, stride) if backwards else (at[:, None] * stride + offsets, 0)
        sources.append(source.clip(0, size - 1))
        inside.append((source >= 0) & (source < size) & (rest == 0))
    patches = x[image[:, None, None], sources[0][:, :, None], sources[1][:, None]]
    patches[~(inside[0][:, :, None] & inside[1][:, None])] = 0
    by_group = patches.reshape(len(image), -1, groups, x.shape[3] // groups).transpose(2, 0, 1, 3)
    return by_group.reshape(groups, len(image), -1)
