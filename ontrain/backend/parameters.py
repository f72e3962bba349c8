"""A model's weights, their gradients and the optimizer's state, as registered tensors."""

import math
from collections.abc import Collection, Mapping, Sequence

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
from ontrain.kernels.calls.views import Buffer, Kind, View


class Parameters:
    """They are the same in every candidate plan, so they are registered once, before any.

    The weights that train lie side by side, and each copy of the gradient and each slot of optimizer state mirrors
    them, so that one pass can update them all. Those that are `pruned` come first of all. Frozen weights follow, and
    have no mirrors.
    """

    def __init__(
        self,
        registry: TensorRegistry,
        shapes: Mapping[str, Shape],
        trainable: Collection[str] = (),
        slots: Sequence[str] = (),
        pruned: Collection[str] = (),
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
        self.weight_bytes = sum(padded_bytes(view.buffer) for view in self.weights.values())
        self.gradient_bytes, self.state_bytes = self.flat_gradient.buffer.bytes, self.state.buffer.bytes
