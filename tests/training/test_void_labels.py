"""Targets that stand for no answer count in neither the loss nor the metrics."""

import json

import numpy as np
import pytest

import ontrain
from ontrain.cli import main
from ontrain.formats.builder import ModelBuilder
from tests.support.training_models import Lazy, drawn, trainer_for

X = drawn(0, 21, 5, 4)
CLASSES = np.random.default_rng(0).integers(3, size=(21, 5))
KNOWN = drawn(1, 21, 5) > np.linspace(-1, 1, 21)[:, None]
MASKS = np.where(KNOWN, CLASSES, 255).astype(np.uint8)
IGNORING = ontrain.SparseCategoricalCrossentropy(ignore_class=255)


def segmenter(classes=3, last="SOFTMAX"):
    builder, shape = ModelBuilder(), (1, 5, classes)
    y = builder.op("FULLY_CONNECTED", [builder.input((1, 5, 4)), drawn(2, classes, 4), None], shape, keep_num_dims=True)
    return builder.build(builder.op(last, [y], shape))


def accuracy(trainer):
    return np.mean((trainer.predict(X).argmax(-1) == CLASSES)[KNOWN])


@pytest.mark.parametrize("void", [255, -1, np.nan])
def test_any_label_will_do_where_its_weight_is_zero(void):
    trainer, masks = (
        trainer_for(segmenter(), metrics=["accuracy", "top_2_accuracy", "mae"]),
        np.where(KNOWN, CLASSES, void),
    )
    np.testing.assert_equal(trainer.gradients(X, masks, KNOWN), trainer.gradients(X, CLASSES, KNOWN))
    outputs = trainer.predict(X)
    wanted = {
        "loss": trainer.evaluate(X, CLASSES, sample_weight=KNOWN)["loss"],
        "accuracy": accuracy(trainer),
        "top_2_accuracy": np.mean((outputs.argmin(-1) != CLASSES)[KNOWN]),
        "mae": np.abs(outputs - np.eye(3)[CLASSES])[KNOWN].mean(),
    }
    assert trainer.evaluate(X, masks, sample_weight=KNOWN) == pytest.approx(wanted)
    assert trainer.evaluate(X, masks, sample_weight=Lazy(KNOWN)) == pytest.approx(wanted)
    assert trainer.evaluate(
        [(X[rows], masks[rows], KNOWN[rows]) for rows in (slice(4), slice(4, 21))]
    ) == pytest.approx(wanted)


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_class_weight_of_zero_makes_a_label_void(is_stream):
    trainer, plain = trainer_for(segmenter()), trainer_for(segmenter())
    options = {"batch_size": 21, "shuffle": False, "epochs": 2, "verbose": False}
    data = ([(X, MASKS)],) if is_stream else (X, MASKS)
    history = trainer.fit(*data, class_weight={255: 0, 1: 2}, validation_data=(X, MASKS), **options)
    plain.fit(X, CLASSES, sample_weight=KNOWN * np.where(CLASSES == 1, 2, 1), **options)
    np.testing.assert_equal(trainer.get_weights(), plain.get_weights())
    assert history["val_accuracy"][-1] == pytest.approx(accuracy(trainer))


def test_ignore_class_takes_the_mean_over_the_rest():
    trainer = trainer_for(segmenter(), loss=IGNORING, batch_size=21)
    for _ in range(3):  # the later steps would go the short way
        wanted = -np.log(np.take_along_axis(trainer.predict(X), CLASSES[..., None], -1))[KNOWN].mean()
        assert trainer.evaluate(X, MASKS) == pytest.approx({"loss": wanted, "accuracy": accuracy(trainer)})
        assert trainer.train_step(X, MASKS) == pytest.approx(wanted)
    assert not trainer.gradients(X, np.full_like(MASKS, 255))["0/kernel"].any()


def test_a_binary_mask_has_void_pixels_too():
    trainer = trainer_for(segmenter(1, "LOGISTIC"), loss=ontrain.BinaryCrossentropy(ignore_class=255), batch_size=21)
    outputs, truth = trainer.predict(X)[..., 0], CLASSES > 0
    loss = -np.log(np.where(truth, outputs, 1 - outputs))[KNOWN].mean()
    wanted = {"loss": loss, "accuracy": np.mean(((outputs > 0.5) == truth)[KNOWN])}
    assert trainer.evaluate(X, np.where(KNOWN, truth, 255)) == pytest.approx(wanted)


def test_a_regression_may_have_holes():
    trainer, depths = trainer_for(segmenter(1, "TANH"), loss="mse", metrics=["mae"]), drawn(3, 21, 5)
    errors = (trainer.predict(X)[..., 0] - depths) * KNOWN
    wanted = {"loss": np.mean(errors**2), "mae": np.abs(errors[KNOWN]).mean()}
    assert trainer.evaluate(X, np.where(KNOWN, depths, np.nan), sample_weight=KNOWN) == pytest.approx(wanted)


def test_the_metrics_beside_a_function_leave_them_out():
    trainer = trainer_for(segmenter(), loss=lambda outputs, _: (0.0, 0 * outputs), metrics=["accuracy"])
    assert trainer.evaluate(X, MASKS)["accuracy"] == pytest.approx(accuracy(trainer))
    with pytest.raises(ontrain.DataError, match="accuracy cannot take a target of 3"):
        trainer.evaluate(X, CLASSES + 1)


def test_with_no_sign_the_error_names_the_remedy():
    first = np.argwhere(~KNOWN)[0, 0]
    for options in ({}, {"sample_weight": np.ones(21)}, {"class_weight": {254: 0}}):
        with pytest.raises(ontrain.DataError, match=rf"sample {first} .* holds 255: .*ignore_class=255.*\{{255: 0\}}"):
            trainer_for(segmenter()).fit(X, MASKS, verbose=False, **options)


def test_the_command_leaves_them_out_of_the_confusion_matrix(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tflite").write_bytes(segmenter())
    np.savez("data.npz", x=X, y=MASKS)
    assert not main(["evaluate", "model.tflite", "--inputs", "data.npz", "--ignore-class", "255", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert np.sum(result["confusion_matrix"], 1).tolist() == np.bincount(CLASSES[KNOWN]).tolist()
    assert result["accuracy"] == pytest.approx(np.trace(result["confusion_matrix"]) / KNOWN.sum())
