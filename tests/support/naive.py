"""Plain float64 references for the windowed kernels. Images are [images, height, width, channels]."""

import math
from types import SimpleNamespace

import numpy as np

from ontrain.kernels.window import Window


def window(height, width, channels, taps, stride=(1, 1), dilation=(1, 1), same=True, images=1):
    axes = []
    for size, count, apart, gap in zip((height, width), taps, stride, dilation, strict=True):
        reach = (count - 1) * gap + 1
        cells = math.ceil(size / apart) if same else (size - reach) // apart + 1
        axes.append(SimpleNamespace(cells=cells, before=max((cells - 1) * apart + reach - size, 0) // 2 * same))
    return Window(
        images=images,
        height=height,
        width=width,
        channels=channels,
        out_height=axes[0].cells,
        out_width=axes[1].cells,
        taps_y=taps[0],
        taps_x=taps[1],
        stride_y=stride[0],
        stride_x=stride[1],
        dilation_y=dilation[0],
        dilation_x=dilation[1],
        top=axes[0].before,
        left=axes[1].before,
    )


def taps(window):
    """Every (output cell, tap, input cell) that lies inside the image, each as a (row, column) pair."""
    w = window
    for row, column, down, across in np.ndindex(w.out_height, w.out_width, w.taps_y, w.taps_x):
        y, x = row * w.stride_y + down * w.dilation_y - w.top, column * w.stride_x + across * w.dilation_x - w.left
        if 0 <= y < w.height and 0 <= x < w.width:
            yield (slice(None), row, column), (slice(None), down, across), (slice(None), y, x)


def convolution(x, w, dy, window):
    """y, dx and dw for w[filters, taps_y, taps_x, channels / groups]."""
    groups = x.shape[3] // w.shape[3]
    y, dx, dw = np.zeros_like(dy), np.zeros_like(x), np.zeros_like(w)
    for out, tap, cell in taps(window):
        xs, ws = x[cell].reshape(len(x), groups, -1), w[tap].reshape(groups, -1, w.shape[3])
        dys = dy[out].reshape(len(x), groups, -1)
        y[out] += np.einsum("ngc,gfc->ngf", xs, ws).reshape(len(x), -1)
        dx[cell] += np.einsum("ngf,gfc->ngc", dys, ws).reshape(len(x), -1)
        dw[tap] += np.einsum("ngf,ngc->gfc", dys, xs).reshape(len(w), -1)
    return y, dx, dw


def pooling(x, dy, window, maximum):
    """y and dx."""
    members = {}
    for out, _, cell in taps(window):
        members.setdefault(out[1:], []).append(cell)
    y, dx = np.zeros_like(dy), np.zeros_like(x)
    for (row, column), cells in members.items():
        values = np.stack([x[cell] for cell in cells])
        y[:, row, column] = values.max(0) if maximum else values.mean(0)
        for n, cell in enumerate(cells):
            dx[cell] += dy[:, row, column] * ((values.argmax(0) == n) if maximum else 1 / len(cells))
    return y, dx
