"""What a model is given of a sound: the samples themselves, or features of its frames."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ontrain._startup import frozen
from ontrain.data.sound.micro_features import micro_features
from ontrain.errors import OptionError
from ontrain.graph import Port
from ontrain.graph.quantization import real_range
from ontrain.ops.spectra import cosines, mel_bands, mfcc_bands

_MICRO_BANDS, _MICRO_SCALE, _MICRO_TOP = 40, 10 / 256, 26  # training scales its values so, into 0 to about 26
_AT_ONCE = 4  # clips, whose frames then stay in the cache
_FEWEST_SAMPLES = 2000  # of an input that is taken for a waveform
_DEFAULTS: dict[str, dict[str, float]] = {
    "waveform": {},
    "micro": {"window": 30, "step": 20, "bands": _MICRO_BANDS, "low": 125, "high": 7500},
    "logmel": {"window": 25, "step": 10, "bands": 0, "low": 125, "high": 7500, "power": 1, "floor": 1e-3},
    "mfcc": {"window": 30, "step": 20, "bands": 40, "low": 20, "high": 4000, "power": 1, "floor": 1e-12},
}


@frozen
class Features:
    kind: str
    rate: int
    shape: tuple[int, int]  # frames, and the values of each
    settings: dict[str, float]

    @staticmethod
    def of(port: Port, text: str | None, rate: int) -> "Features":
        """From such as "logmel:window=25,step=10". Without it, only a waveform and tflite-micro's range are told."""
        sizes, cells = [size for size in port.shape if size > 1], math.prod(port.shape)
        kind, _, rest = (text or _evident(port, sizes)).partition(":")
        settings = _parsed(kind, rest)
        if kind == "waveform":
            return Features(kind, rate, (cells, 1), settings)
        width = sizes[-1] if len(sizes) == 2 else round(settings["bands"])
        found = Features(kind, rate, (cells // max(width, 1), width), settings)
        found = replace(found, settings=settings | {"bands": settings["bands"] or width})
        window, step = found.in_samples()
        fits = 0 < width <= found.bands <= 1024 if kind == "mfcc" else 0 < width == found.bands
        if not fits or len(sizes) > 2 or cells % width:
            raise OptionError(f"{port.name!r} takes {port.shape}, which is not frames of {found.bands} {kind} bands")
        if not (16 <= window <= 2**14 and 0 < step <= 2**14 and settings["low"] < settings["high"] <= rate / 2):
            raise OptionError(f"the features {found} do not suit sound at {rate} Hz")
        return found

    @property
    def bands(self) -> int:
        return round(self.settings["bands"])

    def in_samples(self) -> tuple[int, int]:
        """The window and the step."""
        window, step = (int(self.settings[name] * self.rate / 1000) for name in ("window", "step"))
        return window, step

    @property
    def samples(self) -> int:
        """How many of them make one input."""
        window, step = self.in_samples() if self.settings else (1, 1)
        return window + (self.shape[0] - 1) * step

    def __call__(self, clips: np.ndarray) -> np.ndarray:
        if self.kind == "waveform":
            return clips
        if len(clips) > _AT_ONCE:
            return np.concatenate([self(clips[start : start + _AT_ONCE]) for start in range(0, len(clips), _AT_ONCE)])
        (window, step), given = self.in_samples(), self.settings
        frames, limits = (
            sliding_window_view(clips, window, axis=1)[:, ::step],
            (self.bands, given["low"], given["high"]),
        )
        if self.kind == "micro":
            return micro_features(np.rint(frames * 2**15).clip(-(2**15), 2**15 - 1), self.rate, *limits) * _MICRO_SCALE
        spectra = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1], 1 << (window - 1).bit_length()))
        bands = (mfcc_bands if self.kind == "mfcc" else mel_bands)(spectra.shape[-1], self.rate, *limits)
        logs = np.log(spectra ** given["power"] @ bands.T + given["floor"])
        return logs @ cosines(self.shape[1], self.bands).T if self.kind == "mfcc" else logs

    def __str__(self) -> str:
        return f"{self.kind}:{','.join(f'{name}={value:g}' for name, value in self.settings.items())}".rstrip(":")


def _evident(port: Port, sizes: list[int]) -> str:
    low, high = real_range(port.quantization, port.dtype) if port.quantization else (-math.inf, math.inf)
    if low == 0 and abs(high - _MICRO_TOP) < 1 and math.prod(sizes) % _MICRO_BANDS == 0:
        return "micro"
    if len(sizes) == 1 and sizes[0] >= _FEWEST_SAMPLES:
        return "waveform"
    raise OptionError(
        f"{port.name!r} takes {port.shape}, and the file does not say which features of a sound those are. Give "
        "--features (features=): micro, logmel or mfcc, with settings as in logmel:window=25,step=10"
    )


def _parsed(kind: str, text: str) -> dict[str, float]:
    if kind not in _DEFAULTS:
        raise OptionError(f"the features are {', '.join(_DEFAULTS)}, not {kind!r}")
    settings = dict(_DEFAULTS[kind])
    for name, _, value in (each.strip().partition("=") for each in text.split(",") if each):
        try:
            if name not in settings or not 0 <= float(value) < 1e6 or (not float(value) and name != "low"):
                raise ValueError
        except ValueError:
            raise OptionError(
                f"{kind} takes {', '.join(settings) or 'no settings'}, above 0, not {name}={value}"
            ) from None
        settings[name] = float(value)
    return settings
