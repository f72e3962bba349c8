"""The geometry that convolutions and pooling share."""

from collections.abc import Sequence

from ontrain._arithmetic import ceil_div
from ontrain.kernels.arguments import Arguments

LARGEST_REACH = 2**16
Pair = tuple[int, int]  # down, then across


class Window(Arguments):
    """A window that slides over [images, height, width, channels], to give [images, out_height, out_width, ...].

    Tap t of output cell o reads input cell o * stride + t * dilation - padding, on each axis.
    """

    images: int  # in one invocation
    height: int
    width: int
    channels: int
    out_height: int
    out_width: int
    taps_y: int
    taps_x: int
    stride_y: int
    stride_x: int
    dilation_y: int
    dilation_x: int
    top: int
    left: int


def output_shape(window: Window, channels: int) -> tuple[int, ...]:
    return window.images, window.out_height, window.out_width, channels


def reach(taps: int, dilation: int) -> int:
    """The cells from a window's first tap to its last."""
    return (taps - 1) * dilation + 1


def slide(
    shape: Sequence[int], taps: Pair, stride: Pair, dilation: Pair, same: bool, zeros: Sequence[Pair] = ((0, 0), (0, 0))
) -> Window:
    """A window over `shape`, with `zeros` before and after its rows and its columns. Unless `same`, it must fit."""
    images, height, width, channels = shape
    down, across = (_along(*axis, same) for axis in zip((height, width), taps, stride, dilation, zeros, strict=True))
    (out_height, stride_y, dilation_y, top), (out_width, stride_x, dilation_x, left) = down, across
    return Window(
        images=images,
        height=height,
        width=width,
        channels=channels,
        out_height=out_height,
        out_width=out_width,
        taps_y=taps[0],
        taps_x=taps[1],
        stride_y=stride_y,
        stride_x=stride_x,
        dilation_y=dilation_y,
        dilation_x=dilation_x,
        top=top,
        left=left,
    )


def _along(size: int, taps: int, stride: int, dilation: int, zeros: Pair, same: bool) -> tuple[int, int, int, int]:
    """The output's size, the stride, the dilation and the padding before. Those that have no effect become 1."""
    size, span = size + sum(zeros), reach(taps, dilation)
    cells = ceil_div(size, stride) if same else (size - span) // stride + 1
    before = max((cells - 1) * stride + span - size, 0) // 2
    return cells, stride if cells > 1 else 1, dilation if taps > 1 else 1, before + zeros[0]
