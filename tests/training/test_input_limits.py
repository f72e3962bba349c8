"""Inputs at the edge of what the file, or float32, can hold."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support.training_models import Lazy, bits, blobs, drawn, int8_mlp, trainer_for


@pytest.mark.parametrize("options", [{}, {"trainable": 1}], ids=["whole", "behind a frozen front"])
def test_a_quantized_input_is_clipped_as_the_file_clips_it(options):
    x, y = blobs(24)
    x[::3, 0], x[1::6, 2] = 11, -10.5
    given, clipped = (trainer_for(int8_mlp(), **options) for _ in range(2))
    np.testing.assert_equal(given.predict(x), clipped.predict(x.clip(-8, 127 / 16)))
    given.fit(x, y, epochs=2, verbose=False)
    clipped.fit(x.clip(-8, 127 / 16), y, epochs=2, verbose=False)
    assert bits(given) == bits(clipped)


def hashing(factor):
    """Looks up row (id * factor) mod 7 of a table."""
    builder, whole = ModelBuilder(), {"shape": (1,), "dtype": "int32"}
    product = builder.op("MUL", [builder.input((1,), "id", "int32"), [factor]], **whole)
    row = builder.op("FLOOR_MOD", [product, [7]], **whole)
    return trainer_for(builder.build(builder.op("GATHER", [drawn(0, 7, 2), row], (1, 2))), loss="mse")


@pytest.mark.parametrize("form", [np.int32, np.float64, lambda ids: Lazy(np.int64(ids))])
def test_integers_are_exact_or_refused(form):
    ids = np.arange(2**24 - 9, 2**24)
    np.testing.assert_equal(hashing(1).predict(form(ids)), drawn(0, 7, 2)[ids % 7])
    with pytest.raises(ontrain.DataError, match=r"sample 7 of input 'id' holds 16777216: .* 2\^24"):
        hashing(1).predict(form(ids + 2))


def test_so_are_those_that_the_model_computes():
    trainer, ids = hashing(4099), np.array([1, 4000, 5001, 2])
    np.testing.assert_equal(trainer.predict(ids[:2]), drawn(0, 7, 2)[ids[:2] * 4099 % 7])
    with pytest.raises(ontrain.DataError, match=r"sample 2: operator 0 \(MUL\) gives an integer of 2\^24"):
        trainer.train_step(ids, np.zeros((4, 2)))
    assert trainer.step == 0


def test_an_integer_division_by_zero_is_refused():
    builder = ModelBuilder()
    share = builder.op("FLOOR_DIV", [[12], builder.input((1,), dtype="int32")], (1,), dtype="int32")
    trainer = trainer_for(builder.build(builder.op("CAST", [share], (1,))), loss="mse", trainable="none")
    assert trainer.predict(np.array([5, -5])).tolist() == [2, -3]
    with pytest.raises(ontrain.DataError, match=r"operator 0 \(FLOOR_DIV\) divides by zero"):
        trainer.predict(np.array([5, 0]))
