"""The operator versions, and the release of the runtime, that an edited file needs.

Only what an export can bring about is listed. The numbers are those of TFLite's op_version.cc and runtime_version.cc.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ontrain.formats import schema
from ontrain.graph import ABSENT

# For each kind, the first release that ran version 1, version 2 and so on.
_RELEASES = {
    "ADD": "1.5.0 1.14.0 2.4.0",
    "AVERAGE_POOL_2D": "1.5.0 1.14.0 2.3.0",
    "CONV_2D": "1.5.0 1.14.0 1.14.0 2.3.0 2.4.0 2.9.0 2.11.0 2.15.0",
    "DEQUANTIZE": "1.13.1 1.14.0 1.15.0 2.2.0 2.7.0 2.18.0",
    "DIV": "1.6.0 2.3.0",
    "FULLY_CONNECTED": "1.5.0 1.10.0 1.14.0 1.14.0 2.0.0 2.1.0 2.3.0 2.3.0 2.3.0 2.11.0 2.15.0 2.17.0 2.18.0",
    "MEAN": "1.6.0 1.14.0 2.4.0",
    "MUL": "1.5.0 1.14.0 1.15.0 2.3.0",
    "RELU_0_TO_1": "2.10.0",
    "RESHAPE": "1.5.0",
    "SOFTMAX": "1.5.0 1.14.0 2.3.0",
    "SUB": "1.6.0 1.14.0 2.3.0 2.4.0 2.4.0",
    "TRANSPOSE_CONV": "1.9.0 2.2.0 2.3.0 2.13.0 2.15.0",
}
# The version that first took each type of input.
_BY_TYPE = {
    **{kind: {"int8": 2, "int16": 3} for kind in ("AVERAGE_POOL_2D", "MEAN", "SOFTMAX")},
    **{kind: {"int8": 2} for kind in ("ADD", "SUB")},
    "CONV_2D": {"int8": 3, "int16": 4},
    "DEQUANTIZE": {"int8": 2, "int16": 3, "float16": 3, "int4": 6},
    "FULLY_CONNECTED": {"int8": 4, "int16": 7},
    "MUL": {"int8": 2, "int16": 4},
}


def needed(kind: str, operator: Any, tensors: Sequence[Any]) -> int:
    """The least version of an `OperatorT` that has all that it uses."""
    if kind not in _RELEASES:
        return 1
    blank = schema.new("Tensor")
    first, second, result = (
        tensors[number] if 0 <= number < len(tensors) else blank
        for number in (*[*operator.inputs, ABSENT, ABSENT][:2], [*operator.outputs, ABSENT][0])
    )
    by_type = _BY_TYPE.get(kind, {}).get(schema.type_name(first.type), 1)
    return max([by_type, *(version for version, used in _features(kind, operator, first, second, result) if used)])


def _scales(tensor: Any) -> Any:
    return () if tensor.quantization is None or tensor.quantization.scale is None else tensor.quantization.scale


def _features(kind: str, operator: Any, first: Any, second: Any, result: Any) -> Iterator[tuple[int, Any]]:
    options = vars(operator.builtinOptions) if operator.builtinOptions else {}
    types = schema.type_name(first.type), schema.type_name(second.type)
    hybrid, per_channel = types == ("float32", "int8"), len(_scales(second)) > 1
    names_bias_type = types[0] == "int16" and options.get("quantizedBiasType")
    if kind == "CONV_2D":
        yield from ((2, hybrid), (5, hybrid and per_channel), (7, types[1] == "int4"), (8, names_bias_type))
    elif kind == "FULLY_CONNECTED":
        yield from ((3, hybrid), (5, options.get("keepNumDims")), (6, len(operator.inputs) == 2))
        yield from ((9, hybrid and options.get("asymmetricQuantizeInputs")), (10, types == ("int8", "int4")))
        yield from ((11, names_bias_type), (12, hybrid and per_channel), (13, types == ("int16", "int4")))
    elif kind == "TRANSPOSE_CONV":
        yield 3, operator.inputs[3:] not in ([], [ABSENT])
        yield 4, options.get("fusedActivationFunction")
    elif kind == "DEQUANTIZE":
        yield 5, len(_scales(first)) > 1
    elif kind == "DIV":
        yield 2, len(schema.numbers(first.shape)) > 4
    elif kind == "MUL" and all(len(_scales(tensor)) for tensor in (first, second, result)):
        yield 3, float(_scales(first)[0]) * float(_scales(second)[0]) >= _scales(result)[0] > 0
    elif kind in ("ADD", "SUB"):
        yield 3 if kind == "ADD" else 5, types[0] == "int16" and not options.get("potScaleInt16", True)


def later_release(recorded: bytes, kind: str, version: int) -> bytes:
    """A file's `min_runtime_version`, raised to what this operator needs."""
    releases = _RELEASES.get(kind, "").split()
    if not releases:
        return recorded
    release = releases[min(version, len(releases)) - 1].encode()

    def parts(text: bytes) -> list[int]:
        return [int(part) for part in re.findall(rb"\d{1,9}", text)]

    return release.ljust(16, b"\0") if parts(release) > parts(recorded) else recorded
