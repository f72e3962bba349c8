"""The product that skips zeros. Its cost model is switched off here, so that every shape reaches the kernel."""

import math

import numpy as np
import pytest

from ontrain.kernels.calls import dot_products, patches, products, sparse_products
from ontrain.kernels.calls.factors import axis, sample_axis
from ontrain.kernels.calls.products import multiply
from ontrain.kernels.calls.views import Destination
from ontrain.kernels.target import host
from tests.kernels.test_windows import Case
from tests.support import naive
from tests.support.naive import window
from tests.support.rig import Rig, assert_close

SIZES = [(2, 2, 2), (7, 17, 13), (13, 64, 67), (49, 65, 192), (531, 9, 24), (5, 1301, 37), (33, 131, 403)]

pytestmark = pytest.mark.skipif(not sparse_products.widths(host()), reason="only x86 skips zeros")


@pytest.fixture(autouse=True)
def always_sparse(monkeypatch):
    monkeypatch.setattr(dot_products, "suits", lambda *_: False)
    monkeypatch.setattr(sparse_products, "FEW_ROWS", 0)
    monkeypatch.setattr(products, "tile_cycles", lambda *_: math.inf)


def thin_out(rig, view, values, nonzero=0.5):
    values *= rig.random.random(values.shape) < nonzero  # half of the zeros are negative
    rig.cells(view)[: values.size] = values.ravel()
    view.buffer.has_zeros = True


def operands(rig, rows, depth, columns, flip_a=False, flip_b=False, sparse_side=0, nonzero=0.5):
    views, matrices = [], []
    for side, (shape, flip) in enumerate((((rows, depth), flip_a), ((depth, columns), flip_b))):
        view, values = rig.normal(*(shape[::-1] if flip else shape))
        if side == sparse_side:
            thin_out(rig, view, values, nonzero)
        views.append(view.transpose(1, 0) if flip else view)
        matrices.append(values.T if flip else values)
    return views, matrices[0] @ matrices[1]


def run(rig, a, b, finish=Destination):
    c = rig.scratch((a.shape[0], b.shape[1]))
    rows, depth = axis(a.shape[0], a=a.strides[0], c=c.strides[0]), axis(a.shape[1], a.strides[1], b.strides[0])
    multiply(rig, a, b, finish(c), rows=[rows], depth=[depth], columns=axis(b.shape[1], b=b.strides[1], c=1))
    assert rig.kernels == ["sparse_product"]
    return rig.get(c)


@pytest.mark.parametrize("vectors", sparse_products.widths(host()))
@pytest.mark.parametrize("threads", [1, 3])
def test_every_width_over_remainders_transposes_and_either_sparse_factor(vectors, threads, monkeypatch):
    monkeypatch.setattr(sparse_products, "widths", lambda _: (vectors,))
    for seed, size in enumerate([*SIZES, (20, 70, 3 * vectors * host().lanes)]):
        for choice in np.ndindex(2, 2, 2):
            rig = Rig(seed, threads=threads)
            views, product = operands(rig, *size, *choice)
            assert_close(run(rig, *views), product)


@pytest.mark.parametrize("nonzero", [0, 0.02, 1])
@pytest.mark.parametrize("flip", [False, True])
def test_any_share_of_zeros(nonzero, flip):
    rig = Rig()
    views, product = operands(rig, 40, 128, 70, flip, nonzero=nonzero)
    assert_close(run(rig, *views), product)


@pytest.mark.parametrize("flip", [False, True])
def test_nan_is_not_taken_for_zero(flip):
    rig = Rig()
    (a, b), _ = operands(rig, 9, 100, 70, flip)
    rig.cells(a)[4 * a.strides[0] + 77 * a.strides[1]] = np.nan
    assert (np.isnan(run(rig, a, b)) == (np.arange(9) == 4)[:, None]).all()


@pytest.mark.parametrize("size", SIZES)
def test_bias_and_clamp(size):
    rig = Rig(1, threads=2)
    (views, product), (bias, values) = operands(rig, *size, flip_b=True), rig.normal(size[2])
    got = run(rig, *views, lambda c: Destination(c, bias=bias, clamp=(-0.5, 6.0)))
    np.testing.assert_allclose(got, np.clip(product + values, -0.5, 6), atol=1e-5 * np.abs(product).max(), rtol=1e-6)


@pytest.mark.parametrize("size", SIZES)
def test_addend_and_gate(size):
    rig = Rig(2, threads=2, in_place=True)
    views, product = operands(rig, *size)
    (addend, earlier), (gate, y) = (rig.normal(size[0], size[2]) for _ in range(2))
    got = run(rig, *views, lambda c: Destination(c, addend=addend.buffer, gate=(gate.buffer, (0.0, 1.0))))
    assert_close(got, np.where((y > 0) & (y < 1), product + earlier, 0))
    assert rig.overwritten == [gate.buffer]


@pytest.mark.parametrize("sparse_side", [0, 1])
@pytest.mark.parametrize(("done", "count"), [(0, 4), (4, 3), (4, 1)])
def test_a_weight_gradient_over_samples_and_micro_batches(sparse_side, done, count):
    rig = Rig(3, samples=4, count=count, threads=2)
    rig.done, c = done, rig.scratch((37, 91))
    (dy, left), (x, right) = pairs = [rig.normal(23, size, per_sample=True) for size in c.shape]
    thin_out(rig, *pairs[sparse_side])
    rig.cells(c)[:] = 2.0 if done else np.nan
    walks = {"rows": [axis(37, a=1, c=91)], "depth": [sample_axis(dy, x), axis(23, 37, 91)]}
    multiply(rig, dy, x, Destination(c, addend=c.buffer, fresh=True), columns=axis(91, b=1, c=1), **walks)
    assert rig.kernels == ["sparse_product"]
    assert_close(rig.get(c), np.einsum("npi,npj->ij", left, right) + (2 if done else 0))


@pytest.mark.parametrize("seed", range(12))
def test_convolutions_read_their_patches_in_place(seed):
    channels, filters, stride = (16, 21, 48)[seed % 3], (70, 32)[seed % 2], 1 + seed // 6
    w = window(9, 7, channels, (3, 3), (stride, stride), (1, 1 + seed // 3 % 2), images=2)
    case = Case(w, filters, 1 + seed % 3)
    rig = case.rig
    thin_out(rig, case.x, case.images)
    thin_out(rig, case.dy, case.gradients)
    (kernel, weights), dw = rig.normal(filters, 3, 3, channels), rig.scratch((filters, 3, 3, channels))
    patches.convolve(rig, case.x, kernel, Destination(case.y), w)
    patches.convolve_back(rig, case.dy, kernel, case.dx, w)
    patches.filter_gradient(rig, case.x, case.dy, Destination(dw), w)
    y, dx, weight_gradient = naive.convolution(case.images, weights, case.gradients, w)
    assert rig.kernels.count("sparse_product") >= 2
    case.check(y, dx)
    assert_close(rig.get(dw), weight_gradient)
