"""Samples that the caller's own code gives, a batch at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from ontrain.data.batching.batches import Advance, Batch
from ontrain.data.batching.layout import Layout
from ontrain.data.batching.trained_conventions import TrainedConventions
from ontrain.errors import DataError

_END = object()


class Stream:
    """An iterable of `(x, y)` or `(x, y, sample_weight)` batches, or a function that returns one.

    One that is trained on is given `conventions`, which note those of each batch.
    """

    def __init__(self, layout: Layout, source: Any, conventions: TrainedConventions | None = None) -> None:
        self.layout, self.source, self._conventions = layout, source, conventions
        self.reweigh: Callable[[Batch], Batch] | None = None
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
            if self._conventions is not None:
                self._conventions.note(item[0], item[1])
            # Copied, since the stream may refill its arrays for the next batch while this one trains.
            batch = self.layout.in_memory(item[0], item[1], item[2] if len(item) == 3 else None, copy=True)
            self.layout.check_values(batch)
        except DataError as problem:
            raise DataError(f"batch {number} of the stream: {problem}") from None
        return batch

    def _reweighed(self, batch: Batch) -> Batch:
        return batch if self.reweigh is None else self.reweigh(batch)


def is_iterable(source: Any) -> bool:
    return isinstance(source, Iterable) or hasattr(source, "__getitem__")
