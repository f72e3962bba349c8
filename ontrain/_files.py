"""Writing a file so that it is either whole or as it was, and so that a killed writer leaves nothing for good."""

import contextlib
import errno
import os
import platform
import re
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ontrain.errors import Error, OptionError, WriteError

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]

_MACHINE = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_SCRATCH_SUFFIX = ".ontrain-scratch"
_SCRATCH_NAME = re.compile(r"(?s)\..*\.(?P<machine>[0-9a-f]{8})-[0-9a-f]{8}" + re.escape(_SCRATCH_SUFFIX))
_ABANDONED_SECONDS = 3600
_NAMES_PER_WRITE = 1000  # a larger folder is not listed for every write, which would take quadratic time
_writes_until_sweep: dict[Path, int] = {}


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` when the block ends, and vanishes if the block fails.

    A path that cannot be written is an OptionError; a failure on the way, such as a full disk, is a WriteError.
    """
    target = _target(path)
    with _failures_named(repr(os.fspath(path))):
        if _is_stream(path):  # replacing /dev/null or a pipe would destroy it
            with open(path, "wb") as stream:
                yield stream
            return
        with _scratch_beside(target, path) as (scratch, file):
            with contextlib.suppress(OSError):  # a new file, or a file system with no modes
                os.chmod(scratch, stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            os.replace(scratch, target)
    _sync_folder(target.parent)


def check_writable(path: PathLike) -> None:
    """Raise the error that `atomic_write` would, before there is work to lose."""
    target = _target(path)
    if not _is_stream(path):
        if target.exists() and (reason := _why_irreplaceable(target)):
            raise _refusal(path, reason)
        with _failures_named(repr(os.fspath(path))), _scratch_beside(target, path) as (_, file):
            file.write(b"\0")  # a disk that is full still takes an empty file
            file.flush()


def writing_temporary(what: str) -> contextlib.AbstractContextManager[None]:
    """A block that writes `what`, such as "the rows of a table", to a file from `tempfile`. Failures name both."""
    return _failures_named(f"{what} to a temporary file", is_temporary=True)


@contextlib.contextmanager
def temporary_copy(data: bytes | memoryview, what: str) -> Iterator[Path]:
    """The path of a temporary file that holds `data` while the block lasts."""
    with contextlib.ExitStack() as stack:
        with writing_temporary(what):
            scratch, file = stack.enter_context(_scratch(Path(tempfile.gettempdir(), "copy"), 0o600))
            file.write(data)
            file.close()
        del data
        yield scratch


@contextlib.contextmanager
def claimed(path: PathLike) -> Iterator[bool]:
    """Gives False if another process is in such a block for the same file. True also where that cannot be told."""
    target = Path(os.path.realpath(path))
    name = os.fsencode(target.name)
    marker = target.with_name(f".{target.name[:40]}.{zlib.crc32(name):08x}-{zlib.adler32(name):08x}{_SCRATCH_SUFFIX}")
    with contextlib.ExitStack() as stack:
        is_ours = True
        try:
            if not _is_stream(path):
                _lock(stack.enter_context(open(marker, "ab")).fileno(), is_shared=False, waits=False)
                stack.callback(marker.unlink, missing_ok=True)
        except BlockingIOError:
            is_ours = False
        except OSError:  # writing the file itself will say why
            pass
        yield is_ours


def sweep(folder: Path) -> None:
    """Remove the scratch files that killed writers have left in `folder`."""
    if writes := _writes_until_sweep.pop(folder, 0):
        _writes_until_sweep[folder] = writes - 1
        return
    try:
        names = os.listdir(folder)
    except OSError:  # one may be allowed to write there, but not to look
        return
    if len(names) >= _NAMES_PER_WRITE:
        _writes_until_sweep[folder] = len(names) // _NAMES_PER_WRITE
    for match in filter(None, map(_SCRATCH_NAME.fullmatch, names)):
        with contextlib.suppress(OSError):  # it is in use, or another user's, or gone already
            _remove_if_abandoned(folder / match[0], match["machine"] == _MACHINE)


def _remove_if_abandoned(scratch: Path, is_local: bool) -> None:
    status = scratch.lstat()
    is_old = time.time() - status.st_mtime > _ABANDONED_SECONDS
    # A free lock proves nothing about another machine's writer: some network file systems keep their locks apart.
    if stat.S_ISREG(status.st_mode) and (is_local or is_old):
        with open(scratch, "rb") as file:
            if _lock(file.fileno(), is_shared=True, waits=False):
                scratch.unlink()  # under the lock, so that a writer that has only just made it notices
                return
        if is_old:
            scratch.unlink()


def _lock(descriptor: int, *, is_shared: bool, waits: bool) -> bool:
    """False where there are no locks. Unless it `waits`, a lock that another holds is a BlockingIOError."""
    if sys.platform == "win32":
        return False
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | (0 if waits else fcntl.LOCK_NB))
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _scratch(target: Path, mode: int = 0o666) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file beside `target`. It stays locked, even once closed, until the block ends and its name is removed."""
    sweep(target.parent)
    while True:
        scratch = target.with_name(f".{target.name[:40]}.{_MACHINE}-{os.urandom(4).hex()}{_SCRATCH_SUFFIX}")
        with contextlib.ExitStack() as stack:
            file = open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
            stack.callback(_discard, scratch, file)
            if _lock(file.fileno(), is_shared=False, waits=True):
                stack.callback(os.close, os.dup(file.fileno()))
            if scratch.exists():  # or else a sweep came before the lock
                yield scratch, file
                return


def _discard(scratch: Path, file: BinaryIO) -> None:
    with contextlib.suppress(OSError):  # what is still in its buffer is not wanted, and must not hide the first failure
        file.close()
    scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def _scratch_beside(target: Path, path: PathLike) -> Iterator[tuple[Path, BinaryIO]]:
    with contextlib.ExitStack() as stack:
        try:
            opened = stack.enter_context(_scratch(target))
        except OSError as problem:
            if problem.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO):
                raise
            raise _refusal(path, problem.strerror or str(problem)) from problem
        yield opened


@contextlib.contextmanager
def _failures_named(what: str, is_temporary: bool = False) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except OSError as problem:
        if not is_temporary and problem.filename and not str(problem.filename).endswith(_SCRATCH_SUFFIX):
            raise  # it is about some other file, which the block was reading
        where = f" in {os.fsdecode(tempfile.tempdir)!r}" if is_temporary and tempfile.tempdir else ""
        remedy = "; set TMPDIR to a folder with more room" if is_temporary else ""
        failure = WriteError(f"cannot write {what}{where}: {problem.strerror or problem}{remedy}")
        failure.errno = problem.errno
        raise failure from problem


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


def _why_irreplaceable(target: Path) -> str | None:
    """What would stop only the last step of a write, the renaming."""
    folder = target.parent.stat()
    if folder.st_mode & stat.S_ISVTX and os.geteuid() not in (0, folder.st_uid, target.stat().st_uid):
        return "it is another user's, in a folder where only its owner may replace it"
    if _mount_of(target) != _mount_of(target.parent):
        return "it is mounted by itself, so it cannot be replaced whole; mount its folder instead"
    return None


def _mount_of(path: Path) -> list[str]:
    """Empty where the system does not tell. A device number would miss a bind mount, and is no guide on overlayfs."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(path, getattr(os, "O_PATH", os.O_RDONLY)))
        return re.findall(r"mnt_id:\s*(\d+)", Path(f"/proc/self/fdinfo/{descriptor}").read_text())
    return []


def _refusal(path: PathLike, reason: str) -> OptionError:
    return OptionError(f"cannot write {os.fspath(path)!r}: {reason}")


def _is_stream(path: PathLike) -> bool:
    """Asked of the path as given, since /dev/stdout and /dev/fd/3 may resolve to a name that does not exist."""
    return os.path.exists(path) and not os.path.isfile(path)


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
