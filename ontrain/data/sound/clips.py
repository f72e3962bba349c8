"""Cutting sounds to one length, and varying them in training."""

from collections.abc import Sequence

import numpy as np

_SHIFT = 0.1  # of a clip's length, by which a sound may stand beyond either end
_GAIN_DB, _NOISE_DB, _NOISY = 10, (10, 45), 0.5  # the last is the share of clips that get noise


def loudest(sound: np.ndarray, length: int) -> np.ndarray:
    """A long sound's loudest stretch of this length."""
    if len(sound) <= length:
        return sound
    energy = np.concatenate([[0], np.square(sound, dtype=np.float64).cumsum()])
    start = int((energy[length:] - energy[:-length]).argmax())
    return sound[start : start + length]


def clip_of(
    sound: np.ndarray, length: int, random: np.random.Generator | None, noises: Sequence[np.ndarray]
) -> np.ndarray:
    """Outside training, a sound starts with its clip, and zeros follow it."""
    clip, start = np.zeros(length, np.float32), 0
    if random is not None and random.random() < 0.75:
        beyond = int(_SHIFT * min(length, len(sound)))
        start = int(random.integers(-beyond, length - len(sound) + beyond + 1))
    kept = sound[max(-start, 0) : length - start]
    clip[max(start, 0) :][: len(kept)] = kept
    if random is None:
        return clip
    if random.random() < _NOISY:
        source = noises[int(random.integers(len(noises)))] if noises else _hiss(length, random)
        noise = source.take(np.arange(length) + random.integers(len(source)), mode="wrap")
        clip += noise * (_level(sound) / (_level(noise) or 1) * 10 ** (-random.uniform(*_NOISE_DB) / 20))
    return (clip * 10 ** (random.uniform(-_GAIN_DB, _GAIN_DB) / 20)).clip(-1, 1)


def _level(sound: np.ndarray) -> float:
    return float(np.sqrt(np.square(sound).mean()))


def _hiss(length: int, random: np.random.Generator) -> np.ndarray:
    """Anything from white noise to brown."""
    spectrum = np.fft.rfft(random.standard_normal(length))
    return np.fft.irfft(spectrum / (np.arange(len(spectrum)) + 20) ** random.random(), length)
