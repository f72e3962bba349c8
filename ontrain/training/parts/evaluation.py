"""Running samples through a model without training it."""

from collections.abc import Callable
from contextlib import closing

import numpy as np

from ontrain.data.arrays import Arrays
from ontrain.data.batching.batches import Batch
from ontrain.data.batching.prefetch import prefetched
from ontrain.data.batching.samples import Samples
from ontrain.data.batching.streams import Stream
from ontrain.training.parts.engine import Engine


def evaluate(
    engine: Engine,
    samples: Samples | Stream,
    batch_size: int,
    steps: int | None = None,
    *,
    prefetch: bool = True,
    with_features: Callable[[Batch], Batch] | None = None,
    stopped: Callable[[], bool] = bool,
) -> dict[str, float]:
    """The mean figures over the samples; nothing if `stopped` before their end."""
    sums = np.zeros_like(engine.steps.sums)
    with closing(prefetched(samples.in_order(batch_size, steps), samples, prefetch, stopped)) as batches:
        for batch in batches:
            if stopped():
                break
            with engine.separate_sums(sums):
                engine.evaluate(batch if with_features is None else with_features(batch))
    if stopped():
        return {}
    with engine.separate_sums(sums):
        return engine.steps.take_means()


def predict(engine: Engine, samples: Samples) -> Arrays:
    """An array for each output that is trained."""
    results: Arrays = []
    for batch in samples.in_order(engine.settings.batch_size):
        with engine.guard.soon():
            outputs = engine.predict(batch)
        results = results or [np.empty((len(samples), *each.shape[1:]), each.dtype) for each in outputs]
        for result, output in zip(results, outputs, strict=True):
            result[batch.indices] = output
    return results
