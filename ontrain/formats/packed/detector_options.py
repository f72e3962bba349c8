"""How MediaPipe decodes a detector that has no operator for that: its anchors and scales, in the metadata."""

from typing import Any

from ontrain.formats import flatbuffer_dicts

NAME, _IDENTIFIER = "DETECTOR_METADATA", b"V001"
_COUNTS = ("classes", "boxes", "coordinates", "keypoint_offset", "keypoints", "values_per_keypoint")
_SCHEMA: flatbuffer_dicts.Description = {
    "Options": {"min_parser_version": "string", "ssd": "Ssd", "decoding": "Decoding"},
    "Ssd": {"fixed": "Anchors"},
    "Anchors": {"anchors": "[Anchor]"},
    "Anchor": dict.fromkeys(("x", "y", "w", "h"), "float32"),
    "Decoding": {
        **dict.fromkeys(_COUNTS, "int32"),
        **dict.fromkeys(("x_scale", "y_scale", "w_scale", "h_scale"), "float32"),
        **dict.fromkeys(("exponential_sizes", "sigmoid_scores"), "bool"),
    },
}


def read(data: bytes) -> dict[str, Any]:
    return flatbuffer_dicts.Reader(_SCHEMA, f"the model's {NAME}").read(data, "Options", _IDENTIFIER)


def write(options: dict[str, Any]) -> bytes:
    return flatbuffer_dicts.write(_SCHEMA, "Options", options, _IDENTIFIER)
