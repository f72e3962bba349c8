"""What pixel values 0 and 255 become in a model's input, where its file says."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ontrain.errors import OptionError
from ontrain.formats.conventions import ROUNDING_LEVELS, byte_range, picture_inputs
from ontrain.formats.packed.metadata import InputRange, as_range, same_range
from ontrain.graph import Graph, Operator, Port, chain_to
from ontrain.model.model import Model
from ontrain.ops import Trait, has, op_of
from ontrain.passes.dependence import reads_values

Range = InputRange

_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # of ImageNet's channels
UNIT, CENTRED, BYTES = (0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)
IMAGENET = as_range((-_MEAN / _DEVIATION, (1 - _MEAN) / _DEVIATION))
USUAL = (UNIT, CENTRED, BYTES, IMAGENET)

_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")


class Found(NamedTuple):
    range: Range
    reason: str


def checked_range(given: Any) -> Range:
    try:
        return as_range(given)
    except ValueError:
        raise OptionError(f"an input range is two different finite numbers, such as (-1, 1), not {given!r}") from None


def describe_range(value_range: Range) -> str:
    return " to ".join(",".join(f"{value:.4g}" for value in np.ravel(end)) for end in as_range(value_range))


def only_range(port: Port) -> Found | None:
    """Apps give a uint8 input the pixel bytes themselves, whatever the metadata says."""
    if port.dtype == "uint8" and (value_range := byte_range(port)):
        return Found(value_range, "so that pixels go in as the bytes of the uint8 input")
    return None


def recorded_range(model: Model, port: Port) -> Range | None:
    is_meant = model.inputs.index(port) in picture_inputs(model.network.stored)
    return model.conventions.input_range if is_meant else None


def stated_range(model: Model, port: Port) -> Found | None:
    """From the input's type, the metadata, the input's quantization or the first operators."""
    if found := only_range(port):
        return found
    graph, number = model.network.stored, model.network.stored.inputs[model.inputs.index(port)]
    held, recorded = byte_range(port), recorded_range(model, port)
    if recorded is not None and (held is None or _suits(recorded, held)):
        return Found(recorded, "from the file's metadata")
    if held is not None:
        if _calibrated_on(held, port) == IMAGENET:
            return Found(IMAGENET, "from the quantization of the int8 input, which is ImageNet's")
        return Found(held, "so that pixels go in as the bytes of the int8 input")
    for operator in _first_operators(graph, number):
        if operator.kind in _ARITHMETIC:
            break
        held = byte_range(graph.tensors[operator.outputs[0]]) if operator.kind == "QUANTIZE" else None
        if held and (usual := _calibrated_on(held, port)):
            return Found(usual, "from the QUANTIZE behind the input")
    if usual := rescaled_from(*rescaling(model.network.graph, number)):
        return Found(usual, "from the file's first operators, which rescale it")
    if port.dtype.startswith(("int", "uint")) and port.quantization is None:
        return Found(BYTES, f"since the input takes whole numbers, as {port.dtype}")
    return None


def _suits(value_range: Range, held: Range) -> bool:
    """Whether a quantized input can take a range, with little of it clipped and few of its own codes unused."""
    low, high, width = np.min(value_range), np.max(value_range), held[1] - held[0]
    return bool(low >= held[0] - width / 4 and high <= held[1] + width / 4 and high - low >= width / 4)


def _calibrated_on(held: Range, port: Port) -> Range | None:
    """The usual range that a quantized one was measured on. That lies within it, and photos fill nearly all of it."""
    for usual in USUAL:
        low, high = np.min(usual), np.max(usual)
        gaps = np.array([held[0] - low, high - held[1]]) / (high - low)
        if gaps.min() >= -ROUNDING_LEVELS / 255 and gaps.max() <= (0.02 if usual == IMAGENET else 0.1):
            return usual if usual != IMAGENET or 3 in port.shape else None
    return None


def _first_operators(graph: Graph, number: int) -> Iterator[Operator]:
    """Those through which all of an input passes in turn, up to the first that does more than move or rescale it."""
    while len(readers := [reader for reader in graph.consumers[number] if reads_values(reader)]) == 1:
        if (
            not (has(readers[0], Trait.CARRIES_PIXELS) or readers[0].kind in _ARITHMETIC)
            or len(readers[0].outputs) != 1
        ):
            return
        yield readers[0]
        number = readers[0].outputs[0]


def _is_view(operator: Operator) -> bool:
    """A float16 constant comes through one."""
    return op_of(operator.kind).is_view


def rescaling(real: Graph, number: int) -> tuple[float, float]:
    """The factor and the offset that the first operators apply to an input, as their means over the channels."""
    factor, offset = 1.0, 0.0
    for operator in _first_operators(real, number):
        if operator.kind in _ARITHMETIC:
            operands = [real.tensors[chain_to(real, operand, _is_view)[0]].data for operand in operator.inputs]
            constants = [data for data in operands if data is not None and data.size and data.dtype.kind in "fiu"]
            if len(operands) != 2 or len(constants) != 1 or not np.isfinite(constants[0]).all():
                break
            value, leads = float(constants[0].mean(dtype=np.float64)), operands[0] is not None
            if operator.kind == "ADD":
                offset += value
            elif operator.kind == "SUB":
                factor, offset = (-factor, value - offset) if leads else (factor, offset - value)
            elif value and not (leads and operator.kind == "DIV"):
                value = value if operator.kind == "MUL" else 1 / value
                factor, offset = factor * value, offset * value
            else:
                break
    return factor, offset


def rescaled_from(factor: float, offset: float) -> Range | None:
    """The range that `x * factor + offset` is meant for: it shrinks bytes, centres, or gives another usual range."""
    if not (1e-6 < factor < 1e6 and abs(offset) < 1e6) or (factor, offset) == (1, 0):
        return None
    centre = -offset / factor
    if 1 / 300 < factor < 1 / 30 or 20 < centre < 200:
        return BYTES
    if 1 <= factor < 300 and 0.1 < centre < 0.8:
        return UNIT
    for source, result in ((UNIT, BYTES), (CENTRED, BYTES), (CENTRED, UNIT)):
        if same_range(result, (source[0] * factor + offset, source[1] * factor + offset), ROUNDING_LEVELS):
            return source
    return None
