"""The kernels around the graph: feeding, losses, metrics and the update."""

import numpy as np
import pytest

from ontrain.kernels import control
from ontrain.kernels.losses import Criterion, Ranking, cell_loss, class_loss, ranking
from ontrain.kernels.optimizers import Reduction, Update, Verdict, judge, reduce_gradients, update
from ontrain.kernels.transfer import CLASS_NUMBERS, VALUES, Feed, feed
from tests.support.rig import Rig, assert_close


def fed(values, form, size, classes=1, whole=False):
    rig, values = Rig(samples=2, threads=2), np.array(values, np.float32)
    y, port = rig.scratch((size,), per_sample=True), rig.raw(np.array([values.ctypes.data, form]))
    rig.call(feed, Feed(port=port, y=y, size=size, classes=classes, whole=whole, control=rig.control), 2)
    return rig.get(y), bool(rig.cells(rig.control)[control.BAD_DATA])


def test_feed_copies_values_and_expands_class_numbers():
    values = np.arange(74.0).reshape(2, 37)
    np.testing.assert_equal(fed(values, VALUES, 37, whole=True), (values, False))
    np.testing.assert_equal(fed([0, 4, 2, 2], CLASS_NUMBERS, 10, 5), (np.eye(5)[[0, 4, 2, 2]].reshape(2, 10), False))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, 5, 0.5])
def test_feed_reports_what_must_not_be_used(bad):
    assert fed([0, bad], CLASS_NUMBERS, 5, 5)[1]
    assert fed([0] * 37 + [bad], VALUES, 19)[1] == (not np.isfinite(bad))
    assert fed([0, bad], VALUES, 1, whole=True)[1] == (bad not in (-1, 5))


def scored(kernel, prediction, target, weights, **settings):
    rig = Rig(samples=len(prediction), threads=3)
    rig.cells(rig.control)[control.TOTAL] = 4
    total, gradient = rig.raw(np.zeros(3)), rig.scratch(prediction.shape[1:], per_sample=True)
    arguments = Criterion(
        prediction=rig.put(prediction, per_sample=True),
        target=rig.put(target, per_sample=True),
        gradient=gradient,
        weights=rig.raw(np.array([weights.ctypes.data, prediction.size // weights.size])),
        rows=prediction.shape[1],
        columns=prediction.shape[2],
        total=total,
        total_stride=1,
        control=rig.control,
        scale=0.5,
        **settings,
    )
    rig.call(kernel, arguments, 3)
    return rig.cells(total).sum() / 0.5, rig.get(gradient) * 4 / 0.5


@pytest.mark.parametrize("weights_shape", [(2, 1, 1), (2, 3, 1), (2, 3, 19)])
def test_squared_error(weights_shape):
    random = np.random.default_rng(0)
    p, y = random.standard_normal((2, 2, 3, 19), np.float32).astype(np.float64)
    weights = random.random(weights_shape, np.float32)
    value, gradient = scored(cell_loss, p, y, weights, formula="squared_error")
    assert value == pytest.approx((weights * (p - y) ** 2).sum(), rel=1e-6)
    assert_close(gradient, 2 * weights * (p - y))


@pytest.mark.parametrize(("columns", "spread"), [(2, 1), (19, 1), (37, 200)])
def test_cross_entropy_from_logits_even_when_saturated(columns, spread):
    random = np.random.default_rng(columns)
    z = (spread * random.standard_normal((2, 3, columns), np.float32)).astype(np.float64)
    y, weights = np.eye(columns)[random.integers(columns, size=(2, 3))], random.random((2, 3, 1), np.float32)
    value, gradient = scored(class_loss, z, y, weights, formula="plain", from_logits=True, beta=0.5)
    log_p = z / 2 - np.logaddexp.reduce(z / 2, -1, keepdims=True)
    assert value == pytest.approx(-(weights * y * log_p).sum(), rel=1e-6)
    assert_close(gradient, weights * (np.exp(log_p) - y) / 2)


@pytest.mark.parametrize(("k", "hits"), [(0, 1), (1, 2), (2, 3)])
def test_ranking_gives_a_tie_to_the_first_class_unless_top_k(k, hits):
    rig = Rig(threads=2)
    x, total = rig.put(np.array([[5, 5, 0], [5, 5, 0], [1, 2, 0], [0, 0, np.nan]])), rig.raw(np.zeros(2))
    target = rig.put(np.eye(3)[[0, 1, 0, 2]])
    rig.call(
        ranking, Ranking(prediction=x, target=target, rows=4, columns=3, k=k, total=total, total_stride=1, scale=1), 2
    )
    assert rig.cells(total).sum() == hits


def adam_step(rig, gradients, weights, state):
    size, squares = weights.size, rig.raw(np.zeros(2))
    rig.teams, rig.cells(rig.control)[control.RATE] = len(gradients), 0.01
    g, w, s = rig.put(gradients), rig.put(weights), rig.put(state)
    rig.call(reduce_gradients, Reduction(gradients=g, size=size, copy_stride=size, squares=squares), 2)
    rig.call(judge, Verdict(squares=squares, parts=2, largest_norm=30.0, control=rig.control))
    rates = {"first": 0.1, "second": 0.001, "epsilon": 1e-7}
    rig.call(
        update,
        Update(weights=w, gradients=g, state=s, size=size, control=rig.control, formula="adam", slots=2, **rates),
        2,
    )
    return rig.get(w), rig.get(s)


def test_reduce_clip_and_adam():
    rig = Rig()
    gradients, weights, state = (rig.normal(*shape)[1] for shape in ((3, 4112), (4112,), (2, 4112)))
    got_weights, got_state = adam_step(rig, gradients, weights, state**2)
    g = gradients.sum(0) * 30 / np.linalg.norm(gradients.sum(0))
    m, v = 0.9 * state[0] ** 2 + 0.1 * g, 0.999 * state[1] ** 2 + 0.001 * g**2
    assert_close(got_state, np.stack([m, v]))
    assert_close(got_weights, weights - 0.01 * m / (np.sqrt(v) + 1e-7))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(bad):
    gradients = np.ones((2, 32))
    gradients[1, 31] = bad
    np.testing.assert_equal(adam_step(Rig(), gradients, np.ones(32), np.ones((2, 32))), (np.ones(32), np.ones((2, 32))))


def test_the_state_of_a_dead_unit_never_becomes_denormal():
    _, state = adam_step(Rig(), np.zeros((1, 16)), np.ones(16), np.full((2, 16), 1.2e-38))
    assert not state.any()
