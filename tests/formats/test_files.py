import errno
import os
import pickle
import stat
import tempfile

import numpy as np
import pytest

import ontrain
from ontrain import OptionError
from ontrain._files import atomic_write, check_writable, temporary_copy
from ontrain.formats.builder import ModelBuilder
from tests.support.disks import files_limited_to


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


@pytest.mark.parametrize("size", [200, 2**20], ids=["in the buffer", "past it"])
def test_a_write_past_the_size_limit_names_the_file_and_the_cause(tmp_path, size):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    named = pytest.raises(ontrain.Error, match=f"^cannot write '{path}': File too large$")
    with named as caught, files_limited_to(100), atomic_write(path) as file:
        file.write(bytes(size))
    assert isinstance(caught.value, OSError) and caught.value.errno == errno.EFBIG
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize("call", ["open", "fsync", "replace"])
def test_a_quota_is_named_wherever_it_strikes(tmp_path, monkeypatch, call):
    def exceeded(*arguments):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="model': Disk quota exceeded"):
        patch.setattr(os, call, exceeded)
        with atomic_write(tmp_path / "model") as file:
            file.write(b"new")
    assert not os.listdir(tmp_path)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="a device that is always full")
def test_a_full_device_is_named():
    with pytest.raises(ontrain.Error, match="'/dev/full': No space"), atomic_write("/dev/full") as file:
        file.write(b"new")


def test_a_failure_to_read_is_not_blamed_on_the_written_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="source"), atomic_write(tmp_path / "model") as file:
        file.write((tmp_path / "source").read_bytes())


def test_a_disk_with_no_room_at_all_is_reported_beforehand(tmp_path):
    with pytest.raises(ontrain.Error, match="model': File too large"), files_limited_to(0):
        check_writable(tmp_path / "model")


def test_a_temporary_copy_is_private_and_its_failure_names_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with temporary_copy(b"data", "the data") as path:
        assert path.read_bytes() == b"data" and stat.S_IMODE(path.stat().st_mode) == 0o600
    named = pytest.raises(ontrain.Error, match=f"the data to a temporary file in '{tmp_path}': File too large.*TMPDIR")
    with named, files_limited_to(2), temporary_copy(b"data", "the data"):
        pass
    assert not os.listdir(tmp_path)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="descriptors by name")
def test_a_shells_process_substitution_is_written_to():
    reader, writer = os.pipe()
    with atomic_write(f"/dev/fd/{writer}") as file:
        file.write(b"new")
    assert os.read(reader, 10) == b"new"
    os.close(reader)
    os.close(writer)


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


@pytest.mark.skipif(os.name != "posix", reason="owners")
def test_a_file_that_could_not_be_replaced_at_the_end_is_reported_beforehand(tmp_path, monkeypatch):
    (path := tmp_path / "model").touch()
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
        check_writable(path)
        tmp_path.chmod(0o1777)
        with pytest.raises(OptionError, match="another user's"):
            check_writable(path)
    check_writable(path)
    monkeypatch.setattr("ontrain._files._mount_of", lambda each: [each == path])
    with pytest.raises(OptionError, match="mount its folder"):
        check_writable(path)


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
