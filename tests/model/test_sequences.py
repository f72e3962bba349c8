"""Language models and streams, over whole sequences; and loops."""

import numpy as np
import pytest

import ontrain
from ontrain.passes import stored_layers
from ontrain.training.step import blocked_head
from tests.support import language, litert, subgraphs
from tests.support.finite_differences import check_gradients

IDS = np.random.default_rng(0).integers(language.VOCABULARY, size=(4, 18))
NEXT = np.roll(IDS, -1, 1)


def trainer_of(model, **options):
    return ontrain.Trainer(model, **{"batch_size": 4, "threads": 2, "learning_rate": 0.01, **options})


def written(trainer, folder, **options):
    trainer.export(folder / "out.tflite", **options)
    return (folder / "out.tflite").read_bytes()


def test_a_whole_sequence_is_what_decode_gives_a_token_at_a_time():
    model = ontrain.load(data := language.model_file())
    assert model.signatures == ("prefill_4", "decode")
    whole = model.for_sequences(18)
    assert [port.shape for port in whole.inputs + whole.outputs] == [(18,), (18, language.VOCABULARY)]
    logits = trainer_of(whole).predict(IDS)[0]
    np.testing.assert_allclose(logits, language.decoded(data, IDS[0]), atol=5e-5)
    np.testing.assert_allclose(logits, language.reference(IDS[0]), atol=5e-5)


def test_its_gradients_are_those_of_float64():
    model = ontrain.load(language.model_file()).for_sequences(18)
    trainer = trainer_of(model, loss="categorical_crossentropy", trainable="all")
    gradients, weights, rng = trainer.gradients(IDS, NEXT), trainer.get_weights(), np.random.default_rng(1)

    def loss(changed):
        logits = np.array([language.reference(row, language.WEIGHTS | changed) for row in IDS])
        return np.mean(np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, NEXT[..., None], -1)[..., 0])

    for own, values in language.WEIGHTS.items():
        (name,) = (n for n in gradients if weights[n].shape == values.shape and np.allclose(weights[n], values))
        move = rng.normal(0, 1e-6, values.shape)
        measured = (loss({own: values + move}) - loss({own: values - move})) / 2
        assert np.sum(gradients[name] * move) == pytest.approx(measured, rel=2e-4), own


@pytest.mark.parametrize("coded, lora", [(False, False), (False, True), (True, False), (True, True)])
def test_prefill_and_decode_both_get_what_was_trained(coded, lora, tmp_path):
    source = ontrain.load(language.model_file(coded))
    model = source.for_sequences(18)
    trainer = trainer_of(model.with_lora(4, targets="all") if lora else model, loss="categorical_crossentropy")
    before = trainer.predict(IDS)[0, 4:]
    trainer.fit(IDS, NEXT, epochs=30, verbose=False)
    after, data = trainer.predict(IDS)[0, 4:], written(trainer, tmp_path)
    error = (language.decoded(data, IDS[0], prefills=True) - after).std() / (after - before).std()
    assert error < (0.05 if coded else 1e-5)  # with coded weights, LiteRT rounds each layer's input
    has_more = len(ontrain.load(data).network.stored.operators) > len(source.network.stored.operators)
    assert has_more == (coded and lora)


@pytest.mark.parametrize("coded", [False, True])
def test_logits_in_blocks_and_kernels_as_stored_change_no_result(coded, monkeypatch):
    model, targets = ontrain.load(language.model_file(coded)).for_sequences(18).with_lora(4), NEXT.copy()
    targets[:, :7] = -100

    def figures():
        trainer = trainer_of(model, loss=ontrain.CategoricalCrossentropy(ignore_class=-100), metrics=["accuracy"])
        losses = [trainer.train_step(IDS, targets) for _ in range(3)]
        return [*losses, *trainer.evaluate(IDS, targets).values()], trainer.parts.engine.session

    plain, _ = figures()
    monkeypatch.setattr(blocked_head, "MOST_CELLS", 1)
    monkeypatch.setattr(stored_layers, "LEAST_CELLS", 1)
    frugal, session = figures()
    assert frugal == pytest.approx(plain, rel=1e-4)
    assert any(name.endswith("/kernel") for name in session.live_weights) != coded


