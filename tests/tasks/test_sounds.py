import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

import ontrain
from examples.tasks import sounds
from examples.tasks.common import Net
from ontrain.data.sound.micro_features import micro_features
from ontrain.formats.packed import task_metadata
from tests.support import litert

TIMES = np.arange(16000) / 16000


def taking(shape, **form):
    net = Net()
    x = net.input((1, *shape), **form)
    return ontrain.load(net.build(net.op("DEQUANTIZE" if form else "NEG", [x], (1, *shape))))


def save(folder, name, sound, rate=16000):
    (folder / name).parent.mkdir(exist_ok=True)
    soundfile.write(folder / name, sound, rate, "FLOAT" if name.endswith("wav") else None)


def test_the_written_file_tells_the_tones_in_litert(data, figures):
    sounds.write_data(data)
    result = figures("fine-tune model.tflite data -o mine.tflite --report r.html", sounds.model())
    written = ontrain.load("mine.tflite")
    assert (result["task"], result["accuracy"], written.labels) == ("sounds", 1, ("high", "low", "middle"))
    assert task_metadata.sample_rate(written.source.metadata()) == 16000
    tones = 0.2 * np.sin(2 * np.pi * np.array([[3000], [400], [1200]]) * TIMES[:2048])
    assert litert.run("mine.tflite", tones).argmax(1).tolist() == [0, 1, 2]
    assert figures("evaluate mine.tflite --inputs data")["accuracy"] == 1
    history = figures("train model.tflite --inputs data --new-head --vary --validation-split 0.2 -o b.tflite")[
        "history"
    ]
    assert history["val_loss"][-1] < history["val_loss"][0]


def test_any_rate_format_and_number_of_channels_gives_the_same_clip(data):
    for name, rate, gains in (("a/0.wav", 16000, [1]), ("a/1.flac", 44100, [0.5, 1.5]), ("a/2.wav", 8000, [1])):
        save(data, name, np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)[:, None] * gains / 2, rate)
    save(
        data, "b/long.wav", np.concatenate([np.zeros(9000), np.full(2048, 0.5) * (-1) ** np.arange(2048), np.zeros(50)])
    )
    x = ontrain.read_audio(data, taking((2048,)), classes="data").x[:]
    np.testing.assert_allclose(
        x[:3, 100:1500], np.tile(np.sin(2 * np.pi * 440 * TIMES[100:1500]) / 2, (3, 1)), atol=2e-3
    )
    assert not x[:3, 1600:].any() and (np.abs(x[3]) == 0.5).all()


def test_variation_goes_by_the_seed_and_takes_the_noise_of_its_folder(data):
    save(data, "a/0.wav", np.sin(TIMES[:500] * 4000) / 9)
    save(data, "_background_noise_/hum.wav", np.full(9000, 0.5))
    read = ontrain.read_audio(data, taking((2048,)), classes="data", vary=True)
    clips = np.concatenate([read.x.augmented(np.array([0]), seed) for seed in (*range(20), 0)])
    assert read.classes == ("a",) and (clips[0] == clips[-1]).all() and len(set(clips.argmax(1))) > 8
    assert {bool(np.median(clip)) for clip in clips} == {False, True}  # the hum is constant


def test_silent_and_damaged_clips_are_named(data, caplog):
    for name, level in (("yes/0.wav", 0.1), ("yes/mute.wav", 0), ("silence/0.wav", 0)):
        save(data, name, level * np.sin(TIMES * 999))
    assert ontrain.read_audio(data, taking((2048,)), classes="data").names == ["silence/0.wav", "yes/0.wav"]
    assert "mute.wav" in caplog.text
    for content in (b"", b"RIFF" + bytes(60), (data / "yes/0.wav").read_bytes()[:50]):
        Path(data, "yes/bad.wav").write_bytes(content)
        with pytest.raises(ontrain.DataError, match=r"bad\.wav"):
            ontrain.read_audio(data, taking((2048,)), classes="data")


@pytest.mark.parametrize(
    "window, step, bands, checksum",
    [(30, 20, 40, 1553886041), (30, 10, 40, 2409589196), (25, 10, 32, 1814091470), (64, 32, 40, 2866159524)],
)
def test_the_micro_front_end_to_the_bit(window, step, bands, checksum):
    """The checksums are of what TensorFlow 2.21's audio_microfrontend gives for the same sound."""
    count = np.arange(16000)
    frames = sliding_window_view((count**2 * 7919 % 4001 - 2000) * (count // 800 % 5), 16 * window)[:: 16 * step]
    assert zlib.crc32(micro_features(frames[None], 16000, bands, 125, 7500).astype("<u2").tobytes()) == checksum


def test_features_are_told_by_the_range_or_else_asked_for(data):
    save(data, "a/0.wav", sound := np.sin(2 * np.pi * 1000 * TIMES[:15840]) / 4)
    micro = ontrain.read_audio(data, taking((1960,), dtype="int8", quantization=(0.1017, -128)), classes="data").x[0]
    frames = sliding_window_view(np.rint(sound.astype("f4") * 2**15), 480)[None, ::320]
    np.testing.assert_array_equal(micro, micro_features(frames, 16000, 40, 125, 7500).ravel() * 10 / 256)
    logmel = ontrain.read_audio(data, taking((96, 64, 1)), classes="data", features="logmel").x[0]
    mels = np.linspace(*np.log1p(np.array([125, 7500]) / 700), 66)[1:-1]
    assert (logmel[..., 0].argmax(1) == np.abs(mels - np.log1p(1000 / 700)).argmin()).all()
    for features in (None, "chroma", "logmel:bands=3", "mfcc:window=x", "mfcc:high=9000", "micro:floor=1"):
        with pytest.raises(ontrain.OptionError):
            ontrain.read_audio(data, taking((49, 10)), classes="data", features=features)
