"""Running data through a trainer without training it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from ontrain.data.arrays import Layout, is_array
from ontrain.data.batches import Batch, Samples, Stream, ahead, is_iterable
from ontrain.errors import DataError

if TYPE_CHECKING:
    from ontrain.training.fit.front_cache import FrontCache
    from ontrain.training.trainer import Trainer


def open_data(layout: Layout, x: Any, y: Any, sample_weight: Any = None) -> Samples | Stream:
    """Arrays, checked once if they are in memory; or, with no `y`, a stream."""
    if isinstance(x, str | bytes) or hasattr(x, "__fspath__"):
        raise DataError(f"expected arrays or a stream of batches, not {type(x).__name__}; load a file's data first")
    are_arrays = is_array(x) or isinstance(x, Mapping) or (isinstance(x, list | tuple) and all(map(is_array, x)))
    if y is None and are_arrays and isinstance(x, tuple) and len(x) == len(layout.inputs) + 1 and not layout.free:
        raise DataError("x and y are two arguments, not one tuple")
    if y is not None or are_arrays:
        if isinstance(x, Iterator):
            raise DataError("a stream gives its own targets: yield (x, y) batches, and pass no y")
        return Samples(layout, *layout.arrange(x, y, sample_weight))
    if sample_weight is not None:
        raise DataError("a stream gives its own weights: yield (x, y, sample_weight) batches")
    if not is_iterable(x) and not callable(x):
        raise DataError(f"expected arrays or a stream of (x, y) batches, not {type(x).__name__}")
    return Stream(layout, x)


def evaluate(
    trainer: Trainer,
    data: Samples | Stream,
    batch_size: int,
    steps: int | None = None,
    *,
    prefetch: bool = True,
    cache: FrontCache | None = None,
    stopped: Callable[[], bool] = bool,
) -> dict[str, float]:
    """The mean figures over the data; nothing if `stopped` before its end."""
    sums = np.zeros_like(trainer._steps.sums)
    with closing(prefetched(data.in_order(batch_size, steps), data, prefetch, stopped)) as batches:
        for batch in batches:
            if stopped():
                break
            try:
                with summing_into(trainer, sums):
                    inputs = batch.inputs if cache is None else cache.features(batch)
                    trainer._evaluate_batch(inputs, batch.targets, batch.weights, cache is not None)
            except DataError as problem:
                raise name_the_sample(trainer, batch, problem) from None
    if stopped():
        return {}
    with summing_into(trainer, sums):
        return trainer._take_means()


def prefetched(items: Any, data: Samples | Stream, prefetch: bool, stopped: Callable[[], bool]) -> Any:
    """`items`, made one ahead in a thread unless they come from memory, where the hand-over would cost more."""
    return ahead(items, stopped) if prefetch and (isinstance(data, Stream) or data.is_lazy) else items


@contextmanager
def summing_into(trainer: Trainer, sums: np.ndarray) -> Iterator[None]:
    """Hold the lock, and keep figures apart from those of an epoch in progress."""
    with trainer._guard.soon():
        live = trainer._steps.sums
        kept = live.copy()
        try:
            live[...] = sums
            yield
            sums[...] = live
        finally:
            live[...] = kept


def name_the_sample(trainer: Trainer, arrays: Any, problem: DataError) -> DataError:
    """The kernels only notice that some value is bad; find out which."""
    batch = Batch(*arrays)
    try:
        trainer._layout.check_values(*batch)
    except DataError as precise:
        return precise
    # What remains is an index that some operator refused, which only running the model can find.
    if batch.inputs is None or all(port.dtype.startswith("float") for port in trainer.model.inputs):
        return problem
    count = len(batch.inputs[0])

    def refuses(good: int) -> bool:
        """Whether the model refuses the batch with all but its first `good` samples zeroed."""
        inputs = [np.concatenate([array[:good], np.zeros_like(array[good:])]) for array in batch.inputs]
        try:
            with trainer._guard.soon():
                trainer._session.predict(inputs)
        except DataError:
            return True
        return False

    if refuses(0) or not refuses(count):
        return problem
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if refuses(middle) else (middle, high)
    return DataError(f"sample {low if batch.indices is None else batch.indices[low]}: {problem}")
