"""Arrays that name their columns or classes must agree with the file that a trainer has loaded."""

import numpy as np
import pytest

import ontrain
from ontrain.data.described import DataOrder, described
from ontrain.formats.conventions import Conventions
from tests.support.training_models import blobs, mlp, trainer_for

X, Y = blobs()


class Index(list):
    is_unique = True

    def equals(self, other):
        return self == other

    def isin(self, other):
        return np.isin(self, other)


class Frame:
    """As much of a pandas data frame or series as a trainer looks at."""

    iloc = None

    def __init__(self, values, columns="", index=range(50)):
        self.values, self.columns, self.index, self.ndim = values, list(columns), Index(index), values.ndim

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.fixture
def loaded(tmp_path):
    first = trainer_for(ontrain.load(mlp()).with_new_head(["yew", "oak", "ash"]))
    first.fit(Frame(X, "ABCD"), Frame(Y), verbose=False)
    first.export(tmp_path / "out.tflite")
    return trainer_for(tmp_path / "out.tflite")


def test_columns_in_another_order_are_refused(loaded):
    for x in (Frame(X, "dcba"), described(X, Conventions(columns=tuple("bacd")))):
        for call in (lambda x: loaded.evaluate(x, Y), loaded.predict, lambda x: loaded.fit(x, Y)):
            with pytest.raises(ontrain.DataError, match="where the model has 'a', 'b'"):
                call(x)
    assert loaded.evaluate(Frame(X, "abcd"), Y) == loaded.evaluate(Frame(X, "pqrs"), Y) == loaded.evaluate(X, Y)


def test_classes_in_the_datas_own_order_are_refused_but_a_correction_is_not(loaded):
    names = ("ash", "oak", "yew")
    with pytest.raises(ontrain.DataError, match="where the model has 'yew'"):
        loaded.evaluate(X, described(Y, DataOrder(labels=names)))
    assert loaded.evaluate(X, described(Y, Conventions(labels=names))) == loaded.evaluate(X, Y)


def test_frames_whose_rows_are_in_different_orders_are_refused(loaded):
    with pytest.raises(ontrain.DataError, match="same index in different orders"):
        loaded.evaluate(Frame(X, "abcd"), Frame(Y, index=range(49, -1, -1)))
