"""Writing a model with new weights, as an edit of the file that it came from."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ontrain._files import PathLike, atomic_write, check_writable
from ontrain.errors import DataError, OptionError
from ontrain.formats import c_array, conventions, floating, schema
from ontrain.formats.bundles import SUFFIXES as BUNDLE_SUFFIXES
from ontrain.formats.bundles import Bundle
from ontrain.formats.conventions import Conventions
from ontrain.formats.packed import traininfo
from ontrain.formats.packed.traininfo import TrainingInfo
from ontrain.model.model import Model
from ontrain.model.rewrite import Values
from ontrain.model.storing.feedback import Moments
from ontrain.model.storing.loop_weights import with_loop_weights
from ontrain.model.storing.ranges import Ranges
from ontrain.model.storing.weights import WeightStore

_SUFFIXES = {".tflite": "tflite", ".lite": "tflite", ".circle": "circle", ".circleplus": "circle", ".circle+": "circle"}
_SUFFIXES |= dict.fromkeys(c_array.SUFFIXES, "tflite")
NARROW_TYPES = ("int8", "int16x8", "dynamic", "float16")  # that `quantizing/from_float.py` makes of a float32 file


def format_for(model: Model, path: PathLike) -> str:
    """The format that a path's suffix asks for; with any other suffix, the source's."""
    _bundle_for(model, path)
    return _SUFFIXES.get(Path(os.fspath(path)).suffix.lower(), model.source.format)


class Export:
    """A file to be written: the whole of it, also for a model that was cut, with any part of its weights replaced.

    `dtype` is None for the file's own types, or "float32". `training` is written as circle+ metadata, and the
    conventions that training `used` are recorded. Its own `model` and `changed` weights have all rewrites folded back.
    """

    def __init__(
        self,
        model: Model,
        weights: Values,
        *,
        format: str | None = None,
        dtype: Any = None,
        training: TrainingInfo | None = None,
        used: Conventions | None = None,
    ) -> None:
        if format not in (None, *schema.IDENTIFIERS):
            raise OptionError(f'the format is "tflite" or "circle", not {format!r}')
        if training is not None and model.source.subgraph:
            raise OptionError("circle+ metadata can speak only of a file's first signature")
        self._format, self._training, self._used = format or model.source.format, training, used
        self.is_float32 = _asks_for_float32(dtype)
        self.model, self.changed = model, changed_weights(model, weights)
        if model.lineage.applied:
            self.model, draft = model.folded(self.changed)
            self.changed = changed_weights(self.model, draft.values)
            if training is not None:
                self._training = replace(training, trainable_ops=draft.operators_from(training.trainable_ops))

    @property
    def has_coarse_changes(self) -> bool:
        network = self.model.network
        return not network.is_quantized and any(network.is_coarse(w) for w in network.weights if w.name in self.changed)

    def pack(
        self, changed: Values | None = None, ranges: Ranges | None = None, moments: Mapping[str, Moments] | None = None
    ) -> bytes:
        """The file's bytes, with the export's own `changed` weights unless others are given.

        `ranges` gives the least and greatest value of numbered tensors under the new weights; it is called at most
        once. `moments` has the inputs of kernels, by name.
        """
        source, changed = self.model.source, self.changed if changed is None else changed
        inner = {name: changed[name] for name in self.model.network.inner if name in changed}
        changed, editor = {name: changed[name] for name in changed if name not in inner}, source.editor()
        if self._training is not None:
            stored = traininfo.write_training_info(self._training)
            traininfo.read_training_info(stored, len(source.graph.operators))  # what is written must load again
            editor.set_entry(traininfo.METADATA_NAME, stored)
        if self._used is not None and not source.subgraph:
            conventions.write(editor, source.graph, self.model.conventions, self._used)
        if self.is_float32 and not floating.is_float32(source.graph):
            floating.make_float32(editor, source.graph, source.weights, changed)
        else:
            WeightStore(editor, source.graph, source.weights, changed).write(ranges, moments)
        return with_loop_weights(editor, self._format, self.model.network.inner, inner)


def export(
    model: Model, path: PathLike, weights: Values, pack: Callable[[Export], bytes] = Export.pack, **options: Any
) -> None:
    """Write the file atomically; `path` may be the source's. The options are those of `Export`."""
    check_writable(path)
    write_file(model, path, pack(Export(model, weights, **{"format": format_for(model, path), **options})))


def write_file(model: Model, path: PathLike, data: bytes) -> None:
    """Write the bytes of an export of `model`: as they are, or in the C array or bundle that the suffix asks for."""
    if Path(path).suffix.lower() in c_array.SUFFIXES:
        data = c_array.as_c_source(data, Path(path), model.reloaded(data).labels)
    bundle = _bundle_for(model, path)
    with atomic_write(path) as file:
        bundle.write(file, data) if bundle else file.write(data)


def _bundle_for(model: Model, path: PathLike) -> Bundle | None:
    bundle, suffix = model.source.bundle, Path(os.fspath(path)).suffix.lower()
    if suffix in BUNDLE_SUFFIXES and suffix != (bundle and bundle.suffix):
        raise OptionError(f"only a model that came in a {suffix} bundle can be written as one")
    return None if suffix in _SUFFIXES else bundle


def export_bytes(model: Model, weights: Values, *, ranges: Ranges | None = None, **options: Any) -> bytes:
    return Export(model, weights, **options).pack(ranges=ranges)


def _asks_for_float32(dtype: Any) -> bool:
    if dtype is None:
        return False
    if dtype is np.float32 or (isinstance(dtype, str | np.dtype) and str(dtype) == "float32"):
        return True
    choices = ", ".join(f'"{each}"' for each in ("float32", *NARROW_TYPES))
    raise OptionError(f"dtype is None, for the file's own types, or one of {choices}, not {dtype!r}")


def changed_weights(model: Model, weights: Values) -> dict[str, np.ndarray]:
    """Those that differ from their initial values, as float32. They may include weights that lie behind a cut."""
    known, changed = {weight.name: weight for weight in model.source.weights + model.network.weights}, {}
    for name, given in weights.items():
        if name not in known:
            raise OptionError(f"the model has no weight named {name!r}")
        values = np.asarray(given, np.float32)
        if values.shape != known[name].shape:
            raise DataError(f"weight {name} has shape {known[name].shape}, not {values.shape}")
        if not np.array_equal(values, model.network.initial_values(known[name]), equal_nan=True):
            if not np.isfinite(values).all():
                raise DataError(f"weight {name} has values that are not finite")
            changed[name] = values
    return changed
