"""Packing a file anew, judged by TFLite's own schema."""

import inspect
import itertools
import re

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tflite

import ontrain
from ontrain import ModelError
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from ontrain.formats.tflite import LAYOUTS
from ontrain.model.export import export_bytes
from tests.support import litert

TABLES = {name for name in vars(tflite) if hasattr(tflite, name + "T")}


def members(union):
    return {name: tag for name, tag in vars(getattr(tflite, union)).items() if name in TABLES}


class Filler:
    """Makes tables of TFLite's schema in which no field has its default, from the types that its classes declare."""

    def __init__(self):
        self.made, self._numbers = set(), itertools.cycle(range(3, 100))

    def table(self, name, **given):
        self.made.add(name)
        table = getattr(tflite, name + "T")()
        declared = dict(re.findall(r"self\.(\w+) = \w+  # type: (.*)", inspect.getsource(type(table).__init__)))
        assert declared.keys() == vars(table).keys()
        for field, kind in declared.items():
            setattr(table, field, given[field] if field in given else self._value(kind, getattr(table, field)))
        return table

    def _value(self, kind, default):
        kind = re.sub(r"^Optional\[(.*)\]$", r"\1", kind)
        if kind.startswith("List["):
            return [self._value(kind[5:-1], None) for _ in range(2)]
        if kind.removesuffix("T") in TABLES:
            return self.table(kind.removesuffix("T"))
        number = next(self._numbers)
        return {"bool": not default, "int": number, "float": number + 0.5, "str": f"text {number}"}[kind]

    def union(self, field, union, name):
        return {f"{field}Type": members(union)[name], field: self.table(name)}


def plain(value):
    if isinstance(value, list | np.ndarray):
        return [plain(each) for each in value]
    return {type(value).__name__: plain(list(vars(value).items()))} if hasattr(value, "__dict__") else _scalar(value)


def _scalar(value):
    return (value[0], plain(value[1])) if isinstance(value, tuple) else value


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpacked(data):
    return tflite.ModelT.InitFromPackedBuf(data)


def two_layers():
    """Tensors: 0 bias of both, 1 input, 2 and 4 kernels, 3 hidden, 5 output."""
    b = ModelBuilder()
    bias, x = b.constant(np.zeros(4)), b.input((1, 4))
    y = b.op("FULLY_CONNECTED", [x, np.eye(4), bias], (1, 4))
    y = b.op("FULLY_CONNECTED", [y, 2 * np.eye(4), bias], (1, 4))
    return unpacked(b.build(y))


def with_every_table():
    fill, model = Filler(), two_layers()
    indices = itertools.cycle(members("SparseIndexVector"))

    def dimension():
        vectors = (fill.union(field, "SparseIndexVector", next(indices)) for field in ("arraySegments", "arrayIndices"))
        return fill.table("DimensionMetadata", **next(vectors), **next(vectors))

    tensors = [
        fill.table(
            "Tensor",
            buffer=0,
            externalBuffer=2**31 + 256,
            quantization=fill.table("QuantizationParameters", **fill.union("details", "QuantizationDetails", name)),
            sparsity=fill.table("SparsityParameters", dimMetadata=[dimension(), dimension()]),
        )
        for name in members("QuantizationDetails")
    ]
    operators = [
        fill.table(
            "Operator",
            opcodeIndex=1,
            largeCustomOptionsOffset=0,
            largeCustomOptionsSize=0,
            **fill.union("builtinOptions", "BuiltinOptions", first),
            **fill.union("builtinOptions2", "BuiltinOptions2", second),
        )
        for first, second in zip(members("BuiltinOptions"), itertools.cycle(members("BuiltinOptions2")))
    ]
    ports = {side: [fill.table("TensorMap", tensorIndex=1)] for side in ("inputs", "outputs")}
    whole = fill.table(
        "Model",
        version=3,
        operatorCodes=[*model.operatorCodes, fill.table("OperatorCode")],
        subgraphs=[*model.subgraphs, fill.table("SubGraph", tensors=tensors, operators=operators)],
        buffers=[*model.buffers, fill.table("Buffer", offset=0, size=0)],
        metadata=[fill.table("Metadata", buffer=len(model.buffers))],
        signatureDefs=[fill.table("SignatureDef", subgraphIndex=1, **ports)],
    )
    assert fill.made == TABLES
    return packed(whole)


def test_every_field_of_the_schema_survives():
    data = with_every_table()
    before, after = unpacked(data), unpacked(export_bytes(ontrain.load(data), {"0/bias": np.ones(4)}))
    main = after.subgraphs[0]
    assert len(main.tensors) == len(before.subgraphs[0].tensors) + 1  # so the file was packed anew
    main.tensors.pop(), after.buffers.pop()
    main.operators[0].inputs = before.subgraphs[0].operators[0].inputs
    assert plain(after) == plain(before)


