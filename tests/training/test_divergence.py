"""Values that are not finite: those that do no harm, and what an error says of the others."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support.training_models import bits, blobs, dense, drawn, mlp, trainer_for

X, Y = blobs(24)
ZEROS = np.zeros((24, 4), np.float32)


def after_a_layer(then):
    """A layer that passes its input on (operator 0), and then `then(op, x)`."""
    builder = ModelBuilder()

    def op(kind, *operands, **options):
        return builder.op(kind, operands, (1, 4), **options)

    return builder.build(then(op, op("FULLY_CONNECTED", builder.input((1, 4)), np.eye(4), None)))


def squared(outputs, targets):
    with np.errstate(all="ignore"):
        return np.mean((outputs - targets) ** 2), 2 * (outputs - targets) / outputs.size


def failure(trainer, *data, method="train_step", **options):
    before = bits(trainer)
    with pytest.raises(ontrain.DivergenceError) as caught:
        getattr(trainer, method)(*data, **options)
    assert bits(trainer) == before
    assert ("lower learning rate" in str(caught.value)) == caught.value.rate_can_help
    return caught.value


def where_positive(op, x, y):
    return op("SELECT_V2", op("GREATER", x, np.zeros(1), dtype="bool"), y, np.zeros(1))


@pytest.mark.parametrize(
    ("then", "value", "slope"),
    [
        (lambda op, x: op("SQRT", x), np.sqrt, lambda x: 0.5 / np.sqrt(x)),
        (lambda op, x: op("POW", x, np.full(1, 0.5)), np.sqrt, lambda x: 0.5 / np.sqrt(x)),
        (lambda op, x: where_positive(op, x, op("LOG", x)), np.log, lambda x: 1 / x),
        (lambda op, x: where_positive(op, x, op("RSQRT", x)), lambda x: x**-0.5, lambda x: -0.5 * x**-1.5),
        (lambda op, x: where_positive(op, x, op("DIV", np.ones(1), x)), lambda x: 1 / x, lambda x: -(x**-2)),
    ],
    ids=["sqrt", "pow", "log", "rsqrt", "div"],
)
def test_a_cell_at_zero_passes_on_no_gradient(then, value, slope):
    x = np.abs(X) + 0.5
    x[::2, 1] = x[3] = 0
    known = np.where(x > 0, np.float64(x), 1)
    wanted = (2 * (value(known) - 3) * slope(known) * (x > 0)).T @ x / x.size
    trainer = trainer_for(after_a_layer(then), loss="mse")
    np.testing.assert_allclose(trainer.gradients(x, ZEROS + 3)["0/kernel"], wanted, rtol=1e-4)


@pytest.mark.parametrize("loss", ["mse", "categorical_crossentropy"])
def test_a_sample_that_weighs_nothing_may_give_anything(loss):
    trainer, x = trainer_for(after_a_layer(lambda op, x: op("LOG", x)), loss=loss), np.abs(X) + 1
    weights = np.arange(24) % 3
    padded = x * (weights > 0)[:, None]
    np.testing.assert_equal(trainer.gradients(padded, Y, weights), trainer.gradients(x, Y, weights))
    assert trainer.evaluate(x, Y, sample_weight=weights)["loss"] == pytest.approx(
        trainer.train_step(padded, Y, weights)
    )


@pytest.mark.parametrize("loss", ["categorical_crossentropy", "categorical_focal_crossentropy", "bce"])
def test_a_class_may_be_masked_by_minus_infinity(loss):
    masked, low = (
        trainer_for(after_a_layer(lambda op, x, last=last: op("ADD", x, np.float32([0, 0, 0, last]))), loss=loss)
        for last in (-np.inf, -200)
    )
    assert masked.train_step(X, Y) == low.train_step(X, Y)
    np.testing.assert_equal(masked.get_weights()["0/kernel"], low.get_weights()["0/kernel"])


@pytest.mark.parametrize("loss", ["mse", squared])
@pytest.mark.parametrize("options", [{}, {"threads": 2, "parallel": "samples"}], ids=str)
def test_the_operator_is_named_and_the_rate_is_not_blamed(loss, options):
    trainer = trainer_for(after_a_layer(lambda op, x: op("TANH", op("LOG", op("NEG", x)))), loss=loss, **options)
    good = -1 - np.abs(X[:23])
    bad = np.concatenate([good[:21], -good[:1], good[:1]])
    for step in (0, 1):
        problem = failure(trainer, bad, ZEROS[:23])
        assert f"at step {step}, first in the forward pass of operator 2 (LOG)" in str(problem)
        assert not problem.rate_can_help
        trainer.train_step(good, ZEROS[:23])


def test_an_infinity_that_does_no_harm_is_not_blamed():
    mask = np.float32([0, 0, 0, -np.inf])
    model = after_a_layer(lambda op, x: op("SQRT", op("SUB", op("SOFTMAX", op("ADD", x, mask)), np.ones(1))))
    assert "operator 4 (SQRT)" in str(failure(trainer_for(model, loss="mse"), X, ZEROS))


def test_the_backward_pass_the_loss_and_a_huge_gradient_are_told_apart():
    trainer = trainer_for(after_a_layer(lambda op, x: op("RSQRT", x)), loss="mae")
    assert "first in the backward pass of operator 1 (RSQRT)" in str(failure(trainer, ZEROS + 1e-30, ZEROS))
    trainer = trainer_for(after_a_layer(lambda op, x: x), loss="mse")
    assert "first in the loss itself" in str(failure(trainer, X, ZEROS + 1e30))
    assert "that of '0/kernel', in operator 0 (FULLY_CONNECTED)" in str(failure(trainer, X * 1e12, ZEROS))


def test_an_operator_of_a_cached_front_is_named():
    builder = ModelBuilder()
    y = dense(builder, builder.op("LOG", [builder.input((1, 4))], (1, 4)), 4, 4, "layer", 0)
    trainer = trainer_for(builder.build(y), loss="mse")
    assert "operator 0 (LOG)" in str(failure(trainer, X, ZEROS, method="fit", epochs=2, verbose=False))


@pytest.mark.filterwarnings("ignore::ontrain.TrainingWarning")
@pytest.mark.parametrize("loss", ["mse", squared])
def test_a_rate_that_is_too_high_is_blamed(loss):
    trainer = trainer_for(mlp(4, None), loss=loss, optimizer="sgd", learning_rate=30)
    with pytest.raises(ontrain.DivergenceError):
        trainer.fit(X, X, epochs=50, verbose=False)
    assert failure(trainer, X, X).rate_can_help


@pytest.mark.parametrize(
    ("optimizer", "helps"),
    [
        (ontrain.SGD(3e38, 0.9), True),
        (ontrain.Adam(1e300, use_ema=True), True),
        (ontrain.SGD(1.0, weight_decay=1e39), True),
        (ontrain.Adam(epsilon=1e-50), False),
    ],
    ids=["sgd", "adam", "decay", "epsilon"],
)
def test_an_update_that_overflows_is_not_kept(optimizer, helps):
    trainer = ontrain.Trainer(mlp(4, None), loss="mse", optimizer=optimizer, threads=1)
    problem = failure(trainer, X * [0, 9, 9, 9], X)
    assert "the update of '0/kernel'" in str(problem)
    assert problem.rate_can_help == helps


def test_a_large_rate_that_overflows_nothing_is_taken():
    trainer = trainer_for(mlp(), optimizer="sgd", learning_rate=1e6, trainable="1/bias")
    before, gradient = trainer.get_weights()["1/bias"], drawn(0, 3) / 1e6
    trainer.apply_gradients({"1/bias": gradient})
    np.testing.assert_allclose(trainer.get_weights()["1/bias"], before - 1e6 * gradient, rtol=1e-5)
    problem = failure(trainer, {"1/bias": gradient * np.nan}, method="apply_gradients")
    assert "the gradient for '1/bias' is not finite" in str(problem)
