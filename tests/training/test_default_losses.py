"""A loss that is left out suits the model and the targets, and a written file remembers it."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support.training_models import CENTRES, bits, blobs, drawn, mlp, trainer_for

X, Y = blobs()
CLASSES, BINARY, VALUES = ontrain.CategoricalCrossentropy(), ontrain.BinaryCrossentropy(), ontrain.MeanSquaredError()


def linear(kernel, bias=0.0):
    builder = ModelBuilder()
    operands = [builder.input((1, 4)), np.float32(kernel), np.full(len(kernel), bias, np.float32)]
    return builder.build(builder.op("FULLY_CONNECTED", operands, (1, len(kernel))))


def segmenter(softmax):
    builder = ModelBuilder()
    x = builder.op("CONV_2D", [builder.input((1, 2, 2, 1)), drawn(0, 2, 1, 1, 1), np.zeros(2)], (1, 2, 2, 2))
    x = builder.op("SOFTMAX", [x], (1, 2, 2, 2)) if softmax else x
    return builder.build(builder.op("RESIZE_BILINEAR", [x, np.int32([4, 4])], (1, 4, 4, 2)))


def head(count):
    return ontrain.load(linear(CENTRES)).with_new_head(count)


def least_squares(targets):
    return linear(np.linalg.lstsq(X, targets, rcond=None)[0].T)


MASKS = drawn(1, 50, 2, 2, 1), np.arange(800).reshape(50, 4, 4) % 2
CASES = {
    "class numbers": (linear(CENTRES), X, Y, CLASSES),
    "one-hot rows": (linear(CENTRES), X, np.eye(3)[Y], CLASSES),
    "one logit": (linear(2 * CENTRES[:1], -5), X, Y == 0, BINARY),
    "a flag for each class": (linear(2 * CENTRES[:2], -5), X, np.eye(3)[Y][:, :2], BINARY),
    "a teacher's probabilities": (linear(CENTRES), X, 0.7 * np.eye(3)[Y] + 0.1, CLASSES),
    "no ones at all": (linear(CENTRES[:1], -20), X, np.zeros(50), BINARY),
    "a distance": (linear(CENTRES[:1], 9), X, Y == 0, VALUES),
    "new head for a share": (head(1), X, Y / 4, VALUES),
    "values": (linear(CENTRES), X, X[:, :3], VALUES),
    "shares": (linear(CENTRES), X, np.full((50, 3), 0.25), VALUES),
    "trained to give the ones": (least_squares(np.eye(3)[Y]), X, np.eye(3)[Y], VALUES),
    "new head": (head(3), X, Y, CLASSES),
    "new head of one": (head(1), X, Y == 0, BINARY),
    "new head for flags": (head(2), X, np.eye(3)[Y][:, :2], BINARY),
    "new head for values": (head(2), X, X[:, :2], VALUES),
    "new head for one value": (head(1), X, X[:, 0], VALUES),
    "resized logits": (segmenter(False), *MASKS, CLASSES),
    "new head for masks": (ontrain.load(segmenter(False)).with_new_head(2), *MASKS, CLASSES),
    "resized probabilities": (segmenter(True), *MASKS, CLASSES),
}


@pytest.mark.parametrize(("model", "x", "y", "loss"), CASES.values(), ids=CASES)
def test_the_targets_settle_the_loss_and_the_file_keeps_it(model, x, y, loss, tmp_path):
    left_out, named = trainer_for(model), trainer_for(model, loss=loss)
    assert left_out.evaluate(x, y) == named.evaluate(x, y)
    assert left_out.fit(x, y, verbose=False) == named.fit(x, y, verbose=False)
    assert (list(left_out.loss.values()), bits(left_out)) == ([loss], bits(named))
    left_out.export(tmp_path / "out.tflite")
    again = trainer_for(tmp_path / "out.tflite")
    assert list(again.loss.values()) == [loss]
    assert again.evaluate(x, y) == pytest.approx(left_out.evaluate(x, y))


@pytest.mark.parametrize(
    "train",
    [
        lambda trainer: trainer.train_step(X, Y),
        lambda trainer: trainer.apply_gradients(trainer.gradients(X, Y)),
        lambda trainer: trainer.fit(iter([(X, Y), (X, Y)]), verbose=False),
    ],
    ids=["step", "gradients", "stream"],
)
def test_every_way_of_training_settles_it(train):
    left_out, named = trainer_for(linear(CENTRES)), trainer_for(linear(CENTRES), loss=CLASSES)
    for trainer in (left_out, named):
        trainer.set_weights({"0/bias": np.ones(3)})
        train(trainer)
    assert bits(left_out) == bits(named)


def test_a_named_loss_is_kept_and_a_new_heads_is_written(tmp_path):
    trainer = trainer_for(linear(CENTRES), loss="mse")
    trainer.fit(X, Y, verbose=False)
    assert list(trainer.loss.values()) == [VALUES]
    trainer_for(head(3), loss="binary_crossentropy").export(tmp_path / "tags.tflite")
    assert list(trainer_for(tmp_path / "tags.tflite").loss.values()) == [BINARY]
    trainer_for(ontrain.load(tmp_path / "tags.tflite").with_new_head(2), loss="mse").export(tmp_path / "values.tflite")
    assert list(trainer_for(tmp_path / "values.tflite").loss.values()) == [VALUES]


def test_a_checkpoint_brings_its_loss(tmp_path):
    first, later = trainer_for(linear(CENTRES)), trainer_for(linear(CENTRES))
    first.fit(X, Y, checkpoint=tmp_path / "run", verbose=False)
    later.load_checkpoint(tmp_path / "run")
    assert (later.loss, bits(later)) == (first.loss, bits(first))


@pytest.mark.parametrize("targets", [X[:, :3], 1 - np.eye(3)[Y], np.full((50, 3), 0.2)])
def test_values_are_no_targets_for_a_softmax(targets):
    with pytest.raises(ontrain.DataError, match="neither class numbers nor probabilities"):
        trainer_for(mlp()).fit(X, targets, verbose=False)


def test_void_labels_have_no_say():
    trainer = trainer_for(head(1))
    trainer.fit(X, np.where(Y < 2, Y, 255), sample_weight=Y < 2, verbose=False)
    assert list(trainer.loss.values()) == [BINARY]
