"""Files that hold a model beside its tokenizer and settings: LiteRT-LM's .litertlm, and MediaPipe's .task."""

import io
import struct
import zipfile
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from flatbuffers import number_types
from flatbuffers.table import Table

from ontrain._arithmetic import round_up
from ontrain.errors import ModelError, UnsupportedModelError
from ontrain.formats import limits, schema
from ontrain.formats.flatbuffer_slots import field_offset
from ontrain.formats.mapped_copy import mapped
from ontrain.formats.packed.archive import DAMAGE

MODEL, SENTENCEPIECE, SETTINGS, PACKED_TOKENIZER, TASK_SETTINGS = (
    "model",
    "sentencepiece",
    "settings",
    "tokenizer",
    "task",
)
SUFFIXES = (".litertlm", ".task")
_MAGIC, _ZIP = b"LITERTLM", b"PK\x03\x04"
_PREFIX = struct.Struct("<8sIIIIQ")  # the magic, three numbers of the version, a gap, and the end of the header
_SECTION_ALIGNMENT, _MOST_PARTS = 2**14, 256
_SECTION_KINDS = {3: MODEL, 4: SENTENCEPIECE, 5: SETTINGS, 6: PACKED_TOKENIZER}
_ENTRY_KINDS = {"TOKENIZER_MODEL": SENTENCEPIECE, "METADATA": TASK_SETTINGS}
_DECODER = "tf_lite_prefill_decode"
_LOCAL_HEADER, _PADDING = struct.Struct("<26xHH"), struct.Struct("<HH")


class Part(NamedTuple):
    kind: str  # one of the five above, or empty
    name: str  # of a zip's entry, or the type of a section's model
    data: bytes
    fields: tuple[int, ...] = ()  # where a .litertlm's header has its start and its end


class Bundle(NamedTuple):
    suffix: str
    header: bytes  # all that comes before the first part
    parts: tuple[Part, ...]
    model: int  # the position of the part that was loaded

    def part(self, kind: str) -> bytes | None:
        return next((part.data for part in self.parts if part.kind == kind), None)

    def write(self, file: BinaryIO, model: bytes) -> None:
        """The whole bundle, with another model."""
        parts = [part._replace(data=model) if n == self.model else part for n, part in enumerate(self.parts)]
        (_write_sections if self.suffix == ".litertlm" else _write_archive)(file, self.header, parts)


def read_bundle(file: BinaryIO, size: int) -> Bundle | None:
    """None if the file is no bundle. It is left at its start."""
    start = file.read(_PREFIX.size)
    try:
        if start.startswith(_MAGIC):
            with schema.decoding("the bundle"):
                return _chosen(".litertlm", *_read_sections(file, start, size))
        if start.lstrip(b"\0").startswith(_ZIP):
            try:
                return _chosen(".task", start[: start.index(_ZIP)], list(_read_archive(file, size)))
            except DAMAGE as problem:
                if isinstance(problem, ModelError):
                    raise
                raise ModelError(f"not a model: this looks like a zip archive, and is damaged ({problem})") from None
        return None
    finally:
        file.seek(0)


def _chosen(suffix: str, header: bytes, parts: list[Part]) -> Bundle:
    models = [n for n, part in enumerate(parts) if part.kind == MODEL]
    models = [n for n in models if parts[n].name.lower() == _DECODER] or models
    if not models:
        raise ModelError(
            f"not a model: this looks like a {'zip archive' if suffix == '.task' else 'bundle'} that holds none"
        )
    if len(models) > 1:
        names = ", ".join(repr(parts[n].name) for n in models)
        raise UnsupportedModelError(f"the bundle holds several models ({names}); unpack it, and load one of them")
    return Bundle(suffix, header, tuple(parts), models[0])


def _children(table: Table, slot: int) -> list[Table]:
    count = table.VectorLen(offset) if (offset := field_offset(table, slot)) else 0
    limits.check(count, _MOST_PARTS, "the number of a bundle's parts")
    return [Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * n)) for n in range(count)]


def _child(table: Table, slot: int) -> Table:
    return Table(table.Bytes, table.Indirect(table.Pos + field_offset(table, slot)))


def _read_sections(file: BinaryIO, start: bytes, size: int) -> tuple[bytes, list[Part]]:
    _, major, _, _, _, end = _PREFIX.unpack(start)
    if major != 1:
        raise UnsupportedModelError(f"the bundle is of version {major} of LiteRT-LM's format, and only 1 is known")
    header, parts, reached = start + file.read(max(min(end, size) - len(start), 0)), [], end
    root = Table(header, Table(header, 0).Indirect(_PREFIX.size))
    for section in _children(_child(root, 1), 0):
        first, last, kind = (section.Pos + field_offset(section, slot) for slot in (1, 2, 3))
        begin, stop = (section.Get(number_types.Uint64Flags, field) for field in (first, last))
        if section.Pos in (first, last) or not reached <= begin <= stop <= size:
            raise IndexError("a section lies outside the file, or within another")
        items = (
            item for item in _children(section, 0) if item.String(item.Pos + field_offset(item, 0)) == b"model_type"
        )
        names = (value.String(value.Pos + field_offset(value, 0)) for value in (_child(item, 2) for item in items))
        file.seek(begin)
        known = _SECTION_KINDS.get(header[kind], "") if kind != section.Pos else ""
        parts.append(Part(known, schema.text(next(names, b"")), mapped(file, stop - begin), (first, last)))
        reached = stop
    return header, parts


def _write_sections(file: BinaryIO, header: bytes, parts: list[Part]) -> None:
    edited, gaps, end = bytearray(header), [], len(header)
    for part in parts:
        begin = round_up(end, _SECTION_ALIGNMENT)
        gaps.append(bytes(begin - end))
        end = begin + len(part.data)
        for field, position in zip(part.fields, (begin, end), strict=True):
            struct.pack_into("<Q", edited, field, position)
    file.write(edited)
    for gap, part in zip(gaps, parts, strict=True):
        file.writelines((gap, part.data))


def _read_archive(file: BinaryIO, size: int) -> Iterator[Part]:
    entries = zipfile.ZipFile(file).infolist()
    limits.check(len(entries), _MOST_PARTS, "the number of a bundle's parts")
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise ModelError("not a model: this looks like a zip archive; unpack it and load the model inside")
    if sum(entry.compress_size for entry in entries) > size:
        raise zipfile.BadZipFile("its entries overlap")
    for entry in entries:
        file.seek(entry.header_offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
        data = mapped(file, entry.compress_size)
        is_model = data[4:8] in schema.IDENTIFIERS.values()
        yield Part(MODEL if is_model else _ENTRY_KINDS.get(entry.filename, ""), entry.filename, data)


def _write_archive(file: BinaryIO, header: bytes, parts: list[Part]) -> None:
    """Runtimes map a model where it lies, so an extra field pads each entry to a buffer's alignment."""
    whole = io.BytesIO()
    whole.write(header)
    with zipfile.ZipFile(whole, "w") as archive:
        for part in parts:
            entry, is_large = zipfile.ZipInfo(part.name), 1.05 * len(part.data) > zipfile.ZIP64_LIMIT
            start = whole.tell() + _LOCAL_HEADER.size + len(part.name.encode()) + _PADDING.size + 20 * is_large
            gap = -start % schema.BUFFER_ALIGNMENT
            entry.extra, entry.external_attr = _PADDING.pack(0xD935, gap) + bytes(gap), 0o644 << 16
            with archive.open(entry, "w", force_zip64=is_large) as inner:
                inner.write(part.data)
    file.write(whole.getbuffer())
