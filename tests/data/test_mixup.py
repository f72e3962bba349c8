"""Blending pairs of samples."""

import numpy as np
import pytest

import ontrain
from ontrain.data.batching.batches import Batch
from ontrain.data.batching.mixup import blended
from tests.support.training_models import bits, blobs, mlp, trainer_for

X, Y = blobs(40)


def test_the_loss_of_a_blend_is_the_blend_of_the_weighted_losses():
    trainer, weights = trainer_for(), np.float32(np.arange(40) % 3)
    shares, partners = np.linspace(0.5, 1, 40, dtype=np.float32), np.roll(np.arange(40), 1)
    batch = blended(Batch([X], [Y], [weights]), trainer.parts.intake.layout, shares, partners)
    np.testing.assert_allclose(batch.inputs[0], shares[:, None] * X + (1 - shares[:, None]) * X[partners], atol=1e-6)
    costs, rows = -np.log(trainer.predict(batch.inputs[0])), np.arange(40)
    wanted = shares * weights * costs[rows, Y] + (1 - shares) * weights[partners] * costs[rows, Y[partners]]
    found = trainer.evaluate(batch.inputs[0], batch.targets[0], sample_weight=batch.weights[0])["loss"]
    assert found == pytest.approx(wanted.mean(), rel=1e-5)


@pytest.mark.parametrize("data", [(X, Y), ([(X[:20], Y[:20]), (X[20:], Y[20:])],)], ids=["arrays", "stream"])
def test_mixup_learns_and_repeats(data):
    trainers = [trainer_for(trainable=1, learning_rate=0.05, batch_size=20) for _ in range(3)]
    for trainer, alpha in zip(trainers, (1, 1, 0), strict=True):
        trainer.fit(*data, epochs=30, mixup=alpha, verbose=False)
    assert bits(trainers[0]) == bits(trainers[1]) != bits(trainers[2])
    assert trainers[0].evaluate(X, Y)["accuracy"] > 0.9


@pytest.mark.parametrize("loss", [lambda y, t: (0.0, y), ontrain.CategoricalCrossentropy(ignore_class=2)])
def test_targets_that_cannot_be_blended_are_refused(loss):
    with pytest.raises(ontrain.OptionError, match="mixup"):
        ontrain.Trainer(mlp(), loss=loss).fit(X, Y, mixup=0.2, verbose=False)
