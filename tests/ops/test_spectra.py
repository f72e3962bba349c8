import numpy as np
import pytest
from flatbuffers import flexbuffers

import ontrain
from ontrain.data.sound.features import Features
from ontrain.formats.builder import ModelBuilder
from ontrain.graph import Port
from tests.support import litert
from tests.support.operators import ints

SOUNDS = np.random.default_rng(0).normal(0, 0.2, (3, 1120)).astype(np.float32)


def predicted(data, x):
    got, wanted = ontrain.Trainer(data, loss="mse", trainable="none").predict(x), litert.run(data, x)
    np.testing.assert_allclose(got.ravel(), wanted.ravel(), atol=1e-5 * np.abs(wanted).max())
    return got


@pytest.mark.parametrize("length", [128, 256, 512])
def test_magnitudes_of_frames_that_are_cut_or_filled_up(length):
    b = ModelBuilder()
    frames = b.op("RESHAPE", [b.input((1120,)), ints(7, 1, 160)], (7, 1, 160))
    spectra = b.op("RFFT2D", [frames, ints(1, length)], dtype="complex64")
    predicted(b.build(b.op("COMPLEX_ABS", [b.op("RESHAPE", [spectra, ints(1, -1)], dtype="complex64")])), SOUNDS)


def spectrogram(b, channels, window, squared):
    options = {"window_size": window, "stride": 320, "magnitude_squared": squared}
    return b.op("AudioSpectrogram", [b.input((1120 // channels, channels))], custom=flexbuffers.Dumps(options))


@pytest.mark.parametrize("channels, window, squared", [(1, 480, True), (2, 128, False)])
def test_audio_spectrogram(channels, window, squared):
    b = ModelBuilder()
    predicted(b.build(spectrogram(b, channels, window, squared)), SOUNDS.reshape(3, -1, channels))


def test_mfcc_is_litert_s_in_the_graph_and_in_the_reader():
    b, limits = ModelBuilder(), {"upper_frequency_limit": 4000, "lower_frequency_limit": 20}
    options = flexbuffers.Dumps({"filterbank_channel_count": 40, "dct_coefficient_count": 10, **limits})
    got = predicted(
        b.build(b.op("Mfcc", [spectrogram(b, 1, 480, True), ints(16000)], custom=options)), SOUNDS[..., None]
    )
    np.testing.assert_allclose(Features.of(Port("x", (3, 10), "float32"), "mfcc", 16000)(SOUNDS), got, atol=1e-4)
