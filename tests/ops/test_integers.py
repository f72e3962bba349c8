"""Integers are exact, or refused."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support import litert
from tests.support.operators import check_folded, ints

LARGE = 2**24 + 1


def model_of(kind, dtype, *constants, result=None, **options):
    b = ModelBuilder()
    operands = [
        b.input((1, 4), dtype=dtype),
        *(c if isinstance(c, np.ndarray) else np.array(c, dtype) for c in constants),
    ]
    return b.build(b.op(kind, operands, dtype=result or dtype, **options))


def predict(model, x):
    return ontrain.Trainer(model, trainable="none", loss="mse", threads=1, batch_size=1).predict(np.array([x]))


@pytest.mark.parametrize(
    ("kind", "dtype", "constants", "result", "x"),
    [
        ("CAST", "int32", [], "uint8", [300, -1, 255, 70000]),
        ("CAST", "int32", [], "int8", [200, -129, 127, -70000]),
        ("CAST", "uint8", [], "int8", [0, 127, 128, 255]),
        ("CAST", "float32", [], "uint8", [0.9, 7.5, 254.2, 255]),
        ("MUL", "int16", [[3]], None, [20000, -20000, 5, 0]),
        ("NEG", "int8", [], None, [-127, 127, 0, 3]),
        ("POW", "int32", [[15, 7, 0, 101]], None, [3, -10, 0, -1]),
        ("FLOOR_MOD", "int32", [[7, -7, 4093, 3]], None, [-20, 20, 2**24 - 1, -(2**23)]),
        ("MINIMUM", "int32", [2**31 - 1], None, [0, -5, 2**24 - 1, 9]),
        ("LESS", "int32", [LARGE], "bool", [0, -5, 2**24 - 1, 9]),
        ("SUM", "int32", [ints(1)], None, [2**23, -7, 2**22, -(2**23)]),
        ("REDUCE_MIN", "int8", [ints(1)], None, [-128, 127, 0, 3]),
    ],
)
def test_as_in_litert(kind, dtype, constants, result, x):
    model = model_of(kind, dtype, *constants, result=result)
    assert predict(model, x).ravel().tolist() == litert.run(model, np.array([x]), reference=True).ravel().tolist()


@pytest.mark.parametrize(
    ("kind", "value"),
    [("ADD", LARGE), ("SUB", -LARGE), ("FLOOR_MOD", 2**31 - 1), ("MAXIMUM", LARGE), ("CONCATENATION", [[LARGE] * 4])],
)
def test_a_large_constant_is_refused(kind, value):
    with pytest.raises(ontrain.UnsupportedModelError, match=f"{kind}.*integer {np.ravel(value)[0]:,}"):
        predict(model_of(kind, "int32", value), [0] * 4)


@pytest.mark.parametrize(("kind", "value", "x"), [("POW", 16, 3), ("FLOOR_MOD", 2**23 + 3, 1 - 2**24)])
def test_a_step_past_what_is_exact_is_reported(kind, value, x):
    with pytest.raises(ontrain.DataError, match="operator 0"):
        predict(model_of(kind, "int32", value), [x] * 4)


def test_a_sum_whose_large_terms_cancel_is_reported():
    with pytest.raises(ontrain.DataError, match="operator 0"):
        predict(model_of("SUM", "int32", ints(1)), [2**24 - 1, 2, 1 - 2**24, 0])


@pytest.mark.parametrize(("kind", "cause"), [("DIV", "by 0"), ("FLOOR_MOD", "by 0"), ("POW", "negative power")])
def test_constants_at_which_litert_stops(kind, cause):
    with pytest.raises(ontrain.ModelError, match=cause):
        ontrain.load(model_of(kind, "int32", [1, 0, -1, 2]))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "FLOOR_MOD", "MAXIMUM"])
def test_folding_is_exact_past_the_precision_of_float64(kind):
    check_folded(kind, [np.int64([2**60 + 1, -(2**55) - 3]), np.int64([3, 5])], "int64")


def test_a_folded_cast_keeps_the_low_bits():
    check_folded("CAST", [np.int64([2**60 + 1, -(2**55) - 3])], "int32")


def test_weights_do_not_round_integers():
    b = ModelBuilder()
    trainer = ontrain.Trainer(b.build(b.op("FULLY_CONNECTED", [b.input((1, 2)), np.ones((1, 2)), None])), threads=1)
    trainer.set_weights({"0/kernel": [[2**24, 3]]})
    with pytest.raises(ontrain.OptionError, match="round"):
        trainer.set_weights({"0/kernel": [[LARGE, 3]]})
