"""One small network in each way that converters store weights and activations."""

import numpy as np

from ontrain import load
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from ontrain.model.export import changed_weights, export_bytes
from ontrain.model.storing.ranges import Span
from ontrain.passes.dependence import downstream
from tests.support import litert

INTEGER = ("int8", "int8_per_tensor", "uint8", "int16")
WEIGHT_ONLY = ("float16", "dequantize", "hybrid")
SCHEMES = ("float32", *WEIGHT_ONLY, *INTEGER)


def images(count=32, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 8, 8, 1)).astype(np.float32)


class Network:
    """A ModelBuilder that stores float weights in a scheme. `ranges` has each named activation's, if it needs them."""

    def __init__(self, scheme, ranges=None):
        self.builder, self.scheme, self.ranges = ModelBuilder(), scheme, ranges
        self.dtype = scheme.split("_")[0] if scheme in INTEGER else "float32"
        self.rng, self.scales, self.named = np.random.default_rng(0), {}, {}

    def parameters(self, low, high):
        if self.dtype == "int16":
            return max(-low, high) / 32767, 0
        scale = (max(high, 0) - min(low, 0)) / 255
        return scale, round(-min(low, 0) / scale) + np.iinfo(self.dtype).min

    def input(self, shape):
        quantization = self.parameters(-1, 1) if self.scheme in INTEGER else None
        number = self.builder.input(shape, "image", self.dtype, quantization)
        self.scales[number] = quantization
        return number

    def op(self, kind, inputs, name, like=None, span=None, **options):
        quantization = None
        if self.scheme in INTEGER:
            quantization = self.parameters(*(span or self.ranges[like or name]))
            if kind == "SOFTMAX":
                quantization = (2.0**-15, 0) if self.dtype == "int16" else (1 / 256, np.iinfo(self.dtype).min)
        number = self.builder.op(kind, inputs, dtype=self.dtype, name=name, quantization=quantization, **options)
        self.scales[number], self.named[name] = quantization, number
        return number

    def layer(self, kind, x, shape, name, kernel=None, bias=None, **options):
        axis = 3 if kind == "DEPTHWISE_CONV_2D" else 0
        spread = (np.prod(shape) / shape[axis]) ** -0.5
        kernel = self.rng.normal(0, spread, shape) if kernel is None else kernel
        bias = self.rng.normal(0, 0.1, shape[axis]) if bias is None else bias
        per_channel = self.scheme in ("int8", "int16", "dequantize", "hybrid")
        stored, scale = self._kernel(kernel, axis, per_channel, kind)
        if self.scheme in INTEGER:
            scale = np.float32(self.scales[x][0]) * np.float32(scale)
            codes = np.rint(bias / scale).astype(np.int64 if self.dtype == "int16" else np.int32)
            bias = self.builder.constant(codes, quantization=(scale, 0))
        elif self.scheme == "float16":
            bias = self.builder.op("DEQUANTIZE", [bias.astype(np.float16)], bias.shape)
        return self.op(kind, [x, stored, bias], name, **options)

    def _kernel(self, kernel, axis, per_channel, kind):
        b = self.builder
        if self.scheme == "float32" or (self.scheme == "hybrid" and kind == "DEPTHWISE_CONV_2D"):
            return kernel, None
        if self.scheme == "float16":
            return b.op("DEQUANTIZE", [kernel.astype(np.float16)], kernel.shape), None
        if self.scheme == "uint8":
            scale, zero_point = self.parameters(kernel.min(), kernel.max())
            codes = np.clip(np.rint(kernel / scale) + zero_point, 0, 255).astype(np.uint8)
            return b.constant(codes, quantization=(scale, zero_point)), scale
        others = tuple(n for n in range(kernel.ndim) if n != axis or not per_channel)
        scale = np.maximum(np.abs(kernel).max(others, keepdims=True) / 127, 1e-7)
        stored = b.constant(np.rint(kernel / scale).astype(np.int8), quantization=(scale.ravel(), 0, axis))
        return (b.op("DEQUANTIZE", [stored], kernel.shape) if self.scheme == "dequantize" else stored), scale.ravel()


def narrow_to_int4(builder, number, codes):
    tensor, halves = builder.main.tensors[number], np.uint8(codes.ravel() & 0xF)
    tensor.type = schema.TYPE_CODES["int4"]
    builder.model.buffers[tensor.buffer].data = halves[0::2] | halves[1::2] << 4


def build(describe, scheme, x=None):
    """`describe(network)` returns the output. An integer scheme is calibrated on the float network, given `x`."""
    ranges = None
    if scheme in INTEGER:
        real = Network("float32")
        data = real.builder.build(describe(real))
        values = litert.run_all(data, images() if x is None else x, tensors=list(real.named.values()))
        ranges = {name: (float(v.min()), float(v.max())) for name, v in zip(real.named, values, strict=True)}
    network = Network(scheme, ranges)
    output = describe(network)
    network.builder.signature({"pixels": network.builder.main.inputs[0]}, {"answer": output})
    inferred = load(network.builder.build(output)).network.graph.tensors
    for tensor, real in zip(network.builder.main.tensors, inferred, strict=False):
        tensor.shape = list(real.shape)  # XNNPACK reads them for hybrid layers
    return network.builder.build(output)


def features(net):
    """8 x 8 x 1 to 4 x 4 x 6."""
    x = net.layer("CONV_2D", net.input((1, 8, 8, 1)), (6, 3, 3, 1), "first", fused_activation_function="RELU")
    y = net.layer("DEPTHWISE_CONV_2D", x, (1, 3, 3, 6), "depthwise")
    x = net.op("ADD", [x, y], "sum")
    return net.op("MAX_POOL_2D", [x], "pool", like="sum", filter_height=2, filter_width=2, stride_h=2, stride_w=2)


def logits(net):
    flat = net.op("RESHAPE", [features(net), [1, 96]], "flat", like="sum")
    return net.layer("FULLY_CONNECTED", flat, (10, 96), "logits")


def classifier(net):
    return net.op("SOFTMAX", [logits(net)], "probabilities")


def weights_of(model):
    return {weight.name: model.network.initial_values(weight) for weight in model.network.weights}


def observed_ranges(model, weights, x):
    """Wholly new ranges for what the weights have moved, measured by LiteRT on the float32 export."""

    def ranges(tensors):
        changed = changed_weights(model, weights)
        tensors = downstream(
            model.network.stored, [w for w in model.network.weights if w.name in changed]
        ).intersection(tensors)
        real = export_bytes(model, weights, dtype="float32")
        numbers = {tensor.name: number for number, tensor in enumerate(load(real).network.stored.tensors)}
        found = {n: numbers[name] for n in tensors if (name := model.network.stored.tensors[n].name) in numbers}
        values = litert.run_all(real, x, tensors=list(found.values()))
        return {number: Span(v.min(), v.max(), gain=0) for number, v in zip(found, values, strict=True)}

    return ranges


def relative_error(got, want):
    assert got.shape == want.shape
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))
