"""Getting a model's bytes: from a file, a bundle, an nnpackage folder, or memory."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from ontrain.errors import ModelError, OptionError, UnsupportedModelError
from ontrain.formats import limits, schema
from ontrain.formats.mapped_copy import mapped

if TYPE_CHECKING:
    from ontrain.formats.bundles import Bundle

_MANIFEST = Path("metadata", "MANIFEST")
_MANIFEST_BYTES = 2**20


def read_model(source: Any) -> tuple[bytes, Path | None, "Bundle | None"]:
    """The model's bytes, the file that they came from, and any bundle that they were part of."""
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
        bundle = _bundle_in(io.BytesIO(data), len(data))
        return bundle.parts[bundle.model].data if bundle else data, None, bundle
    if not isinstance(source, str | os.PathLike):
        raise OptionError(f"a model is a path, an nnpackage folder, bytes or a Model, not {type(source).__name__}")
    path = Path(os.fsdecode(source))
    if os.path.isdir(path):
        path = _packaged_model(path)
    with _opened(path, limits.FILE_BYTES) as (file, size):
        bundle = _bundle_in(file, size)
        return bundle.parts[bundle.model].data if bundle else mapped(file, size), path, bundle


def _bundle_in(file: BinaryIO, size: int) -> "Bundle | None":
    identifier = file.read(8)[4:]
    file.seek(0)
    if identifier in schema.IDENTIFIERS.values():
        return None
    from ontrain.formats.bundles import read_bundle

    if (bundle := read_bundle(file, size)) is None:
        schema.format_of(file.read(64))  # which says what it is instead, before all of it is copied
    return bundle


@contextlib.contextmanager
def _opened(path: Path, limit: int) -> Iterator[tuple[BinaryIO, int]]:
    """A file that can be sought in, and its size."""
    what = f"the size in bytes of {str(path)!r}"
    try:
        with open(path, "rb") as file:
            limits.check(size := os.fstat(file.fileno()).st_size, limit, what)
            if path.is_file():
                yield file, size
                return
            streamed = io.BytesIO()  # a pipe tells no size, and is held in memory
            while streamed.write(file.read(2**20)):
                limits.check(size := streamed.tell(), min(limit, limits.FLATBUFFER_BYTES), what)
            streamed.seek(0)
            yield streamed, size
    except ModelError:
        raise
    except (OSError, ValueError) as problem:
        raise ModelError(f"cannot read {str(path)!r}: {getattr(problem, 'strerror', None) or problem}") from problem


def _packaged_model(folder: Path) -> Path:
    where = repr(str(folder / _MANIFEST))
    if not os.path.isfile(folder / _MANIFEST):
        raise ModelError(f"{str(folder)!r} is a folder but not an nnpackage: it has no {_MANIFEST.as_posix()}")
    with _opened(folder / _MANIFEST, _MANIFEST_BYTES) as (file, _):
        text = file.read()
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as problem:
        raise ModelError(f"{where} is not valid JSON: {problem}") from problem
    models = manifest.get("models") if isinstance(manifest, dict) else None
    if not isinstance(models, list) or not models or not all(isinstance(n, str) and "\0" not in n for n in models):
        raise ModelError(f'{where} needs "models", a list of file names')
    if len(models) > 1:
        raise UnsupportedModelError(f"{where} lists {len(models)} models; load one of their files instead")
    model = Path(os.path.realpath(folder / models[0]))
    if not model.is_relative_to(os.path.realpath(folder)):
        raise ModelError(f"{where} points outside its package: {models[0]!r}")
    if not os.path.isfile(model):
        raise ModelError(f"{where} lists {models[0]!r}, which is not a file in the package")
    return model
