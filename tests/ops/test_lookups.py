import numpy as np
import pytest

import ontrain
from tests.support.operators import Net, check, ints, trainer_for


@pytest.mark.parametrize("table_source", ["x", "weight"])
@pytest.mark.parametrize("constant_indices", [False, True])
@pytest.mark.parametrize(
    "table, indices, axis, batch_dims",
    [
        ((7, 19), (1, 12), 0, 0),
        ((2, 5, 3), (2, 4), 1, 0),
        ((3, 2, 6), (9,), -1, 0),
        ((4, 9), (), 0, 0),
        ((2, 5, 9), (2, 7), 1, 1),
        ((2, 3, 2, 4), (2, 3, 5), 3, -1),
    ],
    ids=str,
)
def test_gather(table, indices, axis, batch_dims, table_source, constant_indices):
    def build(net):
        fixed = np.asarray(net.rng.integers(table[axis], size=indices), np.int64)
        picks = fixed if constant_indices else net.integers(*indices, high=table[axis])
        rows = net.op("GATHER", [getattr(net, table_source)(*table), picks], axis=axis, batch_dims=batch_dims)
        return net.op("MUL", [rows, net.x()])

    check(build)


@pytest.mark.parametrize("table", [(7, 19), (5, 2, 3)])
def test_embedding_lookup(table):
    check(lambda net: net.op("EMBEDDING_LOOKUP", [net.integers(11, high=table[0]), net.weight(*table)]))


@pytest.mark.parametrize("constant_indices", [False, True])
@pytest.mark.parametrize("table, indices", [((4, 3, 9), (5, 2)), ((3, 5), (2, 3, 1)), ((3, 4, 5), (3,))], ids=str)
def test_gather_nd(table, indices, constant_indices):
    def build(net):
        picks = net.rng.integers(3, size=indices) if constant_indices else net.integers(*indices, high=3)
        return net.op("GATHER_ND", [net.x(*table), picks])

    check(build)


@pytest.mark.parametrize("position", [(0, 3), (1, -1), (4, 0)])
def test_gather_nd_refuses_a_position_that_is_outside_on_one_axis(position):
    net = Net()
    trainer = trainer_for(net.build(net.op("GATHER_ND", [net.shared(4, 3, 2), net.input((1, 2), dtype="int32")])))
    assert trainer.predict(ints((3, 2))).shape == (1, 2)
    with pytest.raises(ontrain.DataError):
        trainer.predict(ints(position))


def embedding(parallel):
    net = Net()
    table = net.weight(6, 19)
    return trainer_for(net.build(net.op("GATHER", [table, net.input((1, 40), dtype="int32")])), parallel), table


@pytest.mark.parametrize("parallel", ["samples", "operators"])
def test_repeated_rows_sum_as_in_float64(parallel):
    (trainer, table), rng = embedding(parallel), np.random.default_rng(0)
    x, y = rng.integers(5, size=(7, 40)), rng.normal(size=(7, 40, 19)).astype(np.float32)
    wanted = np.zeros(table.shape)
    np.add.at(wanted, x, 2 * (table[x].astype(np.float64) - y) / y.size)
    for _ in range(2):  # the second step must not see the first one's sums
        np.testing.assert_allclose(trainer.gradients(x, y)["0/embeddings"], wanted, rtol=0, atol=1e-7)


@pytest.mark.parametrize("parallel", ["samples", "operators"])
@pytest.mark.parametrize("index", [-1, 6, 2**23])
def test_an_index_out_of_range_changes_nothing(index, parallel):
    trainer, table = embedding(parallel)
    x, y = np.zeros((3, 40), np.int32), np.ones((3, 40, 19), np.float32)
    bad = x.copy()
    bad[2, 39] = index
    with pytest.raises(ontrain.DataError):
        trainer.predict(bad)
    with pytest.raises(ontrain.DataError):
        trainer.train_step(bad, y)
    np.testing.assert_array_equal(trainer.get_weights()["0/embeddings"], table)
    assert trainer.step == 0
    assert trainer.train_step(x, y) == pytest.approx(np.mean((table[0] - 1) ** 2), rel=1e-5)


MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize(
    "shape, size",
    [
        ((2, 3, 4, 11), (6, 8)),
        ((1, 3, 9, 1), (10, 4)),
        ((1, 14, 6, 3), (3, 21)),
        ((1, 1, 1, 9), (3, 2)),
        ((1, 5, 4, 2), (1, 4)),
        ((1, 3, 2, 2), (3, 2)),
    ],
    ids=str,
)
def test_resize(kind, mode, shape, size):
    check(lambda net: net.op(kind, [net.x(*shape), ints(*size)], **mode))


@pytest.mark.parametrize("size", [(7, 5), (3, 5)])
def test_nearest_neighbor_with_both_options(size):
    options = {"align_corners": True, "half_pixel_centers": True}
    check(lambda net: net.op("RESIZE_NEAREST_NEIGHBOR", [net.x(1, 3, 5, 2), ints(*size)], **options))


def test_resizing_a_weight():
    check(lambda net: net.op("ADD", [net.op("RESIZE_BILINEAR", [net.shared(1, 2, 3, 9), ints(5, 4)]), net.x(5, 4, 9)]))


@pytest.mark.parametrize("parallel", ["samples", "operators"])
def test_bilinear_gradient_as_in_float64(parallel):
    net = Net()
    model, _ = net.finish(net.op("RESIZE_BILINEAR", [net.x(1, 3, 9, 11), ints(8, 5)], align_corners=True))
    down, across = (
        np.array([np.interp(np.linspace(0, old - 1, new), range(old), cell) for cell in np.eye(old)])
        for old, new in ((3, 8), (9, 5))
    )
    y = np.einsum("nijc,iy,jx->nyxc", net.operands[0][:, 0], down, across)
    wanted = -np.einsum("nyxc,iy,jx->ijc", 2 * y / y.size, down, across)
    gradient = trainer_for(model, parallel).gradients(net.data, np.zeros(y.shape))["0/alpha"]
    np.testing.assert_allclose(gradient, wanted.ravel(), rtol=0, atol=2e-6 * np.abs(wanted).max())
