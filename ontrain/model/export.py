"""Writing a model with new weights, as an edit of the file that it came from."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain._files import PathLike, atomic_write, check_writable
from ontrain.errors import DataError, OptionError
from ontrain.formats import conventions, floating, schema, traininfo
from ontrain.formats.conventions import Conventions
from ontrain.formats.editor import Editor
from ontrain.formats.traininfo import TrainingInfo
from ontrain.model.storing.feedback import Moments
from ontrain.model.storing.ranges import Ranges
from ontrain.model.storing.weights import WeightStore
from ontrain.passes.weights import weight_values

if TYPE_CHECKING:
    from ontrain.model.model import Model

_SUFFIXES = {".tflite": "tflite", ".lite": "tflite", ".circle": "circle", ".circleplus": "circle", ".circle+": "circle"}


def format_for(model: "Model", path: PathLike) -> str:
    """The format that a path's suffix asks for; with any other suffix, the source's."""
    return _SUFFIXES.get(Path(os.fspath(path)).suffix.lower(), model.source.format)


def export(model: "Model", path: PathLike, weights: Mapping[str, np.ndarray], **options: Any) -> None:
    """Write what `export_bytes` gives, atomically. `path` may be the source file."""
    check_writable(path)
    data = export_bytes(model, weights, **{"format": format_for(model, path), **options})
    with atomic_write(path) as file:
        file.write(data)


def export_bytes(
    model: "Model",
    weights: Mapping[str, np.ndarray],
    *,
    format: str | None = None,
    dtype: Any = None,
    ranges: Ranges | None = None,
    moments: Mapping[str, Moments] | None = None,
    training: TrainingInfo | None = None,
    used: Conventions | None = None,
) -> bytes:
    """The whole file, also of a model that was cut, with any part of its weights replaced.

    `dtype` is None for the file's own types, or "float32". `ranges` gives the least and greatest value of numbered
    tensors under the new weights; it is called at most once. `moments` has the inputs of kernels, by name.
    `training` is written as circle+ metadata, and the conventions that training `used` are recorded.
    """
    if format not in (None, *schema.IDENTIFIERS):
        raise OptionError(f'the format is "tflite" or "circle", not {format!r}')
    as_float32 = asks_for_float32(dtype)
    graph, changed, editor = model.source.graph, changed_weights(model, weights), Editor(model.source.data)
    if training is not None:
        stored = traininfo.write_training_info(training)
        traininfo.read_training_info(stored, len(graph.operators))  # what is written must load again
        editor.set_entry(traininfo.METADATA_NAME, stored)
    if used is not None:
        conventions.write(editor, graph, model.conventions, used)
    if as_float32 and not floating.is_float32(graph):
        floating.make_float32(editor, graph, model.source.weights, changed)
    else:
        WeightStore(editor, graph, model.source.weights, changed).write(ranges, moments)
    return editor.to_bytes(format or model.source.format)


def asks_for_float32(dtype: Any) -> bool:
    if dtype is None:
        return False
    if dtype is np.float32 or (isinstance(dtype, str | np.dtype) and str(dtype) == "float32"):
        return True
    raise OptionError(f'dtype is None, for the file\'s own types, or "float32", not {dtype!r}')


def changed_weights(model: "Model", weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    known, changed = {weight.name: weight for weight in model.source.weights}, {}
    for name, given in weights.items():
        if name not in known:
            raise OptionError(f"the model has no weight named {name!r}")
        values = np.asarray(given, np.float32)
        if values.shape != known[name].shape:
            raise DataError(f"weight {name} has shape {known[name].shape}, not {values.shape}")
        if not np.array_equal(values, weight_values(model.source.graph, known[name]), equal_nan=True):
            if not np.isfinite(values).all():
                raise DataError(f"weight {name} has values that are not finite")
            changed[name] = values
    return changed
