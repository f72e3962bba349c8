"""Whether an output is logits or probabilities, and the metrics that follow, with built-in losses and functions."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support.training_models import drawn, trainer_for


def passing_on(width, *kinds):
    builder = ModelBuilder()
    y = builder.op("FULLY_CONNECTED", [builder.input((1, width)), np.eye(width), None], (1, width))
    for kind in kinds:
        operands = {"REVERSE_V2": [[1]], "MINIMUM": [np.full(1, 0.9)]}.get(kind, [])
        y = builder.op(kind, [y, *operands], (1, width))
    return builder.build(y)


def on_logits(outputs, targets):
    return np.mean(np.logaddexp(0, outputs) - targets * outputs), 0 * outputs


def on_probabilities(outputs, targets):
    clipped = outputs.clip(1e-7, 1 - 1e-7)
    return -np.mean(np.log(np.where(targets, clipped, 1 - clipped))), 0 * outputs


def on_values(outputs, targets):
    return np.mean((outputs - targets) ** 2), 0 * outputs


def over_classes(outputs, targets):
    return np.mean(targets * (np.logaddexp.reduce(outputs, -1, keepdims=True) - outputs)), 0 * outputs


@pytest.mark.parametrize(
    ("width", "kinds", "function", "built_in"),
    [
        (1, (), on_logits, "bce"),
        (3, (), on_logits, "bce"),
        (1, (), on_values, "mse"),
        (3, (), on_values, "mse"),
        (3, (), over_classes, "categorical_crossentropy"),
        (1, (), on_probabilities, ontrain.BinaryCrossentropy(from_logits=False)),
        (1, ("LOGISTIC",), on_probabilities, "bce"),
        (3, ("LOGISTIC",), on_probabilities, "bce"),
        (3, ("SOFTMAX",), on_values, "categorical_crossentropy"),
    ],
)
def test_a_function_gets_the_metrics_of_its_built_in_twin(width, kinds, function, built_in):
    x = np.round(drawn(0, 40, width) * 4) / 4  # with ties, and some at either threshold
    y = np.float32(x + drawn(1, 40, width) / 2 > 0.2)
    metrics = ["accuracy", "categorical_accuracy", "top_2_accuracy", "mae"]
    own, theirs = (
        trainer_for(passing_on(width, *kinds), loss=loss, metrics=metrics, learning_rate=0)
        for loss in (function, built_in)
    )
    wanted = theirs.evaluate(x, y)
    for found in (own.evaluate(x, y), {name: each[0] for name, each in own.fit(x, y, verbose=False).items()}):
        assert found | {"loss": 0} == pytest.approx(wanted | {"loss": 0})


@pytest.mark.parametrize("kinds", [("LOGISTIC", "REVERSE_V2"), ("LOGISTIC", "MINIMUM"), ("LOGISTIC", "RELU6")])
def test_probabilities_stay_so_when_they_are_moved_or_clipped(kinds):
    x, trainer = drawn(0, 40, 3), trainer_for(passing_on(3, *kinds), loss="bce", metrics=["accuracy"])
    outputs, y = trainer.predict(x), drawn(1, 40, 3) > 0
    wanted = {"loss": on_probabilities(outputs, y)[0], "accuracy": np.mean((outputs > 0.5) == y)}
    assert trainer.evaluate(x, y) == pytest.approx(wanted, rel=1e-5)


def test_binary_accuracy_cuts_the_logits_of_classes_at_zero():
    x, y = drawn(0, 40, 3), np.eye(3)[np.arange(40) % 3]
    trainer = trainer_for(passing_on(3), loss="categorical_crossentropy", metrics=["binary_accuracy"])
    assert trainer.evaluate(x, y)["binary_accuracy"] == pytest.approx(np.mean((x > 0) == y))
