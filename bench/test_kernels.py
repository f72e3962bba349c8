"""Each heavy kernel on one core, with warm caches, at shapes that real models have."""

import copy

import pytest

import ontrain
from bench.limit import gflops_of_one_core
from bench.models import Net
from ontrain.backend.executor import Chain
from ontrain.backend.program import FORWARD
from ontrain.ops.views import Kind

# size, channels, filters (0: depthwise), taps, stride
LAYERS = {
    "1 x 1, 56 x 56, 24 to 144": (56, 24, 144, 1, 1),
    "1 x 1, 14 x 14, 576 to 96": (14, 576, 96, 1, 1),
    "1 x 1, 7 x 7, 160 to 960": (7, 160, 960, 1, 1),
    "3 x 3, 32 x 32, 16 to 16": (32, 16, 16, 3, 1),
    "3 x 3 stride 2, 16 x 16, 32 to 64": (16, 32, 64, 3, 2),
    "3 x 3 stride 2 with im2col, 224 x 224, 3 to 32": (224, 3, 32, 3, 2),
    "depthwise 3 x 3, 28 x 28, 192": (28, 192, 0, 3, 1),
    "depthwise 3 x 3 stride 2, 56 x 56, 144": (56, 144, 0, 3, 2),
}


@pytest.fixture(scope="module")
def limit():
    return gflops_of_one_core()


@pytest.mark.parametrize("product", ["forward", "weight gradient", "input gradient"])
@pytest.mark.parametrize("layer", LAYERS)
def test_kernel(benchmark, limit, layer, product):
    size, channels, filters, taps, stride = LAYERS[layer]
    net = Net()
    x = net.conv(net.start(size, size, 1), channels)  # so that the measured layer's input wants a gradient
    y = net.conv(x, filters, taps, stride, "RELU6")
    session = ontrain.Trainer(net.build(y), batch_size=1, threads=1, planner="bump")._session
    program = copy.copy(session._assembly.context.training)
    forward, backward = (
        [c for c in program.calls if c.operator and c.operator.index == 1 and (c.phase == FORWARD) == f]
        for f in (True, False)
    )
    last_for_weights = max(n for n, call in enumerate(backward) if any(b.kind == Kind.GRADIENT for b in call.writes))
    chosen = {"forward": forward, "weight gradient": backward[: last_for_weights + 1]}
    program.calls = chosen.get(product, backward[last_for_weights + 1 :])
    benchmark(Chain([session.executor.over_samples(program)]).run, 1)
    _, height, width, units = net.shapes[y]
    flops = 2 * height * width * units * taps * taps * (channels if filters else 1)
    benchmark.extra_info.update(table="kernels", layer=layer, product=product, flops=flops, limit=limit)
    assert {call.kernel.name for call in program.calls} & {"product", "depthwise", "depthwise_weights"}
