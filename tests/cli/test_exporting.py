"""The figures that the command gives for a quantized file."""

from pathlib import Path

import numpy as np
import pytest

import ontrain
from tests.cli.conftest import classifier
from tests.support import litert
from tests.support.training_models import mlp

TRAIN = "train coded.tflite --inputs x.npy --targets y.npy --output out.tflite --learning-rate 0.1 --json"


@pytest.mark.parametrize("split", ["", "--validation-split 0.3"])
@pytest.mark.parametrize("option", ["--class-weight 255=0", "--sample-weight w.npy", "--ignore-class 255"])
def test_the_written_file_is_measured_without_void_labels(option, split, command):
    Path("coded.tflite").write_bytes(classifier((4,), 3, quantized=True))
    y = np.load("y.npy")
    np.save("w", y < 2)
    np.save("y", np.where(y < 2, y, 255))
    result = command(f"{TRAIN} {option} {split}").json
    figures = result["quantized"]
    assert figures["accuracy"] == figures["trained"]["accuracy"] == 1
    if split:
        assert figures["trained"]["loss"] == pytest.approx(result["history"]["val_loss"][-1])


def test_a_float_model_is_trained_anew_into_an_int8_file(command):
    Path("deep.tflite").write_bytes(mlp())
    rewrites = "--reinitialize --batch-norm 16 --dropout 0.1 --mixup 0.2 --metrics accuracy auc --epochs 30"
    result = command(f"{TRAIN.replace('coded', 'deep')} --dtype int8 {rewrites}").json
    assert result["trained_parameters"] == 8 * (4 + 2) + 3 * (8 + 1)
    assert ontrain.load("out.tflite").inputs[0].dtype == "int8"
    assert np.mean(litert.run(Path("out.tflite"), np.load("x.npy")).argmax(1) == np.load("y.npy")) == 1
    assert result["quantized"]["accuracy"] == 1
