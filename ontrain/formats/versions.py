"""The operator versions, and the release of the runtime, that an edited file needs."""

import re
from collections.abc import Sequence
from typing import Any

from ontrain.formats import schema
from ontrain.graph import ABSENT
from ontrain.ops import op_of
from ontrain.ops.facts import Usage

_RELEASE_BYTES = 16  # of `min_runtime_version`


def needed(kind: str, operator: Any, tensors: Sequence[Any]) -> int:
    """The least version of an `OperatorT` that has all that it uses."""
    versions = op_of(kind).versions
    return versions.needed(_usage(operator, tensors)) if versions.by_type or versions.features else 1


def _usage(operator: Any, tensors: Sequence[Any]) -> Usage:
    first, second, result = (
        tensors[number] if 0 <= number < len(tensors) else schema.new("Tensor")
        for number in (*[*operator.inputs, ABSENT, ABSENT][:2], [*operator.outputs, ABSENT][0])
    )
    options = vars(operator.builtinOptions) if operator.builtinOptions else {}
    return Usage(
        inputs=operator.inputs,
        options={schema.snake_case(field): value for field, value in options.items()},
        types=(schema.type_name(first.type), schema.type_name(second.type)),
        scales=(_scales(first), _scales(second), _scales(result)),
        rank=len(schema.numbers(first.shape)),
    )


def _scales(tensor: Any) -> Any:
    return () if tensor.quantization is None or tensor.quantization.scale is None else tensor.quantization.scale


def later_release(recorded: bytes, kind: str, version: int) -> bytes:
    """A file's `min_runtime_version`, raised to what this operator needs."""
    release = (op_of(kind).versions.release(version) or "").encode()
    return release.ljust(_RELEASE_BYTES, b"\0") if _parts(release) > _parts(recorded) else recorded


def _parts(release: bytes) -> list[int]:
    return [int(part) for part in re.findall(rb"\d{1,9}", release)]
