"""Raw data files: no header, all samples of the first tensor, then all of the second, each in its own type."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ontrain._files import atomic_write
from ontrain.data.dataset import Dataset
from ontrain.data.lazy import dequantized
from ontrain.data.readers.opening import reading
from ontrain.data.readers.pairing import Pairing
from ontrain.data.readers.reader import DataFile, Reader
from ontrain.errors import DataError
from ontrain.graph import Port
from ontrain.graph.quantization import unclipped_codes

_VALUES_LOOKED_AT = 4096
_CHUNK_BYTES = 16 << 20


class RawReader(Reader):
    kind = "raw"

    @classmethod
    def recognizes(cls, path: str) -> bool:
        """A raw file can start with anything, so its name alone decides."""
        return path.lower().endswith((".bin", ".raw"))

    @classmethod
    def for_all(cls, only: DataFile, ports: Sequence[Port], side: int, parts: Sequence[str]) -> list[DataFile]:
        return [dataclasses.replace(only, ports=tuple(ports))]

    def inputs(self, file: DataFile) -> Dataset:
        return Dataset(list(map(dequantized, read_raw(file.path, file.ports), file.ports)))

    def targets(self, file: DataFile, pairing: Pairing) -> Dataset:
        return self.inputs(file)


def read_raw(path: str | os.PathLike[str], ports: Sequence[Port]) -> list[np.ndarray]:
    """A read-only memory map for each port, shaped (samples, *port.shape). A quantized port's holds its codes."""
    sizes = [_sample_bytes(port) for port in ports]
    with reading(path):
        with open(path, "rb") as file:
            if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                raise DataError(f"{path} is a .npy file, whose header would be read as samples: end its name in .npy")
            total = file.seek(0, os.SEEK_END)
        count, surplus = divmod(total, sum(sizes))
        arithmetic = " + ".join(f"{math.prod(port.shape)} x {_stored_type(port).itemsize}" for port in ports)
        if not count:
            raise DataError(f"{path} has {total} bytes, less than one sample of {arithmetic} = {sum(sizes)} bytes")
        if surplus:
            raise DataError(
                f"{path} is no whole number of samples: {total} bytes = {count} x {sum(sizes)} + {surplus}, where a "
                f"sample is {arithmetic} bytes. It is cut short, or was made for another model or in another type"
            )
        arrays: list[np.ndarray] = [
            np.memmap(path, _stored_type(port), "r", offset=count * sum(sizes[:n]), shape=(count, *port.shape))
            for n, port in enumerate(ports)
        ]
    for array, port in zip(arrays, ports, strict=True):
        first = np.abs(array.reshape(-1)[:_VALUES_LOOKED_AT])
        if port.dtype == "float32" and 0 < first.max() < np.finfo(np.float32).tiny:  # integers have an exponent of 0
            raise DataError(f"{path} holds integers where {port.name!r} takes float32: write them in that type")
    return arrays


def write_raw(path: str | os.PathLike[str], arrays: Sequence[Any], ports: Sequence[Port]) -> None:
    """Write arrays (or lazy arrays) of real values, one for each port, a few samples at a time and atomically."""
    if len(arrays) != len(ports):
        raise DataError(f"{path} needs {len(ports)} arrays, one for each tensor, but there are {len(arrays)}")
    for array, port in zip(arrays, ports, strict=True):
        if tuple(array.shape[1:]) != port.shape:
            raise DataError(f"{port.name!r} takes samples shaped {port.shape}, not {tuple(array.shape[1:])}")
        if len(array) != len(arrays[0]):
            raise DataError(f"{port.name!r} has {len(array)} samples, but {ports[0].name!r} has {len(arrays[0])}")
    with atomic_write(path) as file:
        for array, port in zip(arrays, ports, strict=True):
            step = max(1, _CHUNK_BYTES // (8 * math.prod(port.shape)))
            for first in range(0, len(array), step):
                values = np.asarray(array[np.arange(first, min(first + step, len(array)))])
                file.write(_stored(values, port, first).tobytes())


def _stored_type(port: Port) -> np.dtype:
    if port.dtype in np.sctypeDict and np.dtype(port.dtype).kind in "biuf":
        return np.dtype(port.dtype).newbyteorder("<")
    raise DataError(f"a raw file cannot hold {port.name!r}, whose type is {port.dtype}")


def _sample_bytes(port: Port) -> int:
    if min(port.shape, default=1) < 1:
        raise DataError(f"a raw file cannot hold {port.name!r}, whose samples are shaped {port.shape}")
    return math.prod(port.shape) * _stored_type(port).itemsize


def _stored(values: np.ndarray, port: Port, first: int) -> np.ndarray:
    dtype = _stored_type(port)
    with np.errstate(all="ignore"):
        if dtype.kind == "f":
            stored = values.astype(dtype)
            fits = np.isfinite(stored)
        elif port.quantization is None:
            stored = values.astype(dtype)
            fits = stored == values
        else:
            limits = np.iinfo(dtype)
            codes = unclipped_codes(values, port.quantization)
            stored = codes.clip(limits.min, limits.max).astype(dtype)
            # Calibrated ranges cut off the tails of real data, so only values far outside are mistakes.
            fits = np.abs(codes - stored) <= (limits.max - limits.min) / 2
    if not fits.all():
        where = tuple(np.argwhere(~fits)[0])
        raise DataError(f"sample {first + where[0]} has {values[where]}, which {port.name!r} ({dtype}) cannot hold")
    return stored
