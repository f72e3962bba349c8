"""Where compiled kernels are kept between runs.

Numba's own cache notices edits only to a function's own file, ignores compile flags, and runs whatever bytes it finds.
Ours is a folder named for every kernel source and setting, with one file for each variant: a checksum of its name and
contents, then the contents. There is no index and a file appears whole or not at all, so processes need no lock.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import config, serialize
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

from ontrain._files import atomic_write, sweep
from ontrain._version import __version__
from ontrain.errors import Error
from ontrain.kernels.target import FEATURES, LANES

_log = logging.getLogger("ontrain")

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def sources_digest(package: Path) -> str:
    """A hash of all that kernels are compiled from. `calls/` only chooses among them, so it is left out."""
    files = sorted(path for path in package.rglob("*.py") if path.relative_to(package).parts[0] != "calls")
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


# Read on import: after an upgrade, a process that still runs the old kernels must not file them as the new ones.
_SOURCES = sources_digest(Path(__file__).parents[1])

failures: list[str] = []  # for each kernel that this process could not keep, the reason


@functools.cache
def _key() -> str:
    versions = (__version__, numba.__version__, llvmlite.__version__, sys.version_info[:2])
    processor = (LANES, sorted(FEATURES), cpu_target.target_context.codegen().magic_tuple())
    flags = (int(config.OPT), config.BOUNDSCHECK, config.DEBUGINFO_DEFAULT)
    return hashlib.sha256(repr((_SOURCES, versions, processor, flags)).encode()).hexdigest()[:16]


@functools.cache
def cache_folder() -> Path | None:
    """The folder for this build's kernels, which may be read-only or not exist yet. None for a user with no home."""
    try:
        folder = Path(os.environ.get("ONTRAIN_CACHE_DIR") or platformdirs.user_cache_dir("ontrain"), _key()).absolute()
    except (OSError, RuntimeError):
        return None
    sweep(folder)
    return folder


class Entry:
    """The place of one variant of a function, with the two methods that Numba calls on a cache."""

    def __init__(self, function: Callable[..., Any], parameters: tuple[Any, ...]) -> None:
        variant = hashlib.sha256(repr([each.name for each in parameters]).encode()).hexdigest()[:16]
        self._name = f"{function.__module__}.{function.__name__}-{variant}.nbc"
        self._folder = cache_folder()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The compiled function, or None if it has to be compiled."""
        context.refresh()
        if self._folder is None or not os.path.lexists(path := self._folder / self._name):
            return None
        try:
            data = path.read_bytes() if path.is_file() else b""
            checksum, contents = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            if checksum != self._checksum(contents):
                raise ValueError("it is damaged")
            return CompileResult._rebuild(context, *pickle.loads(contents))
        except FileNotFoundError:  # another process has just found it damaged
            return None
        except Exception as problem:
            reason = getattr(problem, "strerror", None) or problem
            _log.warning("the cached kernel %r cannot be used (%s), so it is compiled again", str(path), reason)
            with contextlib.suppress(OSError):  # saving will report a cache that cannot be mended
                path.rmdir() if path.is_dir() else path.unlink()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        assert not compiled.library.has_dynamic_globals, "an address of this process would be kept"
        if self._folder is None:
            _not_kept("this user has no cache folder")
            return
        contents = serialize.dumps(compiled._reduce())
        try:
            self._folder.mkdir(mode=0o755, parents=True, exist_ok=True)
            with atomic_write(self._folder / self._name) as file:
                file.write(self._checksum(contents) + contents)
        except (Error, OSError) as problem:
            _not_kept(str(problem))

    def _checksum(self, contents: bytes) -> bytes:
        """The build and the name count too, so that a sound file in another's place is not taken for that one."""
        return hashlib.sha256(f"{_key()}/{self._name}\0".encode() + contents).digest()


def _not_kept(reason: str) -> None:
    if not failures:
        _log.warning("kernels will compile on every run (%s); set ONTRAIN_CACHE_DIR to a writable folder", reason)
    failures.append(reason)
