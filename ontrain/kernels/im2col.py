"""im2col: the patches of an image as the rows of a matrix."""

from ontrain.kernels.arguments import Arguments, In, Out, Work
from ontrain.kernels.jit.compiler import kernel
from ontrain.kernels.jit.simd import LANES, at, ceil_div, load, share, splat, store_first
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
    """Assumes that x is dense, and that the lines are among the window's. A tap outside the image gives zeros."""
    w = p.window
    channels, run = w.channels, w.taps_x * w.channels
    patch = w.taps_y * run
    start, stop = share(w.images * work.count * p.lines, work.part, work.parts, 1)
    # The columns whose taps along a line are adjacent and all inside the image.
    first = min(ceil_div(w.left, w.stride_x), w.out_width)
    inner = max(min((w.width + w.left - w.taps_x) // w.stride_x + 1, w.out_width) - first, 0) * (w.dilation_x == 1)
    for line in range(start, stop):
        image, row = divmod(line, p.lines)
        for tap in range(w.taps_y):
            y = (p.first_line + row) * w.stride_y + tap * w.dilation_y - w.top
            source = at(p.x, ((image * w.height + y) * w.width - w.left) * channels)
            out, plain = at(p.patches, line * w.out_width * patch + tap * run), inner * (0 <= y < w.height)
            for c in range(0, run, LANES):
                piece = max(min(c, run - LANES), 0)  # the last vector overlaps the one before
                for column in range(first, first + plain):
                    cells = load(source, column * w.stride_x * channels + piece)
                    store_first(out, column * patch + piece, cells, run)
            for n in range(w.out_width - plain):
                column = n if n < first else n + plain
                for across in range(w.taps_x):
                    x = column * w.stride_x + across * w.dilation_x
                    inside = 0 <= y < w.height and 0 <= x - w.left < w.width
                    for c in range(0, channels, LANES):
                        cells = load(source, x * channels + c) if inside else splat(0)
                        store_first(out, column * patch + across * channels + c, cells, channels - c)
