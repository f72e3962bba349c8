"""TFLITE_METADATA, from which MediaPipe and the Task Library learn a model's labels and how to scale its input."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ontrain._text import decoded
from ontrain.errors import ModelError
from ontrain.formats import flatbuffer_dicts
from ontrain.graph import Shape

METADATA_NAME = "TFLITE_METADATA"
InputRange = tuple[Any, Any]  # what pixels 0 and 255 become: two numbers, or two tuples with one for each channel
Fields = dict[str, Any]

_IDENTIFIER = b"M001"
AXIS_LABELS, VALUE_LABELS, _SCORE_CALIBRATION = 2, 3, 4
_COLOR_SPACES = {3: 1, 1: 2}  # by the number of channels
_FILES = "[File]"
# Version 1.5.0 of the schema.
SCHEMA: flatbuffer_dicts.Description = {
    "Model": {
        "name": "string",
        "description": "string",
        "version": "string",
        "subgraphs": "[Subgraph]",
        "author": "string",
        "license": "string",
        "files": _FILES,
        "min_parser_version": "string",
    },
    "Subgraph": {
        "name": "string",
        "description": "string",
        "inputs": "[Tensor]",
        "outputs": "[Tensor]",
        "files": _FILES,
        "input_units": "[Unit]",
        "output_units": "[Unit]",
        "input_groups": "[Group]",
        "output_groups": "[Group]",
        "custom": "[Custom]",
    },
    "Tensor": {
        "name": "string",
        "description": "string",
        "dimension_names": "[string]",
        "content": "Content",
        "units": "[Unit]",
        "stats": "Stats",
        "files": _FILES,
    },
    "File": {"name": "string", "description": "string", "type": "int8", "locale": "string", "version": "string"},
    "Content": {"properties": ("Feature", "Image", "BoundingBox", "Audio"), "range": "Range"},
    "Feature": {},
    "Image": {"color_space": "int8", "default_size": "Size"},
    "Size": {"width": "uint32", "height": "uint32"},
    "BoundingBox": {"index": "[uint32]", "type": "int8", "coordinate_type": "int8"},
    "Audio": {"sample_rate": "uint32", "channels": "uint32"},
    "Range": {"min": "int32", "max": "int32"},
    "Unit": {"options": ("Normalization", "Calibration", "Thresholding", "Bert", "SentencePiece", "Regex")},
    "Normalization": {"mean": "[float32]", "std": "[float32]"},
    "Calibration": {"transformation": "int8", "default_score": "float32"},
    "Thresholding": {"threshold": "float32"},
    "Bert": {"vocabulary": _FILES},
    "SentencePiece": {"model": _FILES, "vocabulary": _FILES},
    "Regex": {"delimiter": "string", "vocabulary": _FILES},
    "Stats": {"max": "[float32]", "min": "[float32]"},
    "Group": {"name": "string", "tensor_names": "[string]"},
    "Custom": {"name": "string", "data": "[uint8]"},
}


class Metadata:
    """The metadata's tables as dicts, with the packed `files` that they name. Edits change both."""

    def __init__(self, data: bytes | None, files: dict[str, bytes]) -> None:
        reader = flatbuffer_dicts.Reader(SCHEMA, "the model's TFLITE_METADATA")
        self._root: Fields = reader.read(data, "Model", _IDENTIFIER) if data else {"min_parser_version": "1.0.0"}
        self.complete, self.files = reader.complete, files
        self._root["subgraphs"] = self._root.get("subgraphs") or [{}]
        self.main: Fields = self._root["subgraphs"][0]
        # Some writers pack a file under its whole path, which runtimes then fail to find.
        recorded = self._recorded_names()
        unclaimed = {_base_name(name): name for name in files if name not in recorded}
        for name in sorted(recorded - files.keys()):
            if packed_as := unclaimed.pop(_base_name(name), None):
                files[name] = files.pop(packed_as)

    def to_bytes(self) -> bytes:
        if not self.complete:
            raise ModelError("the model's TFLITE_METADATA has fields newer than version 1.5, which would be lost")
        return flatbuffer_dicts.write(SCHEMA, "Model", self._root, _IDENTIFIER)

    def needs_parser(self, version: str) -> None:
        self._root["min_parser_version"] = max(self._root.get("min_parser_version", ""), version)

    def labels(self, kind: int = AXIS_LABELS) -> tuple[str, ...] | None:
        """From the first label file of the outputs; the others are translations."""
        for output in self.main.get("outputs", []):
            for file in output.get("files", []):
                if file.get("type") == kind and file.get("name") in self.files:
                    lines = re.split("\r\n|\r|\n", decoded(self.files[file["name"]]).text)
                    while lines and not lines[-1].strip():
                        lines.pop()
                    return tuple(lines)
        return None

    def input_range(self) -> InputRange | None:
        """From the first input that has a normalization."""
        for unit in (unit for entry in self.main.get("inputs", []) for unit in entry.get("units", [])):
            kind, options = unit.get("options", ("", {}))
            if kind != "Normalization":
                continue
            mean, std = options.get("mean", ()), options.get("std", ())
            if not {len(mean), len(std)} <= {1, 3}:
                return None
            try:
                with np.errstate(divide="ignore", invalid="ignore"):
                    return as_range([(pixel - mean.astype(np.float64)) / std for pixel in (0, 255)])
            except ValueError:
                return None
        return None

    def describe_inputs(self, names: Sequence[str]) -> None:
        """Runtimes insist on one entry for each input."""
        if len(self.main.get("inputs", [])) != len(names):
            self.main["inputs"] = [{"name": name} for name in names]

    def describe_outputs(self, names: Sequence[str]) -> None:
        if len(self.main.get("outputs", [])) != len(names):
            self.main["outputs"] = [{"name": name} for name in names]

    def set_input_range(self, value_range: InputRange, shape: Shape, position: int = 0) -> None:
        """Record how pixels are scaled for an input, an image of this shape."""
        self.drop_input_range(position)
        entry = self.main["inputs"][position]
        low, high = (np.array(end, np.float64, ndmin=1) for end in as_range(value_range))
        std = 255 / (high - low)
        entry["units"].insert(0, {"options": ("Normalization", {"mean": -low * std, "std": std})})
        entry["stats"] = {"min": np.minimum(low, high), "max": np.maximum(low, high)}
        if entry.get("content", {}).get("properties", ("Feature",))[0] == "Feature":
            entry["content"] = {"properties": ("Image", {"color_space": _COLOR_SPACES.get(shape[-1], 0)})}

    def drop_input_range(self, position: int) -> None:
        entry = self.main["inputs"][position]
        entry["units"] = [unit for unit in entry.get("units", []) if unit.get("options", ("",))[0] != "Normalization"]

    def set_labels(self, labels: Sequence[str], position: int) -> None:
        """Give an output's classes other names. Translations of the old ones go, and all else stays."""
        before, entry = self._recorded_names(), self.main["outputs"][position]
        old = entry.get("files", [])
        entry["files"] = [file for file in old if file.get("type") != AXIS_LABELS]
        self._pack_labels(entry, labels, old, before)

    def set_classifier_output(self, labels: Sequence[str] | None, replaces: int | None) -> None:
        """Leave one output, with these labels. It inherits what is still true of the old output at `replaces`."""
        before, outputs = self._recorded_names(), self.main.get("outputs", [])
        old = outputs[replaces] if replaces is not None and replaces < len(outputs) else {}
        stale = (AXIS_LABELS, VALUE_LABELS, _SCORE_CALIBRATION)
        entry = {
            "name": old.get("name", "scores"),
            "description": "A score for each class.",
            "dimension_names": old.get("dimension_names"),
            "content": old.get("content", {"properties": ("Feature", {})}),
            "files": [file for file in old.get("files", []) if file.get("type") not in stale],
        }
        self.main["outputs"] = [entry]
        self.main.pop("output_groups", None)
        if "output_units" in self.main:
            scoring = ("Calibration", "Thresholding")
            units = self.main["output_units"]
            self.main["output_units"] = [unit for unit in units if unit.get("options", ("",))[0] not in scoring]
        self._pack_labels(entry, labels, old.get("files", []), before)

    def set_outputs(self, outputs: list[Fields], labels: Sequence[str], position: int, kind: int) -> None:
        """Describe all outputs anew. The one at `position` gets the labels, in a file of this `kind`."""
        before, old = self._recorded_names(), [file for each in self.main["outputs"] for file in each.get("files", [])]
        self.main["outputs"] = [{**each, "files": []} for each in outputs]
        for stale in ("output_groups", "output_units"):
            self.main.pop(stale, None)
        self._pack_labels(self.main["outputs"][position], labels, old, before, kind)

    def _pack_labels(
        self, entry: Fields, labels: Sequence[str] | None, old: list[Fields], before: set[str], kind: int = AXIS_LABELS
    ) -> None:
        """`old` are the files that the entry named, and `before` the names of all that were recorded then."""
        for name in before - self._recorded_names():
            self.files.pop(name, None)
        if labels is not None:
            # An app may open the label file by its name.
            names = [file.get("name") for file in old if file.get("type") == kind]
            name = names[0] if names and names[0] else "labels.txt"
            while name in self._recorded_names():
                name = "new_" + name
            entry["files"].insert(0, {"name": name, "description": "The name of each class.", "type": kind})
            self.files[name] = "".join(re.sub("[\r\n]", " ", label) + "\n" for label in labels).encode()

    def _recorded_names(self) -> set[str]:
        return {file["name"] for file in _named_files(self._root) if "name" in file}


