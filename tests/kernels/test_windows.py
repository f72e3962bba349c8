"""Convolution, depthwise convolution and pooling, each with its gradients."""

import math
from dataclasses import replace

import numpy as np
import pytest

from ontrain.kernels.calls import depthwise, patches, winograd
from ontrain.kernels.calls.views import Destination
from ontrain.kernels.pooling import Pool, PoolGradient, pool
from ontrain.kernels.target import host
from ontrain.ops import pooling
from tests.support import naive
from tests.support.naive import window
from tests.support.rig import Rig, assert_close


class Case:
    """Random operands for one window, and a destination for dx that has an addend and a gate."""

    def __init__(self, w, filters, threads):
        self.rig = rig = Rig(w.height * w.width, samples=3, count=2, threads=threads)
        shape, out = (w.images, w.height, w.width, w.channels), (w.images, w.out_height, w.out_width, filters)
        (self.x, x), (self.dy, dy) = rig.normal(*shape, per_sample=True), rig.normal(*out, per_sample=True)
        self.images, self.gradients = x.reshape(-1, *shape[1:]), dy.reshape(-1, *out[1:])
        self.y, (addend, earlier) = rig.scratch(out, per_sample=True), rig.normal(*shape, per_sample=True)
        gate = (self.x.buffer, (-1.0, math.inf))
        self.dx = Destination(rig.scratch(shape, per_sample=True), addend=addend.buffer, gate=gate)
        self.earlier = earlier.reshape(self.images.shape)

    def check(self, y, dx):
        assert_close(self.rig.get(self.y).reshape(y.shape), y)
        assert_close(self.rig.get(self.dx.view).reshape(dx.shape), np.where(self.images > -1, dx + self.earlier, 0))


def random_window(random, channels, dilated=True):
    taps, stride = random.integers(1, 5, 2).tolist(), random.integers(1, 4, 2).tolist()
    dilation = random.integers(1, 4, 2).tolist() if dilated else (1, 1)
    same = bool(random.integers(2))
    sizes = [int(random.integers(1, 9)) + (0 if same else (t - 1) * d) for t, d in zip(taps, dilation, strict=True)]
    return window(*sizes, channels, taps, stride, dilation, same, images=int(random.integers(1, 3)))


@pytest.mark.parametrize("seed", range(60))
def test_convolution(seed):
    random = np.random.default_rng(seed)
    groups, channels, filters = (int(random.choice(each)) for each in ([1, 1, 2, 3], [1, 2, 3, 17], [1, 5, 8, 19]))
    check_convolution(random_window(random, groups * channels), groups, groups * filters, 1 + seed % 3)


def test_im2col_in_several_bands():
    rig = check_convolution(window(23, 17, 3, (3, 3), (2, 1)), 1, 11, 2, target=replace(host(), l2_bytes=4096))
    assert rig.kernels.count("im2col") > 4


