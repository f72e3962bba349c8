"""What MediaPipe's tasks for sound, text, boxes and masks look for in TFLITE_METADATA."""

from collections.abc import Mapping, Sequence
from typing import Any

from ontrain.formats.packed.metadata import AXIS_LABELS, VALUE_LABELS, Fields, Metadata

_VOCABULARY = 5
_FEATURE: Fields = {"properties": ("Feature", {})}
_CORNERS = {"properties": ("BoundingBox", {"index": [1, 0, 3, 2], "type": 1})}  # top, left, bottom, right, as shares
_BY_BOX = {"range": {"min": 2, "max": 2}}


def sample_rate(metadata: Metadata) -> int | None:
    kinds = (entry.get("content", {}).get("properties", ("", {})) for entry in metadata.main.get("inputs", []))
    return next((options.get("sample_rate") for kind, options in kinds if kind == "Audio"), None)


def describe_sound(metadata: Metadata, rate: int) -> None:
    metadata.main["inputs"][0]["content"] = {"properties": ("Audio", {"sample_rate": rate, "channels": 1})}


def packed_tokenizer(metadata: Metadata) -> tuple[str, bytes, Fields] | None:
    """Its kind, its file, and its options."""
    own = (unit for entry in metadata.main.get("inputs", []) for unit in entry.get("units", []))
    for kind, options in (unit.get("options", ("", {})) for unit in (*metadata.main.get("input_units", []), *own)):
        files = options.get("model" if kind == "SentencePiece" else "vocabulary")
        if files and files[0].get("name") in metadata.files:
            return kind, metadata.files[files[0]["name"]], options
    return None


def describe_bert(metadata: Metadata, names: Sequence[str], vocabulary: Sequence[str]) -> None:
    """`names` has "ids", "mask" and "segment_ids", in the order of the inputs."""
    metadata.main["inputs"] = [{"name": name, "content": _FEATURE} for name in names]
    file = {"name": "vocab.txt", "type": _VOCABULARY}
    metadata.main["input_units"] = [{"options": ("Bert", {"vocabulary": [file]})}]
    metadata.files["vocab.txt"] = "".join(f"{token}\n" for token in vocabulary).encode()
    metadata.needs_parser("1.1.0")


def custom(metadata: Metadata, name: str) -> Fields | None:
    return next((entry for entry in metadata.main.get("custom", []) if entry.get("name") == name), None)


def describe_mask(metadata: Metadata, labels: Sequence[str]) -> None:
    content = {"properties": ("Image", {"color_space": 2}), "range": {"min": 1, "max": 2}}
    metadata.set_outputs([{"name": "segmentation_masks", "content": content}], labels, 0, AXIS_LABELS)


def describe_detections(metadata: Metadata, roles: Sequence[str], labels: Sequence[str]) -> None:
    """`roles` has each output's: "location" and "score", and behind post-processing two more."""
    contents: Mapping[str, Any] = {"location": _CORNERS | _BY_BOX, "number of detections": _FEATURE}
    outputs = [{"name": role, "content": contents.get(role, _FEATURE | _BY_BOX)} for role in roles]
    is_decoded = "category" in roles
    position, kind = (roles.index("category"), VALUE_LABELS) if is_decoded else (roles.index("score"), AXIS_LABELS)
    metadata.set_outputs(outputs, labels, position, kind)
    if is_decoded:
        metadata.main["output_groups"] = [
            {"name": "detection_result", "tensor_names": ["location", "category", "score"]}
        ]
        metadata.needs_parser("1.2.0")
