"""The range of pixel values of a file that does not state one, where its layers show it clearly."""

from collections.abc import Sequence

import numpy as np

from ontrain.data.geometry import Geometry, geometry_of
from ontrain.data.pictures import Examples
from ontrain.data.pixel_range import BYTES, CENTRED, IMAGENET, UNIT, USUAL, Found, Range, rescaling
from ontrain.errors import Error
from ontrain.formats.packed.metadata import as_range, same_range
from ontrain.graph import Port
from ontrain.model.model import Model
from ontrain.passes.dependence import reads_values
from ontrain.tasks.layer_evidence import ChannelSampler, FilterLayer, convolutions, is_untrained, layers_of, made_scenes

# These are tried so that they are not mistaken for a usual range, and never chosen: they are rare, and centred bytes
# may need their channels reversed.
_HALVES, _CENTRED_BYTES, _MNIST = (-0.5, 0.5), (-115.0, 140.0), (-0.424, 2.821)
_NEAR_LEVELS, _NEAR_IMAGENET_LEVELS = 40, 80  # the second stands for any standardized set of everyday photos
_PICTURES = 8
_FEWEST_LAYERS = 3
_LEAD = 0.015  # in misfit, of the best range over the next
_DOUBT = 0.025  # by which either set of pictures may prefer another
_CANCELLED, _NO_NORM = -0.1, 1.0  # bounds on `Fit.uncancelled`
# Initializers give a first layer a gain of 0.1 to 1.5. A batch norm that is folded in can make it 30 for a range of 1.
_FOLDED_GAIN, _MOST_GAIN_FOR_BYTES = 0.025, 0.15
_USUAL_BRIGHTNESS = (80, 170)


def shown_range(model: Model, port: Port, examples: Examples) -> Found | None:
    layers, geometry = layers_of(model), geometry_of(port.shape)
    assert geometry is not None
    number = model.network.graph.inputs[model.inputs.index(port)]
    first = _first_layer(model, number, layers)
    gain = first.gain * abs(rescaling(model.network.graph, number)[0]) if first else 0
    folded = Found(BYTES, "since the first layer's weights have a rescaling from that range folded into them")
    if layers and is_untrained(layers):
        return folded if 0 < gain < _FOLDED_GAIN else Found(UNIT, "since the weights are untrained, and suit any range")
    if first and 0 < gain < _MOST_GAIN_FOR_BYTES and _USUAL_BRIGHTNESS[0] < first.centre < _USUAL_BRIGHTNESS[1]:
        return folded
    probed = convolutions(model, layers) if len(model.inputs) == 1 else []
    if len(probed) >= _FEWEST_LAYERS:
        photos = examples(_PICTURES)
        ranges = _candidates(photos, may_be_bytes=gain < _MOST_GAIN_FOR_BYTES)
        try:
            misfits, uncancelled = _fits(model, probed, geometry, photos, ranges)
        except Error:  # an operator that cannot run, which the trainer will name if it matters
            return None
        if (best := clear_best(misfits, uncancelled)) is not None and ranges[best] in USUAL:
            return Found(ranges[best], "from how the file's layers answer these pictures")
        if uncancelled.min() < _NO_NORM:
            return None  # a folded batch norm makes small weights too, whatever the pixels are centred on
    return folded if 0 < gain < _FOLDED_GAIN else None


def _candidates(photos: np.ndarray, may_be_bytes: bool) -> list[Range]:
    ranges = [UNIT, CENTRED, _HALVES, IMAGENET if photos.shape[-1] == 3 else _MNIST]
    if deviation := float(photos.std()):
        # Training may have standardized its own data, with figures that a few pictures only come near.
        standardized = as_range((-photos.mean() / deviation, (255 - photos.mean()) / deviation))
        reaches = [_NEAR_IMAGENET_LEVELS if each == IMAGENET else _NEAR_LEVELS for each in ranges]
        ranges += [] if any(map(same_range, ranges, [standardized] * len(ranges), reaches)) else [standardized]
    return ranges + ([BYTES, _CENTRED_BYTES] if may_be_bytes else [])


def clear_best(misfits: np.ndarray, uncancelled: np.ndarray) -> int | None:
    """Which range wins, if one does. Each array has a row for each set of pictures, and a column for each range."""
    best, second = np.argsort(totals := misfits.mean(0))[:2]
    if not np.isfinite(misfits[:, best]).all() or not uncancelled[:, best].mean() < _CANCELLED:
        return None
    is_clear = totals[second] - totals[best] >= _LEAD and (misfits[:, best] - misfits.min(1)).max() <= _DOUBT
    return int(best) if is_clear else None


def _fits(
    model: Model, layers: Sequence[FilterLayer], geometry: Geometry, photos: np.ndarray, ranges: Sequence[Range]
) -> tuple[np.ndarray, np.ndarray]:
    """Made scenes speak for a model of everyday photos, and the user's own for one that was trained on their like."""
    sampler = ChannelSampler(model, layers, geometry)
    sets = (made_scenes(geometry, _PICTURES), photos)
    fits = np.array([[sampler.fit(pictures, each) for each in ranges] for pictures in sets])
    return fits[..., 0], fits[..., 1]


def _first_layer(model: Model, number: int, layers: Sequence[FilterLayer]) -> FilterLayer | None:
    """The one that an input reaches first, if its way there does not branch."""
    real, by_operator = model.network.graph, {layer.operator: layer for layer in layers}
    while readers := [reader for reader in real.consumers[number] if reads_values(reader)]:
        if readers[0] in by_operator:
            return by_operator[readers[0]]
        if len(readers) > 1 or not readers[0].outputs:
            break
        number = readers[0].outputs[0]
    return None
