import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.graph.quantization import real_range
from ontrain.model.export import export_bytes
from ontrain.passes.real import implied_activations
from tests.support import litert, schemes
from tests.support.schemes import observed_ranges, relative_error, weights_of

X = schemes.images()


def retrained(model, weights, x=X):
    return ontrain.load(export_bytes(model, weights, ranges=observed_ranges(model, weights, x)))


def error_against_float(model, weights, x=X, **options):
    want = litert.run(export_bytes(model, weights, dtype="float32"), x)
    return relative_error(litert.run(retrained(model, weights, x).source.data, x, **options), want)


def span(model, name):
    tensor = next(tensor for tensor in model.network.stored.tensors if tensor.name == name)
    return real_range(tensor.quantization, tensor.dtype)


def scaled(model, factor, names=None):
    return {name: factor * w for name, w in weights_of(model).items() if names is None or name in names}


@pytest.mark.parametrize("scheme", schemes.INTEGER)
def test_the_float_model_is_what_the_file_computes(scheme):
    data = schemes.build(schemes.logits, scheme)
    real = export_bytes(ontrain.load(data), {}, dtype="float32")
    assert ontrain.load(real).inputs[0].dtype == "float32"
    assert relative_error(litert.run(data, X), litert.run(real, X)) < 0.03


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("factor", [-3, 0.2])
@pytest.mark.parametrize("scheme", schemes.INTEGER)
def test_the_export_follows_weights_that_grow_or_shrink(scheme, factor, reference):
    model = ontrain.load(schemes.build(schemes.logits, scheme))
    assert error_against_float(model, scaled(model, factor), reference=reference) < 0.03


@pytest.mark.parametrize("scheme", schemes.INTEGER)
def test_the_specification_holds_also_for_frozen_layers(scheme):
    model = ontrain.load(schemes.build(schemes.classifier, scheme))
    result = retrained(model, scaled(model, 4, ["1/kernel"]))
    old, new = model.network.stored.tensors, result.network.stored.tensors
    for before, after in zip(old, new, strict=True):
        assert before.dtype == after.dtype
        assert before.quantization is None or len(before.quantization.scale) == len(after.quantization.scale)
    for layer in (result.network.stored.operators[index] for index in (0, 1, 5)):
        source, kernel, bias = (new[number].quantization for number in layer.inputs)
        assert np.allclose(bias.scale, source.scale * kernel.scale, rtol=1e-6, atol=0)
        assert scheme == "uint8" or (not kernel.zero_point.any() and new[layer.inputs[1]].data.min() >= -127)
    assert span(result, "sum") == span(result, "pool") == span(result, "flat") != span(model, "sum")
    assert all(span(result, name) == span(model, name) for name in ("image", "first", "probabilities"))
    untouched = [*model.network.stored.operators[0].inputs[1:], model.network.stored.operators[5].inputs[1]]
    assert all(np.array_equal(old[number].data, new[number].data) for number in untouched)


def test_changed_weights_need_ranges():
    model = ontrain.load(schemes.build(schemes.logits, "int8"))
    with pytest.raises(ontrain.DataError, match="calibration=x"):
        export_bytes(model, scaled(model, 2))


@pytest.mark.parametrize("trained", ["0/kernel", "1/bias"])
def test_a_dead_channel_keeps_a_bias_that_fits(trained):
    def network(net):
        x = net.layer("CONV_2D", net.input((1, 8, 8, 1)), (2, 3, 3, 1), "first", bias=np.zeros(2))
        kernel = np.array([[1.0, -1], [0, 0]]).reshape(2, 1, 1, 2)
        return net.layer("CONV_2D", x, kernel.shape, "second", kernel, np.array([0, 1.0]))

    model = ontrain.load(schemes.build(network, "int8"))
    assert model.network.stored.tensors[model.network.stored.operators[1].inputs[2]].data[1] > 2**28
    weights = scaled(model, 0.02 if trained == "0/kernel" else 50, [trained])
    assert error_against_float(model, weights, reference=True) < 0.02


