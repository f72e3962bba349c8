"""The executor's other source of addresses: the caller's arrays, lent to the kernels through their handles."""

from collections.abc import Sequence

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

# A handle's position, the shape and the type of the arrays that can be copied in unchecked, and where to. A plain
# tuple unpacks fastest.
Staged = tuple[int, Shape, np.dtype | None, np.ndarray]


class Lender:
    """Points handles at arrays, and keeps those alive in `held` until the caller clears that."""

    def __init__(self, executor: Executor, handles: Handles) -> None:
        self._handles, self._words = handles, executor.copies(handles.words.buffer)[0].data
        self._zeros = np.zeros_like(self._words).data
        self._count = 0
        self.held: list[np.ndarray] = []
        self.staged: list[Staged] = []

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
        size = handles.sizes[position]
        span = 1 if array.size == count * size else handles.classes[position]
        if array.size * span != count * size:
            raise DataError(f"{handles.name} shaped {array.shape} are not {count} samples of {size} values")
        dtype = _type_for_whole_numbers(array.dtype) if span > 1 or handles.whole[position] else FLOAT32
        if array.size > _SMALL:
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


def _type_for_whole_numbers(given: np.dtype) -> np.dtype:
    """Never one in which a bad value could wrap round, or be cut off, into a good one."""
    if given.kind not in "biu":
        return FLOAT32
    return INT32 if np.can_cast(given, INT32) else INT64 if np.can_cast(given, INT64) else FLOAT32
