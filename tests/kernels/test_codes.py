"""The kernels of frozen quantized layers, against float64 arithmetic on the same grids."""

import numpy as np
import pytest

from ontrain.kernels.calls import integer_products
from ontrain.kernels.calls.coding import Coded, Grid
from ontrain.kernels.calls.depthwise import correlate_codes
from ontrain.kernels.calls.integer_products import CodedFilters, convolve
from ontrain.kernels.calls.views import Destination
from ontrain.kernels.target import Target, host
from tests.support import naive
from tests.support.rig import Rig, assert_close

SIGNED, FROM_ZERO = Grid(0.043, -101, 154), Grid(0.021, 0, 255)
WINDOWS = [
    naive.window(1, 1, 1, (1, 1)),
    naive.window(1, 1, 301, (1, 1)),
    naive.window(17, 19, 24, (1, 1), images=2),
    naive.window(9, 11, 3, (3, 3), (2, 2)),
    naive.window(8, 7, 18, (3, 2), dilation=(2, 3)),
    naive.window(7, 8, 5, (2, 3), (3, 2), same=False),
]


@pytest.fixture(params=[n for n in (1, 2, 4) if n <= host().codes_in_a_word])
def per_word(request, monkeypatch):
    monkeypatch.setattr(Target, "codes_in_a_word", request.param)
    return request.param


def on_grid(rig, grid, window):
    """Real values, some of them past the range, and the values of the grid that are nearest to them."""
    shape = (rig.count, window.images, window.height, window.width, window.channels)
    steps = rig.random.integers(grid.low - 20, grid.high + 20, shape)
    values = (steps + rig.random.uniform(-0.45, 0.45, shape)) * grid.scale
    return values, steps.clip(grid.low, grid.high) * grid.scale


def filters_of(rig, count, w, dtype=np.int8):
    """Their scales spread the results over most of a grid."""
    limits = np.iinfo(dtype)
    codes = rig.random.integers(limits.min, limits.max + 1, (count, w.taps_y, w.taps_x, w.channels)).astype(dtype)
    zero_points = np.array([0 if dtype == np.int8 else 119])
    scales = (rig.random.uniform(0.004, 0.008, count) / np.sqrt(codes[0].size)).astype(np.float32)
    return CodedFilters(codes, zero_points, scales), (codes - zero_points) * scales[:, None, None, None].astype(float)


def convolved(x, filters, w):
    images = x.reshape(-1, *x.shape[2:])
    y = naive.convolution(images, filters, np.zeros((len(images), w.out_height, w.out_width, len(filters))), w)[0]
    return y.reshape(*x.shape[:2], *y.shape[1:])


def assert_rounded(got, exact, grid):
    """Each is the nearest value of the grid. Only at a tie, as float32 sees it, may it be either neighbour."""
    steps = got / grid.scale
    np.testing.assert_allclose(steps, np.rint(steps), rtol=0, atol=1e-4)
    assert np.abs(np.rint(steps) - np.clip(exact / grid.scale, grid.low, grid.high)).max() < 0.5 + 1e-3


def cell_type(form):
    return {1: np.float32, 2: np.int16, 4: np.uint8}[form.per_word]


def put_codes(rig, values, form):
    return rig.put((np.rint(values / form.grid.scale) + form.zero).astype(cell_type(form)).view(np.float32), True)


def get_codes(rig, view, form):
    return (rig.get(view).view(cell_type(form)).astype(float) - form.zero) * form.grid.scale


def check_product(rig, w, count, dtype=np.int8, clamp=None, has_bias=True):
    (values, x), (filters, real) = on_grid(rig, SIGNED, w), filters_of(rig, count, w, dtype)
    bias, offsets = rig.normal(count) if has_bias else (None, 0)
    y = rig.scratch((w.images, w.out_height, w.out_width, count), per_sample=True)
    convolve(rig, rig.put(values, True), filters, Destination(y, bias, clamp=clamp), w, (Coded(SIGNED), Coded(SIGNED)))
    assert_rounded(rig.get(y), np.clip(convolved(x, real, w) + offsets, *(clamp or (-np.inf, np.inf))), SIGNED)


