"""Reading the next batch while this one trains."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream

T = TypeVar("T")

_POLL_SECONDS = 0.05
_PARTING_SECONDS = 0.5  # a stream that blocks must not hold up a stop


def prefetched(batches: Any, samples: Samples | Stream, prefetch: bool, stopped: Callable[[], bool]) -> Any:
    """`batches`, made one ahead in a thread unless they come from memory, where the hand-over would cost more."""
    return _ahead(batches, stopped) if prefetch and (isinstance(samples, Stream) or samples.is_lazy) else batches


def _ahead(items: Iterator[T], stopped: Callable[[], bool]) -> Generator[T, None, None]:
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
                item, problem = results.get(timeout=_POLL_SECONDS)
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
        thread.join(_PARTING_SECONDS)
