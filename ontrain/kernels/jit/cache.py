"""Where compiled kernels are kept between runs.

Numba's own cache notices edits only to a function's own file, ignores compile flags, and runs whatever bytes it finds.
Ours is a folder named for every kernel source, setting and target, with one file for each variant: a checksum of its
name and contents, then the contents. There is no index and a file appears whole or not at all, so processes need no
lock. Whatever cannot be read or written is reported.
"""

import functools
import hashlib
import inspect
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from ontrain._files import atomic_write, sweep
from ontrain._version import __version__
from ontrain.errors import Error
from ontrain.kernels.target import Target

_log = logging.getLogger("ontrain")

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_PACKAGE = Path(__file__).parents[2]

failures: list[str] = []  # for each kernel that this process could not keep, the reason


def sources_digest(package: Path) -> str:
    """A hash of all that a copy of ontrain compiles kernels from. `calls/` only chooses among them."""
    kernels = package / "kernels"
    loops = sorted(path for path in kernels.rglob("*.py") if not path.is_relative_to(kernels / "calls"))
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, [package / "_arithmetic.py", *loops]))).hexdigest()


# Read when the loops are imported, which may be long before they compile: after an upgrade, a process that still runs
# the old ones must not file them as the new ones.
_SOURCES = sources_digest(_PACKAGE)


def _foreign_source(function: Callable[..., Any]) -> bytes:
    """The file of a loop that stands outside `kernels/`, as an operator's own may."""
    path = Path(inspect.getfile(function))
    return b"" if path.is_relative_to(_PACKAGE / "kernels") else path.read_bytes()


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@functools.cache
def _key(target: Target) -> str:
    from ontrain.kernels.jit import numba_private

    return _short_hash((_SOURCES, __version__, numba_private.settings(), target.without_caches()))


@functools.cache
def cache_folder(target: Target) -> Path | None:
    """The folder for this build's kernels, which may be read-only or not exist yet. None for a user with no home."""
    key = _key(target)
    try:
        folder = Path(os.environ.get("ONTRAIN_CACHE_DIR") or platformdirs.user_cache_dir("ontrain"), key).absolute()
    except (OSError, RuntimeError):  # reported when there is a kernel to keep
        return None
    sweep(folder)
    return folder


class Entry:
    """The place of one variant of a function."""

    def __init__(self, function: Callable[..., Any], parameters: Sequence[str], target: Target) -> None:
        variant = _short_hash((parameters, _foreign_source(function)))
        name, folder = f"{function.__module__}.{function.__name__}-{variant}.nbc", cache_folder(target)
        self._path = folder and folder / name
        # The build and the name count in the checksum, so that a sound file in another's place is not taken.
        self._label = f"{_key(target)}/{name}\0".encode()
        self._is_spoilt = False

    def load(self, rebuild: Callable[[bytes], Any]) -> Any:
        """What `rebuild` makes of the contents, or None if the function has to be compiled."""
        if (path := self._path) is None or not os.path.lexists(path):
            return None
        try:
            data = path.read_bytes() if path.is_file() else b""
            checksum, contents = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
            if checksum != self._checksum(contents):
                raise ValueError("it is damaged")
            return rebuild(contents)
        except FileNotFoundError:  # another process is mending it
            return None
        except Exception as problem:
            reason = getattr(problem, "strerror", None) or problem
            _log.warning("the cached kernel %r cannot be used (%s), so it is compiled again", str(path), reason)
            self._is_spoilt = True
            return None

    def save(self, contents: bytes) -> None:
        if (path := self._path) is None:
            return _not_kept("this user has no cache folder")
        try:
            if self._is_spoilt:  # it may be no plain file, which a write would not replace
                path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(self._checksum(contents) + contents)
        except (Error, OSError) as problem:
            _not_kept(str(problem))

    def _checksum(self, contents: bytes) -> bytes:
        return hashlib.sha256(self._label + contents).digest()


def _not_kept(reason: str) -> None:
    if not failures:
        _log.warning("kernels will compile on every run (%s); set ONTRAIN_CACHE_DIR to a writable folder", reason)
    failures.append(reason)
