"""Telling a model's range of pixel values from its weights, and from how its layers answer pictures."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ontrain.data.batching.batches import Batch
from ontrain.data.geometry import Geometry, scaled
from ontrain.data.pixel_range import Range
from ontrain.graph import Operator, Tensor
from ontrain.model.model import Model, load
from ontrain.ops import Node, ProductLayer, op_of
from ontrain.training.trainer import Trainer

_MOST_LAYERS, _MOST_CELLS = 40, 1 << 25
_PLACES = 200  # in each picture, at which a layer is sampled
_CHANCE = 4.5  # standard errors
_CANCELLING_WEIGHT = 0.25


class FilterLayer(NamedTuple):
    operator: Operator
    kernel: np.ndarray
    bias: np.ndarray
    filters: np.ndarray  # a row for each output channel

    @property
    def gain(self) -> float:
        """By how much the layer enlarges white noise."""
        return float(np.sqrt(np.square(self.filters, dtype=np.float64).sum(1).mean()))

    @property
    def centre(self) -> float:
        """The flat input that the biases come nearest to cancelling."""
        norms = np.linalg.norm(self.filters, axis=1)
        weights = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0.01 * np.median(norms))
        sums = self.filters.sum(1, dtype=np.float64) * weights
        return float(-(sums @ (self.bias * weights)) / (sums @ sums or 1))


def layers_of(model: Model) -> list[FilterLayer]:
    """The convolutions and dense layers, in running order."""
    real, weights, layers = model.network.graph, {weight.name: weight for weight in model.network.weights}, []

    def values(tensor: Tensor | None) -> np.ndarray | None:
        return model.network.initial_values(weights[tensor.weight]) if tensor and tensor.weight else None

    for operator in real.operators:
        op, node = op_of(operator.kind), Node(operator, real.tensors)
        if not (isinstance(op, ProductLayer) and op.can_be_front_end and op.adds_bias):
            continue
        kernel, bias = (values(node.optional(slot)) for slot in (op.weights.kernel, op.weights.bias))
        if kernel is not None and kernel.ndim == op.kernel_rank and np.isfinite(kernel).all():
            filters = op.filters(node, op.weights.kernel, kernel)
            bias = bias.ravel() if bias is not None and bias.size == len(filters) else np.zeros(len(filters))
            layers.append(FilterLayer(operator, kernel, bias, filters.reshape(len(filters), -1)))
    return layers


def is_untrained(layers: Sequence[FilterLayer]) -> bool:
    """Whether every layer is as an initializer leaves it: independent draws, and a bias that nothing has moved."""
    return all(_is_drawn(layer.kernel) and _has_first_bias(layer, layer is layers[0]) for layer in layers)


def _is_drawn(kernel: np.ndarray) -> bool:
    """Training makes neighbouring weights alike, along one axis or another."""
    values = kernel[:256].astype(np.float64)
    values /= np.sqrt(np.square(values).mean()) or 1
    rows = (np.moveaxis(values, axis, 0) for axis in range(values.ndim))
    products = [values, *(each[1:] * each[:-1] for each in rows if len(each) > 1)]
    return all(abs(each.sum()) < _CHANCE * math.sqrt(each.size) for each in products)


def _has_first_bias(layer: FilterLayer, is_first: bool) -> bool:
    """Zero, as in Keras, or within the kernel's own bound, as in PyTorch. A first layer may have absorbed an offset."""
    bound, sums = 1.001 / math.sqrt(layer.filters.shape[1]), layer.filters.sum(1, dtype=np.float64)
    if not layer.bias.any() or bound / 2 < abs(layer.kernel).max() <= bound >= abs(layer.bias).max():
        return True
    left = abs(layer.bias + layer.centre * sums).max()
    return is_first and len(sums) > 2 and bool(left < 1e-3 * abs(layer.bias).max())


class Fit(NamedTuple):
    """How well pictures in some range suit layers into which a batch norm was folded. Lower is better."""

    misfit: float
    uncancelled: float  # the log of the channels' means over their biases: below 0 only where a norm was folded in


class ChannelSampler:
    """Runs a model's first convolutions, and samples what they give before their activations.

    Folding a batch norm scales and shifts each channel to suit the pictures of training. So for pictures in the right
    range the channels of a layer have like spreads, and the bias cancels most of each one's mean. The first of these
    signs leans towards too wide a range, and the second towards too narrow a one.
    """

    def __init__(self, model: Model, layers: Sequence[FilterLayer], geometry: Geometry) -> None:
        """`layers` are some of `convolutions(model)`."""
        self._model, self._layers, self._geometry = model, layers, geometry
        self._tensors = sorted({layer.operator.inputs[0] for layer in layers}.difference(model.network.graph.inputs))
        cut = load(model, outputs=self._tensors)
        self.trainer = Trainer(cut, loss="mse", metrics=(), trainable="none", batch_size=1, threads=1)
        # The file's ranges would clip the very signs of a wrong input range.
        engine = self.trainer.parts.engine
        engine.go_on_with(replace(engine.settings, edited=frozenset(engine.session.weight_views)))

    def fit(self, pictures: np.ndarray, value_range: Range) -> Fit:
        random = np.random.default_rng(0)
        sampled: list[list[np.ndarray]] = [[] for _ in self._layers]
        for picture in pictures:
            values = self._run(scaled(picture, value_range, self._geometry))
            for layer, answers in zip(self._layers, sampled, strict=True):
                answers.append(_answers(layer, values[layer.operator.inputs[0]], random))
        with np.errstate(all="ignore"):
            fits = [_fit_of(layer, np.concatenate(each)) for layer, each in zip(self._layers, sampled, strict=True)]
        return Fit(*np.nan_to_num(np.mean(fits, 0), nan=np.inf).tolist())

    def _run(self, picture: np.ndarray) -> dict[int, np.ndarray]:
        real, count = self._model.network.graph, self._model.network.samples_per_invocation
        x = np.repeat(picture.reshape(1, *self._model.inputs[0].shape), count, 0)
        # A trainer would refuse values that a quantized input cannot hold, and only the layers are asked here.
        answers = self.trainer.parts.engine.predict(Batch([x], []))
        results = zip([*real.inputs, *self._tensors], [x, *answers], strict=True)
        return {number: values.reshape(real.tensors[number].shape) for number, values in results}


