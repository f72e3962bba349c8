"""Where machine code is kept between runs.

A folder is named for an instruction set, a hash of every kernel source, and a tuning. It has one file for each
variant: a checksum of its name and contents, then the contents. There is no index and a file appears whole or not at
all, so processes need no lock. Nothing in a name needs the compiler to work out, or depends on its version.
"""

import contextlib
import functools
import inspect
import logging
import os
import re
import struct
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple, get_args

import platformdirs

from ontrain._files import atomic_write, sweep
from ontrain._version import __version__
from ontrain.errors import Error
from ontrain.kernels.arguments import Row
from ontrain.kernels.jit.compiler import Variant
from ontrain.kernels.target import HOST, Target

_log = logging.getLogger("ontrain")

_PACKAGE = Path(__file__).parents[2]
_HEADER = struct.Struct("<16sQ")  # the checksum, and the length of the object file
_UNUSED_SECONDS = 30 * 24 * 3600  # after which another build's folder is pruned
_FOLDER_NAME = re.compile(r"([\w.-]+-)?[0-9a-f]{16}(-[\w-]+)?")
_SUFFIXES = (".kernel", ".nbc", ".nbi")  # of what any release has kept

failures: list[str] = []  # for each kernel that this process could not keep, the reason


class Code(NamedTuple):
    object_file: bytes
    library: bytes = b""  # the same as a shared library, where there was a linker


def _digest(*pieces: bytes) -> str:
    """It guards against accidents only. Importing `hashlib` would add 4 MiB to every process."""
    data = b"\0".join(pieces)
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


def sources_digest(package: Path) -> str:
    """A hash of all that a copy of ontrain compiles kernels from. `calls/` only chooses among them."""
    paths = [package / "_arithmetic.py"]
    for folder, inner, names in os.walk(package / "kernels"):
        inner[:] = sorted(set(inner) - {"calls", "__pycache__"})
        paths += [Path(folder, name) for name in sorted(names) if name.endswith(".py")]
    return _digest(__version__.encode(), *(_digest(path.read_bytes()).encode() for path in paths))


# Read when the loops are imported, which may be long before they compile: after an upgrade, a process that still runs
# the old ones must not file them as the new ones.
SOURCES = sources_digest(_PACKAGE)


def _build(target: Target) -> str:
    return f"{target.system}-{target.instructions.name}-{target.lanes}-{SOURCES}"


def cache_folder(target: Target, root: str | None = None) -> Path | None:
    """The folder for this build's kernels, which may be read-only or not exist yet. None for a user with no home."""
    try:
        root = root or os.environ.get("ONTRAIN_CACHE_DIR") or platformdirs.user_cache_dir("ontrain")
        return Path(root, f"{_build(target)}-{target.tuning}").absolute()
    except (OSError, RuntimeError):  # reported when there is a kernel to keep
        return None


@functools.cache
def _open_folders(own: Path, target: Target) -> list[Path]:
    """Where to look. Code that another machine made for this instruction set serves the host, whatever its tuning."""
    sweep(own)
    others = sorted(own.parent.glob(f"{_build(target)}-*")) if target.tuning == HOST else []
    folders = list(dict.fromkeys([own, *others]))
    for folder in folders:
        with contextlib.suppress(OSError):
            os.utime(folder)  # so that it is not pruned
    return folders


@functools.cache
def _prune(root: Path) -> None:
    """The root may be any folder of the user's, so only files and folders that are named as ours are touched."""
    for folder in root.glob("*"):
        with contextlib.suppress(OSError):
            is_other = _FOLDER_NAME.fullmatch(folder.name) and SOURCES not in folder.name and not folder.is_symlink()
            if is_other and time.time() - folder.stat().st_mtime > _UNUSED_SECONDS:
                for parent, _, names in os.walk(folder, topdown=False):
                    if entries := [name for name in names if name.endswith(_SUFFIXES)]:
                        for name in entries:
                            Path(parent, name).unlink()
                        Path(parent).rmdir()
                folder.rmdir()


def _name_of(kind: Any) -> str:
    return f"{kind.holder.__name__}{kind.statics}" if isinstance(kind, Row) else get_args(kind)[1]


def symbol_of(variant: Variant) -> str:
    """The name of a variant's C function, and of its file."""
    routine, source = variant.routine, inspect.getfile(variant.routine.function)
    foreign = b"" if source.startswith(str(_PACKAGE / "kernels")) else Path(source).read_bytes()  # as an operator's own
    parameters = " ".join([routine.path, *map(_name_of, variant.parameters)])
    return f"ontrain_{routine.name.strip('_')}_{_digest(parameters.encode(), foreign)}"


class Entry:
    """The place of one variant, in the usual cache or under another `root`."""

    def __init__(self, variant: Variant, root: str | None = None) -> None:
        self.variant, self.symbol = variant, symbol_of(variant)
        self._name, own = f"{self.symbol}.kernel", cache_folder(variant.target, root)
        self._folders = _open_folders(own, variant.target) if own else []
        self._is_spoilt = False

    def load(self) -> Code | None:
        """None if it has to be compiled."""
        for folder in self._folders:
            if os.path.lexists(path := folder / self._name):
                try:
                    return self._unpacked(path.read_bytes() if path.is_file() else b"")
                except FileNotFoundError:  # another process is mending it
                    continue
                except (OSError, ValueError) as problem:
                    reason = getattr(problem, "strerror", None) or problem
                    _log.warning("the cached kernel %r cannot be used (%s), so it is compiled again", str(path), reason)
                    self._is_spoilt = True
        return None

    def save(self, code: Code) -> None:
        if not self._folders:
            return _not_kept("this user has no cache folder")
        path = self._folders[0] / self._name
        try:
            if self._is_spoilt:  # it may be no plain file, which a write would not replace
                path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(_HEADER.pack(self._checksum(code), len(code.object_file)) + b"".join(code))
        except (Error, OSError) as problem:
            return _not_kept(str(problem))
        _prune(path.parent.parent)

    def _unpacked(self, data: bytes) -> Code:
        checksum, length = _HEADER.unpack_from(data.ljust(_HEADER.size))
        contents = data[_HEADER.size :]
        code = Code(contents[:length], contents[length:])
        if checksum != self._checksum(code):
            raise ValueError("it is damaged")
        return code

    def _checksum(self, code: Code) -> bytes:
        """The build and the name count in it, so that a sound file in another's place is not taken."""
        return _digest(f"{_build(self.variant.target)}/{self._name}".encode(), *code).encode()


def _not_kept(reason: str) -> None:
    if not failures:
        _log.warning("kernels will compile on every run (%s); set ONTRAIN_CACHE_DIR to a writable folder", reason)
    failures.append(reason)
