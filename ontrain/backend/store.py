"""The tensors that last as long as a trainer: weights, gradients, optimizer state, constants and control words."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from ontrain.backend.memory_planner import aligned
from ontrain.graph import Shape, Tensor
from ontrain.kernels.calls.views import Buffer, Kind, View
from ontrain.kernels.control import CONTROL_SIZE


class Store:
    """A layout only: nothing is allocated.

    The weights that train lie side by side in one block, and each copy of the gradient and each slot of optimizer
    state mirrors it, so that one pass can update them all. Frozen weights follow, and have no mirrors.
    Those that train and are `pruned` come first of all.
    """

    def __init__(
        self,
        shapes: Mapping[str, Shape],
        trainable: Collection[str],
        slots: Sequence[str],
        pruned: Collection[str] = (),
    ) -> None:
        self.slots = tuple(slots)
        self.weights: dict[str, View] = {}
        self.gradients: dict[str, View] = {}
        self.offsets: dict[Buffer, int] = {}  # in the block of weights, or in a copy of the gradient
        self.weight_bytes = self.trainable_bytes = self.pruned_bytes = 0
        for name in sorted(shapes, key=lambda name: (name not in trainable, name not in pruned)):
            size = 4 * int(np.prod(shapes[name]))
            self.weights[name] = self._add(name, Kind.TRAINABLE if name in trainable else Kind.CONSTANT, size, shapes)
            if name in trainable:
                self.gradients[name] = self._add(name, Kind.GRADIENT, size, shapes)
                self.trainable_bytes += aligned(size)
                self.pruned_bytes += aligned(size) * (name in pruned)
            self.weight_bytes += aligned(size)
        flat = (self.trainable_bytes // 4,)
        self.all_weights = View.of(Buffer("all", Kind.TRAINABLE, flat[0]), flat)
        self.all_gradients = View.of(Buffer("all", Kind.GRADIENT, flat[0]), flat)
        self.state = View.of(Buffer("/".join(slots), Kind.OPTIMIZER_STATE, len(slots) * flat[0]), flat)
        self.offsets.update({view.buffer: 0 for view in (self.all_weights, self.all_gradients, self.state)})
        self.values: dict[Buffer, np.ndarray] = {}  # what constants and control words start as
        self.per_team: set[Buffer] = set()
        self._constants: dict[object, Buffer] = {}
        self.control = self.words("control", np.zeros(CONTROL_SIZE))

    def _add(self, name: str, kind: Kind, size: int, shapes: Mapping[str, Shape]) -> View:
        buffer = Buffer(name, kind, size // 4)
        self.offsets[buffer] = self.weight_bytes
        return View.of(buffer, shapes[name])

    def words(self, name: str, values: np.ndarray, per_team: bool = False) -> View:
        """Memory that both Python and the kernels touch. With `per_team`, each team has its own copy."""
        buffer = Buffer(name, Kind.CONTROL, values.nbytes // 4)
        self.values[buffer] = values
        if per_team:
            self.per_team.add(buffer)
        return View.of(buffer, (values.nbytes // 4,))

    def constant(self, source: Tensor | np.ndarray) -> View:
        """A graph's constant, as float32; or a kernel's table, which stays int64 if it is."""
        values = source.data if isinstance(source, Tensor) else source
        assert values is not None
        is_table = values is source and values.dtype == np.int64
        key = source if isinstance(source, Tensor) else (values.dtype, values.tobytes())
        if key not in self._constants:
            buffer = Buffer(f"c{len(self._constants)}", Kind.CONSTANT, values.size * (2 if is_table else 1))
            with np.errstate(over="ignore"):
                self.values[buffer] = values if is_table else values.astype(np.float32, copy=False)
            self._constants[key] = buffer
        return View.of(self._constants[key], values.shape)

    def named_blocks(self) -> Iterator[Buffer]:
        yield from (view.buffer for views in (self.weights, self.gradients) for view in views.values())
        if self.state.buffer.bytes:
            yield self.state.buffer
