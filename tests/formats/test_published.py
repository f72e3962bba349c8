"""Files as converters and their authors wrote them."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.packed import archive
from ontrain.formats.packed.traininfo import TrainingInfo
from ontrain.graph.quantization import real_range
from ontrain.model.export import export_bytes
from tests.support import litert
from tests.support.schemes import observed_ranges, relative_error, weights_of
from tests.support.shared import MODELS, model_files, needs_models

pytestmark = needs_models


def samples(model, count):
    spans = [
        real_range(port.quantization, port.dtype) if port.quantization else (0, 1 if port.dtype == "float32" else 8)
        for port in model.inputs
    ]
    rng = np.random.default_rng(0)
    return [rng.uniform(*span, (count, *port.shape)) for span, port in zip(spans, model.inputs, strict=True)]


@pytest.mark.parametrize("path", model_files(), ids=lambda path: path.stem)
def test_a_repacked_file_computes_the_same(path):
    model = ontrain.load(path)
    fits_circle = all(tensor.dtype != "int2" for tensor in model.source.graph.tensors)
    format = "circle" if path.suffix == ".tflite" and fits_circle else "tflite"
    other = export_bytes(model, weights_of(model), format=format, training=TrainingInfo())
    x = samples(model, 1)
    for got, want in zip(litert.run_all(other, x), litert.run_all(path, x), strict=True):
        assert np.array_equal(got, want)
    assert archive.packed_files(other) == archive.packed_files(path.read_bytes())


@pytest.mark.parametrize("name", ["resnet8_cifar10_int8", "micro_speech_int8", "streaming_wakeword_int8"])
def test_a_changed_quantized_file_follows_its_float_model(name):
    model = ontrain.load(MODELS / f"quantized/{name}.tflite")
    x, rng = samples(model, 16), np.random.default_rng(0)
    weights = {name: w * rng.normal(1.2, 0.2, w.shape) for name, w in weights_of(model).items()}

    def logits(data):
        return litert.run(data, x, tensors=ontrain.load(data).network.stored.operators[-1].inputs)

    coded = export_bytes(model, weights, ranges=observed_ranges(model, weights, x))
    want = logits(export_bytes(model, weights, dtype="float32"))
    assert relative_error(logits(coded), want) < 0.05 < relative_error(logits(model.source.data), want)


def test_imagenet_labels_and_rows():
    source = ontrain.load(MODELS / "quantized/imagenet_mobilenetv2_100_224_int8.tflite")
    assert (len(source.labels), source.labels[1], source.conventions.input_range) == (
        1001,
        "tench, Tinca tinca",
        (-1, 1),
    )
    model = source.with_new_head(["mine", "tench"], keep=True)
    assert archive.packed_files(model.source.data) == {"imagenet_labels.txt": b"mine\ntench\n"}
    assert np.array_equal(weights_of(model)["64/kernel"][1], weights_of(source)["64/kernel"][1])
