"""How kernels are put on their grids, in training and at export."""

import struct

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.graph import Quantization
from ontrain.graph.quantization import dequantize, quantize, refit
from tests.support import litert
from tests.support.schemes import relative_error


@pytest.mark.parametrize("dtype, zero_point, scales", [("int8", 0, 1), ("int8", 0, 4), ("uint8", 120, 1)])
@pytest.mark.parametrize("filled", [1, 0.2])
def test_quantization_aware_training_rounds_a_kernel_as_refit_does(dtype, zero_point, scales, filled):
    random, b = np.random.default_rng(0), ModelBuilder()
    codes = np.rint(filled * 110 * np.linspace(-1, 1, 16) + zero_point).astype(dtype)[None].repeat(4, 0)
    old = Quantization(np.float32([0.01, 0.02, 0.03, 0.04][:scales]), np.full(scales, zero_point))
    kernel = b.op("DEQUANTIZE", [b.constant(codes, quantization=(old.scale, zero_point, 0))], codes.shape)
    exact = b.op("DEQUANTIZE", [b.input((1, 16), dtype="int8", quantization=(1.0, 0))], (1, 16))
    data = b.build(b.op("FULLY_CONNECTED", [exact, kernel], (1, 4)))
    trainer = ontrain.Trainer(data, loss="mse", quantization_aware=True, threads=1)
    ((name, source),) = trainer.get_weights().items()
    kept = set()
    for gain in (0.3, 0.55, 0.62, 0.95, 1.05, 1.2, 3, 7):  # on both sides of each limit
        values = (gain * source * random.uniform(0.99, 1.01, source.shape)).astype(np.float32)
        trainer.set_weights({name: values})
        grid = refit(values, source, old, dtype)
        wanted = dequantize(quantize(values, grid, dtype), grid)
        np.testing.assert_allclose(trainer.predict(np.eye(16, dtype=np.float32)).T, wanted, rtol=1e-5, atol=1e-7)
        kept.add(grid is old)
    assert kept == {True, False}


def upsampler(is_custom, dtype):
    random, b = np.random.default_rng(0), ModelBuilder()
    x, shape = b.input((1, 4, 3, 8)), (1, 8, 6, 2)
    codes = random.integers(-100, 101, (2, 2, 2, 8)).astype(np.int8)
    stored = b.constant(codes, quantization=(0.01, 0)) if dtype == "int8" else b.constant((codes / 100).astype(dtype))
    kernel, bias = b.op("DEQUANTIZE", [stored], codes.shape), np.zeros(2, np.float32)
    if is_custom:
        y = b.op("Convolution2DTransposeBias", [x, kernel, bias], shape, custom=struct.pack("<3i", 1, 2, 2))
    else:
        y = b.op("TRANSPOSE_CONV", [np.int32(shape), kernel, x, bias], shape, padding="SAME", stride_w=2, stride_h=2)
    return b.build(y)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_mediapipe_transpose_conv_is_exported_as_well_as_the_builtin(dtype, tmp_path):
    errors = []
    for is_custom in (False, True):
        random = np.random.default_rng(1)
        x = (random.normal(1, 1, (64, 4, 3, 1)) + random.normal(0, 0.1, (64, 4, 3, 8))).astype(np.float32)
        trainer = ontrain.Trainer(upsampler(is_custom, dtype), loss="mse", threads=1)
        weights = trainer.get_weights()
        trainer.set_weights({name: each + random.normal(0, 0.02, each.shape) for name, each in weights.items()})
        trainer.export(path := tmp_path / f"{is_custom}.tflite", calibration=x)
        errors.append(relative_error(litert.run(path, x), trainer.predict(x)))
    assert errors[1] == pytest.approx(errors[0], rel=0.01)
