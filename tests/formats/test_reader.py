import json

import numpy as np
import pytest

import ontrain
from ontrain import ModelError, OptionError
from ontrain.formats import limits, schema
from ontrain.formats.builder import ModelBuilder
from ontrain.graph.quantization import real_values
from tests.support import litert, schemes
from tests.support.graphs import read_graph


def dense():
    """Tensors: 0 input, 1 kernel, 2 bias, 3 hidden, 4 output."""
    b = ModelBuilder()
    hidden = b.op("FULLY_CONNECTED", [b.input((1, 4), "x"), np.ones((3, 4)), np.ones(3)], (1, 3), name="hidden")
    return b, b.op("RELU", [hidden], (1, 3), name="y")


def test_constants_are_read_only_views_and_options_are_plain():
    data = schemes.build(schemes.classifier, "float32")
    graph = read_graph(data)
    kernel = graph.tensors[graph.operators[0].inputs[1]].data
    assert np.shares_memory(kernel, np.frombuffer(data, np.uint8)) and not kernel.flags.writeable
    assert graph.operators[0].options["dilation_h_factor"] == graph.operators[0].options["stride_w"] == 1


def test_operators_are_ordered_and_keep_their_place_in_the_file():
    b, y = dense()
    b.main.operators.reverse()
    assert [(op.index, op.kind) for op in read_graph(b.build(y)).operators] == [(1, "FULLY_CONNECTED"), (0, "RELU")]


@pytest.mark.parametrize(
    ("old", "new", "kind"), [(19, 0, "RELU"), (127, 150, "GELU"), (-2, 0, "INSTANCE_NORM"), (127, 900, "BUILTIN_900")]
)
def test_either_field_may_hold_the_operator_code(old, new, kind):
    b, y = dense()
    b.model.operatorCodes[1].deprecatedBuiltinCode, b.model.operatorCodes[1].builtinCode = old, new
    assert read_graph(b.build(y, "circle")).operators[1].kind == kind


def test_a_custom_operator_cannot_pass_for_a_builtin():
    b, y = dense()
    z = b.op("Mine", [b.op("Other", [y])], custom=b"\1\2")
    b.model.operatorCodes[2].customCode = "RELU"
    *_, disguised, mine = read_graph(b.build(z)).operators
    assert (disguised.kind, mine.kind, mine.options) == ("CUSTOM:RELU", "Mine", {"custom": b"\1\2"})


@pytest.mark.parametrize(
    ("table", "field", "value", "cause"),
    [
        (lambda b: b.main.operators[0], "inputs", [0, 9, 2], r"operator 0 \(FULLY_CONNECTED\) refers to tensor 9"),
        (lambda b: b.main.operators[0], "inputs", [0, -2, 2], "refers to tensor -2"),
        (lambda b: b.main.operators[0], "inputs", [4, 1, 2], "cycle"),
        (lambda b: b.main.operators[0], "outputs", [-1], "refers to tensor -1"),
        (lambda b: b.main.operators[0], "opcodeIndex", 7, "operator code 7"),
        (lambda b: b.main, "inputs", [], r"needs tensor 0 \('x'\), which nothing produces"),
        (lambda b: b.main, "inputs", [0, 0], "twice"),
        (lambda b: b.main, "inputs", [0, 1], "both an input of the model and a constant"),
        (lambda b: b.main, "inputs", [0, 3], "already an input"),
        (lambda b: b.main.tensors[1], "buffer", 50, "buffer 50"),
        (lambda b: b.main.tensors[1], "shape", [3, 5], "takes 60 bytes; its buffer has 48"),
        (lambda b: b.main.tensors[3], "shape", [1, -3], "negative"),
        (lambda b: b.main.tensors[3], "shape", [1] * 9, "rank of tensor 3"),
        (lambda b: b.main.tensors[3], "shape", [2**20, 2**20], "number of elements in tensor 3"),
        (lambda b: b.model, "subgraphs", [], "no graph"),
    ],
)
def test_a_malformed_file_is_refused_with_its_cause(table, field, value, cause):
    b, y = dense()
    setattr(table(b), field, value)
    with pytest.raises(ModelError, match=cause):
        ontrain.load(b.build(y))


@pytest.mark.parametrize(
    "quantization",
    [(0.0, 0), (-1.0, 0), (np.nan, 0), (np.inf, 0), ([1, 1], 0), ([1, 1, 1], 0, 5), ([1, 1, 1], [0, 0]), (1.0, 300)],
)
def test_senseless_quantization_names_the_tensor(quantization):
    b = ModelBuilder()
    kernel = b.constant(np.ones((3, 4), np.int8), "kernel", quantization)
    with pytest.raises(ModelError, match=r"'kernel'.*quantization"):
        ontrain.load(b.build(b.op("FULLY_CONNECTED", [b.input((1, 4)), kernel, None])))