def blockwise(**more):
    """A head, whose tensors a new one drops, and after them an idle tensor that is quantized in blocks."""
    model = two_layers()
    details = tflite.BlockwiseQuantizationT(scales=7, zeroPoints=-1, blockSize=32, **more)
    quantization = tflite.QuantizationParametersT(detailsType=2, details=details)
    model.subgraphs[0].tensors += [
        tflite.TensorT(name="blocks", shape=[4, 64], type=tflite.TensorType.UINT4, quantization=quantization),
        tflite.TensorT(name="scales", shape=[4, 2], type=tflite.TensorType.FLOAT16),
    ]
    return model


def test_numbers_inside_quantization_follow_their_tensors():
    tensors = unpacked(ontrain.load(packed(blockwise())).with_new_head(2).source.data).subgraphs[0].tensors
    details = next(tensor.quantization.details for tensor in tensors if tensor.name == b"blocks")
    assert (tensors[details.scales].name, details.zeroPoints, details.blockSize) == (b"scales", -1, 32)
    assert details.scales < 7


def test_what_circle_numbers_differently_is_mapped_both_ways():
    source = blockwise()
    source.subgraphs[0].debugMetadataIndex = 3
    as_circle = export_bytes(ontrain.load(packed(source)), {}, format="circle")
    main = schema.circle.Model.ModelT.InitFromPackedBuf(as_circle).subgraphs[0]
    assert (main.debugMetadataIndex, main.tensors[6].type) == (3, schema.enum("TensorType")["UINT4"])
    assert type(main.tensors[6].quantization.details) is schema.circle.BlockwiseQuantization.BlockwiseQuantizationT
    back = unpacked(export_bytes(ontrain.load(as_circle), {}, format="tflite"))
    assert plain(back.subgraphs) == plain(unpacked(packed(source)).subgraphs)


@pytest.mark.parametrize("field", ["quant_spec", "external buffers", "multi-axis", "block shape", "int2"])
def test_what_circle_lacks_is_refused(field):
    model = blockwise(blockShape=[1, 32] if field == "block shape" else None)
    main = model.subgraphs[0]
    if field == "quant_spec":
        main.operators[0].builtinOptions.quantSpec = [1]
    elif field == "external buffers":
        main.tensors[7].externalBuffer = 256
    elif field == "multi-axis":
        main.tensors[6].quantization.detailsType = 3
        main.tensors[6].quantization.details = tflite.MultiAxisQuantizationT()
    elif field == "int2":
        main.tensors[6].type = tflite.TensorType.INT2
    with pytest.raises(ModelError, match=f"cannot hold.*{field}"):
        export_bytes(ontrain.load(packed(model)), {}, format="circle")


def test_what_tflite_lacks_is_refused():
    model = schema.unpack(packed(two_layers()))
    details = schema.new("QuantizationParameters", detailsType=2, details=schema.new("MXQuantization", axis=1))
    model.subgraphs[0].tensors.append(schema.new("Tensor", quantization=details))
    with pytest.raises(ModelError, match="cannot hold MX quantization"):
        export_bytes(ontrain.load(schema.pack(model, "circle")), {}, format="tflite")


@pytest.mark.parametrize("name", ["Model", "SubGraph", "Tensor", "FullyConnectedOptions"])
def test_a_field_of_a_later_schema_is_patched_around_but_never_dropped(name, monkeypatch):
    model = schema.unpack(packed(two_layers()))
    main = model.subgraphs[0]
    for table in (model, main, main.tensors[0], main.operators[0].builtinOptions):
        table.later = 1
    with monkeypatch.context() as patch:
        patch.setitem(LAYOUTS, name, LAYOUTS[name] | {"later": "int32"})
        loaded = ontrain.load(schema.pack(model, "tflite"))
    assert len(export_bytes(loaded, {"0/kernel": np.ones((4, 4))})) == len(loaded.source.data)
    with pytest.raises(ModelError, match="newer than"):
        export_bytes(loaded, {"0/bias": np.ones(4)})


def test_the_options_of_another_kind_of_operator_are_ignored_as_in_litert():
    b, x = ModelBuilder(), np.float32([[-1, 2]])
    y = b.op("ADD", [b.input((1, 2)), np.float32(3)], (1, 2), fused_activation_function="RELU")
    b.model.operatorCodes[0] = schema.new_operator_code("MUL")
    data = b.build(y)
    assert litert.run(data, x, reference=True).tolist() == [[-3, 6]]
    assert ontrain.Trainer(data, trainable="none", threads=1).predict(x).tolist() == [[-3, 6]]
