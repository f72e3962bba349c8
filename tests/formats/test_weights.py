"""Which constants are weights, and the real-valued graph around them."""

import numpy as np
import pytest

from ontrain.formats.builder import ModelBuilder
from ontrain.passes.real import to_real
from ontrain.passes.weights import find_weights, weight_values
from tests.support import litert, schemes
from tests.support.graphs import read_graph

rng = np.random.default_rng(0)


def uses(b, output):
    return {weight.name: weight.uses for weight in find_weights(read_graph(b.build(output)))}


def real_graph(data):
    graph = read_graph(data)
    return to_real(graph, find_weights(graph))


def test_a_shared_tensor_is_tied_unless_its_values_are_all_equal():
    b = ModelBuilder()
    kernel, bias = b.constant(rng.normal(size=(4, 4))), b.constant(np.zeros(4))
    y = b.op("FULLY_CONNECTED", [b.op("FULLY_CONNECTED", [b.input((1, 4)), kernel, bias]), kernel, bias])
    assert uses(b, y) == {"0/kernel": ((0, 1), (1, 1)), "0/bias": ((0, 2),), "1/bias": ((1, 2),)}
    real = real_graph(b.build(y))
    names = [[real.tensors[number].weight for number in operator.inputs[1:]] for operator in real.operators]
    assert names == [["0/kernel", "0/bias"], ["0/kernel", "1/bias"]]


@pytest.mark.parametrize(("own", "name"), [(None, "0/bias"), (np.zeros(6), "2/bias")])
def test_a_constant_added_after_movement_is_a_bias(own, name):
    b = ModelBuilder()
    y = b.op("FULLY_CONNECTED", [b.input((1, 5, 4)), rng.normal(size=(6, 4)), own])
    y = b.op("ADD", [rng.normal(size=(2, 3)), b.op("RESHAPE", [y, [1, 5, 2, 3]])])
    added = find_weights(read_graph(b.build(y)))[-1]
    assert (added.name, added.uses, added.layer, added.is_bias) == (name, ((2, 0),), 0, True)


def test_arithmetic_constants_count_only_after_a_layer():
    b = ModelBuilder()
    y = b.op("SUB", [b.input((1, 5, 4)), rng.normal(size=4)])
    y = b.op("BATCH_MATMUL", [y, rng.normal(size=(4, 6))])
    y = b.op("ADD", [y, rng.normal(size=(1, 5, 6))])  # one for each position: no bias
    y = b.op("MUL", [b.op("MUL", [y, np.float32(2)]), rng.normal(size=6)])
    found = [(weight.name, weight.layer) for weight in find_weights(read_graph(b.build(y)))]
    assert found == [("1/kernel", 1), ("2/offset", None), ("4/scale", None)]


def test_a_table_of_integers_is_no_weight():
    b = ModelBuilder()
    ids = b.op("GATHER", [np.arange(5, dtype=np.int32), b.input((1, 3), dtype="int32")], dtype="int32")
    assert uses(b, b.op("GATHER", [rng.normal(size=(5, 2)), ids])) == {"1/embeddings": ((1, 0),)}


def test_an_untied_weight_gets_its_own_route():
    b = ModelBuilder()
    kernel = b.op("TRANSPOSE", [b.op("DEQUANTIZE", [np.ones((4, 4), np.float16)]), [1, 0]])
    y = b.op("FULLY_CONNECTED", [b.op("FULLY_CONNECTED", [b.input((1, 4)), kernel, None]), kernel, None])
    real = real_graph(b.build(y))
    assert [operator.kind for operator in real.operators] == ["TRANSPOSE"] * 2 + ["FULLY_CONNECTED"] * 2
    sources = [real.tensors[real.producers[layer.inputs[1]].inputs[0]] for layer in real.operators[2:]]
    assert [(t.weight, t.dtype, t.data) for t in sources] == [
        ("2/kernel", "float32", None),
        ("3/kernel", "float32", None),
    ]


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_every_scheme_means_the_same_real_network(scheme):
    graph, plain = (read_graph(schemes.build(schemes.classifier, name)) for name in (scheme, "float32"))
    for weight, twin in zip(find_weights(graph), find_weights(plain), strict=True):
        assert schemes.relative_error(weight_values(graph, weight), weight_values(plain, twin)) < 0.02
    real = to_real(graph, find_weights(graph))
    assert [operator.kind for operator in real.operators] == [operator.kind for operator in plain.operators]
    assert {real.tensors[n].dtype for op in real.operators if op.kind != "RESHAPE" for n in op.inputs} == {"float32"}


@pytest.mark.parametrize(
    ("span", "fused", "expected"),
    [
        ((0, 6), 0, [("CONV_2D", 3)]),
        ((0, 4), 0, [("CONV_2D", 1)]),
        ((0, 1), 0, [("CONV_2D", 0), ("RELU_0_TO_1", None)]),
        ((-1, 6), 0, [("CONV_2D", 0)]),
        ((0, 6), 1, [("CONV_2D", 1)]),
    ],
)
def test_a_range_that_stands_for_an_activation(span, fused, expected):
    net = schemes.Network("uint8")
    y = net.layer("CONV_2D", net.input((1, 8, 8, 1)), (2, 3, 3, 1), "y", span=span, fused_activation_function=fused)
    operators = real_graph(net.builder.build(y)).operators
    assert [(op.kind, op.options.get("fused_activation_function")) for op in operators] == expected


def test_old_hybrid_weights_are_signed_whatever_their_type_says():
    b, codes = ModelBuilder(), rng.integers(-127, 128, (8, 16)).astype(np.int8)
    kernel = b.constant(codes.view(np.uint8), quantization=(0.01, 0))
    data = b.build(b.op("FULLY_CONNECTED", [b.input((1, 16)), kernel, np.zeros(8)]))
    graph = read_graph(data)
    values = weight_values(graph, find_weights(graph)[0])
    assert np.allclose(litert.run(data, np.eye(16), reference=True).T, values, atol=1e-6)