@pytest.mark.parametrize("threads", [1, 3])
def test_windows_and_remainders(per_word, threads, monkeypatch):
    for tile in integer_products.tiles_for(host(), per_word):
        monkeypatch.setattr(integer_products, "tiles_for", lambda *_, tile=tile: [tile])
        for seed, w in enumerate(WINDOWS):
            check_product(Rig(seed, samples=3, count=2, threads=threads), w, (1, 131, 37)[seed % 3])


def test_an_unsigned_kernel_with_a_zero_point_a_clamp_and_no_bias(per_word):
    check_product(Rig(threads=2), WINDOWS[3], 19, np.uint8, clamp=(0.0, 1.0), has_bias=False)


def test_columns_in_several_blocks(per_word):
    check_product(Rig(samples=2), naive.window(2, 2, 1500, (1, 1)), 401)


def test_the_deepest_sum_of_the_largest_codes_does_not_overflow(per_word):
    rig, depth, unit = Rig(), integer_products.DEEPEST, Grid(1.0, 0, 255)
    for codes, zero_point in ((np.int8(-128), 0), (np.uint8(0), 255)):
        filters = CodedFilters(np.full((1, depth), codes), np.array([zero_point]), np.ones(1, np.float32))
        exact = 255.0 * depth * (int(codes) - zero_point)
        grid, y = Grid(-exact / 200, -255, 0), rig.scratch((1,), per_sample=True)
        x = rig.put(np.full((1, depth), 255.0), True)
        convolve(rig, x, filters, Destination(y), naive.window(1, 1, depth, (1, 1)), (Coded(unit), Coded(grid)))
        assert_close(rig.get(y), np.full((1, 1), exact))


def test_a_product_takes_and_gives_codes(per_word):
    rig, w = Rig(samples=2, threads=2), naive.window(5, 7, 32, (1, 1), (2, 1))
    forms = Coded(SIGNED, per_word), Coded(FROM_ZERO, 4)
    (_, x), (filters, real), (bias, offsets) = on_grid(rig, SIGNED, w), filters_of(rig, 80, w), rig.normal(80)
    y = rig.scratch((1, w.out_height, w.out_width, 80 // 4), per_sample=True)
    convolve(rig, put_codes(rig, x, forms[0]), filters, Destination(y, bias, clamp=(0.0, 6.0)), w, forms)
    assert_rounded(get_codes(rig, y, forms[1]), convolved(x, real, w) + offsets, FROM_ZERO)


@pytest.mark.parametrize(
    ("takes", "gives", "width", "stride"), [(4, 4, 14, 1), (4, 0, 9, 2), (0, 2, 9, 1), (4, 1, 9, 1)]
)
def test_a_depthwise_layer_takes_or_gives_codes(takes, gives, width, stride):
    rig, w = Rig(samples=2, threads=3), naive.window(6, width, 48, (3, 3), (stride, stride))
    forms = Coded(FROM_ZERO, takes), Coded(SIGNED, gives)
    (_, x), (taps, real), (bias, offsets) = on_grid(rig, FROM_ZERO, w), rig.normal(1, 3, 3, 48), rig.normal(48)
    y = rig.scratch((1, w.out_height, w.out_width, 48 // (gives or 1)), per_sample=True)
    given = put_codes(rig, x, forms[0]) if takes else rig.put(x, True)
    correlate_codes(rig, given, taps, Destination(y, bias, clamp=(-6.0, 6.0)), w, forms)
    exact = np.clip(convolved(x, real.transpose(3, 1, 2, 0), w) + offsets, -6, 6)
    if gives:
        assert_rounded(get_codes(rig, y, forms[1]), exact, SIGNED)
    else:
        assert_close(rig.get(y), exact)
