import struct

import numpy as np
import pytest

import ontrain
from ontrain import onert
from ontrain.formats.builder import ModelBuilder
from ontrain.onert._order import checkpoint_order, hashed
from tests.onert import models


def trained(model, **options):
    trainer = ontrain.Trainer(model, **options)
    trainer.train_step(*models.data_for(trainer.model, 4))
    return trainer


def everything(trainer):
    return [trainer.step, trainer.get_weights(), trainer.get_optimizer_state()]


def test_hash_map_order():
    assert hashed([]) == []
    assert hashed([0, 1, 2, 3]) == [3, 2, 1, 0]
    assert hashed([0, 13, 1, 14]) == [14, 1, 13, 0]
    assert hashed(range(16)) == [15, 14, 13, *range(13)]


@pytest.mark.parametrize(
    "order", [[1, 2, 4, 5], [8, 7, 5, 4, 2, 1], [7, 8, 10, 11, 1, 2, 5, 4], [8, 5, 7, 2, 14, 1, 13, 4, 11, 10]]
)
def test_orders_seen_in_onerts_files(order):
    b = ModelBuilder()
    x = b.input((1, 2))
    for _ in range(len(order) // 2):
        x = b.op("FULLY_CONNECTED", [x, np.eye(2), np.zeros(2)], (1, 2))
    assert [use.tensor for use in checkpoint_order(ontrain.load(b.build(x)).source.graph)] == order


def transposed_kernel():
    b = ModelBuilder()
    kernel = b.op("TRANSPOSE", [np.arange(6.0).reshape(3, 2), np.array([1, 0], np.int32)])
    return b.build(b.op("FULLY_CONNECTED", [b.input((1, 3)), kernel, None]))


@pytest.mark.parametrize("model", [models.cnn(), models.chain(3, tied=True), transposed_kernel()], ids=range(3))
def test_a_trainer_round_trips(model, tmp_path):
    first, second = trained(model), ontrain.Trainer(model)
    onert.save_checkpoint(first, tmp_path / "a.ckpt")
    onert.load_checkpoint(second, tmp_path / "a.ckpt")
    np.testing.assert_equal(everything(second), everything(first))


@pytest.mark.parametrize(
    ("writer", "reader", "words"),
    [
        ({"optimizer": "sgd"}, {}, "made with SGD, not Adam"),
        ({}, {"optimizer": "sgd"}, "made with Adam, not SGD"),
        ({"trainable": 1}, {}, "was frozen in it and is trained here"),
        ({}, {"trainable": 1}, "was trained in it and is frozen here"),
        ({"model": models.chain(2)}, {}, "holds 4 tensors"),
        ({"model": models.chain(3)}, {"model": models.chain(3, tied=True)}, "16 bytes for weight 0/kernel"),
        ({}, {"optimizer": ontrain.SGD(momentum=0.9)}, "no momentum"),
    ],
)
def test_what_does_not_fit_is_refused(writer, reader, words, tmp_path):
    onert.save_checkpoint(trained(**{"model": models.cnn(), **writer}), tmp_path / "a.ckpt")
    with pytest.raises(ontrain.CheckpointError, match=words):
        onert.load_checkpoint(ontrain.Trainer(**{"model": models.cnn(), **reader}), tmp_path / "a.ckpt")


def test_copies_of_a_tied_weight_must_agree(tmp_path):
    path, trainer = tmp_path / "a.ckpt", ontrain.Trainer(models.chain(3, tied=True))
    onert.save_checkpoint(trainer, path)
    kernel = trainer.get_weights()["0/kernel"]
    path.write_bytes(path.read_bytes().replace(kernel.tobytes(), (kernel / 2).tobytes(), 1))
    with pytest.raises(ontrain.CheckpointError, match="share weight 0/kernel"):
        onert.load_checkpoint(trainer, path)


def test_damage_is_refused_and_changes_nothing(tmp_path):
    path, trainer = tmp_path / "a.ckpt", ontrain.Trainer(models.cnn())
    onert.save_checkpoint(trained(models.cnn()), path)
    good, before = path.read_bytes(), everything(trainer)
    first, second, footer, count = struct.unpack_from("<4I", good, 4)

    def with_word(position, value):
        return good[:position] + struct.pack("<I", value) + good[position + 4 :]

    words = [*range(0, 20, 4), *(start + 4 * number for start in (20, first, second) for number in range(count))]
    damaged = [with_word(at, struct.unpack_from("<I", good, at)[0] + 4) for at in words]
    damaged += [with_word(at, 2**32 - 1) for at in (*words, footer - 4)]  # the last is a NaN
    damaged += [good[:size] for size in (0, 19, 20, first, len(good) - 1)] + [good + b"\0"]
    damaged.append(with_word(good.index(np.array([1, 8], np.int32).tobytes()), 2))
    for data in damaged:
        path.write_bytes(data)
        with pytest.raises(ontrain.CheckpointError):
            onert.load_checkpoint(trainer, path)
    with pytest.raises(ontrain.CheckpointError, match="No such file"):
        onert.load_checkpoint(trainer, tmp_path / "missing.ckpt")
    np.testing.assert_equal(everything(trainer), before)
