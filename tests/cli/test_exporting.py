"""The figures that the command gives for a quantized file."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.conftest import classifier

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
