"""The kernels around the graph: feeding, losses, metrics and the update."""

import numpy as np
import pytest

from ontrain.kernels.calls.views import INT32
from ontrain.kernels.step import control
from ontrain.kernels.step.handles import OF_FLOAT32, OF_INT32, OF_INT64
from ontrain.kernels.step.losses import Block, CellCriterion, ClassCriterion, Ranking, cell_loss, class_loss, ranking
from ontrain.kernels.step.optimizers import (
    Advance,
    Following,
    Reduction,
    Update,
    Verdict,
    advance,
    follow_range,
    judge,
    reduce_gradients,
    update,
)
from ontrain.kernels.step.transfer import NO_INDEX, Feed, FeedClasses, FeedIndices, feed, feed_classes, feed_indices
from tests.support.rig import Rig, assert_close

TYPES = {"float32": OF_FLOAT32, "int32": OF_INT32, "int64": OF_INT64}


def handle(rig, array, span=1):
    return rig.raw(np.array([array.ctypes.data, TYPES[array.dtype.name], span]))


def is_reported(rig):
    return bool(rig.cells(rig.control)[control.BAD_DATA])


def fed(values, size, span=1, whole=False, dtype="float32"):
    rig, values = Rig(samples=2, threads=2), np.array(values, dtype)
    y = rig.scratch((size,), per_sample=True)
    rig.call(feed, Feed(source=handle(rig, values, span), y=y, size=size, whole=whole, control=rig.control), 2)
    return rig.get(y), is_reported(rig)


def fed_classes(values, span):
    rig = Rig(samples=2, threads=2)
    y, source = rig.scratch((2,), per_sample=True, dtype=INT32), handle(rig, values, span)
    rig.call(
        feed_classes, FeedClasses(source=source, y=y, rows=2, classes=5, finds_likeliest=True, control=rig.control), 2
    )
    return rig.get(y).ravel().tolist(), is_reported(rig)


@pytest.mark.parametrize("dtype", TYPES)
def test_feed_copies_values_and_expands_class_numbers(dtype):
    values = np.arange(74.0).reshape(2, 37)
    np.testing.assert_equal(fed(values, 37), (values, False))
    np.testing.assert_equal(fed(values, 37, whole=True, dtype=dtype), (values, False))
    np.testing.assert_equal(fed([0, 4, 2, 2], 10, 5, dtype=dtype), (np.eye(5)[[0, 4, 2, 2]].reshape(2, 10), False))
    assert fed_classes(np.array([0, 4, 2, 2], dtype), 5) == ([0, 4, 2, 2], False)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, 5, 0.5])
def test_feed_reports_what_must_not_be_used(bad):
    assert fed([0, bad], 5, 5)[1]
    assert fed([0] * 37 + [bad], 19)[1] == (not np.isfinite(bad))
    assert fed([0, bad], 1, whole=True)[1] == (bad not in (-1, 5))
    assert fed_classes(np.array([0, 4, bad, 2], "f"), 5) == ([0, 4, NO_INDEX, 2], True)
    assert fed_classes(np.array([0] * 19 + [bad], "f"), 1)[1] == (not np.isfinite(bad))


def test_the_class_of_a_distribution_is_its_first_likeliest():
    rows = np.array([[0, 0, 0, 0, 1], [0.1, 0.4, 0.4, 0.1, 0], [0, 0, 0, 0, 0], [0, 0, 1, 0, 0]], "f")
    assert fed_classes(rows, 1) == ([4, 1, 0, 2], False)


@pytest.mark.parametrize(
    ("given", "want", "is_bad"),
    [
        (np.array([7, -3], "i4"), [7, -3], False),
        (np.array([7, 2**24 - 1], "f4"), [7, 2**24 - 1], False),
        (np.array([7, 2**32 + 1], "i8"), [7, NO_INDEX], True),
        (np.array([np.nan, 1], "f4"), [NO_INDEX, 1], True),
    ],
)
def test_indices_come_in_as_int32_and_never_wrap_round(given, want, is_bad):
    rig = Rig()
    y = rig.scratch((2,), dtype=INT32)
    rig.call(feed_indices, FeedIndices(source=handle(rig, given), y=y, size=2, control=rig.control))
    assert (rig.get(y).tolist(), is_reported(rig)) == (want, is_bad)


