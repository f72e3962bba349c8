"""Making one network from another, and folding what it has learned back into the file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ontrain.graph import Weight
from ontrain.model.network import Network
from ontrain.model.source import Source
from ontrain.passes.weights import weight_values

if TYPE_CHECKING:
    from ontrain.formats.editor import Editor

Values = Mapping[str, np.ndarray]  # of weights, by name


@dataclass(frozen=True, eq=False)
class Draft:
    """An export in the making: a file, and the values that its weights are to get."""

    source: Source
    values: Values  # a weight that is left out keeps the file's
    origins: tuple[int, ...] | None = None  # each operator's index in the first file; a new one has its forerunner's

    def weight(self, name: str) -> Weight:
        """One of the file's, with its uses as they now are."""
        return {weight.name: weight for weight in self.source.weights}[name]

    def values_of(self, name: str) -> np.ndarray:
        return self.values[name] if name in self.values else weight_values(self.source.graph, self.weight(name))

    def with_values(self, values: Values) -> Draft:
        return replace(self, values={**self.values, **values})

    def operators_from(self, indices: tuple[int, ...]) -> tuple[int, ...]:
        """Where these operators of the first file now are, with those that have been added behind them."""
        if self.origins is None:
            return indices
        return tuple(position for position, origin in enumerate(self.origins) if origin in indices)

    def with_operators(self, add: Callable[[Editor], None]) -> Draft:
        """For what no weight of the file can take up. `add` may rewire tensors, and must leave each of them in use."""
        old, editor = self.source, self.source.editor()
        add(editor)
        new = old.edited(editor.to_bytes(old.format))
        if len(new.graph.tensors) != len(editor.tensors):
            raise ValueError("a fold has left a tensor unused, which gives the others new numbers")
        indices = [editor.origins.get(operator) for operator in editor.subgraph.operators]  # None for a new one
        moved = {index: position for position, index in enumerate(indices) if index is not None}
        earlier, origins = self.origins or range(len(old.graph.operators)), [0]
        for index in indices:
            origins.append(origins[-1] if index is None else earlier[index])
        weights = tuple(_following(weight, moved) for weight in old.weights)
        source = replace(new, weights=weights, new_head=old.new_head, head_keeps_rows=old.head_keeps_rows)
        return Draft(source, self.values, tuple(origins[1:]))


class Rewrite(ABC):
    """A rule that makes a network from a network, and the way back.

    Training, checkpoints, `layers`, `trainable=` and export serve the result with no code of their own. It is applied
    again when the model is cut or given a new head, so it finds its places in the network that it is handed.
    """

    @abstractmethod
    def apply(self, network: Network) -> Network:
        """Usually `network.with_graph(...)`. Weights keep their names, and tensors their numbers."""

    def fold(self, draft: Draft, added: Values, plain: Network) -> Draft:
        """Take up the values of the weights that `apply` added, in those that it found or in new operators.

        `plain` is what `apply` was given. Later rewrites have been folded back already, and earlier ones will be next.
        """
        if added:
            raise NotImplementedError(f"{type(self).__name__} adds weights, and does not say how they fold back")
        return draft


@dataclass(frozen=True, eq=False)
class Lineage:
    """A file's own network, and the rewrites that have made `network` of it."""

    base: Network
    network: Network
    applied: tuple[tuple[Rewrite, Network, tuple[Weight, ...]], ...] = ()  # each with what it was given, and added

    @staticmethod
    def of(base: Network) -> Lineage:
        return Lineage(base, base)

    def then(self, rewrite: Rewrite) -> Lineage:
        network, known = rewrite.apply(self.network), {weight.name for weight in self.network.weights}
        added = tuple(weight for weight in network.weights if weight.name not in known)
        return Lineage(self.base, network, (*self.applied, (rewrite, self.network, added)))

    def on(self, base: Network) -> Lineage:
        """The same rewrites, of another network."""
        lineage = Lineage.of(base)
        for rewrite, *_ in self.applied:
            lineage = lineage.then(rewrite)
        return lineage

    def fold(self, trained: Values) -> Draft:
        """Undo the rewrites, the last one first. A weight that `trained` leaves out has its initial values."""
        draft = Draft(self.network.source, {**self.network.fresh_values, **trained})
        for rewrite, plain, weights in reversed(self.applied):
            added = {w.name: draft.values.get(w.name, self.network.initial_values(w)) for w in weights}
            others = {name: values for name, values in draft.values.items() if name not in added}
            draft = rewrite.fold(replace(draft, values=others), added, plain)
        return draft


def _following(weight: Weight, moved: Mapping[int, int]) -> Weight:
    """A weight whose operators have moved. It keeps its name, by which earlier rewrites and the trainer know it."""
    uses = tuple((moved[index], slot) for index, slot in weight.uses)
    return replace(weight, uses=uses, layer=None if weight.layer is None else moved[weight.layer])
