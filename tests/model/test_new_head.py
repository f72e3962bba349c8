import numpy as np
import pytest

import ontrain
from ontrain import OptionError
from ontrain.formats import flatbuffer_dicts, schema
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.packed import archive, metadata
from ontrain.model.export import export_bytes
from tests.support import litert, schemes
from tests.support.schemes import observed_ranges, relative_error, weights_of

X = schemes.images()
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine, niner"]


def pooled(net):
    return net.op(
        "AVERAGE_POOL_2D", [schemes.features(net)], "mean", like="sum", filter_height=4, filter_width=4, padding="VALID"
    )


def convolutional_classifier(net):
    y = net.layer("CONV_2D", pooled(net), (10, 1, 1, 6), "scores")
    return net.op("SOFTMAX", [net.op("RESHAPE", [y, [1, 10]], "flat", like="scores")], "probabilities")


def embedder(net):
    return net.op("RESHAPE", [pooled(net), [1, 6]], "embedding", like="sum")


def operator_kinds(data):
    return {schema.operator_kind(code) for code in schema.unpack(data).operatorCodes}


@pytest.mark.parametrize("network", [schemes.classifier, convolutional_classifier, embedder, schemes.features])
@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_a_new_head_has_the_sources_scheme_and_computes_its_weights(scheme, network):
    source = ontrain.load(schemes.build(network, scheme))
    model = source.with_new_head(["cat", "dog", "émeu"])
    assert model.labels == ("cat", "dog", "émeu") and model.network.new_head == tuple(model.layers[-1].weights)
    assert (model.outputs[0].shape, model.outputs[0].aliases) == ((3,), ("answer",))
    assert model.outputs[0].dtype == source.outputs[0].dtype
    if network is not schemes.features:  # which has nothing to pool with
        assert operator_kinds(model.source.data) == operator_kinds(source.source.data)
    first, head = (model.network.stored.tensors[model.network.weights[n].tensor] for n in (0, -2))
    if network is not schemes.features:
        assert head.dtype == first.dtype
        assert not first.quantization or (len(head.quantization.scale) > 1) == (len(first.quantization.scale) > 1)

    rng = np.random.default_rng(3)
    weights = {name: rng.normal(0, 0.2, weights_of(model)[name].shape) for name in model.network.new_head}
    kernel, bias = weights.values()
    cut = {schemes.classifier: "flat", convolutional_classifier: "mean"}.get(network, source.outputs[0].name)
    real = export_bytes(source, {}, dtype="float32")
    features = litert.run(real, X, tensors=[ontrain.load(real, outputs=cut).network.stored.outputs[0]])
    want = features.reshape(len(X), -1, kernel.shape[-1]).mean(1) @ kernel.reshape(3, -1).T + bias
    if network in (schemes.classifier, convolutional_classifier):
        want = np.exp(want) / np.exp(want).sum(1, keepdims=True)
    data = export_bytes(model, weights, ranges=observed_ranges(model, weights, X))
    assert relative_error(litert.run(data, X), want) < (1e-5 if scheme == "float32" else 0.03)


def test_a_cut_classifier_loses_what_follows_the_cut():
    source = ontrain.load(schemes.build(schemes.classifier, "int8"), outputs="first")
    model = source.with_new_head(4)
    assert [op.kind for op in model.network.stored.operators] == ["CONV_2D", "MEAN", "FULLY_CONNECTED", "SOFTMAX"]
    assert np.allclose(litert.run(model.source.data, X), 0.25, atol=0.02) and model.labels is None
    assert len(model.source.data) < len(source.source.data)


def test_a_product_and_its_added_bias_become_one_layer():
    b, rng = ModelBuilder(), np.random.default_rng(0)
    kernel = b.op("TRANSPOSE", [rng.normal(size=(4, 5)), [1, 0]])
    y = b.op("ADD", [b.op("FULLY_CONNECTED", [b.input((None, 4)), kernel, None]), rng.normal(size=5)], name="y")
    data, x = b.build(y), rng.normal(size=(3, 4))
    model = ontrain.load(data).with_new_head(2, keep=[4, 1])
    assert [operator.kind for operator in model.network.stored.operators] == ["FULLY_CONNECTED"]
    assert np.allclose(litert.run(model.source.data, x), litert.run(data, x)[:, [4, 1]], atol=1e-5)


@pytest.mark.parametrize("scheme", ["float32", "float16", "int8", "uint8"])
@pytest.mark.parametrize(
    ("classes", "keep", "rows"),
    [
        (["new", "Niner", "two"], True, {1: 9, 2: 2}),
        (12, True, {n: n for n in range(10)}),
        (["new", "two"], ["two"], {1: 2}),
        (3, [7, "one"], {0: 7, 1: 1}),
        (["even", "odd"], {"odd": "three", 0: 8}, {1: 3, 0: 8}),
    ],
)
def test_keep_carries_rows_over(scheme, classes, keep, rows):
    source = ontrain.load(schemes.build(schemes.logits, scheme)).with_new_head(DIGITS, keep=range(10))
    old, new = litert.run(source.source.data, X), litert.run(source.with_new_head(classes, keep).source.data, X)
    assert relative_error(new[:, list(rows)], old[:, list(rows.values())]) < 0.01 and old.std() > 0.5
    assert np.abs(np.delete(new, list(rows), axis=1)).max(initial=0) < 0.3


