import errno
import os
import runpy
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ontrain
from ontrain.kernels.jit.compiler import subroutine
from ontrain.kernels.machine import cache
from ontrain.kernels.target import host
from tests.support.small_kernels import COMPILED, LOADED, double, negate, run, warnings_in

ROOT = Path(__file__).parents[2]


def entry_of(folder, *call):
    before = set(folder.glob("*"))
    run(*call)
    (entry,) = set(folder.glob("*")) - before
    return entry


def flip_a_bit(entry):
    data = bytearray(entry.read_bytes())
    data[len(data) // 3] ^= 1
    entry.write_bytes(data)


DAMAGES = {
    "zeroed page": lambda entry: entry.write_bytes((data := entry.read_bytes())[:512] + bytes(4096) + data[4608:]),
    "flipped bit": flip_a_bit,
    "truncated": lambda entry: os.truncate(entry, entry.stat().st_size - 1),
    "empty": lambda entry: entry.write_bytes(b""),
    "another function's": lambda entry: entry_of(entry.parent, negate).replace(entry),
    "another variant's": lambda entry: entry_of(entry.parent, double, np.int32).replace(entry),
    "a folder": lambda entry: (entry.unlink(), entry.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_reported_compiled_again_and_mended(folder, caplog, damage):
    entry = entry_of(folder, double)
    DAMAGES[damage](entry)
    assert [run(double), run(double)] == [COMPILED, LOADED]
    (warning,) = warnings_in(caplog)
    assert entry.name in warning and "damaged" in warning


def test_a_deleted_cache_comes_back(folder, caplog):
    entry_of(folder, double).unlink()
    folder.rmdir()
    assert [run(double), run(double)] == [COMPILED, LOADED]
    assert not warnings_in(caplog)


def test_compiling_is_one_notice(folder):
    code = "import logging; logging.basicConfig(level='INFO')\n"
    code += "from tests.support.small_kernels import *; run(double); run(negate)"
    ended = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    assert [line[:22] for line in ended.stderr.splitlines()] == ["INFO:ontrain:compiling"]


def test_a_read_only_cache_serves_what_is_sound(folder, caplog, monkeypatch):
    run(double)
    flip_a_bit(entry_of(folder, negate))

    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, "Read-only file system")

    with monkeypatch.context() as patch:  # modes would not stop root
        patch.setattr(os, "open", refuse)
        patch.setattr(os, "unlink", refuse)
        assert run(double) == LOADED and not warnings_in(caplog)
        assert run(negate) == ([-1, -2, -3], False)
    assert "Read-only file system" in warnings_in(caplog)[-1]


def test_a_full_disk_is_reported_once_and_leaves_nothing(folder, caplog, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert [run(double), run(double)] == [COMPILED, COMPILED]
    (warning,) = warnings_in(caplog)
    assert "No space left" in warning and str(folder) in warning
    assert len(cache.failures) == 2 and not os.listdir(folder)


def test_processes_that_meet_damage_at_once_all_get_the_right_kernels(folder):
    entries = [entry_of(folder, double), entry_of(folder, negate)]
    for entry in entries:
        flip_a_bit(entry)
    code = "from tests.support.small_kernels import *; print(); input(); print(run(double)[0], run(negate)[0])"
    options = {"cwd": ROOT, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    children = [subprocess.Popen([sys.executable, "-uc", code], **options) for _ in range(3)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    assert [child.communicate()[0] for child in children] == ["[2, 4, 6] [-1, -2, -3]\n"] * 3
    assert set(folder.iterdir()) <= set(entries)
    assert run(double)[0] == [2, 4, 6]


def test_numbas_switch_for_running_in_python_is_refused(folder, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with pytest.raises(ontrain.OptionError, match="NUMBA_DISABLE_JIT"):
        run(double)


def test_each_target_has_a_folder_that_other_cache_sizes_share(folder):
    other = replace(host(), lanes=4 if host().lanes > 4 else 8)
    assert [run(double), run(double, target=other), run(double, target=other)] == [COMPILED, COMPILED, LOADED]
    assert run(double, target=replace(host(), l1_bytes=1024, l2_bytes=2048)) == LOADED
    assert set(folder.parent.iterdir()) == {folder, cache.cache_folder(other)}


def test_an_edit_to_any_source_of_kernels_changes_the_key(tmp_path):
    package = shutil.copytree(ROOT / "ontrain", tmp_path / "ontrain", ignore=shutil.ignore_patterns("__pycache__"))

    def is_noticed(path):
        before = cache.sources_digest(package)
        path.write_text(path.read_text() + "\n")
        return cache.sources_digest(package) != before

    planning = set((package / "kernels/calls").rglob("*.py"))
    loops = {package / "_arithmetic.py", *(package / "kernels").rglob("*.py")} - planning
    assert {package / "kernels/jit/simd.py", package / "kernels/winograd/tiles.py"} < loops
    assert all(map(is_noticed, loops)) and not any(map(is_noticed, planning))


def test_an_edit_to_a_loop_that_stands_elsewhere_is_noticed(folder, tmp_path):
    def scaled(factor):
        (tmp_path / "own.py").write_text(f"def scale(words, count):\n    words[0] *= {factor}\n")
        return run(subroutine(runpy.run_path(str(tmp_path / "own.py"), run_name=__name__)["scale"]))

    assert [scaled(5), scaled(7), scaled(5)] == [([5, 2, 3], False), ([7, 2, 3], False), ([5, 2, 3], True)]


def test_an_entry_that_cannot_be_replaced_is_reported(folder, caplog):
    entry = entry_of(folder, double)
    entry.unlink()
    (entry / "inner").mkdir(parents=True)
    assert run(double) == COMPILED
    assert len(cache.failures) == 1 and "will compile on every run" in warnings_in(caplog)[-1]


def test_code_that_was_tuned_for_a_named_processor_serves_the_host(folder):
    tuned = replace(host(), tuning="generic")
    assert [run(double, target=tuned), run(double)] == [COMPILED, LOADED]
    assert not folder.exists()


def test_only_other_builds_that_are_long_unused_are_pruned(folder):
    def make(name, file, days):
        (place := folder.parent / name).mkdir()
        (place / file).write_bytes(b"kept")
        os.utime(place, (time.time() - days * 24 * 3600,) * 2)
        return place / file

    make("linux-x86-64-4-0123456789abcdef-host", "old.kernel", 31)
    make("0123456789abcdef", "of_the_first_release.nbc", 31)
    kept = [
        make("linux-x86-64-4-aaaaaaaaaaaaaaaa-host", "recent.kernel", 29),
        make(f"linux-armv8-a-4-{cache.SOURCES}-cortex-a76", "for_a_board.kernel", 400),
        make("photos", "users.kernel", 400),
        make("fedcba9876543210", "users.txt", 400),
    ]
    run(double)
    assert set(folder.parent.iterdir()) == {folder, *(path.parent for path in kept)}
    assert all(path.read_bytes() == b"kept" for path in kept)
