import numpy as np
import pytest

from ontrain.kernels.cropping import crop

RNG = np.random.default_rng(0)


def filter_matrix(size, cells, start, share):
    scale = share * size / cells
    centres = start * size + (np.arange(cells)[:, None] + 0.5) * scale
    weights = np.maximum(1 - abs(np.arange(size) + 0.5 - centres) / max(scale, 1), 0)
    return weights / weights.sum(1, keepdims=True)


def reference(pixels, height, width, left, top, share, mirrored):
    values = pixels.astype(np.float64)
    values[..., :3] *= values[..., 3:] if pixels.shape[2] == 4 else 1
    down, across = filter_matrix(len(values), height, top, share), filter_matrix(values.shape[1], width, left, share)
    values = np.einsum("yr,rck,xc->yxk", down, values, across, optimize=True)
    values[..., :3] /= values[..., 3:] if pixels.shape[2] == 4 else 1
    return values[:, ::-1] if mirrored else values


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("sides", [(1, 1, 3, 5), (20, 30, 16, 24), (7, 200, 19, 9), (150, 3, 1, 1), (9, 9, 9, 9)])
@pytest.mark.parametrize("move", [(0.1, 0.15, 0.8, False), (0.5, 0, 0.5, True), (0.999, 0.999, 0.001, True)])
def test_a_crop_is_the_reference_rounded_to_bytes(channels, planar, sides, move):
    rows, columns, height, width = sides
    pixels, offsets = RNG.integers(1, 256, (rows, columns, channels), np.uint8), 1000 * np.arange(channels)
    y = np.full((channels, height, width) if planar else (height, width, channels), np.nan, np.float32)
    y = y.transpose(1, 2, 0) if planar else y
    crop(pixels, offsets[:, None] + np.arange(256), y, *move)
    np.testing.assert_allclose(y - offsets, reference(pixels, height, width, *move), rtol=0, atol=0.501)


def test_a_mirror_alone_is_exact_even_under_transparent_pixels():
    pixels, y = RNG.choice(np.uint8([0, 7, 255]), (5, 7, 4)), np.empty((5, 7, 4), np.float32)
    crop(pixels, np.tile(np.arange(256), (4, 1)), y, 0, 0, 1, True)
    np.testing.assert_array_equal(y, pixels[:, ::-1])
