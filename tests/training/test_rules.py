"""A loss or an optimizer states all that a step needs to know of it, so a new one is one class."""

import numpy as np
import pytest

import ontrain
from bench import models
from ontrain.graph import Port
from ontrain.training.losses import LOSSES, Formula
from ontrain.training.optimizers import Rule
from tests.support.random_graphs import batch_for

MASK = Port("mask", (6, 5, 3), "float32", None)


class WideHuber(ontrain.MeanSquaredError):
    def formula(self, classes, from_logits):
        return Formula("huber", gamma=2.0)


class HeavyBall(ontrain.Adam):
    @property
    def rule(self):
        return Rule("momentum", ("momentum",), first=0.5)


def trained(**options):
    trainer = ontrain.Trainer(models.two_inputs(), **options)
    x, y = batch_for(trainer.model, 6)
    return [trainer.train_step(x, y) for _ in range(3)], trainer.get_weights()


def test_a_step_follows_the_formula_and_the_rule_and_not_the_class():
    usual = trained(loss=ontrain.Huber(2.0), optimizer=ontrain.SGD(0.01, momentum=0.5))
    np.testing.assert_equal(trained(loss=WideHuber(), optimizer=HeavyBall(0.01)), usual)


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_declares_its_targets(name):
    targets = LOSSES[name]().targets(MASK)
    want = ((6, 5), "int32") if "categorical" in name or name.startswith("kl") else ((6, 5, 3), "float32")
    assert (targets.shape, targets.dtype, targets.void) == (*want, ())


def test_a_void_class_is_found_among_numbers_and_among_distributions():
    targets = ontrain.CategoricalCrossentropy(ignore_class=2).targets(MASK)
    numbers = np.random.default_rng(0).integers(3, size=(4, 6, 5))
    for given in (numbers, np.eye(3)[numbers]):
        np.testing.assert_equal(targets.find_void(given, None), numbers == 2)
