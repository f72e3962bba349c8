"""Spectra of sound, as front ends within a graph have them. They are spelled with products, by tables of waves."""

import math
from typing import Any

import numpy as np

from ontrain.graph import Shape
from ontrain.ops.node import Node
from ontrain.ops.op import Add, Op, reshaped
from ontrain.ops.registry import register

_LONGEST = 4096  # of a transform, whose table grows with the square
_LEAST_ENERGY = 1e-12


def _powers(add: Add, frames: int, count: int, window: np.ndarray, length: int) -> int:
    """[count, bins] of [count, window's size] frames, which are filled up to `length` with zeros."""
    turns = np.outer(np.arange(length // 2 + 1), np.arange(len(window))) % length * (2 * np.pi / length)
    rows, seen = reshaped(add, frames, (count, len(window))), np.arange(len(window)) < length
    real, imaginary = (
        add("FULLY_CONNECTED", rows, (f(turns) * window * seen).astype(np.float32)) for f in (np.cos, np.sin)
    )
    return add("ADD", add("SQUARE", real), add("SQUARE", imaginary))


def _checked_length(node: Node, length: int) -> int:
    if not 1 < length <= _LONGEST:
        raise node.unsupported(f"its transform has {length} points, and must have 2 to {_LONGEST:,}")
    return length


@register("MAGNITUDES")
class Magnitudes(Op):
    """What `passes/spectra.py` makes of an RFFT2D and its COMPLEX_ABS."""

    operands = (2, 2)
    internal = True

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0)
        shape, lengths = node.shape(0), node.vector(1)
        if len(shape) < 2 or len(lengths) != 2 or (shape[-2], lengths[0]) != (1, 1):
            raise node.unsupported("only a transform of single rows is supported")
        return [(*shape[:-1], _checked_length(node, lengths[1]) // 2 + 1)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        *others, size = node.shape(0)
        powers = _powers(add, node.operator.inputs[0], math.prod(others), np.ones(size), node.vector(1)[1])
        return [reshaped(add, add("SQRT", powers), node.output().shape)]


def _settings(node: Node, *names: str) -> list[Any]:
    from flatbuffers import flexbuffers

    try:
        stored = flexbuffers.Loads(node.option("custom", b""))
        return [int(stored[name]) for name in names]
    except Exception:  # the package verifies nothing
        raise node.malformed(f"its options must have {', '.join(names)}") from None


@register("AudioSpectrogram")
class AudioSpectrogram(Op):
    limits = "TensorFlow's custom operator. Windows of up to 4,096 samples"

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0)
        (samples, channels), (size, stride) = node.shape(0, rank=2), _settings(node, "window_size", "stride")
        if stride < 1 or _checked_length(node, size) > samples:
            raise node.malformed(f"it cannot cut {samples} samples into windows of {size}, {stride} apart")
        return [(channels, 1 + (samples - size) // stride, 2 ** (size - 1).bit_length() // 2 + 1)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        size, stride, is_squared = _settings(node, "window_size", "stride", "magnitude_squared")
        channels, count, bins = shape = node.output().shape
        places = (stride * np.arange(count)[:, None] + np.arange(size)).astype(np.int32)
        frames = add("GATHER", add("TRANSPOSE", node.operator.inputs[0], np.array([1, 0], np.int32)), places, axis=1)
        powers = _powers(add, frames, channels * count, np.hanning(size + 1)[:-1], 2 * (bins - 1))
        return [reshaped(add, powers if is_squared else add("SQRT", powers), shape)]


def mel_bands(bins: int, rate: float, bands: int, low: float, high: float) -> np.ndarray:
    """[bands, bins] of triangles that are evenly spaced in mels."""
    mels, (first, last) = (np.log1p(np.asarray(hertz) / 700) for hertz in (np.linspace(0, rate / 2, bins), (low, high)))
    centres, spacing = np.linspace(first, last, bands + 2, retstep=True)
    return np.maximum(1 - np.abs(mels - centres[1:-1, None]) / spacing, 0) * (np.arange(bins) > 0)


def mfcc_bands(bins: int, rate: float, bands: int, low: float, high: float) -> np.ndarray:
    """The same as TensorFlow's Mfcc has them, which may start a bin later."""
    return mel_bands(bins, rate, bands, low, high) * (np.arange(bins) >= int(1.5 + low / (rate / 2 / (bins - 1))))


def cosines(count: int, bands: int) -> np.ndarray:
    """[count, bands] of the transform that makes cepstral coefficients."""
    return math.sqrt(2 / bands) * np.cos(np.outer(np.arange(count), np.arange(bands) + 0.5) * np.pi / bands)


@register("Mfcc")
class Mfcc(Op):
    operands = (2, 2)
    limits = "TensorFlow's custom operator. The sample rate must be constant"
    _NAMES = ("filterbank_channel_count", "dct_coefficient_count", "lower_frequency_limit", "upper_frequency_limit")

    def shapes(self, node: Node) -> list[Shape]:
        node.floats(0)
        (channels, frames, bins), (bands, count, low, high) = node.shape(0, rank=3), _settings(node, *self._NAMES)
        if not (0 < count <= bands <= _LONGEST and 0 <= low < high and node.integer(1) > 0 and bins > 1):
            raise node.malformed(f"it cannot make {count} coefficients of {bands} bands from {low} to {high} Hz")
        return [(channels, frames, count)]

    def expand(self, node: Node, add: Add) -> list[int] | None:
        (bands, count, low, high), bins, rate = _settings(node, *self._NAMES), node.shape(0)[-1], node.integer(1)
        filters = mfcc_bands(bins, rate, bands, low, high).astype(np.float32)
        energies = add("FULLY_CONNECTED", add("SQRT", node.operator.inputs[0]), filters)
        logs = add("LOG", add("MAXIMUM", energies, np.array(_LEAST_ENERGY, np.float32)))
        return [
            reshaped(add, add("FULLY_CONNECTED", logs, cosines(count, bands).astype(np.float32)), node.output().shape)
        ]
