"""Getting a model's bytes: from a file, an nnpackage folder, or memory."""

import io
import json
import os
from pathlib import Path
from typing import Any

from ontrain.errors import ModelError, OptionError, UnsupportedModelError
from ontrain.formats import limits
from ontrain.formats.mapped_copy import mapped

_MANIFEST = Path("metadata", "MANIFEST")
_MANIFEST_BYTES = 2**20


def read_model(source: Any) -> tuple[bytes, Path | None]:
    """The model's bytes, and the file that they came from."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), None
    if not isinstance(source, str | os.PathLike):
        raise OptionError(f"a model is a path, an nnpackage folder, bytes or a Model, not {type(source).__name__}")
    path = Path(os.fsdecode(source))
    if os.path.isdir(path):
        path = _packaged_model(path)
    return _read(path, limits.FILE_BYTES), path


def _read(path: Path, limit: int) -> bytes:
    what = f"the size in bytes of {str(path)!r}"
    try:
        with open(path, "rb") as file:
            limits.check(size := os.fstat(file.fileno()).st_size, limit, what)
            if path.is_file():
                return mapped(file, size)
            streamed = bytearray()  # a pipe tells no size
            while chunk := file.read(2**20):
                streamed += chunk
                limits.check(len(streamed), limit, what)
            return mapped(io.BytesIO(streamed), len(streamed))
    except (OSError, ValueError) as problem:
        raise ModelError(f"cannot read {str(path)!r}: {getattr(problem, 'strerror', None) or problem}") from problem


def _packaged_model(folder: Path) -> Path:
    where = repr(str(folder / _MANIFEST))
    if not os.path.isfile(folder / _MANIFEST):
        raise ModelError(f"{str(folder)!r} is a folder but not an nnpackage: it has no {_MANIFEST.as_posix()}")
    try:
        manifest = json.loads(_read(folder / _MANIFEST, _MANIFEST_BYTES))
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
