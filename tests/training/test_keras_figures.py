"""Optimizers, losses and schedules against figures from Keras; make_keras_figures.py wrote them."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder

FIGURES = json.loads((Path(__file__).parent / "fixtures" / "keras.json").read_text())
DATA = {name: np.float32(values) for name, values in FIGURES["data"].items()}


def model(last=None):
    builder = ModelBuilder()
    operands = [builder.input((1, 2, 2)), DATA["kernel"], DATA["bias"]]
    y = builder.op("FULLY_CONNECTED", operands, (1, 2, 4), keep_num_dims=True)
    return builder.build(y if last is None else builder.op(last, [y], (1, 2, 4)))


def label(case):
    return "-".join([case["name"], *case["options"], str(case.get("weights") or "")])


@pytest.mark.parametrize("case", FIGURES["optimizers"], ids=label)
def test_five_updates(case):
    trainer = ontrain.Trainer(model(), optimizer=getattr(ontrain, case["name"])(**case["options"]))
    for kernel, bias in zip(DATA["kernel_gradients"], DATA["bias_gradients"], strict=True):
        trainer.apply_gradients({"0/kernel": kernel, "0/bias": bias})
    assert trainer.step == 5
    for role in ("kernel", "bias"):
        moved = trainer.get_weights()[f"0/{role}"] - DATA[role]
        np.testing.assert_allclose(moved, np.float32(case[role]) - DATA[role], rtol=2e-5, atol=5e-7)
    if "average" in case:
        moved = trainer.get_optimizer_state()["average"]["0/kernel"] - DATA["kernel"]
        np.testing.assert_allclose(moved, np.float32(case["average"]) - DATA["kernel"], rtol=2e-5, atol=5e-7)


@pytest.mark.parametrize(("name", "theirs"), FIGURES["arguments"].items(), ids=FIGURES["arguments"])
def test_a_position_means_what_it_does_in_keras(name, theirs):
    parameters = inspect.signature(getattr(ontrain, name)).parameters.values()
    ours = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert ours == [each.removeprefix("initial_") for each in theirs[: len(ours)]]


@pytest.mark.parametrize("case", FIGURES["losses"], ids=label)
def test_loss_and_gradient(case):
    trainer = ontrain.Trainer(model(case["last"]), loss=getattr(ontrain, case["name"])(**case["options"]))
    x, y, weights = DATA["x"], DATA[case["targets"]], DATA.get(case["weights"])
    assert trainer.evaluate(x, y, sample_weight=weights)["loss"] == pytest.approx(case["value"], rel=1e-5)
    gradient = trainer.gradients(x, y, weights)["0/kernel"]
    np.testing.assert_allclose(gradient, case["gradient"], rtol=0, atol=1e-5 * np.abs(case["gradient"]).max())
    assert trainer.train_step(x, y, weights) == pytest.approx(case["value"], rel=1e-5)


def test_the_usual_positions_of_keras_are_taken():
    assert ontrain.AdamW(1e-3, 0.01) == ontrain.AdamW(weight_decay=0.01)
    assert ontrain.BinaryCrossentropy(True, 0.1) == ontrain.BinaryCrossentropy(from_logits=True, label_smoothing=0.1)
    assert ontrain.SparseCategoricalCrossentropy(True, 255).ignore_class == 255


def test_schedules():
    cosine, step = ontrain.CosineDecay(0.5, 7, 0.1, warmup_steps=3), ontrain.StepDecay(0.5, 4, 0.3)
    np.testing.assert_allclose([cosine(n) for n in range(13)], FIGURES["schedules"]["cosine"], rtol=1e-6)
    np.testing.assert_allclose([step(n) for n in range(13)], FIGURES["schedules"]["step"], rtol=1e-6)
    assert [ontrain.ConstantRate(1, warmup_steps=2)(n) for n in range(4)] == [0, 0.5, 1, 1]


def test_any_function_of_the_step_sets_the_rate():
    trainer = ontrain.Trainer(model(), optimizer=ontrain.SGD(lambda step: 0.5**step))
    for _ in range(3):
        trainer.apply_gradients({"0/kernel": np.zeros((4, 2)), "0/bias": np.ones(4)})
    np.testing.assert_allclose(DATA["bias"] - trainer.get_weights()["0/bias"], 1.75, rtol=1e-6)
    assert trainer.learning_rate == 0.125
    trainer.learning_rate = lambda step: float("nan")
    with pytest.raises(ontrain.OptionError, match="learning rate at step 3"):
        trainer.train_step(DATA["x"], DATA["values"])
    assert trainer.step == 3
