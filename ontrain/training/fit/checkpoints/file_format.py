"""The checkpoint file: a JSON header, raw arrays and a checksum. docs/checkpoints.md gives the layout."""

import json
import math
import os
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ontrain._files import PathLike, atomic_write
from ontrain._hashing import SHA256_BYTES, sha256
from ontrain.errors import CheckpointError, OptionError

FORMAT = 2  # format 1 has the same layout
MAGIC = b"ONTRAIN\x1a"
PREFIX = struct.Struct("<8sIIQ")  # magic, format, the header's size, the file's size
_LARGEST_HEADER = 64 << 20
_TYPES = frozenset(
    ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
)


def header_text(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    for name, array in arrays.items():
        if array.dtype.name not in _TYPES:
            raise OptionError(f"a checkpoint cannot hold {name!r}, which is an array of {array.dtype}")
    listing = [[name, array.dtype.name, array.shape] for name, array in arrays.items()]
    try:
        return json.dumps({**header, "arrays": listing}, default=_plain)
    except (TypeError, ValueError) as problem:
        raise OptionError(f"a callback's state must be arrays and values that JSON can hold: {problem}") from None


def start_of(text: str, arrays: Mapping[str, np.ndarray]) -> tuple[bytes, int]:
    """A file's bytes before its arrays, and its whole size."""
    header = text.encode()
    size = PREFIX.size + len(header) + sum(array.nbytes for array in arrays.values()) + SHA256_BYTES
    return PREFIX.pack(MAGIC, FORMAT, len(header), size) + header, size


def write(path: PathLike, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    start, _ = start_of(header_text(header, arrays), arrays)
    digest = sha256()
    with atomic_write(path) as file:

        def put(data: Any) -> None:
            digest.update(data)
            file.write(data)

        put(start)
        for array in arrays.values():
            put(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8))
        file.write(digest.digest())


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, and read-only arrays by name."""
    data, header_size = _verified(path)
    start = PREFIX.size + header_size
    arrays = {}
    try:
        header = json.loads(bytes(data[PREFIX.size : start]))
        for name, type_name, shape in header["arrays"]:
            is_shape = len(shape) <= 32 and all(type(size) is int and size >= 0 for size in shape)
            if not (isinstance(name, str) and type_name in _TYPES and is_shape) or name in arrays:
                raise ValueError("an array is described wrongly")
            array = np.frombuffer(data, np.dtype(type_name).newbyteorder("<"), math.prod(shape), start)
            arrays[name] = array.reshape(shape)
            start += array.nbytes
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as problem:
        raise damaged(path, f"its header makes no sense ({problem})") from None
    if start != len(data):
        raise damaged(path, "its arrays do not fill it")
    return header, arrays


def damaged(path: PathLike, reason: str) -> CheckpointError:
    return CheckpointError(f"the checkpoint {os.fspath(path)!r} is damaged: {reason}")


def _verified(path: PathLike) -> tuple[memoryview, int]:
    """Everything before the checksum, and the header's size."""
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"expected the path of a checkpoint, not {type(path).__name__}")
    name = repr(os.fspath(path))
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # opening a pipe would hang
            raise CheckpointError(f"{name} is not a checkpoint file")
        with open(path, "rb", buffering=0) as file:
            prefix = file.read(PREFIX.size)
            if not prefix.startswith(MAGIC):
                raise CheckpointError(f"{name} is not an ontrain checkpoint")
            if len(prefix) < PREFIX.size:
                raise damaged(path, "it is cut short")
            _, version, header_size, size = PREFIX.unpack(prefix)
            if not 1 <= version <= FORMAT:
                raise CheckpointError(f"{name} has checkpoint format {version}; this ontrain reads 1 to {FORMAT}")
            if size != (actual := os.fstat(file.fileno()).st_size):
                raise damaged(path, f"it has {actual} bytes, and should have {size}")
            if header_size > min(_LARGEST_HEADER, size - PREFIX.size - SHA256_BYTES):
                raise damaged(path, "its header is too large")
            file.seek(0)
            data = memoryview(file.readall())
    except (OSError, ValueError) as problem:
        raise CheckpointError(f"cannot read {name}: {getattr(problem, 'strerror', None) or problem}") from None
    if sha256(data[:-SHA256_BYTES]).digest() != data[-SHA256_BYTES:]:
        raise damaged(path, "its checksum is wrong")
    return data[:-SHA256_BYTES], header_size


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{type(value).__name__} is neither")