@pytest.mark.parametrize("seed", range(24))
def test_winograd(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(winograd, "GROUP", (1, 48)[seed % 2])
    channels, filters = random.choice([1, 7, 16, 37], 2).tolist()
    w = window(*random.integers(3, 15, 2).tolist(), channels, (3, 3), same=seed % 4 < 2, images=1 + seed // 12)
    if seed % 5 == 0:  # a folded PAD
        w.top, w.out_height = w.top + 4, w.out_height + 7
    check_convolution(w, 1, filters, 1 + seed % 3, winograd)


def test_winograd_forward_keeps_exact_zeros_and_ties():
    """An output whose nine cells are flat must not feel the rest of its tile, or ReLU and pooling would decide anew."""
    rig, w = Rig(), window(13, 21, 16, (3, 3), same=False)
    image = rig.random.standard_normal((1, 13, 21, 16)).astype(np.float32)
    image[0, 1:7, 1:9], image[0, 5:12, 11:20] = 0, image[0, 0, 0]
    y = rig.scratch((1, 11, 19, 24))
    winograd.convolve(rig, rig.put(image), rig.normal(24, 3, 3, 16)[0], Destination(y), w)
    zeros, flat = rig.get(y)[0, 1:5, 1:7], rig.get(y)[0, 5:10, 11:18]
    assert not zeros.any()
    assert flat.all() and (flat == flat[0, 0]).all()


def check_convolution(w, groups, filters, threads, method=patches, target=None):
    case = Case(w, filters, threads)
    rig = case.rig
    rig.target = target or host()
    (kernel, weights), (bias, biases) = (
        rig.normal(filters, w.taps_y, w.taps_x, w.channels // groups),
        rig.normal(filters),
    )
    dw = rig.scratch(kernel.shape)
    method.convolve(rig, case.x, kernel, Destination(case.y, bias=bias, clamp=(-3.0, 9.0)), w)
    method.convolve_back(rig, case.dy, kernel, case.dx, w)
    method.filter_gradient(rig, case.x, case.dy, Destination(dw), w)
    y, dx, weight_gradient = naive.convolution(case.images, weights, case.gradients, w)
    case.check(np.clip(y + biases, -3, 9), dx)
    assert_close(rig.get(dw), weight_gradient)
    return rig


# Each kind of line compiles its own kernels, so those are few, and everything else is random.
@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "widths"), [(3, 1, 1, (7, 13, 21)), (3, 2, 1, (14, 28, 56)), (2, 3, 2, (5, 8))]
)
@pytest.mark.parametrize("seed", range(8))
def test_depthwise(taps, stride, dilation, widths, seed):
    random = np.random.default_rng(seed)
    channels, down = int(random.choice([1, 7, 16, 37])), random.integers(1, 4, 3).tolist()
    w = window(
        int(random.integers(1, 9)),
        widths[seed % len(widths)],
        channels,
        (down[0] + seed % 3, taps),
        (down[1], stride),
        (down[2], dilation),
        images=1 + seed % 2,
    )
    case = Case(w, channels, 1 + seed % 3)
    rig = case.rig
    (kernel, weights), (bias, biases) = rig.normal(1, w.taps_y, taps, channels), rig.normal(channels)
    depthwise.correlate(rig, case.x, kernel, Destination(case.y, bias=bias, clamp=(-2.0, 3.0)), w)
    apart = seed % 2  # the gradients of the input and of the weights, each without the other
    rig.in_place = True
    shares = depthwise.correlate_back(rig, case.dy, kernel, None if apart else case.dx, w, case.x)
    if apart:
        depthwise.correlate_back(rig, case.dy, kernel, case.dx, w)
    dw_got, bias_got = (rig.get(share).sum(0) for share in shares)
    y, dx, dw = naive.convolution(case.images, weights.transpose(3, 1, 2, 0), case.gradients, w)
    case.check(np.clip(y + biases, -2, 3), dx)
    assert rig.overwritten == [case.x.buffer]
    assert_close(dw_got, dw.reshape(channels, -1).T)
    assert_close(bias_got[0], case.gradients.sum((0, 1, 2)))


@pytest.mark.parametrize("maximum", [True, False])
@pytest.mark.parametrize("seed", range(24))
def test_pooling(maximum, seed):
    random = np.random.default_rng(seed)
    w = random_window(random, int(random.choice([1, 7, 16, 37])), dilated=False)
    if seed % 4 == 0:  # windows that tile the image have a path of their own
        w = window(
            w.out_height * w.taps_y + seed % 3,
            w.out_width * w.taps_x,
            w.channels,
            *[(w.taps_y, w.taps_x)] * 2,
            same=False,
        )
    case = Case(w, w.channels, 1 + seed % 3)
    rig = case.rig
    case.images = np.round(case.images) - 0.25  # many ties, and maxima below the padding's zero
    rig.cells(case.x)[: case.images.size] = case.images.ravel()
    winners = rig.scratch(case.y.shape, per_sample=True) if maximum else None
    rig.call(
        pool, Pool(x=case.x, y=case.y, winners=winners, window=w, low=-math.inf, high=1.5, maximum=maximum), rig.threads
    )
    gradient = PoolGradient(
        dy=case.dy, winners=winners, dx=case.dx.view, window=w, then=case.dx.epilogue(), maximum=maximum
    )
    rig.call(pooling.gradient_kernel(gradient), gradient, rig.threads)
    y, dx = naive.pooling(case.images, case.gradients, w, maximum)
    case.check(np.minimum(y, 1.5), dx)
