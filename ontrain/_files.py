"""Writing a file so that it is either whole or as it was."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ontrain.errors import OptionError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends, and vanishes if the block fails.

    A path that cannot be written is an OptionError; a failure on the way, such as a full disk, stays an OSError.
    """
    target = _target(path)
    if _is_stream(target):  # replacing /dev/null or a pipe would destroy it
        with open(path, "wb") as stream:
            yield stream
        return
    scratch, file = _open_beside(target, path)
    try:
        with file:
            with contextlib.suppress(OSError):  # a new file, or a file system with no modes
                os.chmod(scratch, stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    except BaseException:
        scratch.unlink(missing_ok=True)
        raise
    _sync_folder(target.parent)


def check_writable(path: PathLike) -> None:
    """Raise the OptionError that `atomic_write` would, before there is work to lose."""
    target = _target(path)
    if not _is_stream(target):
        scratch, file = _open_beside(target, path)
        file.close()
        scratch.unlink()


def _target(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"expected the path of a file to write, not {type(path).__name__}")
    try:
        target = Path(os.path.realpath(path))
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise _refusal(path, "it is a folder")
        if not target.parent.is_dir():
            raise _refusal(path, f"there is no folder {str(target.parent)!r}")
        if target.exists() and not os.access(target, os.W_OK):
            raise _refusal(path, "it is read-only")
    except OptionError:
        raise
    except (OSError, ValueError) as problem:
        raise _refusal(path, getattr(problem, "strerror", None) or str(problem)) from problem
    return target


def _refusal(path: PathLike, reason: str) -> OptionError:
    return OptionError(f"cannot write {os.fspath(path)!r}: {reason}")


def _is_stream(target: Path) -> bool:
    return target.exists() and not target.is_file()


def _open_beside(target: Path, path: PathLike) -> tuple[Path, BinaryIO]:
    scratch = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        return scratch, open(scratch, "xb")
    except OSError as problem:
        raise _refusal(path, problem.strerror or str(problem)) from problem


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