def convolutions(model: Model, layers: Sequence[FilterLayer]) -> list[FilterLayer]:
    """The first that have a bias, several channels, and more than one place in their input."""
    chosen = []
    for layer in layers:
        shape = model.network.graph.tensors[layer.operator.inputs[0]].shape
        if layer.kernel.ndim == len(shape) == 4 and len(layer.bias) >= 4 and layer.bias.any() and layer.kernel.any():
            is_whole = shape[3] == layer.kernel.shape[3]  # neither grouped nor with a depth multiplier
            if is_whole and shape[1] * shape[2] > 1 and all(np.array(shape[1:3]) > _taps(layer).max((1, 2))):
                chosen.append(layer)
    cells = np.cumsum([model.network.graph.tensors[layer.operator.inputs[0]].size for layer in chosen])
    return chosen[: min(_MOST_LAYERS, int((cells <= _MOST_CELLS).sum()))]


def _taps(layer: FilterLayer) -> np.ndarray:
    """The row and the column of each tap."""
    dilation = [layer.operator.options.get(f"dilation_{side}_factor") or 1 for side in "hw"]
    return np.indices(layer.kernel.shape[1:3]) * np.reshape(dilation, (2, 1, 1))


def _answers(layer: FilterLayer, x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """At random places whose windows need no padding."""
    taps = _taps(layer)
    limits = (len(x), x.shape[1] - taps[0].max(), x.shape[2] - taps[1].max())
    image, row, column = (random.integers(limit, size=(_PLACES, 1, 1)) for limit in limits)
    windows = x[image, row + taps[0], column + taps[1]]
    with np.errstate(all="ignore"):
        if not op_of(layer.operator.kind).mixes_channels:
            return (windows * layer.kernel).sum((1, 2)) + layer.bias
        return windows.reshape(_PLACES, -1) @ layer.filters.T + layer.bias


def _fit_of(layer: FilterLayer, answers: np.ndarray) -> Fit:
    norms = np.linalg.norm(layer.filters, axis=1)
    alive = norms > 0.01 * np.median(norms)  # weight decay leaves some channels with nothing
    means, spreads = answers.mean(0, dtype=np.float64)[alive], answers.std(0, dtype=np.float64)[alive]
    unevenness = np.log(spreads + 0.02 * np.median(spreads) + 1e-30).std()
    misfit = np.log(unevenness + 1e-3) + _CANCELLING_WEIGHT * np.log(means.std())
    return Fit(misfit, np.log(abs(means / norms[alive]).mean() / abs(layer.bias[alive] / norms[alive]).mean()))


def made_scenes(geometry: Geometry, count: int) -> np.ndarray:
    """Discs of all sizes that hide each other, which have the edges, contrast and brightness of everyday photos."""
    random = np.random.default_rng(0)
    return np.array([_scene(geometry, random) for _ in range(count)])


def _scene(geometry: Geometry, random: np.random.Generator) -> np.ndarray:
    """Drawn at twice its size, for soft edges. A small picture is a part of a larger scene."""
    height, width, channels = 2 * geometry.height, 2 * geometry.width, geometry.channels
    tone, side = 0.45 + random.normal(0, 0.1) + random.normal(0, 0.05, channels), max(height, width, 512)
    scene, discs = np.full((height, width, channels), tone, np.float32), 6000 * height * width // side**2 + 1
    radii = np.minimum(3 / np.sqrt(random.random(discs)), 250) * side / 512
    colours = tone + random.normal(0, 0.25, (discs, 1)) + random.normal(0, 0.06, (discs, channels))
    for radius, (y, x), colour in zip(radii, random.random((discs, 2)) * (height, width), colours, strict=True):
        top, left = max(int(y - radius), 0), max(int(x - radius), 0)
        box = scene[top : int(y + radius) + 1, left : int(x + radius) + 1]
        rows, columns = np.ogrid[top : top + box.shape[0], left : left + box.shape[1]]
        box[(rows - y) ** 2 + (columns - x) ** 2 <= radius**2] = colour
    halved = scene.clip(0, 1).reshape(geometry.height, 2, geometry.width, 2, channels).mean((1, 3))
    return np.rint(255 * halved).astype(np.uint8)