def test_a_concatenation_keeps_one_range_with_a_frozen_branch_and_a_constant():
    def network(net):
        x = net.input((1, 8, 8, 1))
        parts = [net.layer("CONV_2D", x, (2, 3, 3, 1), name, like="joined") for name in ("left", "right")]
        fixed = np.linspace(-1, 1, 64).reshape(1, 8, 8, 1)
        if net.ranges:
            scale, zero_point = net.scales[parts[0]]
            codes = (np.rint(fixed / scale) + zero_point).astype(np.int8)
            fixed = net.builder.constant(codes, "fixed", (scale, zero_point))
        return net.op("CONCATENATION", [*parts, fixed], "joined", axis=3)

    model = ontrain.load(schemes.build(network, "int8"))
    weights = scaled(model, 3, ["0/kernel"])
    assert len({span(retrained(model, weights), name) for name in ("left", "right", "fixed", "joined")}) == 1
    assert error_against_float(model, weights, reference=True) < 0.03


@pytest.mark.parametrize(
    ("old", "meaning"), [((0, 6), "RELU6"), ((0, 1), "RELU_0_TO_1"), ((0, 2), "RELU"), ((-2, 2), None)]
)
def test_a_range_goes_on_meaning_what_it_did(old, meaning):
    net = schemes.Network("uint8")
    y = net.layer("CONV_2D", net.input((1, 8, 8, 1)), (2, 3, 3, 1), "y", span=old)
    model = ontrain.load(net.builder.build(y))
    weights = scaled(model, 5) | ({} if meaning else {"0/bias": np.full(2, 30.0)})
    graph = retrained(model, weights).network.stored
    assert implied_activations(graph).get(0) == meaning
    assert error_against_float(model, weights) < 0.03


def test_layers_that_shared_a_bias_get_their_own():
    net = schemes.Network("int8_per_tensor")
    x = net.layer("CONV_2D", net.input((1, 8, 8, 1)), (2, 3, 3, 1), "first", bias=np.zeros(2), span=(-3, 3))
    y = net.layer("CONV_2D", x, (2, 3, 3, 2), "second", bias=np.zeros(2), span=(-3, 3))
    first, second = net.builder.main.operators
    second.inputs[2] = first.inputs[2]
    model = ontrain.load(net.builder.build(y))
    assert error_against_float(model, {"0/bias": np.array([1, -2]), "1/bias": np.array([-3, 4])}) < 0.03


def test_conversions_at_the_edges():
    net = schemes.Network("int8")
    b = net.builder
    x = net.op("QUANTIZE", [b.input((1, 8, 8, 1))], "codes", span=(-1, 1))
    y = net.layer("CONV_2D", x, (2, 3, 3, 1), "y", span=(-3, 3))
    scale, zero_point = net.scales[y]
    unsigned = b.op("QUANTIZE", [y], dtype="uint8", name="bytes", quantization=(scale, zero_point + 128))
    model = ontrain.load(b.build(b.op("DEQUANTIZE", [unsigned], name="out")))
    real = ontrain.load(export_bytes(model, {}, dtype="float32"))
    assert [operator.kind for operator in real.network.stored.operators] == ["CONV_2D"] and real.outputs[
        0
    ].name == "out"
    result = ontrain.load(export_bytes(model, scaled(model, 4), ranges=lambda tensors: {y: (-12, 12)}))
    assert span(result, "y") == span(result, "bytes") != span(model, "y")
    assert relative_error(litert.run(result.source.data, X), 4 * litert.run(real.source.data, X)) < 0.03


def test_a_gathered_table_shares_its_results_range():
    b, codes = ModelBuilder(), np.arange(-120, 120, 10, dtype=np.int8).reshape(6, 4)
    table = b.constant(codes, quantization=(0.01, 0))
    y = b.op("GATHER", [table, b.input((1, 3), dtype="int32")], dtype="int8", quantization=(0.01, 0))
    model = ontrain.load(b.build(y))
    weights, ids = {"0/embeddings": codes * 0.05 + 2}, np.arange(6).reshape(2, 3)
    assert relative_error(litert.run(export_bytes(model, weights), ids), weights["0/embeddings"][ids]) < 0.01


def test_a_cast_of_a_quantized_tensor_yields_its_codes():
    b = ModelBuilder()
    data = b.build(b.op("CAST", [b.input((1, 3), dtype="uint8", quantization=(0.5, 10))]))
    x = np.array([[-5, 0, 7.5]])
    assert np.array_equal(litert.run(export_bytes(ontrain.load(data), {}, dtype="float32"), x), litert.run(data, x))
