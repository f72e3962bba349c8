"""tflite-micro's audio front end, to the bit, with the settings of micro_speech and microWakeWord.

It is all in integers: a window, a 16-bit FFT, mel bands, noise subtraction, automatic gain and a logarithm.
"""

import numpy as np

_Complex = np.ndarray  # whole numbers, held as complex128 so that the arithmetic reads as it should
_WEIGHT_BITS, _NOISE_BITS, _SMOOTHING_BITS, _GAIN_BITS, _SNR_BITS, _LOG_SHIFT = 12, 14, 10, 21, 12, 6
_SMOOTHING, _LEFT_OF_SIGNAL, _GAIN_STRENGTH, _GAIN_OFFSET = (0.025, 0.06), 0.05, 0.95, 80
_LN2 = 45426  # in 16 bits
_CURVE = np.rint((np.log2(1 + np.arange(130) / 128) - np.arange(130) / 128) * 2**16).astype(np.int64)


def micro_features(frames: np.ndarray, rate: int, bands: int, low: float, high: float) -> np.ndarray:
    """From int16 frames shaped [clips, frames, window]. The results are the front end's uint16 values."""
    size = frames.shape[-1]
    length, angle = 1 << (size - 1).bit_length(), np.float32(2 * np.pi / np.float32(size))
    window = (0.5 - 0.5 * np.cos(np.float64(angle) * (np.arange(size) + 0.5))).astype(np.float32)
    windowed = frames.astype(np.int64) * np.floor(window * 2**_WEIGHT_BITS + 0.5).astype(np.int64) >> _WEIGHT_BITS
    shifts = np.maximum(15 - _bits(np.abs(windowed).max(-1, keepdims=True).clip(max=2**15 - 1)), 0)
    spectrum = _real_transform(np.pad(windowed << shifts, [(0, 0), (0, 0), (0, length - size)]))
    energies = (spectrum.real**2 + spectrum.imag**2) @ _band_weights(length // 2 + 1, rate, bands, low, high)
    signal = np.rint(np.sqrt(energies)).astype(np.int64)
    signal = np.where(energies < 2**32, signal.clip(max=2**16 - 1), signal) >> shifts
    spare_bits = length.bit_length() - 1 - _WEIGHT_BITS // 2
    signal, noise = _without_noise(signal)
    ratio = (signal * _gain(noise, _SMOOTHING_BITS - spare_bits) >> _GAIN_BITS - spare_bits - _SNR_BITS) % 2**32
    shrunk = np.where(ratio < 2 << _SNR_BITS, ratio.clip(max=2**16) ** 2 >> 20, (ratio >> 6) - 64)
    return _logarithm((shrunk << spare_bits) % 2**32)


def _bits(values: np.ndarray) -> np.ndarray:
    return np.frexp(values)[1].astype(np.int64)


def _floor(values: _Complex) -> _Complex:
    return np.floor(values.real) + 1j * np.floor(values.imag)


def _times(values: _Complex, factor: _Complex | int) -> _Complex:
    """`factor` has 15 bits behind the point."""
    return _floor(values * factor / 2**15 + (0.5 + 0.5j))


def _turned(radians: np.ndarray) -> _Complex:
    return _floor(32767 * np.exp(-1j * radians) + (0.5 + 0.5j))


def _transform(values: _Complex) -> _Complex:
    """In steps of four, and one of two if need be. Each step divides by its radix, so that nothing overflows."""
    if (size := values.shape[-1]) == 1:
        return values
    radix = 2 if size % 4 else 4
    parts = _times(_transform(values.reshape(*values.shape[:-1], -1, radix).swapaxes(-1, -2)), 32767 // radix)
    turns = _turned(2 * np.pi * np.outer(np.arange(1, radix), np.arange(size // radix)) / size)
    parts[..., 1:, :] = _times(parts[..., 1:, :], turns)
    butterfly = np.exp(-2j * np.pi * np.outer(np.arange(radix), np.arange(radix)) / radix).round()
    return (butterfly @ parts).reshape(values.shape)


def _real_transform(samples: np.ndarray) -> _Complex:
    packed = _transform(samples[..., ::2] + 1j * samples[..., 1::2])
    half = packed.shape[-1]
    ks = np.arange(1, half // 2 + 1)
    first, own, mirrored = (
        _times(each, 32767 // 2) for each in (packed[..., 0], packed[..., ks], packed[..., half - ks].conj())
    )
    twisted = _times(own - mirrored, _turned(np.pi * (ks / half + 0.5)))
    spectrum = np.empty((*packed.shape[:-1], half + 1), np.complex128)
    spectrum[..., 0], spectrum[..., half] = first.real + first.imag, first.real - first.imag
    spectrum[..., ks] = _floor((own + mirrored + twisted) / 2)
    spectrum[..., half - ks] = _floor((own + mirrored - twisted).conj() / 2)
    return spectrum


def _band_weights(bins: int, rate: int, bands: int, low: float, high: float) -> np.ndarray:
    """[bins, bands]. The arithmetic is in float32, as the device's is."""

    def mels(hertz: np.ndarray) -> np.ndarray:
        return (1127 * np.log1p(np.float64(1) * hertz / 700)).astype(np.float32)

    (first, last), spacing = mels(np.array([low, high], np.float32)), np.float32(rate / 2 / (bins - 1))
    edges = first + (last - first) / np.float32(bands + 1) * np.arange(bands + 2, dtype=np.float32)
    weights, places = np.zeros((bins, bands + 3)), np.arange(int(1.5 + low / spacing), bins)
    own = mels(places.astype(np.float32) * spacing)
    places, own = places[own <= edges[-1]], own[own <= edges[-1]]
    above = np.searchsorted(edges[1:], own) + 1
    falling = ((edges[above] - own) / (edges[above] - edges[above - 1])).astype(np.float64)
    weights[places, above - 1], weights[places, above] = np.floor(
        np.array([falling, 1 - falling]) * 2**_WEIGHT_BITS + 0.5
    )
    return weights[:, 1 : bands + 1]


def _without_noise(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The signal less its slow average, and that average."""
    taken = np.resize((np.array(_SMOOTHING) * 2**_NOISE_BITS).astype(np.int64), signal.shape[-1])
    scaled, noise = (signal << _SMOOTHING_BITS) % 2**32, np.zeros_like(signal)
    for frame in range(signal.shape[1]):  # before the first frame, the last one's zeros stand in
        noise[:, frame] = scaled[:, frame] * taken + noise[:, frame - 1] * (2**_NOISE_BITS - taken) >> _NOISE_BITS
    least = signal * int(_LEFT_OF_SIGNAL * 2**_NOISE_BITS) >> _NOISE_BITS
    return np.maximum((scaled - noise).clip(0) >> _SMOOTHING_BITS, least), noise


def _gain(noise: np.ndarray, input_bits: int) -> np.ndarray:
    """A power of the noise, by a parabola through three points of each octave."""

    def exact(level: np.ndarray) -> np.ndarray:
        return (2**_GAIN_BITS * (level / 2**input_bits + _GAIN_OFFSET) ** -_GAIN_STRENGTH + 0.5).astype(np.int64)

    octave = 1 << np.maximum(_bits(noise) - 1, 0)
    start, middle, end = (exact(octave * share) for share in (1, 1.5, 2))
    slope, place = 4 * (middle - start) - (end - start), (noise << 10) // octave % 1024
    rise = (((end - start - slope) * place >> 5) + (slope << 5)) * place + 2**14 >> 15
    return np.where(noise <= 2, exact(noise), start + rise)


def _logarithm(values: np.ndarray) -> np.ndarray:
    whole = np.maximum(_bits(values) - 1, 0)
    fraction = ((values << 16) >> whole) % 2**16
    segment = fraction >> 9
    bend = _CURVE[segment] + ((_CURVE[segment + 1] - _CURVE[segment]) * (fraction % 512) >> 16)
    natural = _LN2 * ((whole << 16) + fraction + bend) + 2**15 >> 16
    return np.where(values > 1, (natural << _LOG_SHIFT) + 2**15 >> 16, 0).clip(max=2**16 - 1)