def as_range(value: Any) -> InputRange:
    """In one form: floats, or tuples of them where the channels differ. Anything that is no range is a ValueError."""
    try:
        low, high = np.broadcast_arrays(*(np.array(end, np.float64, ndmin=1) for end in value))
    except (TypeError, OverflowError) as problem:
        raise ValueError(problem) from None
    if low.ndim > 1 or not low.size or not ((np.abs([low, high]) < 1e30).all() and (abs(high - low) > 1e-30).all()):
        raise ValueError("the ends of a range are finite and differ")
    if (low == low[0]).all() and (high == high[0]).all():
        return float(low[0]) + 0.0, float(high[0]) + 0.0  # which makes 0 of -0
    return tuple(low.tolist()), tuple(high.tolist())


def same_range(first: InputRange | None, second: InputRange | None, levels: float = 0.01) -> bool:
    """Whether no pixel value differs by more than so many levels. A file holds a range in float32, as two others."""
    if first is None or second is None:
        return first is second
    one, other = (np.array(as_range(each)).reshape(2, -1) for each in (first, second))
    if len({one.shape[1], other.shape[1]} - {1}) > 1:
        return False
    return bool((abs(one - other) <= levels / 255 * abs(one[1] - one[0])).all())


def _base_name(name: str) -> str:
    return posixpath.basename(name.replace("\\", "/"))


def _named_files(value: Any) -> Iterator[Fields]:
    if isinstance(value, list | tuple):
        for element in value:
            yield from _named_files(element)
    elif isinstance(value, dict):
        for field, element in value.items():
            yield from element if field in ("files", "vocabulary", "model") else _named_files(element)
