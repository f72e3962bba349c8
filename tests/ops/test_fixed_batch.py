"""A file with a fixed batch takes any number of samples only where no operator mixes them."""

import numpy as np
import pytest

import ontrain
from tests.support import litert
from tests.support.finite_differences import check_gradients
from tests.support.operators import Net, ints, trainer_for

X = "the layer's output, of shape [2, 2, 2, 4]"
ONE = np.int32(1)
FILTER, MATRIX = np.linspace(-1, 1, 48).reshape(3, 2, 2, 4), np.linspace(-1, 1, 24).reshape(2, 1, 4, 3)
APART = [
    ("CONCATENATION", [X, X], {"axis": -1}),
    ("PACK", [X, X], {"axis": 1, "values_count": 2}),
    ("UNPACK", [X], {"axis": 1, "num": 2, "outputs": 2}),
    ("SPLIT", [ONE, X], {"num_splits": 2, "outputs": 2}),
    ("SLICE", [X, ints(0, 1, 0, 1), ints(-1, 1, 2, 2)], {}),
    ("STRIDED_SLICE", [X, ints(0, 1), ints(0, 2), ints(1, 1)], {"end_mask": 1, "shrink_axis_mask": 2}),
    ("STRIDED_SLICE", [X, ints(0, 1), ints(0, 3), ints(1, 1)], {"ellipsis_mask": 1}),
    ("TRANSPOSE", [X, ints(0, 3, 1, 2)], {}),
    ("REVERSE_V2", [X, ints(1)], {}),
    ("TILE", [X, ints(1, 2, 2, 2)], {}),
    ("MIRROR_PAD", [X, ints((0, 0), (1, 1), (0, 1), (0, 0))], {}),
    ("PAD", [X, ints((0, 0), (1, 1), (0, 1), (0, 0))], {}),
    ("DEPTH_TO_SPACE", [X], {"block_size": 2}),
    ("GATHER", [X, ints(3, 0, 3)], {"axis": 3}),
    ("RESIZE_BILINEAR", [X, ints(3, 5)], {}),
    ("TRANSPOSE_CONV", [ints(2, 4, 4, 3), FILTER, X], {"stride_h": 2, "stride_w": 2}),
    ("BATCH_MATMUL", [X, X], {"adjoint_rhs": True}),
    ("BATCH_MATMUL", [X, MATRIX[0]], {}),
    ("L2_NORMALIZATION", [X], {}),
    ("MEAN", [X, ints(1, 2)], {}),
]
MIXED = [
    ("CONCATENATION", [X, np.arange(16.0).reshape(2, 2, 2, 2)], {"axis": -1}),
    ("PACK", [X, X], {"axis": 0, "values_count": 2}),
    ("UNPACK", [X], {"axis": 0, "num": 2, "outputs": 2}),
    ("STRIDED_SLICE", [X, ints(0), ints(0), ints(-1)], {"begin_mask": 1, "end_mask": 1}),
    ("STRIDED_SLICE", [X, ints(1), ints(2), ints(1)], {"shrink_axis_mask": 1}),
    ("TRANSPOSE", [X, ints(1, 0, 2, 3)], {}),
    ("REVERSE_V2", [X, ints(0)], {}),
    ("GATHER", [X, ints(1, 0)], {}),
    ("GATHER", [X, ints((1,), (0,))], {"axis": 1, "batch_dims": 1}),
    ("BATCH_MATMUL", [X, MATRIX], {}),
    ("MUL", [X, np.arange(2.0).reshape(2, 1, 1, 1)], {}),
    ("MEAN", [X, ints(0)], {}),
]


def checked_trainer(kind, inputs, options):
    net = Net()
    layer = net.op("CONV_2D", [net.input((2, 2, 2, 3)), net.weight(4, 1, 1, 3), net.weight(4)])
    model = net.build(net.op(kind, [layer if each is X else each for each in inputs], **options))
    trainer, x = trainer_for(model), net.weight(6, 2, 2, 3)
    np.testing.assert_allclose(trainer.predict(x), litert.run(model, x, reference=True), rtol=0, atol=1e-5)
    check_gradients(trainer, x, net.rng)
    return trainer, x


@pytest.mark.parametrize("kind, inputs, options", APART, ids=[case[0] for case in APART])
def test_samples_stay_apart(kind, inputs, options):
    trainer, x = checked_trainer(kind, inputs, options)
    wanted = np.take(trainer.predict(x), range(1, 4), axis=int("outputs" in options))
    np.testing.assert_allclose(trainer.predict(x[1:4]), wanted, rtol=0, atol=1e-6)


@pytest.mark.parametrize("kind, inputs, options", MIXED, ids=[case[0] for case in MIXED])
def test_samples_mix(kind, inputs, options):
    trainer, x = checked_trainer(kind, inputs, options)
    with pytest.raises(ontrain.DataError):
        trainer.predict(x[:3])
