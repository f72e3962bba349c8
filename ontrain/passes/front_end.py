"""Layers that nobody trained: the matrices and filters of signal processing, which a converter stores as weights.

Each test is one that trained or randomly drawn weights pass by no chance.
"""

from collections.abc import Iterable

import numpy as np

from ontrain._arithmetic import ceil_div
from ontrain.graph import Graph, Operator, Weight, leading_to
from ontrain.ops import Node, ProductLayer, Trait, has, having, op_of
from ontrain.passes.dependence import reads_values
from ontrain.passes.weights import route_to, values_at_layer

_LUMAS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722], [1 / 3, 1 / 3, 1 / 3]])  # BT.601, BT.709, the mean
_ROUNDING = 0.02  # of a row's largest value: int8 codes are that close
_ROWS_TRIED, _COLUMNS_TRIED = 24, 1024


def fixed_layers(graph: Graph, weights: Iterable[Weight]) -> set[int]:
    """Their operator indices. The last layers before an output are a head, and no front end."""
    uses = {use for weight in weights if weight.layer is not None and not weight.is_bias for use in weight.uses}
    layers = {index for index, _ in uses}
    demanding = (n for operator in graph.operators if has(operator, Trait.NEEDS_POSITIVES) for n in operator.inputs)
    positive = leading_to(graph.operators, demanding, having(Trait.CARRIES_WEIGHTS | Trait.KEEPS_SIGNS))
    ahead = leading_to(graph.operators, (n for each in graph.operators if each.index in layers for n in each.inputs))
    fixed, learned = set(), set[int]()  # layers, and the tensors that come after one which is not fixed
    for operator in graph.operators:
        is_first = learned.isdisjoint(operator.inputs)
        slot = next((slot for slot in (1, 0) if (operator.index, slot) in uses), None)
        is_inner, stays_positive = not ahead.isdisjoint(operator.outputs), not positive.isdisjoint(operator.outputs[:1])
        may_be = is_inner and (is_first or stays_positive or not operator.options.get("fused_activation_function"))
        rows = _filters(graph, operator, slot) if slot is not None and may_be else None
        if rows is not None and _is_designed(operator, rows, is_first, stays_positive):
            fixed.add(operator.index)
        elif operator.index in layers or (not is_first and reads_values(operator)):
            learned.update(operator.outputs)
    return fixed


def _filters(graph: Graph, layer: Operator, slot: int) -> np.ndarray | None:
    """The kernel as [output channels, taps, input channels], if the layer is a linear map with distinct values."""
    op, route = op_of(layer.kind), route_to(graph, layer.inputs[slot])[1]
    if not (isinstance(op, ProductLayer) and op.can_be_front_end):
        return None
    if any(graph.tensors[number].data is None for link in route for number in link.inputs[1:]):
        return None
    kernel = values_at_layer(graph, layer.inputs[slot])
    if kernel.ndim < 2 or not np.isfinite(kernel).all() or kernel.min() == kernel.max():
        return None
    return op.filters(Node(layer, graph.tensors), slot, kernel)


def _is_designed(layer: Operator, filters: np.ndarray, is_first: bool, stays_positive: bool) -> bool:
    rows = filters.reshape(len(filters), -1)
    if rows.min() >= 0 and (stays_positive or (is_first and _are_bands(rows))):  # such as mel filters
        return True
    if layer.options.get("fused_activation_function"):
        return False
    if _are_sinusoids(rows) or _are_sinusoids(rows[::2]):
        return True
    return is_first and (_mixes_colours(filters) or _keeps_channels_apart(layer, filters) or _are_symmetric(filters))


def _are_bands(rows: np.ndarray) -> bool:
    """Whether each row is one short run of cells, which overlap: a bank of filters over a spectrum."""
    used = rows > 0
    runs = np.count_nonzero(np.diff(used, prepend=False, append=False), axis=1) // 2
    return bool(runs.max() == 1 and used.sum(1).max() > 1 and used.mean() <= 0.5)


def _are_sinusoids(rows: np.ndarray) -> bool:
    """Whether the rows are waves of evenly rising frequency under one window, as in a DFT or a DCT.

    Then a row's neighbours add up to it times a factor that depends on the column alone, and swings from 2 to -2.
    """
    if min(rows.shape) < 8:
        return False
    rows = rows[:_ROWS_TRIED, :: ceil_div(rows.shape[1], _COLUMNS_TRIED)].astype(np.float64)
    for each in (rows, rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)):
        middle, sums = each[1:-1], each[:-2] + each[2:]
        for _ in range(2):  # the first row, and the seam between cosines and sines, break the rule
            factors = (middle * sums).sum(0) / np.maximum(np.square(middle).sum(0), 1e-30)
            errors = np.square(sums - factors * middle).sum(1)
            best = np.argsort(errors)[: max(len(errors) * 3 // 4, 4)]
            middle, sums = middle[best], sums[best]
        (typical,) = _quantiles(np.square(middle).sum(1), 0.5)  # a few large rows among dead ones would fit any rule
        if errors[best].mean() < 0.01 * typical and np.ptp(_quantiles(factors, 0.1, 0.9)) > 2.5:
            return True
    return False


def _quantiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """NumPy's own would import its masked arrays into every process that loads a model."""
    return np.interp(shares, np.linspace(0, 1, len(values)), np.sort(values))


def _mixes_colours(filters: np.ndarray) -> bool:
    """Whether one of up to three results is the brightness of RGB or BGR, as in grey, YUV and XYZ."""
    if len(filters) > 3 or filters.shape[1:] != (1, 3):
        return False
    totals = filters.sum(2, keepdims=True)
    shares = filters / np.where(totals == 0, np.inf, totals)
    return bool((np.abs(shares - np.concatenate([_LUMAS, _LUMAS[:, ::-1]])).max(2) < _ROUNDING / 4).any())


def _keeps_channels_apart(layer: Operator, filters: np.ndarray) -> bool:
    """Whether each result is one value rescaled, or the change to the next: a normalization, window or emphasis."""
    count, taps, channels = filters.shape
    if channels == 1 and (count == 1 or not op_of(layer.kind).mixes_channels) and taps <= 2:
        return True
    rows = filters.reshape(count, -1)
    if rows.shape[1] < 2 or np.count_nonzero(rows, axis=1).max() > 1:
        return False
    return taps > 1 or not np.array_equal(rows, rows[0, 0] * np.eye(*rows.shape))  # a layer may start as the identity


def _are_symmetric(filters: np.ndarray) -> bool:
    """Whether every filter reads the same backwards, but for its sign: a blur, an edge detector, a sinc or a Gabor."""
    if filters.shape[1] < 3 or not np.ptp(filters, axis=1).any():
        return False
    gaps = np.minimum(*(np.abs(filters + sign * filters[:, ::-1]).max((1, 2)) for sign in (1, -1)))
    return bool((gaps <= _ROUNDING / 2 * np.abs(filters).max((1, 2))).all())
