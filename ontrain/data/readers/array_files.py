"""Files that say what array they hold: .npy, .npz and MNIST's idx."""

import contextlib
import gzip
import math
import os
import struct
import tokenize
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Literal

import numpy as np
from numpy.lib import format as npy

from ontrain.data.readers.opening import FilePath, open_bytes, reading
from ontrain.data.readers.spool import spooled
from ontrain.errors import DataError

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_RANK = 16
_CHUNK_BYTES = 1 << 20
_ZIP_ERRORS = (zipfile.BadZipFile, RuntimeError, ValueError)


def array_format(path: FilePath) -> str | None:
    """One of npy, npz and idx, going by the first bytes; None for anything else."""
    with reading(path), open_bytes(path) as file:
        start = file.read(6)
    if start == npy.MAGIC_PREFIX:
        return "npy"
    if start[:4] in (b"PK\x03\x04", b"PK\x05\x06"):
        return "npz"
    if len(start) == 6 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and 0 < start[3] <= _MAX_RANK:
        return "idx"
    return None


def read_array(path: FilePath, name: str | None = None) -> np.ndarray:
    """The array in a .npy or idx file, gzipped or not, or the one called `name` in a .npz.

    Large arrays are memory-mapped, and nothing is ever unpickled.
    """
    kind = array_format(path)
    if kind is None:
        raise DataError(f"{path} is not a .npy, .npz or idx file")
    if kind == "npz":
        return _read_member(path, name)
    if name is not None:
        raise DataError(f"{path} is not a .npz, so it has no array called {name!r}")
    with reading(path), open_bytes(path) as file:
        mappable = None if isinstance(file, gzip.GzipFile) else path
        return (_read_npy if kind == "npy" else _read_idx)(file, str(path), mappable)


def array_names(path: FilePath) -> list[str]:
    """The names of the arrays in a .npz."""
    try:
        with reading(path), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except _ZIP_ERRORS as problem:
        raise DataError(f"{path} is a damaged .npz: {problem}") from problem
    names = [member.removesuffix(".npy") for member in members if member.endswith(".npy")]
    if not names:
        raise DataError(f"{path} is a zip archive with no arrays: save a spreadsheet as CSV, and unpack images")
    return names


def _read_member(path: FilePath, name: str | None) -> np.ndarray:
    names = array_names(path)
    if name is None and len(names) == 1:
        name = names[0]
    if name is None:
        raise DataError(f"{path} has several arrays: name one of {names}")
    return read_members(path, [name])[name]


def read_members(path: FilePath, wanted: Iterable[str]) -> dict[str, np.ndarray]:
    """Some arrays of a .npz, together, since each opening reads its whole directory."""
    names, arrays = dict.fromkeys(array_names(path)), {}
    try:
        with reading(path), zipfile.ZipFile(path) as archive:
            for name in wanted:
                if name not in names:
                    raise DataError(f"{path} has no array called {name!r}: name one of {list(names)}")
                with archive.open(f"{name}.npy") as file:
                    arrays[name] = _read_npy(file, f"{path}:{name}", None)
    except _ZIP_ERRORS as problem:
        raise DataError(f"{path} is a damaged .npz: {problem}") from problem
    return arrays


def text_lists(path: FilePath) -> list[str]:
    """The names of those arrays in a .npz that are lists of texts. Only their headers are read."""
    found = []
    with reading(path), zipfile.ZipFile(path) as archive:
        for name in array_names(path):
            with contextlib.suppress(DataError, *_ZIP_ERRORS), archive.open(f"{name}.npy") as file:
                shape, _, dtype = _read_header(file, name)
                found += [name] if len(shape) == 1 and shape[0] and dtype.kind in "US" else []
    return found


def _read_header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        return read_header(file)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as problem:
        raise DataError(f"{name} has a damaged header: {problem}") from problem


def _read_npy(file: IO[bytes], name: str, mappable: FilePath | None) -> np.ndarray:
    shape, fortran_order, dtype = _read_header(file, name)
    if dtype.hasobject:
        raise DataError(f"{name} holds pickled Python objects, which are never loaded: save an array of numbers")
    if dtype.kind not in "biufUS" or not dtype.itemsize:
        raise DataError(f"{name} holds values of type {dtype}, where numbers or class names are needed")
    return _read_values(file, name, mappable, dtype, shape, "F" if fortran_order else "C")


def _read_idx(file: IO[bytes], name: str, mappable: FilePath | None) -> np.ndarray:
    _, _, type_code, rank = file.read(4)
    sizes = file.read(4 * rank)
    if len(sizes) < 4 * rank:
        raise DataError(f"{name} is cut short inside its header")
    return _read_values(file, name, mappable, np.dtype(_IDX_TYPES[type_code]), struct.unpack(f">{rank}I", sizes), "C")


def _read_values(
    file: IO[bytes],
    name: str,
    mappable: FilePath | None,
    dtype: np.dtype,
    shape: tuple[int, ...],
    order: Literal["C", "F"],
) -> np.ndarray:
    if not 0 < len(shape) <= _MAX_RANK or min(shape) < 1:
        raise DataError(f"{name} has no samples: its shape is {shape}")
    needed = math.prod(shape) * dtype.itemsize
    copied = spooled(_chunks(file, 0 if mappable else needed + 1))  # reading past the end has the checksum verified
    present = copied.size if mappable is None else os.path.getsize(mappable) - file.tell()
    if present != needed:
        problem = f"is cut short at {present}" if present < needed else "has more"
        raise DataError(f"{name} should have {needed} bytes of {dtype.name} for its shape {shape}, but {problem}")
    if mappable is None:
        return copied.view(dtype).reshape(shape, order=order)
    return np.memmap(mappable, dtype, "r", offset=file.tell(), shape=shape, order=order)


def _chunks(file: IO[bytes], most: int) -> Iterator[bytes]:
    while most and (chunk := file.read(min(_CHUNK_BYTES, most))):
        most -= len(chunk)
        yield chunk