def test_a_bias_may_record_its_kernels_axis():
    stored = schema.unpack(schemes.build(schemes.features, "int8"))
    main = stored.subgraphs[0]
    main.tensors[main.operators[1].inputs[2]].quantization.quantizedDimension = 3
    graph = read_graph(schema.pack(stored, "tflite"))
    kernel, bias = (graph.tensors[number].quantization for number in graph.operators[1].inputs[1:])
    assert (kernel.axis, bias.axis, len(bias.scale)) == (3, 0, 6)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "empty"), (b"version https://git-lfs.github", "Git LFS"), (b"PK\3\4....", "zip"), (b"x" * 40, "TFL3")],
)
def test_a_foreign_file_is_named_for_what_it_is(data, cause):
    with pytest.raises(ModelError, match=cause):
        ontrain.load(data)


def test_every_truncation_is_refused():
    b, y = dense()
    data = b.build(y)
    for length in range(0, len(data) - 8, 3):
        with pytest.raises(ModelError):
            ontrain.load(data[:length])


@pytest.mark.parametrize("limit", ["OPERATORS", "TABLES", "OPERANDS", "FILE_BYTES"])
def test_limits(monkeypatch, limit):
    b, y = dense()
    data = b.build(y)
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(ModelError, match="the limit is 1"):
        ontrain.load(data)


def test_a_small_file_cannot_stand_for_a_huge_one():
    b, y = dense()
    large = b.constant(np.zeros(2**20, np.float16))
    b.main.tensors += [b.main.tensors[large]] * 100
    with pytest.raises(ModelError, match="each use counted"):
        ontrain.load(b.build(y))


def test_an_oversized_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.tflite", "wb") as file:
        file.truncate(2**36 + 1)
    with pytest.raises(ModelError, match="the limit is 68,719,476,73"):
        ontrain.load(tmp_path / "huge.tflite")


def test_buffers_may_follow_the_flatbuffer():
    b, y = dense()
    b.model.buffers[1] = schema.new("Buffer", offset=4096, size=48)
    data = b.build(y).ljust(4096, b"\0") + np.arange(12, dtype=np.float32).tobytes()
    kernel = read_graph(data).tensors[1].data
    assert np.array_equal(kernel.ravel(), np.arange(12))
    assert np.array_equal(litert.run(data, np.ones((1, 4))), [kernel.sum(1) + 1])
    with pytest.raises(ModelError, match="truncated"):
        read_graph(data[:-4])


@pytest.mark.parametrize("source", [None, 3, ["a"]])
def test_a_source_of_the_wrong_type(source):
    with pytest.raises(OptionError):
        ontrain.load(source)


def test_a_missing_file(tmp_path):
    with pytest.raises(ModelError, match=r"cannot read.*absent"):
        ontrain.load(tmp_path / "absent.tflite")


@pytest.fixture
def package(tmp_path):
    b, y = dense()
    (tmp_path / "package/metadata").mkdir(parents=True)
    for path in ("package/m.circle", "outside.circle"):
        (tmp_path / path).write_bytes(b.build(y, "circle"))
    return tmp_path / "package"


def test_an_nnpackage(package):
    (package / "metadata/MANIFEST").write_text('\ufeff{"models": ["m.circle"]}\r\n', encoding="utf-8")
    assert ontrain.load(package).outputs[0].shape == (3,)


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (None, "not an nnpackage"),
        ("{", "not valid JSON"),
        ("[]", "list of file names"),
        ('{"models": [1]}', "list of file names"),
        ('{"models": ["a", "b"]}', "2 models"),
        ('{"models": ["absent"]}', "not a file"),
        ('{"models": ["../outside.circle"]}', "outside its package"),
        ('{"models": ["link"]}', "outside its package"),
        ("absolute", "outside its package"),
    ],
)
def test_a_bad_nnpackage(package, manifest, cause):
    (package / "link").symlink_to(package.parent / "outside.circle")
    if manifest == "absolute":
        manifest = json.dumps({"models": [str(package.parent / "outside.circle")]})
    if manifest:
        (package / "metadata/MANIFEST").write_text(manifest)
    with pytest.raises(ModelError, match=cause):
        ontrain.load(package)


@pytest.mark.parametrize("scales", [[0.5, 0, 0.25], [0]])
def test_weights_of_zeros_may_have_the_scale_zero(scales):
    b, codes = ModelBuilder(), np.int8([[2, 4], [0, 0], [4, 8]]) * (len(scales) > 1)
    model = ontrain.load(b.build(b.op("DEQUANTIZE", [b.constant(codes, quantization=(scales, 0))])))
    assert real_values(model.source.graph.tensors[0]).tolist() == (codes * np.c_[scales]).tolist()
    assert model.source.graph.tensors[0].quantization is not None


def test_a_buffer_may_be_padded():
    b, y = dense()
    b.model.buffers[2].data = schema.as_bytes(np.float32([1, 2, 3, 99]))
    data = b.build(y)
    assert read_graph(data).tensors[2].data.tolist() == litert.run(data, np.zeros((1, 4)))[0].tolist() == [1, 2, 3]


def test_another_version_of_the_schema():
    b, y = dense()
    b.model.version = 2
    with pytest.raises(ValueError, match="version"):
        litert.interpreter(b.build(y))
    with pytest.raises(ModelError, match="schema version 2"):
        ontrain.load(b.build(y))
