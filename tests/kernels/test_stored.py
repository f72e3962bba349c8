"""Products with kernels that stay in a file's int8 codes."""

import numpy as np
import pytest

from ontrain.kernels.calls import stored_products
from ontrain.kernels.calls.views import Destination
from tests.support.rig import Rig, assert_close


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("rows, results, depth, block", [(1, 5, 32, 32), (13, 67, 96, 32), (70, 150, 1184, 1184)])
def test_forward_and_backward(rows, results, depth, block, threads):
    rig = Rig(samples=3, count=2, threads=threads)
    codes = rig.random.integers(-128, 128, (results, depth), np.int8)
    scales = rig.random.uniform(0.5, 1, results * depth // block).astype(np.float32)
    stored, real = stored_products.Stored(codes, scales), codes * np.repeat(scales, block).reshape(codes.shape)
    assert stored.is_readable
    for multiply, kernel in ((stored_products.forward, real.T), (stored_products.input_gradient, real)):
        (x, values), y = rig.normal(rows, len(kernel), per_sample=True), rig.scratch((rows, kernel.shape[1]), True)
        multiply(rig, x, stored, Destination(y))
        assert_close(rig.get(y), values @ kernel.astype(np.float64))
