"""What a killed writer leaves is removed, and nothing else is."""

import contextlib
import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ontrain import _files
from ontrain._files import atomic_write, check_writable

fcntl = pytest.importorskip("fcntl")
WRITER = """
import sys
from ontrain._files import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(b"theirs")
    print(flush=True)
    input()
"""


@contextlib.contextmanager
def writer_of(path):
    """Another process, in the middle of its write until it is sent a line."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", WRITER, path], **options) as child:
        child.stdout.readline()
        yield child


def left_by_a_kill(path):
    with writer_of(path) as child:
        child.kill()
    (scratch,) = path.parent.glob(f".{path.name}.*")
    return scratch


def write(path):
    with atomic_write(path) as file:
        file.write(b"ours")


@pytest.mark.parametrize("later", [write, check_writable])
@pytest.mark.parametrize("name", ["model", "other"])
def test_the_next_write_in_the_folder_clears_up(tmp_path, later, name):
    write(tmp_path / "model")
    left_by_a_kill(tmp_path / "model")
    later(tmp_path / name)
    assert set(os.listdir(tmp_path)) <= {"model", name}


def test_a_live_writer_keeps_its_file_however_slow_it_is(tmp_path):
    with writer_of(tmp_path / "model") as child, atomic_write(tmp_path / "outer") as file:
        file.write(b"outer")
        for scratch in tmp_path.iterdir():
            os.utime(scratch, (0, 0))
        write(tmp_path / "model")
        child.communicate(b"\n")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model": b"theirs", "outer": b"outer"}


@pytest.mark.parametrize("moment", [(fcntl, "flock"), (os, "replace")], ids=["before its lock", "once it is closed"])
def test_a_sweep_at_the_worst_moment_does_no_harm(tmp_path, monkeypatch, moment):
    real = getattr(*moment)

    def after_a_sweep(*arguments):
        monkeypatch.setattr(*moment, real)
        _files.sweep(tmp_path)
        return real(*arguments)

    monkeypatch.setattr(*moment, after_a_sweep)
    write(tmp_path / "model")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model": b"ours"}


def test_the_users_files_stay(tmp_path):
    scratch = left_by_a_kill(tmp_path / "model")
    names = [".model.0123abcd.tmp", "model.tmp", ".model.ontrain-scratch", scratch.name[1:], scratch.name + ".saved"]
    for name in names:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    scratch.unlink()
    scratch.symlink_to(names[0])
    write(tmp_path / "model")
    assert set(os.listdir(tmp_path)) == {*names, scratch.name, "model"}


def no_locks(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize(
    "doubt", [(_files, "_MACHINE", "0" * 8), (fcntl, "flock", no_locks)], ids=["remote", "no locks"]
)
def test_where_a_lock_cannot_tell_only_an_old_file_goes(tmp_path, monkeypatch, doubt):
    scratch = left_by_a_kill(tmp_path / "model")
    monkeypatch.setattr(*doubt)
    write(tmp_path / "model")
    assert scratch.exists()
    os.utime(scratch, (0, 0))
    write(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]


def test_many_writes_into_one_folder_list_few_names(tmp_path, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(_files, "_NAMES_PER_WRITE", 5)
    monkeypatch.setattr(os, "listdir", lambda folder: listed.extend(names := listdir(folder)) or names)
    for number in range(100):
        write(tmp_path / str(number))
    assert 100 < len(listed) <= 6 * 100
