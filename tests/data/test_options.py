import re

import numpy as np
import pytest

from tests.support.linear import linear
from tests.support.training_models import int8_mlp


@pytest.fixture(autouse=True)
def files(write):
    write("float.tflite", linear()), write("int8.tflite", int8_mlp())
    write("t.csv", "a,b,c,d,kind", *(f"1,2,3,4,{n // 4}" for n in range(12)))
    write("x.bin", bytes(48)), write("two.txt", "cat", "dog")
    np.savez("d.npz", x=np.full((12, 4), 16, np.int8), y=np.arange(12) % 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("float.tflite --inputs d.npz --input-codes", "--input-codes needs a quantized input"),
        ("int8.tflite --inputs t.csv --target-column kind --input-codes", "--input-codes .* no effect on t.csv"),
        ("int8.tflite --inputs x.bin --targets d.npz --input-codes", "--input-codes .* no effect on x.bin"),
        ("int8.tflite --inputs d.npz --input-codes --input-range 0 1", "--input-codes has no effect"),
        ("float.tflite --inputs d.npz --target-column 0", "--target-column belongs to a table"),
        ("float.tflite --inputs d.npz --no-header", "--header belongs to a table"),
        ("float.tflite --inputs d.npz --decimal ,", "--decimal belongs to a table"),
        ("float.tflite --inputs d.npz --encoding utf-8", "--encoding belongs to a table"),
        ("float.tflite --inputs d.npz --targets t.csv --input-columns 0-3", "--input-columns belongs to a table"),
        ("float.tflite --inputs d.npz --pair-by-position", "there is only one"),
        ("float.tflite --inputs d.npz --labels two.txt", "2 labels, but output 'y' has 3"),
        ("float.tflite --inputs d.npz --seed 1", "--seed needs --shuffle"),
        ("float.tflite --inputs t.csv --target-column kind --limit 6", "--limit would leave some out"),
    ],
)
def test_an_option_that_would_do_nothing_or_harm_is_refused(command, line, message):
    assert re.search(message, command(f"convert-data {line} -o raw")["message"])


def test_codes_in_an_array_stay_those_codes(command):
    command("convert-data int8.tflite --inputs d.npz --input-codes -o raw")
    assert set(np.fromfile("raw.input.bin", np.int8)) == {16}


def test_sample_weights_go_to_the_samples_that_they_name(command, write):
    write("t.csv", "id,a,b,c,d,kind", "7,9,0,0,0,0", "3,9,0,0,0,1")  # only the second is answered wrongly
    write("w.csv", "id,weight", "3,0", "7,1")
    line = "train float.tflite --inputs t.csv --target-column kind --epochs 1 --learning-rate 1e-6 -o out.tflite"
    assert (
        command(f"{line} --sample-weight w.csv")["history"]["loss"][0] < 1e-3 < 1 < command(line)["history"]["loss"][0]
    )
