import math

import numpy as np
import pytest

from ontrain.kernels.calls.elementwise import compute, copy, pad
from ontrain.kernels.calls.views import Destination
from ontrain.kernels.softmax import Softmax, SoftmaxGradient, softmax, softmax_gradient
from tests.support.rig import Rig, assert_close


@pytest.mark.parametrize("seed", range(120))
def test_broadcasts_and_reduces_in_one_pass(seed):
    rig = Rig(seed, samples=3, count=1 + seed % 3, threads=1 + seed // 3 % 3)
    full = rig.random.choice([1, 2, 3, 17, 37], rig.random.integers(0, 5)).tolist()[-4:]
    full = [size if n > len(full) - 3 else min(size, 3) for n, size in enumerate(full)]
    shapes = [[size if rig.random.random() < 0.65 else 1 for size in full] for _ in range(3)]
    each = (rig.random.random(3) < 0.7).tolist()
    (a, left), (b, right), (y, before) = (rig.normal(*s, per_sample=e) for s, e in zip(shapes, each, strict=True))
    left, right, before = (v if e else v[None] for v, e in zip((left, right, before), each, strict=True))
    adds = seed % 2 == 0
    compute(rig, "MUL", [a, b], Destination(y, addend=y.buffer if adds else None))
    product = left * right * np.ones_like(before)
    want = product.sum(tuple(n for n, size in enumerate(before.shape) if size == 1), keepdims=True) + before * adds
    np.testing.assert_allclose(
        rig.get(y).reshape(want.shape), want, atol=1e-6 * max(np.abs(product).sum() / want.size, 10)
    )


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_maximum_along_any_axes(axes):
    rig = Rig(samples=2, threads=2)
    values = -1 - np.abs(rig.random.standard_normal((2, 3, 19, 21))).astype(np.float32)
    want = values.max(tuple(axis + 1 for axis in axes), keepdims=True)
    y = rig.scratch(want.shape[1:], per_sample=True)
    compute(rig, "COPY", [rig.put(values, per_sample=True)], y, maximum=True)
    np.testing.assert_array_equal(rig.get(y), want)


@pytest.mark.parametrize("seed", range(40))
def test_transposes_and_strided_copies(seed):
    rig = Rig(seed, samples=2, threads=1 + seed % 3)
    x, values = rig.normal(*rig.random.choice([1, 3, 4, 19, 34], 3).tolist(), per_sample=True)
    order, step = rig.random.permutation(3).tolist(), int(rig.random.choice([1, 1, 2, -1]))
    source, want = x[:, :, ::step].transpose(*order), values[..., ::step].transpose(0, *(n + 1 for n in order))
    y, before = rig.normal(*source.shape, per_sample=True)
    copy(rig, source, Destination(y, addend=y.buffer if seed % 2 else None))
    assert_close(rig.get(y), want + before * (seed % 2), 2e-7)


def test_pad_fills_only_the_border():
    rig = Rig(samples=2)
    (x, values), y = rig.normal(3, 5, 7, per_sample=True), rig.scratch((4, 8, 9), per_sample=True)
    pad(rig, x, y, (1, 2, 0), rig.put(np.array(2.5)))
    np.testing.assert_array_equal(rig.get(y), np.pad(values, ((0, 0), (1, 0), (2, 1), (0, 2)), constant_values=2.5))


WIDE = np.concatenate([np.linspace(-85, 88.5, 2001), np.linspace(-1, 1, 1001), [-1e-20, 1e-20]])
POSITIVE = np.concatenate([np.geomspace(1e-37, 1e38, 2001), np.linspace(0.5, 2, 1001)])


@pytest.mark.parametrize(
    ("name", "x", "exact", "floor"),
    [
        ("EXP", WIDE, np.exp, 0),
        ("LOG", POSITIVE, np.log, 0),
        ("TANH", WIDE, np.tanh, 0),
        ("LOGISTIC", WIDE[WIDE < 85], lambda x: 1 / (1 + np.exp(-x)), 0),
        ("ELU", WIDE, lambda x: np.where(x > 0, x, np.expm1(x)), 0),
        ("GELU", WIDE, np.vectorize(lambda x: x * (1 + math.erf(x / 2**0.5)) / 2), 5e-7),
    ],
)
def test_vector_functions_are_within_a_few_roundings(name, x, exact, floor):
    rig, x = Rig(), x.astype(np.float32)
    y = rig.scratch(x.shape)
    compute(rig, name, [rig.put(x)], y)
    np.testing.assert_allclose(rig.get(y), exact(x.astype(np.float64)), rtol=8e-7, atol=floor)


@pytest.mark.parametrize(
    ("name", "want"),
    [
        ("EXP", [np.nan, np.inf, 0, 1, 0]),
        ("LOG", [np.nan, np.inf, np.nan, -np.inf, np.nan]),
        ("TANH", [np.nan, 1, -1, 0, -1]),
        ("LOGISTIC", [np.nan, 1, 0, 0.5, 0]),
    ],
)
def test_special_values_keep_their_meaning(name, want):
    rig = Rig()
    y = rig.scratch((5,))
    compute(rig, name, [rig.put(np.array([np.nan, np.inf, -np.inf, 0, -1000]))], y)
    np.testing.assert_array_equal(rig.get(y), want)


def test_a_clamp_lets_nan_through():
    rig = Rig()
    y = rig.scratch((3,))
    copy(rig, rig.put(np.array([np.nan, -1, 7])), Destination(y, clamp=(0.0, 6.0)))
    np.testing.assert_array_equal(rig.get(y), [np.nan, 0, 6])


@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize(("columns", "beta"), [(1, 1.0), (7, -0.5), (16, 40.0), (53, 1.0)])
@pytest.mark.parametrize("rows", [3, 37])
def test_softmax(rows, columns, beta, logarithm):
    rig = Rig(samples=2, threads=2)
    (x, values), (dy, gradient) = (rig.normal(rows, columns, per_sample=True) for _ in range(2))
    y, dx = (rig.scratch(x.shape, per_sample=True) for _ in range(2))
    settings = {"rows": rows, "columns": columns, "beta": beta, "logarithm": logarithm}
    rig.call(softmax, Softmax(x=x, y=y, **settings), 2)
    rig.call(softmax_gradient, SoftmaxGradient(y=y, dy=dy, dx=dx, **settings), 2)
    log_p = beta * values - np.logaddexp.reduce(beta * values, -1, keepdims=True)
    slope = gradient if logarithm else gradient * np.exp(log_p)
    assert_close(rig.get(y), log_p if logarithm else np.exp(log_p))
    np.testing.assert_allclose(
        rig.get(dx), beta * (slope - np.exp(log_p) * slope.sum(-1, keepdims=True)), atol=2e-5 * abs(beta)
    )


def test_a_rows_maximum_keeps_a_nan_wherever_it_stands():
    rig, values = Rig(), np.where(np.eye(20, 19), np.nan, np.arange(19)).astype(np.float32)
    y = rig.scratch((20, 1))
    compute(rig, "COPY", [rig.put(values)], y, maximum=True)
    np.testing.assert_array_equal(rig.get(y), values.max(1, keepdims=True))
