import os
import pickle
import stat

import numpy as np
import pytest

import ontrain
from ontrain import OptionError
from ontrain._files import atomic_write, check_writable
from ontrain.formats.builder import ModelBuilder


def test_the_old_file_stands_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failure_leaves_nothing_behind(tmp_path, failure):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(type(failure)), atomic_write(path) as file:
        file.write(b"half")
        raise failure
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.skipif(os.name != "posix", reason="modes and links")
def test_a_link_is_followed_and_the_mode_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o640)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink() and real.read_bytes() == b"new"
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


@pytest.mark.skipif(os.name != "posix", reason="named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(tmp_path / "pipe") as file:
        file.write(b"new")
    assert os.read(reader, 10) == b"new" and (tmp_path / "pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize(
    ("name", "cause"), [("", "folder"), ("missing/model", "no folder"), ("new/", "folder"), ("a\0b", "null")]
)
def test_a_bad_path_is_reported_beforehand(tmp_path, name, cause):
    with pytest.raises(OptionError, match=cause):
        check_writable(f"{tmp_path}/{name}")


def test_checking_creates_nothing(tmp_path):
    check_writable(tmp_path / ("x" * 250))
    assert not os.listdir(tmp_path)


def test_a_large_file_stays_whole_when_its_source_is_overwritten(tmp_path):
    builder, path = ModelBuilder(), tmp_path / "large.tflite"
    kernel = np.random.default_rng(0).standard_normal((1100, 1000), np.float32)
    data = builder.build(builder.op("FULLY_CONNECTED", [builder.input((1, 1000)), kernel, None]))
    path.write_bytes(data)
    trainer = ontrain.Trainer(path)
    path.write_bytes(b"gone")
    trainer.export(path)
    assert path.read_bytes() == data
    trainer.export(tmp_path / "large.circle")
    for model in (tmp_path / "large.circle", pickle.loads(pickle.dumps(trainer.model))):
        np.testing.assert_array_equal(ontrain.Trainer(model).get_weights()["0/kernel"], kernel)
    assert trainer.model.with_new_head(["a", "b"]).labels == ("a", "b")
