"""What the trainer makes of the arrays that it is given."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from tests.support.training_models import Lazy, bits, blobs, drawn, int8_mlp, mlp, trainer_for, two_inputs

X, Y = np.round(blobs(20)[0] + 4), blobs(20)[1]


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    **{
        name: lambda array, name=name: array.astype(name) for name in ("u1", "i8", "f2", "f8", ">f4", "longdouble", "O")
    },
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1].copy()[::-1],
    "strided": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "unaligned": unaligned,
    "nested lists": lambda array: array.tolist(),
    "in a list": lambda array: [array],
    "extra axis": lambda array: array[..., None],
    "lazy": Lazy,
    "lazy with an extra axis": lambda array: Lazy(array[..., None]),
}


def trained(x, y):
    trainer = trainer_for()
    trainer.train_step(x, y)
    trainer.train_step(x, y)
    trainer.fit(x, y, epochs=2, validation_split=0.2, verbose=False)
    return bits(trainer), trainer.predict(x).tobytes(), trainer.evaluate(x, y)


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_an_array_changes_nothing(form):
    assert trained(FORMS[form](X), FORMS[form](Y)) == trained(X, Y)


def test_memory_maps_and_dicts(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert trained({"features": np.load(tmp_path / "x.npy", mmap_mode="r")}, {"result": Y}) == trained(X, Y)


def test_one_hot_targets_are_class_numbers():
    trainer = trainer_for()
    assert trainer.evaluate(X, np.eye(3)[Y]) == pytest.approx(trainer.evaluate(X, Y))


def test_flat_targets_never_broadcast():
    trainer = trainer_for(mlp(outputs=1, last=None))
    assert trainer.evaluate(X, Y)["loss"] == pytest.approx(np.mean((trainer.predict(X)[:, 0] - Y) ** 2), rel=1e-5)


def test_several_inputs_by_order_or_name():
    trainer, right = trainer_for(two_inputs()), drawn(0, 20, 2)
    assert (trainer.predict((X, right)) == trainer.predict({"right": right, "left": X})).all()
    trainer.train_step([X, right], Y)
    for x, y, message in [
        ([X], [right, Y], "expected 2 input arrays"),
        ([right, X], Y, r"'left' takes arrays shaped \(N, 4\), not \(20, 2\)"),
        ([X, right[:19]], Y, "sample 19 is incomplete"),
        ({"left": X}, Y, "'right' is missing"),
        ({"left": X, "rihgt": right}, Y, "no input called 'rihgt'"),
    ]:
        with pytest.raises(ontrain.DataError, match=message):
            trainer.train_step(x, y)


def spoiled(array, value, *rows):
    array = array.astype(np.float64)
    array[list(rows)] = value
    return array


FAULTS = {
    "NaN": (spoiled(X, np.nan, 13, 17), Y, "sample 13 of input 'features' holds NaN"),
    "too large": (spoiled(X, 1e300, 2), Y, "sample 2 of input 'features' holds 1e\\+300"),
    "class too high": (X, spoiled(Y, 3, 11), "sample 11 of the target .* from 0 to 2"),
    "negative class": (X, spoiled(Y, -1, 11).astype(int), "sample 11 of the target"),
    "fractional class": (X, spoiled(Y, 0.5, 4), "sample 4 of the target .* holds 0.5"),
    "earliest of two": (spoiled(X, np.inf, 9), spoiled(np.eye(3)[Y], np.nan, 5), "sample 5 of the target"),
    "counts": (X, Y[:19], "20 inputs but 19 targets: sample 19"),
    "no rows": (X[:0], Y[:0], "no samples"),
    "shape": (X[:, :3], Y, r"\(N, 4\), not \(20, 3\)"),
    "one sample": (X[0], Y[:1], "add a first axis"),
    "target shape": (X, np.zeros((20, 2)), r"\(N, 3\), or \(N,\) for class numbers, not \(20, 2\)"),
    "text": (X, Y.astype(str), "not text"),
    "complex": (X.astype(complex), Y, "not complex128"),
    "ragged": ([[1, 2, 3, 4], [1, 2]], [0, 1], "does not make one array"),
    "masked": (np.ma.masked_greater(X, 4), Y, "masked"),
    "no targets": (X, None, "no targets"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_data_is_named_and_changes_nothing(fault):
    x, y, message = FAULTS[fault]
    trainer = trainer_for()
    trainer.train_step(X, Y)
    before = bits(trainer)
    for method in (trainer.train_step, trainer.gradients, trainer.evaluate, trainer.fit):
        with pytest.raises(ontrain.DataError, match=message):
            method(x, y)
    assert bits(trainer) == before


def test_a_fault_in_arrays_like_the_last_steps_is_still_named():
    trainer = trainer_for()
    trainer.train_step(X, Y)
    with pytest.raises(ontrain.DataError, match="sample 6 of input"):
        trainer.train_step(np.float32(spoiled(X, np.nan, 6)), Y)


def test_a_fault_in_a_lazy_array_is_named_by_its_row():
    with pytest.raises(ontrain.DataError, match="sample 13 of input"):
        trainer_for().fit(Lazy(spoiled(X, np.nan, 13)), Y, verbose=False)


def test_a_lazy_array_that_lies_about_its_shape():
    liar = Lazy(X[:, :2])
    liar.shape = X.shape
    for call in (lambda: trainer_for().predict(liar), lambda: trainer_for().train_step(liar, Y)):
        with pytest.raises(ontrain.DataError, match="Lazy gave"):
            call()


def test_binary_targets_lie_between_0_and_1():
    with pytest.raises(ontrain.DataError, match=r"sample 2 .* from 0 to 1"):
        trainer_for(mlp(outputs=1, last="LOGISTIC")).train_step(X, Y)


def test_an_index_beyond_an_embedding_is_named():
    builder = ModelBuilder()
    trainer = trainer_for(builder.build(builder.op("GATHER", [drawn(0, 5, 3), builder.input((1, 2), dtype="int32")])))
    words = np.ones((20, 2), np.int32)
    words[[14, 15], 1] = 5
    with pytest.raises(ontrain.DataError, match="sample 14"):
        trainer.fit(words, np.zeros((20, 2, 3)), shuffle=False, verbose=False)


def test_codes_are_marked_and_values_are_real_whatever_their_type():
    trainer, codes = trainer_for(int8_mlp()), np.int8(X * 16)
    expected = trainer.predict(X)
    assert (trainer.predict(ontrain.Quantized(codes)) == expected).all()
    assert (trainer.predict(np.int8(X)) == expected).all()
    for method in (trainer.train_step, trainer.fit):
        with pytest.raises(ontrain.DataError, match=r"far outside its quantized range, -8 to 7.938.*ontrain.Quantized"):
            method(codes, Y)
    with pytest.raises(ontrain.DataError, match="int8 codes are whole numbers"):
        trainer.predict(ontrain.Quantized(X * 100))
    with pytest.raises(ontrain.DataError, match="not quantized"):
        trainer_for().predict(ontrain.Quantized(codes))


def test_an_outlier_is_taken_but_data_on_another_scale_is_not():
    trainer = trainer_for(int8_mlp())
    assert trainer.predict(spoiled(X, 20, 3)).shape == (20, 3)
    with pytest.raises(ontrain.DataError, match="far outside"):
        trainer.predict(X + 12)


def test_weights_and_optimizer_state_go_out_and_in():
    first, second = trainer_for(), trainer_for()
    first.train_step(X, Y)
    second.set_weights(first.get_weights())
    second.set_optimizer_state(first.get_optimizer_state())
    second.step = first.step
    first.train_step(X, Y)
    second.apply_gradients(second.gradients(X, Y))
    assert bits(first) == bits(second)
    first.get_weights()["0/bias"][:] = 9
    good = {"0/bias": np.zeros(8)}
    for bad in ({"1/bias": np.zeros(4)}, {"7/bias": np.zeros(3)}, {"1/bias": np.full(3, np.nan)}, {"1/bias": "abc"}):
        with pytest.raises(ontrain.OptionError):
            first.set_weights(good | bad)
    with pytest.raises(ontrain.OptionError, match="missing"):
        first.apply_gradients(good)
    assert bits(first) == bits(second)
