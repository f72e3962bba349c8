"""FULLY_CONNECTED: y[rows, units] = x[rows, features] @ w[units, features].T + bias[units]."""

from collections.abc import Collection

from ontrain.graph import Shape
from ontrain.kernels.runner import EVERY_MICRO_BATCH
from ontrain.kernels.target import LANES, LINE
from ontrain.kernels.transfer import Stash, stash
from ontrain.ops.layer import Layer
from ontrain.ops.loops import copy
from ontrain.ops.node import Node
from ontrain.ops.products import choose_tile, multiply, tile_cycles
from ontrain.ops.registry import Op, register
from ontrain.ops.views import Destination, View
from ontrain.ops.walks import axis, sample_axis

X, W, BIAS = range(3)
_FEW_ROWS = 16


def check_bias(node: Node, slot: int, units: int) -> None:
    if node.has(slot) and node.input(slot).size != units:
        raise node.malformed(f"its bias has shape {list(node.shape(slot))}, but it has {units} output channels")


def _stretches(layer: Layer, rows: int, row_size: int, sum_size: int) -> int:
    """Into how many stretches to cut a long sum over rows, so that each thread reads the rows in its own cache."""
    parts = layer.parts(rows * row_size * layer.samples / LANES)
    return parts if rows % parts == 0 and rows * row_size > 4 * parts * sum_size else 1


def bias_gradient(layer: Layer, slot: int, dy: View) -> None:
    if not layer.wants(slot):
        return
    target = layer.gradient(slot)
    units = target.view.size
    if (stretches := _stretches(layer, dy.size // units, units, units)) > 1:
        shares = layer.scratch((stretches, 1, -(-units // LINE) * LINE))[:, :, :units]  # in cache lines of their own
        copy(layer, dy.reshape(stretches, -1, units), shares)
        dy = shares
    copy(layer, dy, target.at(target.view.reshape(-1)))


def dense_forward(layer: Layer, units: int, features: int) -> None:
    x, w, target = layer.input(X), layer.input(W), layer.result(BIAS)
    rows = [axis(x.size // features, a=features, c=units)]
    depth, columns = [axis(features, a=1, b=1)], axis(units, b=features, c=1)
    if w.sample_step:
        if target.bias is not None:  # the product would look for another bias for each sample
            copy(layer, target.bias.reshape(-1), target.view.reshape(-1, units))
            target = target.again()
        multiply(layer, x, w, target, batch=[sample_axis(x, w, target.view)], rows=rows, depth=depth, columns=columns)
    else:
        multiply(layer, x, w, target, rows=[sample_axis(a=x, c=target.view), *rows], depth=depth, columns=columns)


def dense_backward(layer: Layer, units: int, features: int) -> None:
    w, dy = layer.input(W), layer.output_gradient().reshape(-1, units)
    bias_gradient(layer, BIAS, dy)
    if layer.wants(W):
        _weight_gradient(layer, layer.input(X).reshape(-1, features), dy)
    if layer.wants(X):
        target = layer.gradient(X)
        walks = {"batch": [], "rows": [axis(dy.shape[0], a=units, c=features)], "depth": [axis(units, a=1, b=features)]}
        along = "depth" if not target.view.sample_step else "batch" if w.sample_step else "rows"
        walks[along].insert(0, sample_axis(dy, w, target.view))
        multiply(layer, dy, w, target, columns=axis(features, b=1, c=1), **walks)  # type: ignore[arg-type]


def _weight_gradient(layer: Layer, x: View, dy: View) -> None:
    (rows, features), units, target = x.shape, dy.shape[1], layer.gradient(W)
    depth, schedule = [axis(rows, a=units, b=features)], EVERY_MICRO_BATCH
    by_unit, by_feature = axis(units, a=1, c=features), axis(features, b=1, c=1)
    if target.view.sample_step:
        batch = [sample_axis(dy, x, target.view)]
        return multiply(layer, dy, x, target, batch=batch, rows=[by_unit], depth=depth, columns=by_feature)
    if capacity := _worth_stashing(layer, x, dy):
        x, dy, schedule = _stashed(layer, x, capacity), _stashed(layer, dy, capacity), capacity
    elif _cycles(features, units) * 1.2 < _cycles(units, features) and rows * layer.samples > 256:
        # So few features would leave lanes empty: run the vectors along the units, and transpose the result.
        flipped = layer.scratch((features, units))
        multiply(
            layer,
            x,
            dy,
            Destination(flipped),
            rows=[axis(features, a=1, c=units)],
            depth=[sample_axis(x, dy), axis(rows, a=features, b=units)],
            columns=axis(units, b=1, c=1),
        )
        return copy(layer, flipped.transpose(1, 0), target.at(target.view.reshape(units, features)))
    elif (stretches := _stretches(layer, rows, units + features, units * features)) > 1:
        length, shares = rows // stretches, layer.scratch((stretches, units, features))
        batch = [axis(stretches, length * units, length * features, units * features)]
        depth = [sample_axis(dy, x), axis(length, a=units, b=features)]
        multiply(layer, dy, x, Destination(shares), batch=batch, rows=[by_unit], depth=depth, columns=by_feature)
        return copy(layer, shares, target.at(target.view.reshape(units, features)))
    depth.insert(0, sample_axis(dy, x))
    multiply(layer, dy, x, target, rows=[by_unit], depth=depth, columns=by_feature, schedule=schedule)


def _cycles(rows: int, columns: int) -> float:
    return tile_cycles(rows, columns, choose_tile(rows, columns))


def _worth_stashing(layer: Layer, x: View, dy: View) -> int:
    """For how many invocations to keep the two operands, so that the gradient is swept once for all of them."""
    rows = x.shape[0] * layer.samples
    if rows >= _FEW_ROWS or layer.batch <= layer.samples or not (x.sample_step and layer.is_only_use(W)):
        return 0
    capacity = _FEW_ROWS // rows * layer.samples
    small_beside_the_weights = 4 * capacity * (x.size + dy.size) < layer.input(W).size
    return capacity if capacity > layer.samples and small_beside_the_weights else 0


def _stashed(layer: Layer, view: View, capacity: int) -> View:
    kept = View.of(layer.lasting((capacity, view.size)).buffer, view.shape, per_sample=True)
    layer.call(stash, Stash(x=view, y=kept, size=view.size, capacity=capacity))
    return kept


@register("FULLY_CONNECTED")
class FullyConnected(Op):
    operands = (2, 3)
    fuses_clamp = True
    limits = "Any rank. The weights may be computed; shuffled weight formats are refused"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(X, W, BIAS)
        shape, (units, features) = node.shape(X), node.shape(W, rank=2)
        if node.option("weights_format"):
            raise node.unsupported("its weights are in a shuffled format")
        keeps = node.option("keep_num_dims")
        if not shape or not features or node.input(X).size % features or (keeps and shape[-1] != features):
            raise node.malformed(f"its input of shape {list(shape)} does not fit weights of {[units, features]}")
        check_bias(node, BIAS, units)
        return [(*shape[:-1], units) if keeps else (node.input(X).size // features, units)]

    def shared_slots(self, node: Node) -> Collection[int]:
        return (BIAS,)

    def keeps_samples_apart(self, node: Node) -> bool:
        return node.input(W).weight is not None and len(node.shape(X)) > 1

    def forward(self, layer: Layer) -> None:
        dense_forward(layer, *layer.node.shape(W))

    def backward(self, layer: Layer) -> None:
        dense_backward(layer, *layer.node.shape(W))
