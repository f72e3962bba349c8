"""Inner tensors, gradients of inputs, and metrics in Python."""

import numpy as np
import pytest

import ontrain
from tests.support.training_models import blobs, drawn, int8_mlp, mlp, trainer_for, two_heads, two_inputs

X, Y = blobs(40)


def by_hand(weights, x):
    """The hidden values and the probabilities of `mlp`, in float64."""
    hidden = np.maximum(np.float64(x) @ weights["0/kernel"].T + weights["0/bias"], 0)
    logits = hidden @ weights["1/kernel"].T + weights["1/bias"]
    return hidden, np.exp(logits - np.logaddexp.reduce(logits, 1, keepdims=True))


def test_inner_values_follow_training():
    trainer = trainer_for()
    for _ in range(2):
        trainer.train_step(X, Y)
        found = trainer.predict(X, outputs=["hidden", "result"])
        for values, wanted in zip(found, by_hand(trainer.get_weights(), X), strict=True):
            np.testing.assert_allclose(values, wanted, atol=1e-5)
    with pytest.raises(ontrain.OptionError, match="no computed tensor named 'hiden'"):
        trainer.predict(X, outputs="hiden")


@pytest.mark.parametrize("model", [mlp(), int8_mlp(), ontrain.load(mlp()).with_dropout(0.5)], ids=range(3))
def test_input_gradients_agree_with_float64(model):
    trainer = trainer_for(model, trainable=1, batch_size=8)
    for _ in range(2):
        trainer.train_step(X, Y)
        weights = trainer.get_weights()
        hidden, probabilities = by_hand(weights, X)
        wanted = ((probabilities - np.eye(3)[Y]) @ weights["1/kernel"] * (hidden > 0)) @ weights["0/kernel"] / len(X)
        np.testing.assert_allclose(trainer.input_gradients(X, Y), wanted, atol=1e-6)


def test_input_gradients_of_several_inputs_under_a_function():
    trainer = ontrain.Trainer(two_inputs(), loss=lambda y, t: (float(np.sum(y * t)), t))
    targets, weights = drawn(0, 40, 3), trainer.get_weights()
    for found, name in zip(trainer.input_gradients([X, X[:, :2]], targets), ("0/kernel", "1/kernel"), strict=True):
        np.testing.assert_allclose(found, targets @ weights[name], atol=1e-6)


def exact_auc(scores, truths):
    gaps = scores[truths][:, None] - scores[~truths]
    return np.mean((gaps > 0) + (gaps == 0) / 2)


@pytest.mark.parametrize(
    "outputs, last, loss",
    [(1, "LOGISTIC", None), (1, None, "binary_crossentropy"), (2, "SOFTMAX", None), (3, "SOFTMAX", None)],
)
def test_auc_is_over_all_batches(outputs, last, loss):
    y = Y % max(outputs, 2)
    trainer = ontrain.Trainer(mlp(outputs, last), loss=loss, metrics=["auc", "accuracy"], batch_size=7)
    scores = trainer.predict(X)
    wanted = exact_auc(scores, np.eye(3, dtype=bool)[y]) if outputs == 3 else exact_auc(scores[:, -1], y == 1)
    assert trainer.evaluate(X, y)["auc"] == pytest.approx(wanted, abs=0.005)


def test_auc_leaves_out_ignored_labels():
    trainer = ontrain.Trainer(mlp(), loss=ontrain.CategoricalCrossentropy(ignore_class=255), metrics="auc")
    marked = np.where(np.arange(40) < 30, Y, 255)
    assert trainer.evaluate(X, marked)["auc"] == trainer.evaluate(X[:30], Y[:30])["auc"]


def hits(outputs, targets):
    return outputs.argmax(-1) == targets


def test_a_function_is_a_metric_in_training_and_validation():
    trainer = trainer_for(metrics=["accuracy", hits], trainable=1, batch_size=7)
    history = trainer.fit(X, Y, epochs=3, validation_split=0.25, verbose=False)
    assert history["hits"] == pytest.approx(history["accuracy"])
    assert history["val_hits"] == pytest.approx(history["val_accuracy"])
    with pytest.raises(ontrain.OptionError, match="which way is better"):
        trainer.fit(X, Y, callbacks=[ontrain.EarlyStopping("hits")], verbose=False)


def test_a_function_measures_each_output_and_must_give_numbers():
    trainer = ontrain.Trainer(two_heads(), metrics=[lambda outputs, _: outputs.shape[1]])
    figures = trainer.evaluate(X, [X[:, :2], Y])
    assert (figures["boxes_lambda"], figures["classes_lambda"]) == (2, 3)
    with pytest.raises(ontrain.OptionError, match="must give a number"):
        trainer_for(metrics=[lambda *_: None]).evaluate(X, Y)
