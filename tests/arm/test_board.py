"""Kernels and whole models on an emulated Arm board that has no compiler."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from bench import models
from ontrain.cli import main
from ontrain.kernels.machine.cache import cache_folder
from ontrain.kernels.target import host
from tests.support import board, litert, schemes

pytestmark = board.needs_board

KERNEL_TESTS = ("codes", "conv", "cropping", "elementwise", "limits", "product", "training", "windows")


@pytest.fixture(scope="module")
def cache():
    """The usual one, in which each processor has its own folder."""
    return str(cache_folder(host()).parent)


@pytest.mark.parametrize("name", KERNEL_TESTS)
def test_the_kernels_pass_their_tests(name, cache):
    plugins = ["-p", "tests.support.cross_compiling", "-p", "no:cacheprovider"]
    chosen = [f"tests/kernels/test_{name}.py", "-k", "not mapped_memory and not forked_child"]  # these start Python
    arguments = ["-m", "pytest", "-q", "--tb=short", *plugins, *chosen]
    ended = board.python(*arguments, OUTER_PYTHON=sys.executable, ONTRAIN_CACHE_DIR=cache)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def inverted_residuals():
    net = models.Net()
    x = net.conv(net.start(28, 28, 3), 8, 3, 2, "RELU6")
    for stride in (2, 1):
        y = net.conv(net.conv(net.conv(x, 48, activation="RELU6"), 0, 3, stride, "RELU6"), 8, activation="NONE")
        x = net.join("ADD", x, y) if stride == 1 else y
    return net.classifier(net.mean(x), 10)


@pytest.mark.parametrize(
    ("build", "shape", "options"),
    [
        (models.small_cnn, (28, 28, 1), "--batch-size 8"),
        (models.resnet8, (32, 32, 3), "--batch-size 8 --optimizer sgd"),
        (inverted_residuals, (28, 28, 3), "--batch-size 4 --parallel operators"),
        (lambda: schemes.build(schemes.classifier, "int8"), (8, 8, 1), "--batch-size 8"),
    ],
    ids=["small CNN", "ResNet-8", "inverted residuals", "int8"],
)
def test_a_board_trains_from_a_folder_that_was_made_here(build, shape, options, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.tflite").write_bytes(build())
    np.save("x", x := np.random.default_rng(0).random((16, *shape), np.float32))
    np.save("y", np.arange(16) % 10)
    assert main(f"warmup model.tflite {options} --target aarch64-linux --cpu {board.CPU} --cache-dir kept".split()) == 0
    line = f"train model.tflite {options} --inputs x.npy --targets y.npy --epochs 2 --learning-rate 1e-3 --json -o"
    ended = board.python("-m", "ontrain", *line.split(), "there.tflite", cwd=tmp_path, ONTRAIN_CACHE_DIR="kept")
    assert ended.returncode == 0, ended.stderr
    capsys.readouterr()
    assert main([*line.split(), "here.tflite"]) == 0
    here, there = json.loads(capsys.readouterr().out), json.loads(ended.stdout)
    assert there["history"]["loss"] == pytest.approx(here["history"]["loss"], rel=1e-4)
    assert here.keys() == there.keys()
    wanted, got = (litert.run(Path(name).read_bytes(), x) for name in ("here.tflite", "there.tflite"))
    np.testing.assert_allclose(got, wanted, atol=2 / 256 if "quantized" in here else 1e-4)


def test_a_board_with_no_kernels_says_how_to_make_them(tmp_path):
    (tmp_path / "model.tflite").write_bytes(models.two_inputs())
    ended = board.python("-m", "ontrain", "profile", "model.tflite", cwd=tmp_path, ONTRAIN_CACHE_DIR="empty")
    assert ended.returncode and "Numba is not installed" in ended.stderr
    assert "ontrain warmup MODEL --target aarch64-linux --cache-dir DIR" in ended.stderr
