"""Each layer as sums of products: where its kernel's factors lie, and the rows of its input that they meet."""

import math
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from ontrain.graph import Graph, Operator, Weight
from ontrain.model.storing.feedback import Moments
from ontrain.ops import Node
from ontrain.ops.windows import window_of
from ontrain.passes.weights import RESHAPES, route_to

_INPUT_SLOTS = {"FULLY_CONNECTED": 0, "BATCH_MATMUL": 0, "CONV_2D": 0, "DEPTHWISE_CONV_2D": 0, "TRANSPOSE_CONV": 2}
_COVARIANCE_CELLS = 1 << 24  # for all layers together, unless the blocks are already the smallest
_ONE_COVARIANCE = 1 << 21
_BLOCKS = (2048, 1024, 512, 256, 128, 64, 32, 16, 8)
_ROWS_PER_FACTOR, _FEWEST_ROWS = 16, 4096  # a layer with more rows than this has them sampled


class LayerInputs:
    """Gathers `moments`, by name, for those of the kernels whose layers read only tensors that are `at_hand`."""

    def __init__(self, real: Graph, kernels: Iterable[Weight], at_hand: Collection[int], invocations: int) -> None:
        self._real, self._invocations, self._random = real, invocations, np.random.default_rng(0)
        by_index = {operator.index: operator for operator in real.operators if operator.kind in _INPUT_SLOTS}
        self._layers: dict[str, list[Operator]] = {}
        cells = {}
        for kernel in kernels:
            layers = [by_index[index] for index, slot in kernel.uses if slot == 1 and index in by_index]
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
            groups, _, depth = self.moments[name].cells.shape
            for layer in layers:
                x = values[_input_of(layer)]
                most = -(-max(_ROWS_PER_FACTOR * depth, _FEWEST_ROWS) * len(x) // self._invocations)
                if layer.kind in ("FULLY_CONNECTED", "BATCH_MATMUL"):
                    rows = (x.swapaxes(-1, -2) if layer.options.get("adjoint_lhs") else x).reshape(-1, depth)
                    self.moments[name].add(rows[None, self._some_of(len(rows), most)])
                else:
                    patches = self._patches(layer, x.reshape(-1, *x.shape[2:]), most)
                    by_group = patches.reshape(*patches.shape[:2], groups, -1).transpose(2, 0, 1, 3)
                    self.moments[name].add(by_group.reshape(groups, -1, depth))

    def _some_of(self, count: int, most: int) -> np.ndarray:
        return np.arange(count) if count <= most else self._random.choice(count, most, replace=False)

    def _patches(self, layer: Operator, x: np.ndarray, most: int) -> np.ndarray:
        """[places, taps, channels]"""
        node, backwards = Node(layer, self._real.tensors), layer.kind == "TRANSPOSE_CONV"
        window = window_of(node, node.output().shape if backwards else node.shape(0), *node.shape(1)[1:3])
        places = (len(x), *node.output().shape[1:3])
        image, *place = np.unravel_index(self._some_of(math.prod(places), most), places)
        axes = (
            (window.taps_y, window.stride_y, window.dilation_y, window.top),
            (window.taps_x, window.stride_x, window.dilation_x, window.left),
        )
        sources, inside = [], []
        for at, size, (taps, stride, dilation, before) in zip(place, x.shape[1:3], axes, strict=True):
            offsets = np.arange(taps) * dilation - before
            source, rest = divmod(at[:, None] - offsets, stride) if backwards else (at[:, None] * stride + offsets, 0)
            sources.append(source.clip(0, size - 1))
            inside.append((source >= 0) & (source < size) & (rest == 0))
        patches = x[image[:, None, None], sources[0][:, :, None], sources[1][:, None]]
        patches[~(inside[0][:, :, None] & inside[1][:, None])] = 0
        return patches.reshape(len(image), -1, x.shape[3])


def _widest_block(cells: np.ndarray) -> int:
    """Rounding holds several copies of one layer's covariance, so that stays in proportion to its kernel."""
    groups, results, depth = cells.shape
    return max(_ONE_COVARIANCE // (groups * depth), results, _BLOCKS[-1])


def _input_of(layer: Operator) -> int:
    return layer.inputs[_INPUT_SLOTS[layer.kind]]


def _cells(real: Graph, layer: Operator) -> np.ndarray | None:
    """[groups, results, depth], or None for a kernel that is a stack of matrices."""
    stored, route = route_to(real, layer.inputs[1])
    cells = np.arange(real.tensors[stored].size, dtype=np.int32).reshape(real.tensors[stored].shape)
    for step in route:
        if step.kind in RESHAPES:
            cells = cells.reshape(real.tensors[step.outputs[0]].shape)
        else:
            cells = cells.transpose(Node(step, real.tensors).integers(1).ravel())
    if layer.kind == "BATCH_MATMUL":
        if math.prod(cells.shape[:-2]) > 1:
            return None
        matrix = cells.reshape(1, *cells.shape[-2:])
        return matrix if layer.options.get("adjoint_rhs") else matrix.transpose(0, 2, 1)
    channels = real.tensors[_input_of(layer)].shape[-1]
    if layer.kind == "DEPTHWISE_CONV_2D":
        return cells.reshape(-1, channels, cells.shape[3] // channels).transpose(1, 2, 0)
    groups = channels // cells.shape[3] if layer.kind == "CONV_2D" else 1
    return cells.reshape(groups, len(cells) // groups, -1)
