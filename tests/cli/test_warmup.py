"""After `ontrain warmup`, a job with the same options needs no kernel that it left out."""

from pathlib import Path

import numpy as np
import pytest

from bench.models import Int8Net, Net
from ontrain.kernels import cropping
from ontrain.kernels.machine import loading
from tests.support import schemes


def deep(net):
    """Enough convolutions to be asked for a range of pixel values, and an output that could be anything."""
    x = net.start(12, 12, 3)
    for filters, stride in ((8, 1), (0, 1), (16, 2), (16, 1)):
        x = net.conv(x, filters, 3, stride, "RELU6")
    return net.build(net.dense(net.mean(x), 3))


@pytest.fixture
def files():
    for name, net in (("deep.tflite", Net()), ("deep_int8.tflite", Int8Net())):
        Path(name).write_bytes(deep(net))
    Path("half.tflite").write_bytes(schemes.build(schemes.classifier, "float16"))
    random = np.random.default_rng(0)
    np.save("pictures", random.uniform(-1, 1, (60, 12, 12, 3)).astype(np.float32))
    np.save("digits", schemes.images(60))
    np.save("values", random.normal(size=(60, 3)).astype(np.float32))


def spy_on(name, monkeypatch):
    calls, real = [], getattr(loading, name)
    monkeypatch.setattr(
        loading, name, lambda variants, *more: calls.append(variants := [*variants]) or real(variants, *more)
    )
    return calls


def kept_by(command, options, monkeypatch):
    with monkeypatch.context() as patch:
        calls = spy_on("machine_code", patch)
        assert command(f"warmup {options} --json").json["kernels"] == len(set(calls[-1]))
    return set(calls[-1])


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ("model.tflite --optimizer sgd --momentum 0.9", "--inputs x.npy --targets y.npy --validation-split 0.2"),
        ("deep.tflite", "--inputs pictures.npy --targets y.npy"),
        ("deep.tflite --batch-size 7 --threads 1", "--inputs pictures.npy --targets values.npy"),
        ("deep.tflite", "--inputs photos --input-range 0 1 --flip --crop 0.8"),
        ("deep_int8.tflite", "--inputs pictures.npy --targets y.npy --checkpoint run.ckpt"),
        ("deep_int8.tflite --quantization-aware", "--inputs pictures.npy --targets y.npy"),
        ("deep_int8.tflite --new-head 3", "--inputs photos --input-range -1 1"),
        ("half.tflite", "--inputs digits.npy --targets y.npy"),
    ],
)
def test_training_needs_nothing_more(options, data, command, files, monkeypatch):
    kept = kept_by(command, options, monkeypatch)
    cropping.compiled_crop.cache_clear()
    calls = spy_on("addresses", monkeypatch)
    assert command(f"train {options} {data} --epochs 2 -o out.tflite --json").json["steps"]
    needed = {variant for call in calls for variant in call}
    assert len(needed) > 8 and needed <= kept


def test_looking_for_the_range_of_pixel_values_needs_nothing_more(command, files, monkeypatch):
    kept = kept_by(command, "deep.tflite", monkeypatch)
    calls = spy_on("addresses", monkeypatch)
    assert "its layers do not show it" in command("train deep.tflite --inputs photos -o out.tflite").err
    assert calls and {variant for call in calls for variant in call} <= kept


def test_kernels_go_to_the_folder_that_is_named(command, folder, monkeypatch):
    result = command("warmup model.tflite --cache-dir kept --json").json
    assert [path.name for path in (folder / "kept").iterdir()] == [Path(result["cache_folder"]).name]
    assert len(list((folder / "kept").glob("*/*.kernel"))) == result["kernels"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--target riscv64-linux", "must be aarch64-linux or x86_64-linux, not 'riscv64-linux'"),
        ("--target aarch64-linux --cpu znver3", "no processor named 'znver3': choose from generic, cortex-a35"),
        ("--cache-dir x.npy", "x.npy"),
    ],
)
def test_a_wrong_place_is_refused_before_any_compiling(options, words, command, monkeypatch):
    calls = spy_on("machine_code", monkeypatch)
    ending = command(f"warmup model.tflite {options}")
    assert ending.status and words in ending.err and not calls
