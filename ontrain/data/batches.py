"""Batches, from arrays and from streams."""

import copy
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ontrain.data.arrays import Layout, each, read, varies
from ontrain.data.jitter import Mover, movers_for
from ontrain.data.lazy import spread
from ontrain.errors import DataError

T = TypeVar("T")
_END = object()

# The seed is extended by one of these, so that each use draws numbers of its own.
SHUFFLING, AUGMENTING, SPLITTING, CALIBRATING = range(4)


class Batch(NamedTuple):
    inputs: Any  # None if the reader was told that it can do without them
    targets: Any
    weights: Any
    indices: np.ndarray | None  # the samples' rows in the caller's arrays


# A batch, and the position after it: the number of whole passes, and of batches since the last one.
Advance = tuple[Batch, int, int]


class Samples:
    """Arrays that `Layout.arrange` has fitted, or those `rows` of them."""

    def __init__(self, layout: Layout, inputs: list[Any], targets: Any = None, weights: Any = None) -> None:
        self.layout, self.inputs, self.targets, self.weights = layout, inputs, targets, weights
        self.rows = np.arange(len(inputs[0]))
        self.reweigh: Callable[[Batch], Batch] | None = None
        self.is_cached: Callable[[np.ndarray], bool] | None = None  # true where the inputs need not be read
        arrays = [array for array in (*inputs, *(targets or ()), *(weights or ())) if array is not None]
        self.is_lazy = any(type(array) is not np.ndarray for array in arrays)
        self.varies = any(map(varies, inputs))
        # `take` is the quickest way to gather, but copies the whole of any other array first.
        self._is_plain = not self.is_lazy and all(array.flags.c_contiguous and array.flags.aligned for array in arrays)
        layout.check_values(inputs, targets, weights)

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, rows: np.ndarray) -> "Samples":
        part = copy.copy(self)
        part.rows = rows
        return part

    def count_batches(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def gather(self, indices: np.ndarray, seed: int | None = None) -> Batch:
        """These rows; `seed` asks for augmentation."""
        wanted = None if self.is_cached is not None and self.is_cached(indices) else self.inputs
        if self._is_plain and wanted is not None and self.weights is None and type(self.targets) is list:
            inputs = [array.take(indices, 0) for array in wanted]
            batch = Batch(inputs, [array.take(indices, 0) for array in self.targets], None, indices)
        else:
            groups = (wanted, self.targets, self.weights)
            inputs, targets, weights = (each(group, lambda array: self._read(array, indices, seed)) for group in groups)
            batch = Batch(inputs, targets, weights, indices)
            if self.is_lazy:
                self.layout.check_values(*batch)
        return batch if self.reweigh is None else self.reweigh(batch)

    def _read(self, array: Any, indices: np.ndarray, seed: int | None) -> np.ndarray:
        if seed is None or (mover := self._movers.get(id(array))) is None:
            return read(array, indices, seed)
        return mover(read(array, indices), indices, seed)

    @cached_property
    def _movers(self) -> dict[int, Mover]:
        """Not needed, and so not refused, unless these samples are trained on."""
        return movers_for(self.layout, self.inputs, self.targets, self.weights)

    def in_order(self, batch_size: int, count: int | None = None) -> Iterator[Batch]:
        """One pass, or `count` batches that stand for all the rows and are the same every time."""
        rows = self.rows if count is None else self.rows[spread(len(self), count * batch_size)]
        for start in range(0, len(rows), batch_size):
            yield self.gather(rows[start : start + batch_size])

    def for_training(
        self, batch_size: int, count: int, passes: int, offset: int, shuffle: bool, seed: int
    ) -> Iterator[Advance]:
        """`count` batches from a position on. The order is a function of the seed and the pass alone."""
        in_a_pass = self.count_batches(batch_size)
        while count > 0:
            rows = np.random.default_rng([seed, SHUFFLING, passes]).permutation(self.rows) if shuffle else self.rows
            stop = min(in_a_pass, offset + count)
            count -= stop - offset
            for number in range(offset, stop):
                variation = _draw(seed, AUGMENTING, passes, number) if self.varies else 0
                batch = self.gather(rows[number * batch_size : (number + 1) * batch_size], variation)
                yield (batch, passes, number + 1) if number + 1 < in_a_pass else (batch, passes + 1, 0)
            passes, offset = passes + 1, 0


class Stream:
    """An iterable of `(x, y)` or `(x, y, sample_weight)` batches, or a function that returns one."""

    def __init__(self, layout: Layout, source: Any) -> None:
        self.layout, self.source = layout, source
        self.reweigh: Callable[[Batch], Batch] | None = None
        self.notice: Callable[[Any, Any], None] | None = None  # sees each x and y as the source gives them
        self.is_one_shot = isinstance(source, Iterator)
        self._iterator: Iterator[Any] | None = None
        self._waiting: deque[Batch] = deque()  # what `preview` has taken from the start of the iterator
        self._offset = 0

    def count_batches(self, batch_size: int) -> int | None:
        try:
            return len(self.source) if isinstance(self.source, Sized) else None
        except TypeError:  # a DataLoader over an iterable data set
            return None

    def preview(self, count: int) -> Iterator[Batch]:
        """Up to `count` first batches, which the next pass still gives."""
        iterator = self._open()
        for number in range(count):
            if number == len(self._waiting):
                if (item := next(iterator, _END)) is _END:
                    return
                self._waiting.append(self._fitted(item, number))
            yield self._reweighed(self._waiting[number])

    def in_order(self, batch_size: int, count: int | None = None) -> Iterator[Batch]:
        """One pass, or `count` batches of it."""
        self._open()
        while self._offset != count and (batch := self._next()) is not None:
            yield batch
        if not self._offset:
            raise DataError("the stream has no batches" + (" left" if self.is_one_shot else ""))

    def for_training(
        self, count: int | None, passes: int, offset: int, skip: bool, stopped: Callable[[], bool]
    ) -> Iterator[Advance]:
        """The rest of a pass, or `count` batches, starting again where it can. A resumed run skips `offset`."""
        if self._iterator is None or self._offset != offset:
            iterator = self._open()
            for skipped in range(offset if skip else 0):
                if stopped():
                    return
                if (self._waiting.popleft() if self._waiting else next(iterator, None)) is None:
                    raise DataError(f"the run stopped after batch {offset} of the stream, which now has {skipped}")
            self._offset = offset
        while count is None or count > 0:
            if (batch := self._next()) is not None:
                count = None if count is None else count - 1
                yield batch, passes, self._offset
            elif not self._offset:
                raise DataError("the stream has no batches")
            elif count is None or self.is_one_shot:
                return
            else:
                self._open()
                passes += 1

    def _open(self) -> Iterator[Any]:
        if self._iterator is not None and self._waiting and not self._offset:
            return self._iterator
        if not self.is_one_shot:
            self._waiting.clear()
        source = self.source if is_iterable(self.source) else self.source()
        if not is_iterable(source):
            raise DataError(f"a function that gives data must return an iterable of batches, not {source!r}")
        self._iterator, self._offset = iter(source), 0
        return self._iterator

    def _next(self) -> Batch | None:
        assert self._iterator is not None
        if self._waiting:
            batch = self._waiting.popleft()
        elif (item := next(self._iterator, _END)) is not _END:
            batch = self._fitted(item, self._offset)
        else:
            return None
        self._offset += 1
        return self._reweighed(batch)

    def _fitted(self, item: Any, number: int) -> Batch:
        try:
            if not isinstance(item, tuple | list) or len(item) not in (2, 3):
                raise DataError(f"expected (x, y) or (x, y, sample_weight), not {type(item).__name__}")
            if self.notice is not None:
                self.notice(item[0], item[1])
            # Copied, since the stream may refill its arrays for the next batch while this one trains.
            arrays = self.layout.in_memory(item[0], item[1], item[2] if len(item) == 3 else None, copy=True)
            self.layout.check_values(*arrays)
        except DataError as problem:
            raise DataError(f"batch {number} of the stream: {problem}") from None
        return Batch(*arrays, None)

    def _reweighed(self, batch: Batch) -> Batch:
        return batch if self.reweigh is None else self.reweigh(batch)


def is_iterable(source: Any) -> bool:
    return isinstance(source, Iterable) or hasattr(source, "__getitem__")


def ahead(items: Iterator[T], stopped: Callable[[], bool] = bool) -> Generator[T, None, None]:
    """`items`, each made in a thread while the one before is in use. Ends early if `stopped` while it waits."""
    requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
    results: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def work() -> None:
        while requests.get():
            try:
                results.put((next(items), None))
            except BaseException as problem:
                results.put((None, problem))

    thread = threading.Thread(target=work, name="ontrain-prefetch", daemon=True)
    thread.start()
    try:
        requests.put(True)
        while True:
            try:
                item, problem = results.get(timeout=0.05)
            except queue.Empty:
                if stopped():
                    return
                continue
            if isinstance(problem, StopIteration):
                return
            if problem is not None:
                try:
                    raise problem
                finally:
                    del problem  # its traceback holds this frame, and so all that the caller holds
            requests.put(True)
            yield item
    finally:
        requests.put(False)
        thread.join(0.5)  # a stream that blocks must not hold up a stop


def _draw(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])
