"""Each layer as sums of products: where its kernel's factors lie, and the rows of its input that they meet."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.graph import Graph, Operator, Weight
from ontrain.model.storing.feedback import Moments
from ontrain.ops import Node, ProductLayer, Trait, has, op_of
from ontrain.passes.weights import route_to

_COVARIANCE_CELLS = 1 << 24  # for all layers together, unless the blocks are already the smallest
_ONE_COVARIANCE = 1 << 21
_BLOCKS = (2048, 1024, 512, 256, 128, 64, 32, 16, 8)
_ROWS_PER_FACTOR, _FEWEST_ROWS = 16, 4096  # a layer with more rows than this has them sampled


class LayerInputs:
    """Gathers `moments`, by name, for those of the kernels whose layers read only tensors that are `at_hand`."""

    def __init__(self, real: Graph, kernels: Iterable[Weight], at_hand: Collection[int], invocations: int) -> None:
        self._real, self._invocations, self._random = real, invocations, np.random.default_rng(0)
        by_index = {each.index: each for each in real.operators if isinstance(op_of(each.kind), ProductLayer)}
        self._layers: dict[str, list[Operator]] = {}
        cells = {}
        for kernel in kernels:
            layers = [
                by_index[index]
                for index, slot in kernel.uses
                if index in by_index and slot == _product(by_index[index]).weights.kernel
            ]
            if len(layers) < len(kernel.uses) or any(_input_of(layer) not in at_hand for layer in layers):
                continue
            first, *others = (_cells(real, layer) for layer in layers)
            if first is not None and all(other is not None and np.array_equal(first, other) for other in others):
                self._layers[kernel.name], cells[kernel.name] = layers, first
        sizes = [(len(each) * each.shape[2], each.shape[2]) for each in cells.values()]
        fitting = (size for size in _BLOCKS if sum(n * min(size, depth) for n, depth in sizes) <= _COVARIANCE_CELLS)
        block = next(fitting, _BLOCKS[-1])
        self.moments = {name: Moments(each, min(block, _widest_block(each))) for name, each in cells.items()}
        self.tensors = [_input_of(layer) for layers in self._layers.values() for layer in layers]

    def add(self, values: Mapping[int, np.ndarray]) -> None:
        for name, layers in self._layers.items():
            factors = self.moments[name].cells.shape
            for layer in layers:
                x = values[_input_of(layer)]
                most = ceil_div(max(_ROWS_PER_FACTOR * factors[2], _FEWEST_ROWS) * len(x), self._invocations)
                node = Node(layer, self._real.tensors)
                self.moments[name].add(_product(layer).rows(node, x, factors, partial(self._some_of, most)))

    def _some_of(self, most: int, count: int) -> np.ndarray:
        return np.arange(count) if count <= most else self._random.choice(count, most, replace=False)


def _widest_block(cells: np.ndarray) -> int:
    """Rounding holds several copies of one layer's covariance, so that stays in proportion to its kernel."""
    groups, results, depth = cells.shape
    return max(_ONE_COVARIANCE // (groups * depth), results, _BLOCKS[-1])


def _product(layer: Operator) -> ProductLayer:
    op = op_of(layer.kind)
    assert isinstance(op, ProductLayer)
    return op


def _input_of(layer: Operator) -> int:
    return layer.inputs[_product(layer).weights.input]


def _cells(real: Graph, layer: Operator) -> np.ndarray | None:
    """Where in the flat kernel each of the layer's `factors` lies, if it states them."""
    stored, route = route_to(real, layer.inputs[_product(layer).weights.kernel])
    cells = np.arange(real.tensors[stored].size, dtype=np.int32).reshape(real.tensors[stored].shape)
    for link in route:
        if has(link, Trait.RESHAPES):
            cells = cells.reshape(real.tensors[link.outputs[0]].shape)
        else:
            cells = cells.transpose(Node(link, real.tensors).integers(1).ravel())
    return _product(layer).factors(Node(layer, real.tensors), cells)
