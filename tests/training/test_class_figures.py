"""Figures by class, and the KL divergence."""

import numpy as np
import pytest

import ontrain
from tests.support.training_models import blobs, drawn, mlp, trainer_for, two_heads

X, Y = blobs(41)


@pytest.mark.parametrize("loss", [None, "mse"])
@pytest.mark.parametrize("y", [Y, np.eye(3, dtype=np.float32)[Y]], ids=["numbers", "one-hot"])
def test_evaluate_by_class(y, loss):
    trainer, matrix = trainer_for(loss=loss), np.zeros((3, 3), int)
    np.add.at(matrix, (Y, trainer.predict(X).argmax(1)), 1)
    figures = trainer.evaluate(X, y, by_class=True)
    np.testing.assert_equal(figures["confusion_matrix"], matrix)
    assert [row["recall"] for row in figures["classes"]] == list(matrix.diagonal() / matrix.sum(1))


def test_by_class_needs_one_output():
    with pytest.raises(ontrain.OptionError, match="one trained output"):
        trainer_for(two_heads(), loss=lambda outputs, targets: (0.0, outputs)).evaluate(X, [X, X], by_class=True)


@pytest.mark.parametrize("last", ["SOFTMAX", None])
def test_kl_divergence(last):
    y = np.exp(drawn(3, 41, 3)) * (np.arange(3) != Y[:, None])
    y /= y.sum(1, keepdims=True)
    trainer, p = trainer_for(mlp(last=last), loss="kld"), np.float64(trainer_for().predict(X))
    assert trainer.evaluate(X, y)["loss"] == pytest.approx(np.sum(y * np.log(y.clip(1e-30) / p)) / 41, rel=1e-5)
    assert trainer.evaluate(X, p)["loss"] == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(trainer.gradients(X, y)["1/bias"], (p - y).mean(0), atol=1e-6)
