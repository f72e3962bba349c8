"""What the public convolutions ask of their arguments, since the loops under them trust theirs."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ontrain.errors import DataError, OptionError
from ontrain.kernels.calls.views import Range, Shape
from ontrain.kernels.window import LARGEST_REACH, Pair, Window, reach, slide

_CLAMPS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0), "relu_n1_to_1": (-1.0, 1.0)}


def array_shape(name: str, array: Any, rank: int = 4) -> Shape:
    """The shape of a float32 array that is not empty."""
    if not isinstance(array, np.ndarray):
        raise DataError(f"{name} must be a NumPy array, not {type(array).__name__}")
    if array.dtype != np.float32:
        raise DataError(f"{name} holds {array.dtype}, but must hold float32: use {name}.astype('float32')")
    if array.ndim != rank:
        raise DataError(
            f"{name} has the shape {list(array.shape)}, but must have {rank} {'axes' if rank > 1 else 'axis'}"
        )
    if not array.size:
        raise DataError(f"{name} is empty: its shape is {list(array.shape)}")
    return array.shape


def exact_shape(name: str, array: Any, wanted: Shape) -> None:
    if array_shape(name, array, len(wanted)) != wanted:
        raise DataError(f"{name} has the shape {list(array.shape)}, but the other arguments need {list(wanted)}")


def given_shape(name: str, shape: Any) -> Shape:
    if (sizes := _positive(shape, 4)) is None:
        raise OptionError(f"{name} is {shape!r}, but must be four positive integers")
    return sizes


def clamp(activation: Any) -> Range | None:
    if activation is not None and not (isinstance(activation, str) and activation in _CLAMPS):
        raise OptionError(f"activation is {activation!r}, but must be None or one of {', '.join(map(repr, _CLAMPS))}")
    return None if activation is None else _CLAMPS[activation]


def window(input_shape: Shape, filter_shape: Shape, stride: Any, dilation: Any, padding: Any) -> Window:
    strides, dilations, taps = _pair("stride", stride), _pair("dilation", dilation), (filter_shape[1], filter_shape[2])
    if not isinstance(padding, str) or padding not in ("same", "valid"):
        raise OptionError(f"padding is {padding!r}, but must be 'same' or 'valid'")
    for cells, size, span in zip(("rows", "columns"), input_shape[1:3], map(reach, taps, dilations), strict=True):
        if span > LARGEST_REACH:
            raise OptionError(f"the window spans {span} {cells}, and the limit is {LARGEST_REACH}")
        if padding == "valid" and span > size:
            raise DataError(f"the window spans {span} {cells}, but the input has only {size}: use padding='same'")
    return slide(input_shape, taps, strides, dilations, padding == "same")


def _pair(name: str, value: Any) -> Pair:
    if (pair := _positive((value, value) if isinstance(value, Integral) else value, 2)) is None:
        raise OptionError(f"{name} is {value!r}, but must be a positive integer, or a pair of them: down and across")
    return pair[0], pair[1]


def _positive(values: Any, count: int) -> tuple[int, ...] | None:
    """The values as Python's integers, if they are so many positive ones."""
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(listed, Sequence) or len(listed) != count:
        return None
    is_sound = all(isinstance(each, Integral) and not isinstance(each, bool) and int(each) > 0 for each in listed)
    return tuple(map(int, listed)) if is_sound else None