def test_what_cannot_take_a_sequence_is_refused():
    with pytest.raises(ontrain.OptionError, match="holds 20 tokens"):
        ontrain.load(language.model_file()).for_sequences(21)
    with pytest.raises(ontrain.OptionError, match="needs a streaming model"):
        ontrain.load(subgraphs.joined(subgraphs.recurrent(3, 1))).for_sequences(2)
    with pytest.raises(ontrain.Error, match="prefill_4"):
        ontrain.load(language.model_file(), signature="other")
    with pytest.raises(ontrain.UnsupportedModelError, match="for_sequences"):
        ontrain.Trainer(subgraphs.streaming())


def stream(data, clip):
    runtime, rows = litert.interpreter(data), []
    runtime.allocate_tensors()
    (x,), (y,) = runtime.get_input_details(), runtime.get_output_details()
    for chunk in clip:
        runtime.set_tensor(x["index"], litert.stored(chunk[None], x))
        runtime.invoke()
        rows.append(litert.real(runtime.get_tensor(y["index"]), y)[0])
    return np.array(rows)


CLIPS = np.random.default_rng(0).uniform(-1, 1, (8, 12, 3)).astype(np.float32)


@pytest.mark.parametrize("coded, rounds, tolerance", [(False, False, 1e-6), (True, False, 0.03), (True, True, 0.02)])
def test_a_clip_trains_as_the_stream_runs_it(coded, rounds, tolerance, tmp_path):
    data, heard = subgraphs.streaming(coded), np.roll(CLIPS[..., :1], 3, 1) > 0  # only the state can know it
    trainer = trainer_of(ontrain.load(data).for_sequences(12), quantization_aware=rounds, learning_rate=0.05)
    assert [type(loss) for loss in trainer.loss.values()] == [ontrain.BinaryCrossentropy]
    np.testing.assert_allclose(trainer.predict(CLIPS)[0], stream(data, CLIPS[0]), atol=tolerance)
    trainer.fit(CLIPS, heard * 1.0, epochs=15, verbose=False)
    streamed = np.array([stream(written(trainer, tmp_path), clip) for clip in CLIPS])
    np.testing.assert_allclose(trainer.predict(CLIPS), streamed, atol=tolerance)
    assert ((streamed > 0.5) == heard)[:, 3:].mean() > 0.9


def test_a_clip_has_the_right_gradients():
    trainer = trainer_of(ontrain.load(subgraphs.streaming()).for_sequences(12), loss="mse")
    check_gradients(trainer, [CLIPS], np.random.default_rng(0))


STEPS = np.random.default_rng(0).normal(size=(4, 7, 4)).astype(np.float32)


def test_loops_run_and_have_the_right_gradients():
    data = subgraphs.joined(subgraphs.recurrent(7, 2))
    trainer = trainer_of(data, loss="mse", trainable="all")
    np.testing.assert_allclose(trainer.predict(STEPS), litert.run(data, STEPS), atol=1e-5)
    assert len(trainer.trainable) == 7
    check_gradients(trainer, [STEPS], np.random.default_rng(0))


def test_loops_that_began_with_one_bias_keep_their_own_in_every_signature(tmp_path):
    data = subgraphs.joined([*subgraphs.recurrent(7, 2), *subgraphs.recurrent(7, 2, first=6)], {"a": 0, "b": 5})
    trainer = trainer_of(data, loss="mse", trainable="all")
    trainer.fit(STEPS, STEPS[:, 0, :3], epochs=10, verbose=False)
    runtime = litert.interpreter(written(trainer, tmp_path))
    for signature in "ab":
        answer = runtime.get_signature_runner(signature)(x=STEPS[:1])["y"]
        np.testing.assert_allclose(answer, trainer.predict(STEPS[:1]), atol=1e-5)


def test_a_loop_is_planned_once_however_often_it_runs():
    plans = [trainer_of(subgraphs.joined(subgraphs.recurrent(steps, 1)), loss="mse") for steps in (5, 500)]
    short, long = (len(each.parts.engine.session.plan.main.unbroken) for each in plans)
    assert short == long
