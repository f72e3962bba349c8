"""Opening data files, so that every failure names its file."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from ontrain.errors import DataError, Error, OptionError

FilePath = str | os.PathLike[str]


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Turn the system's and the decompressor's errors into a DataError."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"expected the path of a data file, not {type(path).__name__}")
    try:
        yield
    except Error:
        raise  # a failed write of a temporary file is an OSError too, and no fault of this file
    except (OSError, EOFError, zlib.error) as problem:
        raise DataError(f"cannot read {path}: {getattr(problem, 'strerror', None) or problem}") from problem


def open_bytes(path: FilePath) -> IO[bytes]:
    """The file's content, unpacked if it is gzipped. Browsers unpack without renaming, so the name is not asked."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise DataError(f"{path} is a folder or a pipe, where a file is needed")
    with open(path, "rb") as file:
        packed = file.read(3) == b"\x1f\x8b\x08"
    return cast(IO[bytes], gzip.open(path)) if packed else open(path, "rb")


def checked_encoding(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, TypeError, ValueError) as problem:
        raise OptionError(f"{encoding!r} is not the name of a text encoding") from problem
    return encoding
