"""The comparison that ends a quantized export: what it lets through, and what it refuses."""

import numpy as np
import pytest

import ontrain
from ontrain.formats.builder import ModelBuilder
from ontrain.model.probe import Probe, source_weights
from ontrain.model.quantizing.verification import Comparison
from ontrain.model.storing import weights as storing
from ontrain.passes.prepare import cut
from ontrain.passes.rounding import as_the_file_runs
from tests.support import litert, schemes
from tests.support.coded import coded_dense, correlated, exported, instance_norms, size, trainer_of
from tests.support.schemes import relative_error


def simulated(data, x):
    model = ontrain.load(data)
    graph = as_the_file_runs(cut(model.network.graph, model.network.graph.outputs), model.network.stored)
    return Probe(graph, graph.outputs, source_weights(model.network))([x])[graph.outputs[0]].reshape(
        len(x), *model.outputs[0].shape
    )


def refusal(trainer, folder, kind=ontrain.ModelError, **options):
    with pytest.raises(kind) as caught:
        exported(trainer, folder, **options)
    assert not list(folder.iterdir()) and 'dtype="float32"' in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("scheme", schemes.INTEGER)
def test_the_simulation_clips_and_rounds_as_litert_does(scheme):
    data, x = schemes.build(schemes.logits, scheme, schemes.images() / 3), schemes.images()
    real = litert.run(data, x, reference=True)
    assert size(simulated(data, x) - real) < 0.05 * size(trainer_of(data).predict(x) - real)


def test_the_simulation_follows_litert_through_variances_that_round_to_zero():
    data, x = instance_norms()
    real = litert.run(data, x / 3, reference=True)
    assert size(simulated(data, x / 3) - real) < 0.2 * size(trainer_of(data).predict(x / 3) - real)


@pytest.mark.parametrize(("rate", "count"), [(1e-8, 1), (1e-4, 2), (3e-2, 1), (3e-2, 32)])
@pytest.mark.parametrize("scheme", [*schemes.INTEGER, *schemes.WEIGHT_ONLY])
def test_a_sound_export_goes_through(scheme, rate, count, tmp_path):
    trainer, x = trainer_of(schemes.build(schemes.logits, scheme), learning_rate=rate), schemes.images(count)
    for _ in range(3):
        trainer.train_step(x, np.ones((count, 10)))
    assert relative_error(litert.run(exported(trainer, tmp_path), x), trainer.predict(x)) < 0.06


def test_a_fixed_batch_and_two_inputs(tmp_path):
    net = schemes.Network("int8")
    first, second = net.input((4, 5)), net.input((4, 5))
    total = net.op("ADD", [first, second], "total", span=(-2, 2))
    trainer = trainer_of(net.builder.build(net.layer("FULLY_CONNECTED", total, (3, 5), "y", span=(-1, 1))))
    x = list(np.random.default_rng(0).uniform(-1, 1, (2, 8, 5)))
    trainer.set_weights({"1/kernel": 3 * trainer.get_weights()["1/kernel"]})
    data = exported(trainer, tmp_path, calibration=[each[:7] for each in x])
    assert relative_error(litert.run(data, x)[:7], trainer.predict(x)[:7]) < 0.03


def test_a_near_tie_before_an_arg_max_is_no_fault(tmp_path):
    b = ModelBuilder()
    kernel = b.op("DEQUANTIZE", [b.constant(np.int8([[127], [127]]), quantization=(0.01, 0))], (2, 1))
    scores = b.op("FULLY_CONNECTED", [b.input((1, 1)), kernel, -1])
    place = b.op("CAST", [b.op("ARG_MAX", [scores, np.int32([1])], dtype="int32", output_type=2)])
    trainer = trainer_of(b.build(b.op("ADD", [scores, b.op("MUL", [place, np.float32([100])])])))
    trainer.set_weights({"1/kernel": [[1.2], [1.2001]]})
    assert trainer.predict(np.ones((1, 1))).min() > 100
    assert exported(trainer, tmp_path, calibration=np.ones((1, 1))) != trainer.model.source.data


def test_a_rare_outlier_on_which_an_answer_depends_is_not_clipped(tmp_path):
    net, eye = schemes.Network("int8"), np.eye(256)
    hidden = net.layer("FULLY_CONNECTED", net.input((1, 256)), eye.shape, "hidden", eye, np.zeros(256), span=(-1, 1))
    data = net.builder.build(net.layer("FULLY_CONNECTED", hidden, (1, 256), "y", eye[:1], np.zeros(1), span=(-1, 1)))
    trainer, x = trainer_of(data), np.random.default_rng(0).uniform(-0.9, 0.9, (128, 256))
    x[:, 0] = np.arange(128) == 0
    trainer.set_weights({"0/kernel": eye * np.where(np.arange(256) == 0, 1.9, 1)})
    assert litert.run(exported(trainer, tmp_path, calibration=x), x[:1]) == pytest.approx(1.9, abs=0.03)


