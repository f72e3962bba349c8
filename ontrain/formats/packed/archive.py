"""The zip archive that may follow a model's flatbuffer, with label files and vocabularies."""

import io
import struct
import zipfile
import zlib
from collections.abc import Mapping

from ontrain.errors import ModelError
from ontrain.formats import limits

_END_OF_ARCHIVE, _LONGEST_END = b"PK\x05\x06", 2**17
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


def packed_files(data: bytes, skip_damaged: bool = False) -> dict[str, bytes]:
    """The archive's files by name; none if the model has no archive."""
    if _END_OF_ARCHIVE not in data[-_LONGEST_END:]:  # a mapped file would be copied for nothing
        return {}
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except DAMAGE:
        return {}
    entries = [entry for entry in archive.infolist() if entry.filename and not entry.is_dir()]
    total = sum(max(entry.file_size, entry.compress_size) for entry in entries)
    limits.check(total, limits.PACKED_FILE_BYTES, "the size in bytes of the files packed in the model")
    files = {}
    for entry in entries:
        try:
            files[entry.filename] = _read(archive, entry)
        except DAMAGE as problem:
            if not skip_damaged:
                raise ModelError(f"the zip archive at the end of the model is damaged: {problem}") from problem
    return files


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    # Only these two are unpacked a piece at a time, so that an entry which lies about its size cannot fill memory.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile(f"{entry.filename!r} uses compression method {entry.compress_type}")
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def with_files(flatbuffer: bytes, files: Mapping[str, bytes]) -> bytes:
    """Runtimes map these files straight from the model, so they are not compressed, and offsets are absolute."""
    if not files:
        return flatbuffer
    whole = io.BytesIO(flatbuffer)
    whole.seek(0, io.SEEK_END)
    with zipfile.ZipFile(whole, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)  # with a fixed date, so that equal models give equal bytes
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content)
    return whole.getvalue()
