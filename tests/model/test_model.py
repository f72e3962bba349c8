import numpy as np
import pytest

import ontrain
from ontrain import ModelError, OptionError
from ontrain.formats.builder import ModelBuilder
from ontrain.model.export import export_bytes
from tests.support import schemes


def relu(*shapes, name=None):
    b = ModelBuilder()
    return b.build([b.op("RELU", [b.input(shape, name)], shape) for shape in shapes])


def test_the_public_surface():
    model = ontrain.load(schemes.build(schemes.classifier, "int8"))
    makers = {"for_sequences", "reinitialized", "with_batch_norm", "with_dropout", "with_lora", "with_new_head"}
    assert {name for name in dir(model) if name[0] != "_"} - makers == {
        "inputs",
        "labels",
        "layers",
        "outputs",
        "signatures",
    }
    (image,), (answer,) = model.inputs, model.outputs
    assert (image.name, image.aliases, image.shape, image.dtype) == ("image", ("pixels",), (8, 8, 1), "int8")
    assert answer.shape == (10,) and answer.quantization.scale == 1 / 256
    last = model.layers[-1]
    assert (last.index, last.kind, last.name, last.output_shape) == (5, "FULLY_CONNECTED", "logits", (1, 10))
    assert last.weights == {"5/kernel": (10, 96), "5/bias": (10,)}
    assert "3 layers, 1,090 parameters" in repr(model)
    assert ontrain.load(model) is model


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_only_integer_activations_make_a_model_quantized(scheme):
    assert ontrain.load(schemes.build(schemes.logits, scheme)).network.is_quantized == (scheme in schemes.INTEGER)


@pytest.mark.parametrize(
    ("shapes", "samples", "ports"),
    [
        ([(None, 3)], 1, [(3,)]),
        ([(4, 3), (4, 2)], 4, [(3,), (2,)]),
        ([(5,), (1, 2)], 1, [(5,), (2,)]),
        ([()], 1, [()]),
    ],
)
def test_the_batch_axis(shapes, samples, ports):
    model = ontrain.load(relu(*shapes))
    assert (model.network.samples_per_invocation, [port.shape for port in model.inputs]) == (samples, ports)


@pytest.mark.parametrize("given", [{"x": (1, 5, 3)}, {"x": [5, 3]}, [(None, 5, 3)], (32, 5, 3)])
def test_input_shapes(given):
    model = ontrain.load(relu((None, None, 3), name="x"), input_shapes=given)
    model.network.check_static()
    assert model.inputs[0].shape == model.outputs[0].shape == (5, 3)


def test_a_dynamic_dimension_loads_but_cannot_train():
    model = ontrain.load(relu((None, None, 3), name="x"))
    with pytest.raises(ModelError, match=r"input_shapes=\{'x': \(1, N, 3\)\}"):
        model.network.check_static()


@pytest.mark.parametrize("given", [{"y": (5, 3)}, (5, 4), (0, 3), (2.5, 3), (3,), "5,3", [(5, 3), (5, 3)], (2**40, 3)])
def test_bad_input_shapes(given):
    with pytest.raises(OptionError):
        ontrain.load(relu((None, None, 3), name="x"), input_shapes=given)


def test_a_cut_model_has_fewer_layers_and_exports_whole():
    data = schemes.build(schemes.classifier, "float32")
    model = ontrain.load(data, outputs=["pool", "first"])
    assert [port.shape for port in model.outputs] == [(4, 4, 6), (8, 8, 6)]
    assert [layer.index for layer in model.layers] == [0, 1]
    assert ontrain.load(export_bytes(model, {"0/bias": np.ones(6)})).outputs[0].name == "probabilities"


@pytest.mark.parametrize(
    ("outputs", "cause"), [("logit", "'logits'"), ([], "at least one"), (999, "999"), (1, "no op")]
)
def test_a_bad_cut(outputs, cause):
    with pytest.raises(OptionError, match=cause):
        ontrain.load(schemes.build(schemes.classifier, "float32"), outputs=outputs)


def test_the_fingerprint_follows_structure_and_not_values():
    model = ontrain.load(schemes.build(schemes.classifier, "float32"))
    retrained = ontrain.load(export_bytes(model, {"0/bias": np.ones(6)}, format="circle"))
    others = [ontrain.load(model, outputs="logits"), model.with_new_head(9)]
    assert model.network.fingerprint == retrained.network.fingerprint
    assert model.network.fingerprint not in [other.network.fingerprint for other in others]


def test_names_stay_text():
    model = ontrain.load(relu((1, 3), name="<script>\x1b[2J"))
    assert "<script>" not in model._repr_html_() and "&lt;script&gt;" in model._repr_html_()
    assert "\x1b" not in repr(model)


@pytest.mark.parametrize(("shape", "fits"), [((1, 1), True), ((1, 3, 3, 1), True), ((1, 3), False)])
def test_two_labels_fit_a_single_score(shape, fits):
    b = ModelBuilder()
    b.metadata("ONTRAIN", b'{"labels": ["no", "yes"]}')
    assert ontrain.load(b.build(b.op("LOGISTIC", [b.input(shape)]))).labels == (("no", "yes") if fits else None)
