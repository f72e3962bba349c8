"""Samples in arrays, and the batches that are drawn from them."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.data.arrays import each, read, varies
from ontrain.data.batching.batches import AUGMENTING, SHUFFLING, Advance, Batch
from ontrain.data.batching.layout import Layout
from ontrain.data.batching.movers import Mover, movers_for
from ontrain.data.lazy import spread


class Samples:
    """Arrays that `Layout.arrange` has fitted, or those `rows` of them."""

    def __init__(self, layout: Layout, inputs: list[Any], targets: Any = None, weights: Any = None) -> None:
        self.layout, self.inputs, self.targets, self.weights = layout, inputs, targets, weights
        self.rows = np.arange(len(inputs[0]))
        self.reweigh: Callable[[Batch], Batch] | None = None
        self.needs_no_inputs: np.ndarray | None = None  # true for the rows whose inputs need not be read
        arrays = [array for array in (*inputs, *(targets or ()), *(weights or ())) if array is not None]
        self.is_lazy = any(type(array) is not np.ndarray for array in arrays)
        self.varies = any(map(varies, inputs))
        # `take` is the quickest way to gather, but copies the whole of any other array first.
        self._is_plain = not self.is_lazy and all(array.flags.c_contiguous and array.flags.aligned for array in arrays)
        layout.check_values(Batch(inputs, targets, weights))

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, rows: np.ndarray) -> "Samples":
        part = copy.copy(self)
        part.rows = rows
        return part

    def count_batches(self, batch_size: int) -> int:
        return ceil_div(len(self), batch_size)

    def gather(self, indices: np.ndarray, seed: int | None = None) -> Batch:
        """These rows; `seed` asks for augmentation."""
        wanted = None if self.needs_no_inputs is not None and self.needs_no_inputs[indices].all() else self.inputs
        if self._is_plain and wanted is not None and self.weights is None and type(self.targets) is list:
            inputs = [array.take(indices, 0) for array in wanted]
            batch = Batch(inputs, [array.take(indices, 0) for array in self.targets], None, indices)
        else:
            # Inputs whose features are cached are read only once, and a seed would say that they will be again.
            input_seed = seed if self.needs_no_inputs is None or self.varies else None
            inputs = each(wanted, lambda array: self._read(array, indices, input_seed))
            groups = (self.targets, self.weights)
            targets, weights = (each(group, lambda array: self._read(array, indices, seed)) for group in groups)
            batch = Batch(inputs, targets, weights, indices)
            if self.is_lazy:
                self.layout.check_values(batch)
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


def _draw(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])
