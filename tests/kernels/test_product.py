import numpy as np
import pytest

from ontrain.kernels.calls import products
from ontrain.kernels.calls.factors import axis, sample_axis
from ontrain.kernels.calls.products import multiply
from ontrain.kernels.calls.views import Destination
from ontrain.kernels.target import host
from tests.support.rig import Rig, assert_close

SIZES = [(1, 1, 1), (2, 3, 5), (7, 17, 13), (13, 31, 67), (49, 97, 29), (251, 9, 24), (5, 1301, 37), (11, 131, 1103)]


def run(rig, rows, depth, columns, flip_a, flip_b, finish=lambda c: Destination(c)):
    a, left = rig.normal(*((depth, rows) if flip_a else (rows, depth)))
    b, right = rig.normal(*((columns, depth) if flip_b else (depth, columns)))
    a, b = a.transpose(1, 0) if flip_a else a, b.transpose(1, 0) if flip_b else b
    c = rig.scratch((rows, columns))
    multiply(
        rig,
        a,
        b,
        finish(c),
        rows=[axis(rows, a=a.strides[0], c=columns)],
        depth=[axis(depth, a.strides[1], b.strides[0])],
        columns=axis(columns, b=b.strides[1], c=1),
    )
    return rig.get(c), (left.T if flip_a else left) @ (right.T if flip_b else right)


@pytest.mark.parametrize(
    "tile", sorted({*products.TILES[host().registers], *products.SHALLOW_TILES, *products.ARM_TILES})
)
@pytest.mark.parametrize("threads", [1, 3])
def test_every_tile_over_remainders_and_transposes(tile, threads, monkeypatch):
    monkeypatch.setattr(products, "choose_tile", lambda *_: tile)
    for seed, size in enumerate(SIZES):
        for flips in np.ndindex(2, 2):
            assert_close(*run(Rig(seed, threads=threads), *size, *flips))


@pytest.mark.parametrize("size", SIZES)
def test_bias_and_clamp(size):
    rig = Rig(1, threads=2)
    bias, values = rig.normal(size[2])
    got, product = run(rig, *size, False, True, lambda c: Destination(c, bias=bias, clamp=(-0.5, 6.0)))
    np.testing.assert_allclose(got, np.clip(product + values, -0.5, 6), atol=1e-5 * np.abs(product).max(), rtol=1e-6)


@pytest.mark.parametrize("size", SIZES)
def test_addend_and_gate(size):
    rig = Rig(2, threads=2)
    (addend, earlier), (gate, y) = (rig.normal(size[0], size[2]) for _ in range(2))
    finish = lambda c: Destination(c, addend=addend.buffer, gate=(gate.buffer, (0.0, 1.0)))  # noqa: E731
    got, product = run(rig, *size, False, False, finish)
    assert_close(got, np.where((y > 0) & (y < 1), product + earlier, 0))


@pytest.mark.parametrize("done", [0, 4])
def test_a_running_sum_starts_afresh_only_in_the_first_micro_batch(done):
    rig = Rig(3)
    rig.done = done

    def finish(c):
        rig.cells(c)[:] = 2.0 if done else np.nan
        return Destination(c, addend=c.buffer, fresh=True)

    got, product = run(rig, 13, 700, 19, True, False, finish)
    assert_close(got, product + (2 if done else 0))


@pytest.mark.parametrize("count", [1, 3, 4])
def test_samples_along_rows_depth_and_batch(count):
    rig = Rig(4, samples=4, count=count, threads=2)
    (a, left), (b, right), (w, shared) = (
        rig.normal(7, 5, per_sample=True),
        rig.normal(5, 9, per_sample=True),
        rig.normal(5, 9),
    )
    walk = {"rows": [axis(7, a=5, c=9)], "depth": [axis(5, 1, 9)], "columns": axis(9, b=1, c=1)}
    c, summed = rig.scratch((7, 9), per_sample=True), rig.scratch((7, 9))
    multiply(rig, a, w, Destination(c), **{**walk, "rows": [sample_axis(a=a, c=c), *walk["rows"]]})
    assert_close(rig.get(c), left @ shared)
    multiply(rig, a, b, Destination(c), batch=[sample_axis(a, b, c)], **walk)
    assert_close(rig.get(c), left @ right)
    multiply(rig, a, b, Destination(summed), **{**walk, "depth": [sample_axis(a, b), *walk["depth"]]})
    assert_close(rig.get(summed), (left @ right).sum(0))


def test_more_axes_than_the_kernel_walks():
    rig = Rig(5)
    (a, left), (b, right), c = rig.normal(6, 2, 3, 4, 5), rig.normal(5, 4, 3, 2, 7), rig.scratch((6, 7))
    depth = [axis(size, a.strides[1 + n], b.strides[3 - n]) for n, size in enumerate((2, 3, 4, 5))]
    multiply(rig, a, b, Destination(c), rows=[axis(6, a=120, c=7)], depth=depth, columns=axis(7, b=1, c=1))
    assert_close(rig.get(c), np.einsum("iabcd,dcbaj->ij", left, right))


@pytest.mark.parametrize(("rows", "samples", "count"), [(1, 1, 1), (1, 7, 5), (2, 3, 1), (16, 1, 1)])
@pytest.mark.parametrize(("depth", "columns", "threads"), [(512, 1, 1), (523, 10, 3), (1031, 37, 2)])
def test_a_few_long_rows_are_dot_products(rows, samples, count, depth, columns, threads):
    rig = Rig(6, samples=samples, count=count, threads=threads)
    (a, left), (b, right) = rig.normal(rows, depth, per_sample=True), rig.normal(columns, depth)
    (bias, biases), c = rig.normal(columns), rig.scratch((rows, columns), per_sample=True)
    walks = {"rows": [sample_axis(a=a, c=c), axis(rows, a=depth, c=columns)], "depth": [axis(depth, 1, 1)]}
    multiply(rig, a, b, Destination(c, bias=bias, clamp=(-20.0, 30.0)), columns=axis(columns, b=depth, c=1), **walks)
    assert rig.kernels == ["dots"]
    assert_close(rig.get(c), np.clip(left @ right.T + biases, -20, 30))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("threads", [1, 3])
def test_a_result_may_take_the_place_of_its_gate(size, threads):
    rig = Rig(7, threads=threads, in_place=True)
    gate, y = rig.normal(size[0], size[2])
    got, product = run(rig, *size, False, False, lambda c: Destination(c, gate=(gate.buffer, (0.0, 1.0))))
    assert_close(got, np.where((y > 0) & (y < 1), product, 0))
    assert rig.overwritten == [gate.buffer] or size[1] > 64  # several blocks of depth need the gate to the end