def test_an_update_that_no_rounding_can_keep_is_refused(tmp_path):
    trainer, x = trainer_of(coded_dense("hybrid", top=7)), np.random.default_rng(0).normal(0, 1, (512, 96))
    kernel = trainer.get_weights()["0/kernel"]
    trainer.set_weights({"0/kernel": kernel + np.random.default_rng(1).uniform(-0.012, 0.012, kernel.shape)})
    message = refusal(trainer, tmp_path, calibration=x)
    assert "would erase the training" in message and "weight 0/kernel" in message
    assert "calibration=x" in refusal(trainer, tmp_path, ontrain.DataError)


def test_a_range_that_cannot_move_and_clips_is_named_and_the_remedy_works(tmp_path):
    b, unit = ModelBuilder(), {"dtype": "int8", "quantization": (1 / 128, 0)}
    x = b.input((1, 4), **unit)
    kernel = b.constant(np.int8(100 * np.eye(4)), quantization=(0.005, 0))
    y = b.op("FULLY_CONNECTED", [x, kernel, -1], (1, 4), name="beside_the_input", **unit)
    trainer = trainer_of(b.build(b.op("CONCATENATION", [x, y], (1, 8), axis=1, name="joined", **unit)))
    trainer.set_weights({"0/kernel": np.diag([0.5, 0.5, 3, 0.5])})
    message = refusal(trainer, tmp_path, calibration=np.random.default_rng(0).uniform(-1, 1, (64, 4)))
    assert "channel 6 of 'joined'" in message and "Tensor 'beside_the_input'" in message
    aware, x = trainer_of(trainer.model, quantization_aware=True), np.random.default_rng(0).uniform(-1, 1, (64, 4))
    aware.set_weights(trainer.get_weights())
    assert relative_error(litert.run(exported(aware, tmp_path, calibration=x), x), aware.predict(x)) < 0.02


def test_a_channel_that_the_growth_of_another_drowns_is_named(tmp_path):
    trainer = trainer_of(coded_dense())
    trainer.set_weights({"0/kernel": trainer.get_weights()["0/kernel"] * np.c_[[300, 300, 1, 300]]})
    assert "channel 2 of" in refusal(trainer, tmp_path, calibration=correlated(64))


def test_wrong_bytes_in_one_channel_are_caught(tmp_path, monkeypatch):
    def spoiled(values, grid, dtype, quantize=storing.quantize):
        return quantize(values + (dtype == "int32") * np.array([0, 0.5, 0, 0] if values.ndim == 1 else 0), grid, dtype)

    trainer = trainer_of(coded_dense())
    trainer.set_weights({"0/bias": np.full(4, 0.1)})
    monkeypatch.setattr(storing, "quantize", spoiled)
    assert "channel 1 of" in refusal(trainer, tmp_path, calibration=correlated(64))


@pytest.mark.parametrize("ending", ["softmax", "logits"])
def test_steps_that_cost_accuracy_are_refused(ending, tmp_path):
    """The scores share an offset that dwarfs their differences, so they are near the trained ones and still useless."""
    softmax = lambda b, y: b.op("SOFTMAX", [y], dtype="int8", quantization=(1 / 256, -128))  # noqa: E731
    trainer = trainer_of(coded_dense(tail=softmax if ending == "softmax" else None), loss="categorical_crossentropy")
    trainer.set_weights({"0/kernel": 10 * trainer.get_weights()["0/kernel"], "0/bias": np.full(4, 5000.0)})
    message = refusal(trainer, tmp_path, calibration=correlated(200))
    assert "points of accuracy" in message and "quantization_aware=True" in message


def test_noise_far_above_the_sources_is_refused(tmp_path, monkeypatch):
    source, x = instance_norms()
    trainer = trainer_of(source)
    trainer.set_weights({"0/kernel": trainer.get_weights()["0/kernel"] * np.reshape([30, 1, 1, 1], (4, 1, 1, 1))})
    assert "off the trained model" in refusal(trainer, tmp_path, calibration=x)
    monkeypatch.setattr(Comparison, "check", lambda *_, **__: None)
    assert relative_error(litert.run(exported(trainer, tmp_path, calibration=x), x), trainer.predict(x)) > 0.3