@pytest.mark.parametrize(
    ("classes", "keep"),
    [
        *((classes, None) for classes in (0, 1, True, 2.5, "ab", [], {"a", "b"}, ["a", "a"], ["a", "b\nc"], 10**9)),
        *((["a", "b"], keep) for keep in (True, "one", ["ten"], [10], [1, 2, 3], {"c": 1}, 3)),
    ],
)
def test_bad_classes(classes, keep):
    source = ontrain.load(schemes.build(schemes.classifier, "float32")).with_new_head(DIGITS)
    with pytest.raises(OptionError):
        source.with_new_head(classes, keep)


def test_no_head_is_put_on_probabilities_or_on_several_outputs():
    b = ModelBuilder()
    x = b.input((1, 4))
    with pytest.raises(ontrain.UnsupportedModelError, match="outputs="):
        ontrain.load(b.build(b.op("SOFTMAX", [x]))).with_new_head(2)
    with pytest.raises(OptionError, match="outputs="):
        ontrain.load(b.build([b.op("RELU", [x]), b.op("TANH", [x])])).with_new_head(2)


def test_no_head_is_made_like_a_kernel_of_a_strange_type():
    b = ModelBuilder()
    kernel = b.op("DEQUANTIZE", [np.ones((3, 4), np.float16)], dtype="string")
    model = ontrain.load(b.build(b.op("FULLY_CONNECTED", [b.input((1, 4)), kernel, None])))
    with pytest.raises(ontrain.UnsupportedModelError, match="string"):
        model.with_new_head(2)


def described_model(description=metadata.SCHEMA, **extra):
    """A classifier with labels, their translation, score calibration and a file that belongs to the whole model."""
    net = schemes.Network("float32")
    y = schemes.classifier(net)
    output = {
        "units": [{"options": ("Calibration", {"default_score": 0.5})}],
        "files": [{"name": "en.txt", "type": 2}, {"name": "de.txt", "type": 2}, {"name": "scores.csv", "type": 4}],
    }
    image = {"units": [{"options": ("Normalization", {"mean": [127.5], "std": [127.5]})}]}
    root = {"author": "A", "files": [{"name": "README"}], "subgraphs": [{"inputs": [image], "outputs": [output]}]}
    net.builder.metadata(metadata.METADATA_NAME, flatbuffer_dicts.write(description, "Model", root | extra, b"M001"))
    english = "\ufeff" + "\r\n".join(DIGITS) + "\r\n\r\n"
    files = {"tmp/en.txt": english.encode(), "de.txt": b"null", "scores.csv": b"1,2,3", "README": b"read me"}
    return ontrain.load(archive.with_files(net.builder.build(y), files))


def test_metadata_is_read_and_survives_a_repack():
    model = described_model()
    assert (model.labels, model.conventions.input_range) == (tuple(DIGITS), (-1, 1))
    assert ontrain.load(model, outputs="flat").labels is None
    assert "en.txt" in archive.packed_files(export_bytes(model, {}, format="circle"))


@pytest.mark.parametrize(("classes", "files"), [(["a", "b"], {"en.txt": b"a\nb\n"}), (10, {})])
def test_stale_metadata_goes(classes, files):
    model = described_model().with_new_head(classes)
    assert archive.packed_files(model.source.data) == {"README": b"read me", **files}
    root = flatbuffer_dicts.Reader(metadata.SCHEMA, "").read(
        model.source.entry(metadata.METADATA_NAME), "Model", b"M001"
    )
    assert root["author"] == "A" and "units" not in root["subgraphs"][0]["outputs"][0]
    assert model.conventions.input_range == (-1, 1)


def test_a_new_head_guesses_no_input_range():
    assert (
        ontrain.load(schemes.build(schemes.classifier, "float32")).with_new_head(DIGITS).conventions.input_range is None
    )


def test_newer_metadata_is_read_but_not_rewritten():
    model = described_model({**metadata.SCHEMA, "Model": {**metadata.SCHEMA["Model"], "new": "string"}}, new="x")
    assert model.labels == tuple(DIGITS)
    with pytest.raises(ontrain.ModelError, match="newer"):
        model.with_new_head(2)


def constant(net, values):
    values = np.asarray(values, np.float32)
    if net.scheme == "float16":
        return net.builder.op("DEQUANTIZE", [values.astype(np.float16)], values.shape)
    if net.scheme == "float32":
        return net.builder.constant(values)
    scale, zero_point = net.parameters(values.min(), values.max())
    return net.builder.constant(
        np.rint(values / scale + zero_point).astype(net.dtype), quantization=(scale, zero_point)
    )


