"""im2col: the patches of an image as the rows of a matrix."""

from ontrain.kernels.arguments import Arguments, In, Out, Work
from ontrain.kernels.compiler import kernel
from ontrain.kernels.simd import at, load, share, splat, store_first
from ontrain.kernels.target import LANES
from ontrain.kernels.window import Window


class Patches(Arguments):
    """`lines` output lines from `first_line` on, as [images, lines, out_width, taps_y * taps_x * channels]."""

    x: In
    patches: Out
    window: Window
    first_line: int
    lines: int


@kernel
def im2col(p: Patches, work: Work) -> None:
    w = p.window
    channels, run = w.channels, w.taps_x * w.channels
    patch = w.taps_y * run
    start, stop = share(w.images * work.count * p.lines, work.part, work.parts, 1)
    for line in range(start, stop):
        image, row = divmod(line, p.lines)
        # Stores are whole vectors that run on into cells written next, but never past the end of this line.
        target, position, end = at(p.patches, line * w.out_width * patch), 0, w.out_width * patch
        top = (p.first_line + row) * w.stride_y - w.top
        rows_inside = top >= 0 and top + (w.taps_y - 1) * w.dilation_y < w.height and w.dilation_x == 1
        for column in range(w.out_width):
            left = column * w.stride_x - w.left
            corner = at(p.x, ((image * w.height + top) * w.width + left) * channels)
            if rows_inside and left >= 0 and left + w.taps_x <= w.width:
                for _ in range(w.taps_y):
                    for c in range(0, run, LANES):
                        store_first(target, position + c, load(corner, c), end - position - c)
                    position, corner = position + run, at(corner, w.dilation_y * w.width * channels)
                continue
            for down in range(0, w.taps_y * w.dilation_y, w.dilation_y):
                for across in range(0, w.taps_x * w.dilation_x, w.dilation_x):
                    inside = 0 <= top + down < w.height and 0 <= left + across < w.width
                    for c in range(0, channels, LANES):
                        value = load(corner, (down * w.width + across) * channels + c) if inside else splat(0)
                        store_first(target, position + c, value, end - position - c)
                    position += channels