def scored(kernel, prediction, target, weights, **settings):
    """`target` is shaped as the prediction is, or holds class numbers."""
    rig, values = Rig(samples=len(prediction), threads=3), target.astype(np.float32)
    rig.cells(rig.control)[control.TOTAL] = 4
    total, gradient = rig.raw(np.zeros(3)), rig.scratch(prediction.shape[1:], per_sample=True)
    if kernel is cell_loss:
        criterion, settings["target"] = CellCriterion, rig.put(target, per_sample=True)
    else:
        criterion, settings["classes"] = ClassCriterion, rig.raw(target.astype(INT32))
        settings["block"] = Block(first=0, among=prediction.shape[1])
        settings["given"] = handle(rig, values, prediction.size // target.size)
    arguments = criterion(
        prediction=rig.put(prediction, per_sample=True),
        gradient=gradient,
        weights=handle(rig, weights, prediction.size // weights.size),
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
    from_numbers = scored(class_loss, z, y.argmax(-1), weights, formula="plain", from_logits=True, beta=0.5)
    np.testing.assert_equal(from_numbers, (value, gradient))


@pytest.mark.parametrize(("k", "hits"), [(0, 1), (1, 2), (2, 3)])
def test_ranking_gives_a_tie_to_the_first_class_unless_top_k(k, hits):
    rig = Rig(threads=2)
    x, total = rig.put(np.array([[5, 5, 0], [5, 5, 0], [1, 2, 0], [0, 0, np.nan]])), rig.raw(np.zeros(2))
    classes = rig.raw(np.array([0, 1, 0, 2], INT32))
    rig.call(
        ranking,
        Ranking(
            block=Block(first=0, among=4),
            prediction=x,
            classes=classes,
            rows=4,
            columns=3,
            k=k,
            total=total,
            total_stride=1,
            scale=1,
        ),
        2,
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


@pytest.mark.parametrize("earlier", [0, 1, 5, 10**6])
def test_an_approved_update_is_counted_and_gets_its_coefficients_in_float64(earlier):
    rig, number = Rig(), earlier + 1
    step, words = rig.raw(np.array([earlier, 0])), rig.cells(rig.control)
    settings = {"beta_1": 0.9, "beta_2": 0.999, "weight_decay": 0.004, "ema_momentum": 0.99, "overwrite_every": 3}
    words[control.LEARNING_RATE] = 0.01
    for approved in (0, 1):
        words[control.APPROVED] = approved
        rig.call(advance, Advance(clock=step, control=rig.control, **settings))
        assert rig.cells(step)[0] == earlier + approved
    assert words[control.RATE] == 0.01 * (np.sqrt(1 - 0.999**number) / (1 - 0.9**number))
    assert words[control.DECAY] == 0.01 * 0.004
    assert (words[control.AVERAGING], words[control.OVERWRITE]) == (0.99 if earlier else 0, number % 3 == 0)


@pytest.mark.parametrize(
    ("approved", "teams", "want"), [(1, 2, [5, 3]), (1, 1, [2, 3]), (1, 0, [2, 4]), (0, 2, [2, 4])]
)
def test_a_range_grows_at_once_and_shrinks_slowly(approved, teams, want):
    rig = Rig()
    rig.teams, rig.cells(rig.control)[control.APPROVED] = teams, approved
    ends, extremes = rig.put(np.array([2, 4])), rig.put(np.array([[2, -1], [5, -2]]))
    rig.call(
        follow_range, Following(ends=ends, extremes=extremes, team_stride=2, kept=0.75, taken=0.25, control=rig.control)
    )
    assert rig.get(ends).tolist() == want