SCALINGS = {
    "scale": lambda net, y: net.op("MUL", [constant(net, 10), y], "scaled"),
    "a scale for each class": lambda net, y: net.op("MUL", [y, constant(net, np.arange(5, 15))], "scaled"),
    "margin, then scale": lambda net, y: SCALINGS["scale"](net, net.op("SUB", [y, constant(net, [0.3])], "less")),
    "scale, then bias": lambda net, y: net.op("ADD", [SCALINGS["scale"](net, y), constant(net, np.arange(10))], "more"),
    "soft cap": lambda net, y: SCALINGS["scale"](net, net.op("TANH", [y], "capped", span=(-1, 127 / 128))),
    "clip": lambda net, y: SCALINGS["scale"](net, net.op("RELU_N1_TO_1", [y], "clipped", like="cosines")),
}


def cosine_classifier(scaling, softmax=True):
    def describe(net):
        unit = net.op("L2_NORMALIZATION", [embedder(net)], "unit", span=(-1, 127 / 128))
        kernel = np.random.default_rng(0).normal(0, 0.2, (10, 6))
        y = scaling(net, net.layer("FULLY_CONNECTED", unit, (10, 6), "cosines", kernel, np.zeros(10)))
        return net.op("SOFTMAX", [y], "probabilities") if softmax else y

    return describe


@pytest.mark.parametrize("scheme", ["float32", "float16", "int8"])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_a_cosine_classifier_keeps_what_scales_its_scores(scaling, scheme):
    source = ontrain.load(schemes.build(cosine_classifier(SCALINGS[scaling]), scheme))
    model = source.with_new_head(3, keep=[7, 2, 4])

    def logits(model):
        return litert.run(model.source.data, X, tensors=model.network.stored.operators[-1].inputs)

    assert len(model.layers) == len(source.layers) and litert.run(model.source.data, X).shape == (len(X), 3)
    assert relative_error(logits(model), logits(source)[:, [7, 2, 4]]) < (0.02 if scheme == "int8" else 1e-5)


@pytest.mark.parametrize("softmax", [True, False])
def test_a_temperature(softmax):
    describe = cosine_classifier(lambda net, y: net.op("DIV", [y, constant(net, 0.07)], "scaled"), softmax)
    source = ontrain.load(schemes.build(describe, "float32"))
    assert np.allclose(
        litert.run(source.with_new_head(10, keep=True).source.data, X), litert.run(source.source.data, X), atol=1e-6
    )


def test_scores_over_the_length_of_the_features_and_over_their_own():
    def classifier(of_scores):
        b = ModelBuilder()
        x = b.input((1, 4))
        scores = b.op("FULLY_CONNECTED", [x, np.arange(12.0).reshape(3, 4) / 9, None])
        length = b.op("SQRT", [b.op("SUM", [b.op("SQUARE", [scores if of_scores else x]), [1]], keep_dims=True)])
        return ontrain.load(b.build(b.op("SOFTMAX", [b.op("DIV", [scores, length])])))

    x, source = X.reshape(-1, 4)[:5], classifier(of_scores=False)
    assert np.allclose(
        litert.run(source.with_new_head(3, keep=[2, 1, 0]).source.data, x), litert.run(source.source.data, x)[:, ::-1]
    )
    with pytest.raises(ontrain.UnsupportedModelError, match="no head to replace"):
        classifier(of_scores=True).with_new_head(2)


@pytest.mark.parametrize("shape", [(1, 4), (1, 2, 4)])
@pytest.mark.parametrize("adjoint", [False, True])
def test_a_matrix_product_is_a_head_too(adjoint, shape):
    b, rng = ModelBuilder(), np.random.default_rng(0)
    y = b.op("BATCH_MATMUL", [b.input(shape), rng.normal(size=(5, 4) if adjoint else (4, 5))], adjoint_rhs=adjoint)
    data, x = b.build(b.op("MUL", [y, np.float32(8)])), rng.normal(size=(3, *shape[1:]))
    model = ontrain.load(data).with_new_head(2, keep=[4, 1])
    assert np.allclose(litert.run(model.source.data, x), litert.run(data, x)[..., [4, 1]], atol=1e-5)


@pytest.mark.parametrize("part", [b"M001", b"nine, niner"], ids=["entry", "archive"])
def test_damaged_metadata_is_an_error_only_where_it_is_needed(part, caplog):
    model = ontrain.load(described_model().source.data.replace(part, part[::-1]))
    assert model.labels is None and not caplog.records
    assert export_bytes(model, weights_of(model)) == model.source.data
    with pytest.raises(ontrain.ModelError, match=r"damaged.*keep="):
        model.with_new_head(["one", "two"], keep=True)
    renewed = model.with_new_head(["one", "two"])
    assert ontrain.load(renewed.source.data).labels == ("one", "two")
    with pytest.raises(ontrain.ModelError, match=r"damaged.*remedy"):
        renewed.source.check_metadata("a remedy")
