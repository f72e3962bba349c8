"""A model's weights, their gradients and the optimizer's state, as registered tensors."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ontrain._arithmetic import round_up
from ontrain.backend.tensor_registry import (
    GRADIENTS,
    OPTIMIZER_STATE,
    WEIGHTS,
    Block,
    Entry,
    TensorRegistry,
    padded_bytes,
    padded_size,
)
from ontrain.graph import Shape
from ontrain.kernels.calls.views import FLOAT32, INT64, Buffer, Kind, View
from ontrain.kernels.step.control import CLOCK_WORDS
from ontrain.kernels.target import LINE


class Parameters:
    """They are the same in every candidate plan, so they are registered once, before any.

    The weights that train lie side by side, and each copy of the gradient and each slot of optimizer state mirrors
    them, so that one pass can update them all. Those that are `pruned` come first of all. Frozen weights follow, and
    have no mirrors. Among those, the `statistics` move: each has a tally of sums and counts, [2, cells].
    """

    def __init__(
        self,
        registry: TensorRegistry,
        shapes: Mapping[str, Shape],
        trainable: Collection[str] = (),
        slots: Sequence[str] = (),
        pruned: Collection[str] = (),
        statistics: Collection[str] = (),
    ) -> None:
        def register(name: str, kind: Kind, shape: Shape, block: Block, is_overlay: bool = False) -> View:
            buffer = Buffer(name, kind, math.prod(shape))
            registry.register(Entry(buffer, block, is_overlay=is_overlay))
            return View.of(buffer, shape)

        names = sorted(shapes, key=lambda name: (name not in trainable, name not in pruned))
        self.slots = tuple(slots)
        self.weights = {
            name: register(name, Kind.TRAINABLE if name in trainable else Kind.CONSTANT, shapes[name], WEIGHTS)
            for name in names
        }
        self.gradients = {
            name: register(name, Kind.GRADIENT, shapes[name], GRADIENTS) for name in names if name in trainable
        }
        sizes = {name: padded_size(view.buffer) for name, view in self.gradients.items()}
        cells, self.pruned_cells = sum(sizes.values()), sum(sizes[name] for name in sizes if name in pruned)
        self.flat_weights = register("", Kind.TRAINABLE, (cells,), WEIGHTS, is_overlay=True)  # those that train
        self.flat_gradient = register("", Kind.GRADIENT, (cells,), GRADIENTS, is_overlay=True)
        self.state = register("/".join(slots), Kind.OPTIMIZER_STATE, (len(slots), cells), OPTIMIZER_STATE)
        self.clock = registry.register_words("clock", np.zeros(CLOCK_WORDS, INT64))
        self.tallies, self.flat_tallies = _tallies(registry, {name: math.prod(shapes[name]) for name in statistics})
        self.weight_bytes = sum(padded_bytes(view.buffer) for view in self.weights.values())
        self.gradient_bytes, self.state_bytes = self.flat_gradient.buffer.bytes, self.state.buffer.bytes


def _tallies(registry: TensorRegistry, sizes: Mapping[str, int]) -> tuple[dict[str, View], View | None]:
    if not sizes:
        return {}, None
    flat = registry.register_words("tallies", np.zeros(round_up(2 * sum(sizes.values()), LINE), FLOAT32), per_team=True)
    starts = itertools.accumulate((2 * size for size in sizes.values()), initial=0)
    places = zip(sizes.items(), starts, strict=False)
    return {name: flat[start : start + 2 * size].reshape(2, size) for (name, size), start in places}, flat
