import numpy as np

from ontrain.graph import Quantization
from ontrain.graph.quantization import bias_scale, dequantize, quantize, symmetric, unclipped_codes

GRID = Quantization(np.float32([0.5, 0.25]), np.int64([3, -8]), axis=1)


def test_every_code_comes_back():
    codes = np.arange(-128, 128, dtype=np.int8).repeat(2).reshape(-1, 2)
    values = dequantize(codes, GRID)
    assert values[128].tolist() == [-1.5, 2]
    np.testing.assert_array_equal(quantize(values, GRID, "int8"), codes, strict=True)


def test_values_beyond_the_range():
    values = np.float32([[100, -100]])
    assert unclipped_codes(values, GRID).tolist() == [[203, -408]]
    assert quantize(values, GRID, "int8").tolist() == [[127, -128]]


def test_a_bias_has_the_scale_of_the_products():
    grid = symmetric(bias_scale(symmetric(0.5), GRID))
    assert (grid.scale.tolist(), grid.zero_point.tolist()) == ([0.25, 0.125], [0, 0])
