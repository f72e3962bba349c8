"""Small quantized models for trainers to export, and data for them."""

import numpy as np

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.graph.quantization import real_range
from tests.support import schemes

RANGE = 1.0  # of the input, to each side


def correlated(count, seed=0):
    """96 values that four causes drive, as the features of a real network are driven by few."""
    random = np.random.default_rng(seed)
    mixing = np.random.default_rng(99).uniform(-0.24, 0.24, (4, 96))
    return (random.uniform(-1, 1, (count, 4)) @ mixing + random.normal(0, 0.003, (count, 96))).astype(np.float32)


def coded_dense(scheme="int8", output=(1 / 64, 0), float_input=False, dead=False, tail=None, batch=1, top=127):
    """96 values to 4. With "hybrid" and "int4", only the kernel is quantized; `dead` gives channel 0 no scale."""
    b, top = ModelBuilder(), 7 if scheme == "int4" else top
    codes, scales = np.random.default_rng(3).integers(-top, top + 1, (4, 96)), np.full(4, 0.25 / top)
    codes[:, 0], scales[0] = top, 0 if dead else scales[0]
    codes[0] *= not dead
    if scheme in ("hybrid", "int4"):
        x, kernel = b.input((batch, 96)), b.constant(codes.astype(np.int8), quantization=(scales, 0))
        if scheme == "int4":
            schemes.narrow_to_int4(b, kernel, codes)
        return b.build(b.op("FULLY_CONNECTED", [x, kernel, np.zeros(4)], (batch, 4)))
    offset = 128 * (scheme == "uint8")
    scales, taken = scales[: 1 if offset else 4], {"dtype": scheme, "quantization": (RANGE / 127, offset)}
    x = b.op("QUANTIZE", [b.input((batch, 96))], **taken) if float_input else b.input((batch, 96), **taken)
    kernel = b.constant((codes + offset).astype(scheme), quantization=(scales, offset))
    bias = b.constant(np.zeros(4, np.int32), quantization=(scales * RANGE / 127, 0))
    y = b.op(
        "FULLY_CONNECTED", [x, kernel, bias], (batch, 4), dtype=scheme, quantization=(output[0], output[1] + offset)
    )
    return b.build(tail(b, y) if tail else y)


def instance_norms():
    """Two convolutions with loud and quiet channels, each before a norm as converters spell it; and pictures."""

    def network(net):
        x = net.input((1, 8, 8, 1))
        for n, depth in enumerate((1, 4)):
            kernel = net.rng.normal(0, 0.5, (4, 3, 3, depth)) * np.reshape([1, 0.5, 0.3, 0.2], (4, 1, 1, 1))
            x = net.layer("CONV_2D", x, kernel.shape, f"conv{n}", kernel, np.zeros(4))
            mean = net.op("MEAN", [x, [1, 2]], f"mean{n}", keep_dims=True)
            squares = net.op("SQUARED_DIFFERENCE", [x, mean], f"squares{n}")
            variance = net.op("MEAN", [squares, [1, 2]], f"variance{n}", keep_dims=True)
            epsilon = net.builder.constant(np.int8([127]), quantization=(1e-5 / 255, -128)) if net.ranges else [1e-5]
            factor = net.op("RSQRT", [net.op("ADD", [variance, epsilon], f"padded{n}")], f"factor{n}")
            scaled, shift = (
                net.op("MUL", [each, factor], f"{name}{n}") for each, name in ((x, "scaled"), (mean, "shift"))
            )
            x = net.op("SUB", [scaled, shift], f"normed{n}")
        return x

    x = schemes.images() * 0.3
    return schemes.build(network, "int8", x), x


def trainer_of(model, **options):
    return ontrain.Trainer(model, **{"loss": "mse", "learning_rate": 1e-3, "threads": 1, "batch_size": 32, **options})


def exported(trainer, folder, **options):
    trainer.export(folder / "model.tflite", **options)
    return (folder / "model.tflite").read_bytes()


def size(values):
    return float(np.sqrt(np.mean(np.square(values))))


def span_of(data):
    port = ontrain.load(data).outputs[0]
    return real_range(port.quantization, port.dtype)
