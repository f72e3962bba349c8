"""The three passes of some convolutions, as ontrain's public functions and as PyTorch's."""

import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.worker import Task

BATCH = 8
_SECONDS = 0.03  # for each layer and pass, in a turn
PASSES = ("forward", "input gradient", "weight gradient")
Passes = tuple[Callable[[], Any], ...]  # each gives its result, laid out as ontrain's


class Layer(NamedTuple):
    size: int  # odd under a stride of 2, so that the padding is even, as PyTorch's must be
    channels: int
    filters: int  # 0: depthwise
    taps: int
    stride: int


LAYERS = {
    "3 x 3 stride 2, 225 x 225, 3 to 32": Layer(225, 3, 32, 3, 2),
    "5 x 5, 28 x 28, 1 to 32": Layer(28, 1, 32, 5, 1),
    "3 x 3, 56 x 56, 64 to 64": Layer(56, 64, 64, 3, 1),
    "3 x 3 stride 2, 33 x 33, 32 to 64": Layer(33, 32, 64, 3, 2),
    "1 x 1, 56 x 56, 24 to 144": Layer(56, 24, 144, 1, 1),
    "depthwise 3 x 3, 28 x 28, 192": Layer(28, 192, 0, 3, 1),
    "depthwise 3 x 3 stride 2, 57 x 57, 144": Layer(57, 144, 0, 3, 2),
}


def ontrain(layer: Layer, x: np.ndarray, w: np.ndarray, dy: np.ndarray) -> Passes:
    from ontrain import kernels

    name = "conv2d" if layer.filters else "depthwise_conv2d"
    forward, to_input, to_weights = (
        getattr(kernels, name + end) for end in ("", "_input_gradient", "_weight_gradient")
    )
    return (
        lambda: forward(x, w, stride=layer.stride),
        lambda: to_input(dy, w, x.shape, stride=layer.stride),
        lambda: to_weights(x, dy, w.shape, stride=layer.stride),
    )


def torch(layer: Layer, x: np.ndarray, w: np.ndarray, dy: np.ndarray) -> Passes:
    """On channels-last memory. The gradients are the operator that autograd calls."""
    import torch

    order = (0, 3, 1, 2) if layer.filters else (3, 0, 1, 2)
    images, gradients = (torch.from_numpy(array).permute(0, 3, 1, 2) for array in (x, dy))
    weights = torch.from_numpy(w).permute(order).contiguous(memory_format=torch.channels_last)
    groups = 1 if layer.filters else layer.channels
    options = [layer.stride] * 2, [layer.taps // 2] * 2, [1, 1], False, [0, 0], groups

    def backward(*wanted: bool) -> Any:
        return torch.ops.aten.convolution_backward(gradients, images, weights, None, *options, wanted)

    return (
        lambda: torch.ops.aten.convolution(images, weights, None, *options).permute(0, 2, 3, 1),
        lambda: backward(True, False, False)[0].permute(0, 2, 3, 1),
        lambda: backward(False, True, False)[1].permute(*np.argsort(order).tolist()),
    )


PEERS = {"ontrain": ontrain, "torch": torch}


def timings(peer: str) -> Task:
    """The task gives, for each layer and pass, the time of a call and some cells from all over its result."""
    runs, random = [], np.random.default_rng(0)
    for name, layer in LAYERS.items():
        size, channels, filters, taps, stride = layer
        out = len(range(0, size, stride))
        shapes = (
            (BATCH, size, size, channels),
            (filters or 1, taps, taps, channels),
            (BATCH, out, out, filters or channels),
        )
        passes = PEERS[peer](layer, *(random.standard_normal(shape, np.float32) for shape in shapes))
        for title, run in zip(PASSES, passes, strict=True):
            cells = random.choice(np.asarray(run()).ravel(), 100).tolist()
            calls = max(int(_SECONDS / timeit.timeit(run, number=1)), 1)
            runs.append(({"layer": name, "pass": title, "cells": cells}, run, calls))
    return lambda: [{**row, "s": timeit.timeit(run, run, number=calls) / calls} for row, run, calls in runs]
