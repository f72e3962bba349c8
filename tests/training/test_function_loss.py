"""The user's own loss."""

import numpy as np
import pytest

import ontrain
from tests.support.training_models import bits, blobs, mlp, trainer_for, two_heads

X, Y = blobs(120)
BOXES = X[:, :2] - X[:, 2:]


def squared(outputs, targets):
    return np.mean((outputs - targets) ** 2), 2 * (outputs - targets) / outputs.size


def detection(outputs, targets):
    """Cross-entropy on the class, and a box loss that ignores samples of the background class, 0."""
    boxes, scores = outputs
    rows, classes = np.arange(len(boxes)), targets["class"]
    errors = (boxes - targets["box"]) * (classes > 0)[:, None]
    score_gradient = np.zeros_like(scores)
    score_gradient[rows, classes] = -1 / scores[rows, classes] / len(rows)
    return (np.sum(errors**2) - np.log(scores[rows, classes]).sum()) / len(rows), [
        2 * errors / len(rows),
        score_gradient,
    ]


def assert_same_gradients(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=1e-4, atol=1e-6)


def test_a_function_trains_as_the_built_in_loss_does():
    own, built_in = (trainer_for(mlp(2, None), loss=loss, metrics=["mae"]) for loss in (squared, "mse"))
    assert_same_gradients(own.gradients(X, BOXES), built_in.gradients(X, BOXES))
    first, second = (each.fit(X, BOXES, epochs=2, validation_split=0.1, verbose=False) for each in (own, built_in))
    assert list(first) == list(second)
    np.testing.assert_allclose(list(first.values()), list(second.values()), rtol=1e-4)


def test_a_function_for_one_output_joins_a_built_in_loss_for_another():
    own, built_in = (
        trainer_for(two_heads(), loss={"boxes": loss, "classes": "categorical_crossentropy"}, loss_weights=[3, 0.5])
        for loss in (squared, "mse")
    )
    assert_same_gradients(own.gradients(X, [BOXES, Y]), built_in.gradients(X, [BOXES, Y]))
    assert own.evaluate(X, [BOXES, Y])["loss"] == pytest.approx(built_in.evaluate(X, [BOXES, Y])["loss"], rel=1e-5)


def test_metrics_beside_a_function_are_the_built_in_ones():
    metrics = ["accuracy", ontrain.TopKAccuracy(2), "mse"]
    own = trainer_for(loss=lambda outputs, targets: (0.0, 0 * outputs), metrics=metrics)
    assert own.evaluate(X, Y) == pytest.approx(trainer_for(metrics=metrics).evaluate(X, Y) | {"loss": 0}, rel=1e-5)


def test_metrics_find_their_targets_by_name():
    def nothing(outputs, targets):
        return 0.0, [None, None]

    own, sides = trainer_for(two_heads(), loss=nothing, metrics=["accuracy"]), Y % 2
    wanted = trainer_for(two_heads(), loss="categorical_crossentropy").evaluate(X, [sides, Y])
    found = own.evaluate(X, {"classes": Y, "boxes": sides})
    for name in ("boxes_accuracy", "classes_accuracy"):
        assert found[name] == pytest.approx(wanted[name])
    with pytest.raises(ontrain.DataError, match="cannot tell which output the target 'kind' is for"):
        own.evaluate(X, {"kind": Y, "side": sides})


def test_fine_tuning_a_two_output_detector():
    trainer, targets = trainer_for(two_heads(), loss=detection), {"box": BOXES, "class": Y}
    assert ontrain.check_loss(detection, trainer.predict(X), targets) < 1e-6
    history = trainer.fit(X, targets, epochs=15, validation_split=0.2, verbose=False)
    assert history["val_loss"][-1] < history["val_loss"][0] / 10
    boxes, scores = trainer.predict(X)
    assert np.mean(scores.argmax(1) == Y) > 0.95
    assert np.abs(boxes - BOXES)[Y > 0].mean() < 0.2


def test_targets_may_be_ragged_or_absent():
    ragged, seen = np.array([list(range(n)) for n in range(5)], object), []

    def recording(outputs, targets):
        seen.append(targets if targets is None else targets.tolist())
        return squared(outputs, 0)

    trainer = trainer_for(loss=recording)
    trainer.fit(X[:5], ragged, shuffle=False, verbose=False)
    trainer.train_step(X)
    assert (seen[0], seen[-1]) == (ragged.tolist(), None)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda y, t: 1.0, ontrain.OptionError, r"must return \(value, gradients\)"),
        (lambda y, t: (y, y), ontrain.OptionError, "one number"),
        (lambda y, t: (1.0, y[:, :1]), ontrain.OptionError, r"shaped \(120, 3\)"),
        (lambda y, t: (1.0, [y, y]), ontrain.OptionError, "2 gradients for 1 outputs"),
        (lambda y, t: (np.nan, y), ontrain.DivergenceError, "value is not finite at step 0"),
        (lambda y, t: (1.0, y * np.inf), ontrain.DivergenceError, "gradient is not finite"),
    ],
)
def test_a_bad_result_changes_nothing(function, error, message):
    trainer = trainer_for(loss=function)
    with pytest.raises(error, match=message):
        trainer.train_step(X, Y)
    assert bits(trainer) == bits(trainer_for())


def test_the_checker_passes_kinks_and_fails_small_mistakes():
    outputs = BOXES + X[:, :2]
    assert ontrain.check_loss(lambda y, t: (np.abs(y - t).sum(), np.sign(y - t)), outputs, BOXES) < 1e-3

    def scaled(y, t):
        return squared(y, t)[0], squared(y, t)[1] * 1.01

    def one_cell_lost(y, t):
        value, gradient = squared(y, t)
        gradient[0, 0] = 0
        return value, gradient

    for wrong, message in ((scaled, "0.9901 times"), (one_cell_lost, "output 0 is wrong")):
        with pytest.raises(ontrain.OptionError, match=message):
            ontrain.check_loss(wrong, outputs, BOXES)
