"""Each heavy kernel on one core, with warm caches, at shapes that real models have."""

import pytest

import ontrain
from bench.limit import gflops_of_one_core
from bench.models import Net
from ontrain.backend.executor import Chain
from ontrain.backend.program import FORWARD
from ontrain.backend.stages import over_samples

# size, channels, filters (0: depthwise), taps, stride, and the activation before and after the layer
LAYERS = {
    "1 x 1, 56 x 56, 24 to 144": (56, 24, 144, 1, 1, "NONE"),
    "1 x 1, 14 x 14, 576 to 96": (14, 576, 96, 1, 1, "NONE"),
    "the same between ReLUs": (14, 576, 96, 1, 1, "RELU"),
    "1 x 1, 7 x 7, 160 to 960": (7, 160, 960, 1, 1, "NONE"),
    "3 x 3, 32 x 32, 16 to 16": (32, 16, 16, 3, 1, "RELU"),
    "3 x 3, 16 x 16, 64 to 64": (16, 64, 64, 3, 1, "RELU"),
    "3 x 3 stride 2, 16 x 16, 32 to 64": (16, 32, 64, 3, 2, "RELU"),
    "3 x 3 stride 2 with im2col, 224 x 224, 3 to 32": (224, 3, 32, 3, 2, "NONE"),
    "depthwise 3 x 3, 28 x 28, 192": (28, 192, 0, 3, 1, "RELU"),
    "depthwise 3 x 3 stride 2, 56 x 56, 144": (56, 144, 0, 3, 2, "RELU"),
}
# The layers that train, and how many products the measured calls then make
PRODUCTS = {
    "forward": ((1,), 1),
    "weight gradient": ((1,), 1),
    "input gradient": ((0,), 1),
    "both gradients": ((0, 1), 2),
}


@pytest.fixture(scope="module")
def limit():
    return gflops_of_one_core()


@pytest.mark.benchmark(max_time=0.1)
@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize("layer", LAYERS)
def test_kernel(benchmark, limit, layer, product):
    (size, channels, filters, taps, stride, activation), (trained, products) = LAYERS[layer], PRODUCTS[product]
    net = Net()
    x = net.conv(net.start(size, size, 8), channels, activation=activation)  # a layer for the input gradient to serve
    y = net.conv(x, filters, taps, stride, activation)
    names = [f"{index}/*" for index in trained]
    trainer = ontrain.Trainer(net.build(y), batch_size=1, threads=1, planner="bump", trainable=names)
    # Time depends on the zeros in the operands. This planner reuses nothing, so a real pass leaves them all in place.
    trainer.gradients(*(net.random.standard_normal(shape, "f") for shape in ((1, size, size, 8), net.shapes[y])))
    session = trainer.parts.engine.session
    own = [call for call in session.plan.main.training.calls if call.operator and call.operator.index == 1]
    calls = [call for call in own if (call.phase == FORWARD) == (product == "forward")]
    benchmark(Chain([session.executor.bind(over_samples(session.plan.context, calls))]).run, 1)
    _, height, width, units = net.shapes[y]
    flops = 2 * products * height * width * units * taps * taps * (channels if filters else 1)
    benchmark.extra_info.update(table="kernels", layer=layer, product=product, flops=flops, limit=limit)
    assert any(call.flops for call in calls)
