"""Further signatures that share weights with the one that trains."""

import numpy as np
import pytest

import ontrain
from ontrain import UnsupportedModelError
from ontrain.formats import schema
from ontrain.formats.builder import ModelBuilder
from tests.support import litert, schemes, subgraphs
from tests.support.schemes import relative_error

X = schemes.images()


def joined(*files):
    return subgraphs.joined(files, {f"s{index}": index for index in range(len(files))}, names=("x", "y"))


def answers(data, index, x=X):
    """Of one signature, by making its subgraph the main one."""
    model = schema.unpack(data)
    model.subgraphs, model.signatureDefs = [model.subgraphs[index]], []
    return litert.run(schema.pack(model, "tflite"), x, reference=True)


def moved(model, names=None):
    """A trainer whose weights have changed much."""
    trainer, rng = ontrain.Trainer(model, loss="mse", batch_size=8, threads=1), np.random.default_rng(2)
    weights = {name: w for name, w in trainer.get_weights().items() if names is None or name in names}
    trainer.set_weights({name: 1.5 * w + rng.normal(0, 0.1, w.shape) for name, w in weights.items()})
    return trainer


@pytest.fixture
def export(tmp_path):
    def to_bytes(trainer, **options):
        trainer.export(tmp_path / "out.tflite", **options)
        return (tmp_path / "out.tflite").read_bytes()

    return to_bytes


def options_for(model, dtype=None):
    return {"dtype": dtype} if dtype or not model.network.is_quantized else {"calibration": X}


@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_every_signature_gets_the_trained_weights(scheme, dtype, export):
    networks = (schemes.logits, schemes.logits, schemes.features)
    model = ontrain.load(joined(*(schemes.build(network, scheme) for network in networks)))
    trainer = moved(model)
    data = export(trainer, **options_for(model, dtype))
    assert np.array_equal(answers(data, 1), answers(data, 0))
    assert relative_error(answers(data, 1), trainer.predict(X)) < 0.05
    inner = litert.run(data, X, tensors=ontrain.load(data, outputs="pool").network.stored.outputs)
    assert relative_error(answers(data, 2), inner) < 1e-5
    kernels = [subgraph.tensors for subgraph in schema.unpack(data).subgraphs[:2]]
    assert len({t.buffer for tensors in kernels for t in tensors if t.buffer and list(t.shape) == [10, 96]}) == 1


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_a_signature_with_the_same_head_gets_the_new_one(scheme, export):
    networks = (schemes.classifier, schemes.classifier, schemes.features)
    source = joined(*(schemes.build(network, scheme) for network in networks))
    model = ontrain.load(source).with_new_head(3)
    trainer = moved(model, model.network.new_head)
    data = export(trainer, **options_for(model))
    assert np.array_equal(answers(data, 1), answers(data, 0))
    assert relative_error(answers(data, 1), trainer.predict(X)) < 0.05
    assert relative_error(answers(data, 2), answers(source, 2)) < 1e-4


def own_head(net):
    return net.layer("CONV_2D", schemes.features(net), (2, 1, 1, 6), "own")


def test_quantized_layers_that_only_another_signature_has(export):
    source = joined(*(schemes.build(network, "int8") for network in (schemes.logits, own_head)))
    with pytest.raises(UnsupportedModelError, match=r"signature 's1'.*'own'.*float32"):
        export(moved(source), calibration=X)
    assert np.array_equal(answers(export(moved(source, ["5/kernel"]), calibration=X), 1), answers(source, 1))
    real = joined(*(schemes.build(network, "float32") for network in (schemes.logits, own_head)))
    assert relative_error(answers(export(moved(source), dtype="float32"), 1), answers(export(moved(real)), 1)) < 0.02


def test_a_signature_with_ranges_of_its_own(export):
    def wider(net):
        net.ranges = net.ranges and {name: (1.2 * low, 1.2 * high) for name, (low, high) in net.ranges.items()}
        return schemes.logits(net)

    source = joined(schemes.build(schemes.logits, "int8"), schemes.build(wider, "int8"))
    trainer = moved(source)
    assert relative_error(answers(export(trainer, calibration=X), 1), trainer.predict(X)) < 0.05
    again = export(moved(export(moved(source, names=()), dtype="float32")))
    assert np.array_equal(answers(again, 1), answers(again, 0))


def chain(*kernels, batch=1, end=None):
    """Dense layers whose biases are all zero, and so share one buffer."""
    b = ModelBuilder()
    y = b.input((batch, 3))
    for kernel in kernels:
        y = b.op("FULLY_CONNECTED", [y, kernel, np.zeros(3)], (batch, 3))
    return b.build(b.op(end, [y], (batch, 3)) if end else y)


A, B, C = np.random.default_rng(0).normal(size=(3, 3, 3))


def test_a_bias_follows_its_own_layer_and_no_other(export):
    trainer, x = moved(joined(chain(A, B), chain(B, C, batch=3))), np.eye(3)
    weights = trainer.get_weights()
    want = (x @ weights["1/kernel"].T + weights["1/bias"]) @ C.T
    assert relative_error(answers(export(trainer), 1, x), want) < 1e-5


def test_equal_kernels_are_told_apart_by_their_place_or_refused(export):
    trainer, x = moved(joined(chain(A, B, A), chain(A, B))), np.eye(3)
    weights = trainer.get_weights()
    want = (x @ weights["0/kernel"].T + weights["0/bias"]) @ weights["1/kernel"].T + weights["1/bias"]
    assert relative_error(answers(export(trainer), 1, x), want) < 1e-5
    with pytest.raises(UnsupportedModelError, match="cannot be told which of operator 0"):
        export(moved(joined(chain(A, B, A), chain(C, A))))


def test_a_signature_that_goes_on_from_the_old_head_is_refused():
    with pytest.raises(UnsupportedModelError, match="signature 's1' uses the old head"):
        ontrain.load(joined(chain(A, B), chain(A, B, end="ABS"))).with_new_head(2)
