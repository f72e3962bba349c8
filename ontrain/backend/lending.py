"""The executor's other source of addresses: the caller's arrays, lent to the kernels through their handles."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ontrain.backend.executor import Executor
from ontrain.backend.harness import Handles
from ontrain.errors import DataError
from ontrain.graph import Shape
from ontrain.kernels.calls.views import FLOAT32, INT32, INT64
from ontrain.kernels.step.handles import ADDRESS, HANDLE_WORDS, OF_FLOAT32, OF_INT32, OF_INT64, SPAN, TYPE

_SMALL = 4096  # cells: copying so few to where the kernels already point is quicker than asking for their address
_TYPES = {FLOAT32: OF_FLOAT32, INT32: OF_INT32, INT64: OF_INT64}
_NOTHING = np.empty(0, FLOAT32)
_SEQUENCES = (list, tuple)

# A handle's position, the shape and the type of the arrays that can be copied in unchecked, and where to. A plain
# tuple unpacks fastest.
Staged = tuple[int, Shape, np.dtype | None, np.ndarray]
# The same for arrays that are read where they lie, with the handles' words and the one that takes the address.
InPlace = tuple[int, Shape, np.dtype, Any, int]


class Lender:
    """Points handles at arrays, and keeps those alive in `held` until the caller clears that."""

    def __init__(self, executor: Executor, handles: Handles) -> None:
        self._handles, self._words = handles, executor.copies(handles.words.buffer)[0].data
        self._zeros = np.zeros_like(self._words).data
        self._count = 0
        self.held: list[np.ndarray] = []
        self.staged: list[Staged] = []
        self.in_place: dict[int, InPlace] = {}

    def lend_batch(self, arrays: Sequence[np.ndarray], count: int) -> None:
        """The size checks here are what keeps kernels inside the arrays. This is on the path of every step."""
        handles = self._handles
        if len(arrays) != len(handles.sizes):
            raise DataError(
                f"there are {len(arrays)} arrays of {handles.name}, but the model takes {len(handles.sizes)}"
            )
        if count != self._count:
            self._count, self.staged = count, [(position, (), None, _NOTHING) for position in range(len(arrays))]
        for position, shape, dtype, copy in self.staged:
            array = arrays[position]
            if array.dtype is dtype and array.shape == shape:
                copy[...] = array
            else:
                self._lend_anew(position, array, count)

    def _lend_anew(self, position: int, array: np.ndarray, count: int) -> None:
        handles, self.staged[position] = self._handles, (position, (), None, _NOTHING)
        self.in_place.pop(position, None)
        size = handles.sizes[position]
        span = 1 if array.size == count * size else handles.classes[position]
        if array.size * span != count * size:
            raise DataError(f"{handles.name} shaped {array.shape} are not {count} samples of {size} values")
        dtype = _type_for_whole_numbers(array.dtype) if span > 1 or handles.whole[position] else FLOAT32
        if array.size > _SMALL:
            if array.dtype == dtype:
                word = position * HANDLE_WORDS + ADDRESS
                self.in_place[position] = position, array.shape, array.dtype, self._words, word
            return self.lend(position, array, span, dtype)
        with np.errstate(over="ignore"):
            copy = array.astype(dtype, order="C", subok=False)
        self._point(position, copy, span, dtype)
        may_overflow = array.dtype.char in "dg"
        self.staged[position] = position, array.shape, None if may_overflow else array.dtype, copy

    def lend(self, position: int, array: np.ndarray, span: int = 1, dtype: np.dtype = FLOAT32) -> None:
        """The array itself if it is dense and of this type, or else a copy."""
        if array.dtype != dtype or not array.flags.carray:
            with np.errstate(over="ignore"):
                array = np.require(array, dtype, ("C", "A"))
        self.held.append(array)
        self._point(position, array, span, dtype)

    def receive_into(self, arrays: Sequence[np.ndarray]) -> None:
        """For results: dense float32 arrays of the right sizes, which the caller keeps alive."""
        for position, array in enumerate(arrays):
            self._words[position * HANDLE_WORDS + ADDRESS] = array.ctypes.data

    def clear(self) -> None:
        """Point at nothing."""
        self._words[:] = self._zeros
        self.held.clear()

    def _point(self, position: int, array: np.ndarray, span: int, dtype: np.dtype) -> None:
        words, handle = self._words, position * HANDLE_WORDS
        words[handle + ADDRESS], words[handle + TYPE], words[handle + SPAN] = array.ctypes.data, _TYPES[dtype], span


class Repeat:
    """Lends batches that are just like the last of `inputs` and `targets`, for as long as those lend no other.

    All that follows from types and shapes is in the handles already. Arrays must be of exactly one of the `kinds`.
    """

    def __init__(self, inputs: Lender, targets: Lender, kinds: tuple[type, ...]) -> None:
        self._kinds, self.input_count, self._target_count = kinds, len(inputs.staged), len(targets.staged)
        self._staged: list[Staged] = []
        self._in_place: list[InPlace] = []
        for first, lender in ((0, inputs), (self.input_count, targets)):
            self._staged += [(first + each[0], *each[1:]) for each in lender.staged if each[2] is not None]
            self._in_place += [(first + each[0], *each[1:]) for each in lender.in_place.values()]
        self.is_possible = len(self._staged) + len(self._in_place) == self.input_count + self._target_count

    def lend(self, x: Any, y: Any) -> list[np.ndarray] | None:
        """The inputs and then the targets, which the caller keeps alive. None if they are unlike the last."""
        kinds = self._kinds
        inputs, targets = x if type(x) in _SEQUENCES else (x,), y if type(y) in _SEQUENCES else (y,)
        if len(inputs) != self.input_count or len(targets) != self._target_count:
            return None
        arrays = [*inputs, *targets]
        for position, shape, dtype, copy in self._staged:
            array = arrays[position]
            if type(array) not in kinds or array.dtype is not dtype or array.shape != shape:
                return None
            copy[...] = array
        for position, shape, dtype, words, word in self._in_place:
            array = arrays[position]
            if type(array) not in kinds or array.dtype is not dtype or array.shape != shape or not array.flags.carray:
                return None
            try:
                words[word] = ctypes.addressof(ctypes.c_char.from_buffer(array))  # `array.ctypes` is written in Python
            except TypeError:  # what `np.broadcast_arrays` gives is flagged as writeable, but its buffer is not
                return None
        return arrays


def _type_for_whole_numbers(given: np.dtype) -> np.dtype:
    """Never one in which a bad value could wrap round, or be cut off, into a good one."""
    if given.kind not in "biu":
        return FLOAT32
    return INT32 if np.can_cast(given, INT32) else INT64 if np.can_cast(given, INT64) else FLOAT32
