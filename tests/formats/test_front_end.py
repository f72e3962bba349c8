"""Which layers are taken for a fixed front end."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.training.selection import select
from tests.support.shared import model_files, needs_models

rng = np.random.default_rng(0)
N = np.arange(32)
ANGLES = 2 * np.pi * np.outer(np.arange(17), N) / 32
MEL = np.maximum(1 - np.abs(N - np.arange(2, 30, 4)[:, None]) / 4, 0)
DCT = np.cos(np.pi * np.outer(np.arange(13), N + 0.5) / 32) * np.r_[0.5**0.5, [1] * 12][:, None]
YUV = np.array([[0.299, 0.587, 0.114], [-0.147, -0.289, 0.436], [0.615, -0.515, -0.1]])
SOBEL = np.outer([1, 2, 1], [1, 0, -1])


def model_with(kernel, kind="FULLY_CONNECTED", then=(), before=None, coded=False, **options):
    b, kernel = ModelBuilder(), np.asarray(kernel, np.float32)
    size = kernel.shape[0 if kind == "BATCH_MATMUL" else -1]
    y = b.input((1, size) if kernel.ndim == 2 else (1, *kernel.shape[1:]))
    if before is not None:
        y = b.op("FULLY_CONNECTED", [y, before, None], fused_activation_function="RELU")
    if coded:
        scale = np.abs(kernel).max() / 127
        kernel = b.op("DEQUANTIZE", [b.constant(np.rint(kernel / scale).astype(np.int8), quantization=(scale, 0))])
    y = b.op(kind, [y, kernel] + [None] * (kind != "BATCH_MATMUL"), name="front", **options)
    for step in then:
        y = b.op(step, [y, np.float32(1e-6)] if step == "ADD" else [y])
    features = ontrain.load(b.build(y)).outputs[0].shape[-1]
    return ontrain.load(b.build(b.op("FULLY_CONNECTED", [y, rng.normal(size=(2, features)), np.zeros(2)])))


FIXED = {
    "mel before a logarithm": (MEL, {"then": ("ADD", "LOG")}),
    "mel alone": (MEL, {}),
    "mel as a product": (MEL.T, {"kind": "BATCH_MATMUL"}),
    "any positive bank before a root": (rng.random((6, 32)), {"then": ("SQRT",)}),
    "mel after a learned layer": (MEL, {"then": ("ADD", "LOG"), "before": rng.normal(size=(32, 32))}),
    "cosines": (np.cos(ANGLES), {}),
    "sines under a window": (np.sin(ANGLES) * np.hanning(32), {}),
    "both, stacked": (np.vstack([np.cos(ANGLES), -np.sin(ANGLES)]), {}),
    "both, in turn": (np.stack([np.cos(ANGLES), np.sin(ANGLES)], 1).reshape(-1, 32), {}),
    "a DFT as a convolution": ((np.cos(ANGLES) * np.hamming(32)).reshape(17, 1, 32, 1), {"kind": "CONV_2D"}),
    "a DCT": (DCT, {}),
    "a liftered DCT": (DCT * (1 + 11 * np.sin(np.pi * np.arange(13) / 22))[:, None], {}),
    "a window": (np.diag(np.hanning(32)), {}),
    "YUV": (YUV.reshape(3, 1, 1, 3), {"kind": "CONV_2D"}),
    "grey from BGR": (YUV[:1, ::-1] / 255, {}),
    "a swap of channels": (np.eye(3)[::-1].reshape(3, 1, 1, 3), {"kind": "CONV_2D"}),
    "a normalization": (1 / np.array([[[[0.229, 0.224, 0.225]]]]), {"kind": "DEPTHWISE_CONV_2D"}),
    "emphasis": (np.reshape([-0.97, 1], (1, 1, 2, 1)), {"kind": "CONV_2D"}),
    "edges": (np.stack([SOBEL, SOBEL.T])[..., None], {"kind": "CONV_2D"}),
}
LEARNED = {
    "dense": (rng.normal(size=(17, 32)), {}),
    "before a logarithm": (rng.normal(size=(6, 32)), {"then": ("ABS", "ADD", "LOG")}),
    "positive": (rng.random((6, 32)), {}),
    "pruned": (rng.normal(size=(16, 32)) * (rng.random((16, 32)) < 0.1), {}),
    "mostly dead": (rng.normal(size=(24, 32)) * np.isin(np.arange(24), (5, 6))[:, None], {}),
    "of low rank": (np.outer(np.linspace(-1, 1, 16), rng.normal(size=32)), {}),
    "from one input": (rng.normal(size=(8, 1)), {}),
    "three by three": (rng.normal(size=(3, 3)), {}),
    "the identity": (np.eye(8), {}),
    "all ones": (np.ones((8, 8)), {"then": ("LOG",)}),
    "a convolution": (rng.normal(size=(2, 3, 3, 1)), {"kind": "CONV_2D"}),
}


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("name", [*FIXED, *LEARNED])
def test_what_is_fixed(name, coded):
    kernel, options = (FIXED | LEARNED)[name]
    model = model_with(kernel, coded=coded, **options)
    assert [layer.name for layer in model.layers if layer.fixed] == ["front"] * (name in FIXED)


def test_a_fixed_layer_trains_only_when_asked_for():
    model, head = model_with(MEL, then=("ADD", "LOG")), ("3/kernel", "3/bias")
    assert [select(model, [0], trainable) for trainable in (None, "layers", 2)] == [head] * 3
    assert select(model, [0], "all") == ("0/kernel", *head)
    assert select(model, [0], ["0/kernel"]) == select(model, [0], "front") == ("0/kernel",)


@needs_models
def test_among_published_files_only_a_mel_matrix_is_fixed():
    fixed = [(path.stem, layer) for path in model_files() for layer in ontrain.load(path).layers if layer.fixed]
    assert [(stem, *layer.weights.values()) for stem, layer in fixed] == [("yamnet_audio", (64, 257), (64,))]
