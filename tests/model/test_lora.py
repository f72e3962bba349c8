import numpy as np
import pytest

import ontrain
from ontrain.formats import schema
from ontrain.passes import stored_layers
from tests.support import language, litert, schemes
from tests.support.finite_differences import check_gradients
from tests.support.training_models import mlp

IDS = np.random.default_rng(0).integers(language.VOCABULARY, size=(4, 6))


def adapted(model, **options):
    """A trainer whose adapters are far from their start."""
    trainer, rng = ontrain.Trainer(model, loss="mse", batch_size=4, threads=1, **options), np.random.default_rng(0)
    weights = trainer.get_weights()
    trainer.set_weights({name: rng.normal(0, 0.1, weights[name].shape) for name in trainer.trainable})
    return trainer


def sequences(coded=False, **options):
    return ontrain.load(language.model_file(coded, **options)).for_sequences(6)


def test_adapters_start_by_changing_nothing_and_train_alone():
    trainer = ontrain.Trainer(sequences().with_lora(2), loss="mse")
    assert sorted(name.split("/")[1] for name in trainer.trainable) == ["lora_a_q", "lora_a_v", "lora_b_q", "lora_b_v"]
    np.testing.assert_allclose(trainer.predict(IDS)[0], language.reference(IDS[0]), atol=5e-5)


def test_a_role_adapts_its_own_rows_of_a_fused_layer_by_alpha_over_rank():
    trainer = adapted(sequences().with_lora(2, alpha=6, targets="v"))
    a, b = (trainer.get_weights()[name] for name in sorted(trainer.trainable))
    update = 3 * b @ a * (np.arange(3 * language.WIDTH) >= 2 * language.WIDTH)[:, None]
    wanted = language.reference(IDS[0], language.WEIGHTS | {"qkv": language.WEIGHTS["qkv"] + update})
    np.testing.assert_allclose(trainer.predict(IDS)[0], wanted, atol=5e-5)


@pytest.mark.parametrize(
    "targets, layers", [("attention", 2), ("mlp", 1), ("all", 3), ("o_proj", 1), (["ml?", "out"], 2)]
)
def test_targets(targets, layers):
    assert len(ontrain.Trainer(sequences().with_lora(targets=targets), loss="mse").trainable) == 2 * layers


@pytest.mark.parametrize("options", [{"rank": 0}, {"rank": 2000}, {"alpha": 0}, {"targets": []}, {"targets": "none"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ontrain.OptionError):
        sequences().with_lora(**options)


def test_gradients_pass_through_kernels_that_stay_in_the_file(monkeypatch, tmp_path):
    monkeypatch.setattr(stored_layers, "LEAST_CELLS", 1)
    model = sequences(coded=True).with_lora(2, targets="all")
    trainer = adapted(model)
    check_gradients(trainer, [IDS], np.random.default_rng(0))
    trainer.save_checkpoint(tmp_path / "state")
    again = ontrain.Trainer(model, loss="mse", batch_size=4, threads=1)
    again.load_checkpoint(tmp_path / "state")
    np.testing.assert_array_equal(again.predict(IDS), trainer.predict(IDS))


@pytest.mark.parametrize("scheme, tolerance", [("float32", 1e-5), ("float16", 0.002), ("int8", 0.06)])
def test_a_convolutional_network_takes_them_too(scheme, tolerance, tmp_path):
    x, trainer = schemes.images(), adapted(ontrain.load(schemes.build(schemes.logits, scheme)).with_lora(2))
    trainer.export(tmp_path / "out.tflite", calibration=None if scheme == "float32" else x)
    assert schemes.relative_error(litert.run(tmp_path / "out.tflite", x), trainer.predict(x)) < tolerance


def test_an_adapter_is_saved_and_loaded_alone(tmp_path):
    trainer, path = adapted(sequences().with_lora(2)), tmp_path / "mine.npz"
    trainer.save_adapter(path)
    again = ontrain.Trainer(sequences().with_lora(2), loss="mse", batch_size=4, threads=1)
    again.load_adapter(path)
    np.testing.assert_array_equal(again.predict(IDS), trainer.predict(IDS))
    for options, cause in (({"rank": 4}, "shape"), ({"alpha": 1}, "alpha=16"), ({"targets": "o"}, "no adapter for")):
        with pytest.raises(ontrain.CheckpointError, match=cause):
            ontrain.Trainer(sequences().with_lora(**{"rank": 2, **options}), loss="mse").load_adapter(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ontrain.CheckpointError, match="cannot read"):
        again.load_adapter(path)


def test_a_side_file_feeds_the_adapter_inputs(tmp_path):
    trainer, path = adapted(sequences(adapter_rank=4).with_lora(2, targets="q")), tmp_path / "mine.bin"
    trainer.save_adapter(path)
    side = schema.unpack(path.read_bytes())
    tensors = side.subgraphs[0].tensors
    given = {schema.text(each.name): side.buffers[each.buffer].data.view("f4").reshape(each.shape) for each in tensors}
    logits = language.decoded(language.model_file(adapter_rank=4), IDS[0], signature="decode_lora", **given)
    np.testing.assert_allclose(logits, trainer.predict(IDS)[0], atol=5e-5)
    with pytest.raises(ontrain.OptionError, match="takes no adapters as inputs"):
        adapted(sequences().with_lora(2)).save_adapter(path)


def test_an_adapter_file_loses_nothing_that_was_trained(tmp_path):
    model = ontrain.load(mlp()).with_new_head(4).with_lora(2)
    trainer, again = adapted(model), ontrain.Trainer(model, batch_size=4, threads=1)
    trainer.save_adapter(tmp_path / "mine.npz")
    again.load_adapter(tmp_path / "mine.npz")
    x = np.ones((2, *model.inputs[0].shape))
    np.testing.assert_allclose(again.predict(x), trainer.predict(x), atol=1e-6)
    with pytest.raises(ontrain.OptionError, match="trains too"):
        adapted(model, trainable="all").save_adapter(tmp_path / "mine.npz")


def test_a_checkpoint_needs_its_alpha_and_an_export_can_be_adapted_again(tmp_path):
    trainer = adapted(sequences(coded=True).with_lora(2, targets="attention"))
    trainer.save_checkpoint(tmp_path / "state")
    with pytest.raises(ontrain.CheckpointError):
        adapted(sequences(coded=True).with_lora(2, 1, "attention")).load_checkpoint(tmp_path / "state")
    trainer.export(tmp_path / "out.tflite")
    again = ontrain.load(tmp_path / "out.tflite").for_sequences(6)
    assert [len(adapted(again.with_lora(2, targets=each)).trainable) for each in ("attention", "all")] == [4, 6]
