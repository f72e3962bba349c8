"""Where compiled kernels are kept between runs.

Numba's own cache notices edits only to a function's own file and ignores compile flags, so ours lives in a folder
named for every kernel source and setting.
"""

import contextlib
import functools
import hashlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock
import numba
import platformdirs
from numba.core import config

from ontrain.kernels.target import FEATURES, LANES

_log = logging.getLogger("ontrain")


def _key() -> str:
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    settings = (LANES, sorted(FEATURES), config.CPU_NAME, int(config.OPT), numba.__version__, sys.version_info[:2])
    digest.update(repr(settings).encode())
    return digest.hexdigest()[:16]


@functools.cache
def cache_folder() -> Path | None:
    """The folder for this build's kernels, or None where it cannot be written."""
    try:
        folder = Path(os.environ.get("ONTRAIN_CACHE_DIR") or platformdirs.user_cache_dir("ontrain")) / _key()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as problem:
        _log.warning("kernels will compile on every run (%s); set ONTRAIN_CACHE_DIR to a writable folder", problem)
        return None
    return folder


@contextlib.contextmanager
def redirected(folder: Path) -> Iterator[None]:
    """Point Numba's cache at `folder`, leaving the application's own setting as it was."""
    previous, config.CACHE_DIR = config.CACHE_DIR, str(folder)
    try:
        yield
    finally:
        config.CACHE_DIR = previous


def lock(folder: Path, name: str) -> filelock.BaseFileLock:
    """Numba updates a function's cache index with no lock, so processes that compile at once would corrupt it."""
    return filelock.FileLock(folder / f"{name}.lock")
