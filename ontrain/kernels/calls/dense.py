"""A dense layer's products: y[rows, units] = x[rows, features] @ w[units, features].T + bias[units]."""

from ontrain._arithmetic import round_up
from ontrain.kernels.calls.elementwise import bias_first, compute, copy
from ontrain.kernels.calls.emitter import Emitter
from ontrain.kernels.calls.factors import axis, sample_axis
from ontrain.kernels.calls.products import least_cycles, multiply
from ontrain.kernels.calls.views import Destination, View
from ontrain.kernels.step.runner import EVERY_MICRO_BATCH
from ontrain.kernels.step.transfer import Stash, stash
from ontrain.kernels.target import LINE, Target

_FEW_ROWS = 16
_MANY_ROWS = 256  # enough to outweigh transposing the result
_FLIPPING_MARGIN = 1.2


def _stretches(layer: Emitter, rows: int, row_size: int, sum_size: int) -> int:
    """Into how many stretches to cut a long sum over rows, so that each thread reads the rows in its own cache."""
    parts = layer.parts(rows * row_size * layer.samples / layer.target.lanes)
    return parts if rows % parts == 0 and rows * row_size > 4 * parts * sum_size else 1


def bias_gradient(layer: Emitter, dy: View, result: Destination) -> None:
    units = result.view.size
    if (stretches := _stretches(layer, dy.size // units, units, units)) > 1:
        shares = layer.scratch((stretches, 1, round_up(units, LINE)))[:, :, :units]  # in cache lines of their own
        copy(layer, dy.reshape(stretches, -1, units), shares)
        dy = shares
    copy(layer, dy, result.at(result.view.reshape(-1)))


def forward(layer: Emitter, x: View, w: View, result: Destination) -> None:
    units, features = w.shape
    rows = [axis(x.size // features, a=features, c=units)]
    depth, columns = [axis(features, a=1, b=1)], axis(units, b=features, c=1)
    if units == 1:  # a product's vectors would hold one cell each
        compute(layer, "MUL", [x.reshape(-1, features), w], result.at(result.view.reshape(-1, 1)))
    elif w.sample_stride:
        # The product would look for another bias for each sample.
        result = bias_first(layer, result.at(result.view.reshape(-1, units)))
        multiply(layer, x, w, result, batch=[sample_axis(x, w, result.view)], rows=rows, depth=depth, columns=columns)
    else:
        multiply(layer, x, w, result, rows=[sample_axis(a=x, c=result.view), *rows], depth=depth, columns=columns)


def input_gradient(layer: Emitter, dy: View, w: View, result: Destination) -> None:
    units, features = w.shape
    dy = dy.reshape(-1, units)
    walks = {"batch": [], "rows": [axis(dy.shape[0], a=units, c=features)], "depth": [axis(units, a=1, b=features)]}
    along = "depth" if not result.view.sample_stride else "batch" if w.sample_stride else "rows"
    walks[along].insert(0, sample_axis(dy, w, result.view))
    multiply(layer, dy, w, result, columns=axis(features, b=1, c=1), **walks)  # type: ignore[arg-type]


def weight_gradient(layer: Emitter, x: View, dy: View, result: Destination, sole_user: bool = False) -> None:
    """Only the `sole_user` of a weight may put its gradient off until a later micro-batch."""
    units, features = result.view.shape
    x, dy, rows = x.reshape(-1, features), dy.reshape(-1, units), x.size // features
    depth, cadence = [axis(rows, a=units, b=features)], EVERY_MICRO_BATCH
    by_unit, by_feature = axis(units, a=1, c=features), axis(features, b=1, c=1)
    if result.view.sample_stride:
        batch = [sample_axis(dy, x, result.view)]
        return multiply(layer, dy, x, result, batch=batch, rows=[by_unit], depth=depth, columns=by_feature)
    if sole_user and (capacity := _worth_stashing(layer, x, dy)):
        x, dy, cadence = _stashed(layer, x, capacity), _stashed(layer, dy, capacity), capacity
    elif rows * layer.samples > _MANY_ROWS and _is_quicker_flipped(layer.target, units, features):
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
        return copy(layer, flipped.transpose(1, 0), result.at(result.view.reshape(units, features)))
    elif (stretches := _stretches(layer, rows, units + features, units * features)) > 1:
        length, shares = rows // stretches, layer.scratch((stretches, units, features))
        batch = [axis(stretches, length * units, length * features, units * features)]
        depth = [sample_axis(dy, x), axis(length, a=units, b=features)]
        multiply(layer, dy, x, Destination(shares), batch=batch, rows=[by_unit], depth=depth, columns=by_feature)
        return copy(layer, shares, result.at(result.view.reshape(units, features)))
    depth.insert(0, sample_axis(dy, x))
    multiply(layer, dy, x, result, rows=[by_unit], depth=depth, columns=by_feature, cadence=cadence)


def _is_quicker_flipped(target: Target, units: int, features: int) -> bool:
    return least_cycles(target, features, units) * _FLIPPING_MARGIN < least_cycles(target, units, features)


def _worth_stashing(layer: Emitter, x: View, dy: View) -> int:
    """For how many invocations to keep the two operands, so that the gradient is swept once for all of them."""
    rows = x.shape[0] * layer.samples
    if rows >= _FEW_ROWS or layer.batch <= layer.samples or not x.sample_stride:
        return 0
    capacity = _FEW_ROWS // rows * layer.samples
    small_beside_the_weights = 4 * capacity * (x.size + dy.size) < x.shape[1] * dy.shape[1]
    return capacity if capacity > layer.samples and small_beside_the_weights else 0


def _stashed(layer: Emitter, view: View, capacity: int) -> View:
    kept = View.of(layer.lasting((capacity, view.size)).buffer, view.shape, per_sample=True)
    layer.call(stash, Stash(x=view, y=kept, size=view.size, capacity=capacity))
    return kept
