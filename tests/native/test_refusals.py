"""Each wrong call is a status with a message, and changes nothing."""

import numpy as np
import pytest

from ontrain.formats.builder import ModelBuilder
from tests.support.c_library import CTrainer, Refused, compile_into
from tests.support.training_models import blobs, dense, drawn, mlp

X, Y = blobs(12)[0], np.int32(blobs(12)[1])


def changed(array, value):
    copy = array.copy()
    copy.flat[-1] = value
    return copy


def assert_refused(c, status, call):
    before = c.state()
    with pytest.raises(Refused, match=status):
        call(c)
    assert c.state() == before


CALLS = {
    "a class too high": ("BAD_DATA.*class number", lambda c: c.train_step(X, changed(Y, 3))),
    "a negative class": ("BAD_DATA", lambda c: c.evaluate(X, changed(Y, -1))),
    "NaN": ("BAD_DATA.*not finite", lambda c: c.train_step(changed(X, np.nan), Y)),
    "infinity": ("BAD_DATA", lambda c: c.predict(changed(X, np.inf), X[:, :3].copy())),
    "a huge gradient": ("NOT_FINITE", lambda c: c.train_step(X * np.float32(1e30), Y)),
    "a huge loss": ("NOT_FINITE", lambda c: c.evaluate(np.full_like(X, 3e38), Y)),
    "no samples": ("BAD_SAMPLE_COUNT", lambda c: c.train_step(X, Y, 0)),
    "fewer still": ("BAD_SAMPLE_COUNT", lambda c: c.train_step(X, Y, -1)),
    "no targets": ("NULL_POINTER", lambda c: c.train_step(X, None)),
    "no list of inputs": ("NULL_POINTER", lambda c: c.check("predict", c.handle, None, None, 1)),
    "no trainer": ("NULL_POINTER", lambda c: c.check("train_step", None, None, None, 1, None)),
    "another model": ("WRONG_MODEL", lambda c: c.export(mlp(hidden=9))),
    **{f"a rate of {rate}": ("BAD_RATE", lambda c, r=rate: c.set_learning_rate(r)) for rate in (-1, np.nan, 1e9)},
}


@pytest.mark.parametrize("case", CALLS)
def test_a_wrong_call(case, library):
    c, untroubled = CTrainer(library), CTrainer(library)
    assert_refused(c, *CALLS[case])
    assert c.train_step(X, Y) == untroubled.train_step(X, Y)
    assert c.state() == untroubled.state()


def test_only_the_weights_that_train_may_differ_in_a_model(library):
    model, opened = mlp(), 0
    for n in range(len(model)):
        try:
            opened += bool(CTrainer(library, model[:n] + bytes([model[n] ^ 1]) + model[n + 1 :]))
        except Refused as refusal:
            assert "WRONG_MODEL" in str(refusal)
    assert opened == 4 * (8 * 3 + 3)
    for other in (model[:-1], model + b"\0"):
        with pytest.raises(Refused, match="WRONG_MODEL"):
            CTrainer(library, other)


def test_an_arena_of_the_callers_is_enough_and_is_not_overrun(library):
    own = CTrainer(library)
    size = own.library.trainer_arena_bytes()
    memory = np.full(size + 2, 0xFF, np.uint8)
    with pytest.raises(Refused, match=r"SHORT_ARENA.*trainer_arena_bytes"):
        CTrainer(library, arena=memory[: size - 1])
    assert (memory == 0xFF).all()
    assert CTrainer(library, arena=memory[1:-1]).train_step(X, Y) == own.train_step(X, Y)
    assert memory[0] == memory[-1] == 0xFF


def test_probabilities_and_void_labels(tmp_path):
    c = CTrainer(compile_into(tmp_path, mlp(last="LOGISTIC"), "--ignore-class 255 --batch-size 11"))
    flags = np.ones((12, 3), np.float32)
    assert_refused(c, "BAD_DATA.*probability", lambda c: c.train_step(X[:11], changed(flags[:11], 1.5)))
    assert_refused(c, "BAD_SAMPLE_COUNT.*BATCH_SIZE", lambda c: c.train_step(X, flags))
    flags[10] = 255
    assert c.evaluate(X[:11], flags) == pytest.approx(c.evaluate(X[:10], flags), rel=1e-6)


def test_a_fixed_batch_that_mixes_its_samples(tmp_path):
    builder = ModelBuilder()
    flat = builder.op("RESHAPE", [builder.input((2, 2)), np.int32([1, 4])], (1, 4))
    mixed = builder.op("RESHAPE", [dense(builder, flat, 4, 4, "mix", 1), np.int32([2, 2])], (2, 2))
    c, x = CTrainer(compile_into(tmp_path, builder.build(mixed))), drawn(0, 4, 2)
    assert_refused(c, "BAD_SAMPLE_COUNT.*multiple", lambda c: c.train_step(x, x, 3))
    assert c.train_step(x, x) > c.train_step(x, x)
