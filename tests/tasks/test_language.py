import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

import ontrain
from ontrain.cli import main
from ontrain.data.readers.text.dialect import Dialect
from ontrain.formats.builder import ModelBuilder
from ontrain.tasks.language import examples, models, recipe
from tests.support import language
from tests.support.operators import ints

PROMPTS = [" ".join(pair) for pair in itertools.product("abcdefgh", repeat=2)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.litertlm").write_bytes(language.litertlm(language.model_file(coded=True)))
    Path("chats.jsonl").write_text("\n".join(json.dumps({"prompt": each, "completion": "[ q ]"}) for each in PROMPTS))


def tuned(**options):
    return ontrain.fine_tune("model.litertlm", "chats.jsonl", "mine.litertlm", verbose=False, **options)


def answer_logits(path):
    ids = language.ids_of("<s> <user> a b </s> <model> [ q ]")
    return language.decoded(bytes(ontrain.load(path).source.data), ids, prefills=True)[1:]


def test_the_written_bundle_answers_in_the_format_that_it_was_taught(capsys):
    line = "fine-tune model.litertlm chats.jsonl -o mine.litertlm --lora 16 --lora-targets all --report r.html --json"
    assert main(line.split()) == 0
    result, wanted = json.loads(capsys.readouterr().out), language.ids_of("[ q ] </s>")
    assert (
        answer_logits("mine.litertlm").argmax(1).tolist()
        == wanted
        != answer_logits("model.litertlm").argmax(1).tolist()
    )
    assert {each["after"] for each in result["samples"]} == {"[ q ]"} != {each["before"] for each in result["samples"]}
    assert result["perplexity"] == pytest.approx(min(result["epochs"]), rel=1e-3)
    assert result["perplexity"] < 1.2 < result["source_perplexity"] and result["accuracy"] == 1
    assert "rank 16 on 3 layers" in Path("r.html").read_text() and not Path("mine.litertlm.unfinished").exists()


def test_perplexity_is_a_mean_over_the_answers_tokens():
    Path("model.litertlm").write_bytes(language.litertlm(language.model_file()))
    records = ({"prompt": each, "completion": "q " * (n % 5 + 1)} for n, each in enumerate(PROMPTS))
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, records)))
    model, losses = ontrain.load("model.litertlm"), []
    found = examples.read_examples(
        "chats.jsonl", Dialect.of(model.source.bundle, None), models.extent_of(model), None, 0
    )
    for _, ids, is_scored, _ in found.held_out:
        logits = language.reference(ids[:-1])
        losses += (np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), ids[1:]])[is_scored[1:]].tolist()
    result = tuned(time=1e-3)
    assert result.source_perplexity == pytest.approx(math.exp(np.mean(losses)), rel=1e-4)
    assert Path("mine.litertlm").read_bytes() == Path("model.litertlm").read_bytes()  # there was no time to train


def test_examples_with_one_prompt_stay_on_one_side():
    Path("chats.jsonl").write_text("\n".join([Path("chats.jsonl").read_text()] * 3))
    model = ontrain.load("model.litertlm")
    found = examples.read_examples(
        "chats.jsonl", Dialect.of(model.source.bundle, None), models.extent_of(model), None, 0
    )
    training, held_out = ({tuple(each.prompt) for each in part} for part in (found.training, found.held_out))
    assert (len(training), len(held_out), found.length) == (57, 7, 16) and training.isdisjoint(held_out)


def test_ctrl_c_writes_the_best_so_far_and_the_same_call_carries_on():
    class Interrupting(ontrain.Callback):
        at = None

        def on_train_batch_end(self, batch, logs):
            if self.trainer.step == self.at:
                raise KeyboardInterrupt

    whole, stop = tuned(callbacks=[Interrupting()]), Interrupting()
    stop.at = 40
    Path("mine.litertlm").unlink()
    with pytest.raises(KeyboardInterrupt):
        tuned(callbacks=[stop])
    assert not np.allclose(answer_logits("mine.litertlm"), answer_logits("model.litertlm"), atol=0.1)
    resumed = tuned(callbacks=[Interrupting()])
    assert any("carrying on" in line for line in resumed.choices) and resumed.epochs == whole.epochs


def test_training_that_does_harm_leaves_the_source(monkeypatch):
    monkeypatch.setattr(recipe, "_RATE", 1e30)
    assert (result := tuned()).perplexity == result.source_perplexity


def plain_model(looks_ahead):
    b, table = ModelBuilder(), language.WEIGHTS["table"]
    x = b.op("GATHER", [table, b.input((1, 12), dtype="int32")], (1, 12, language.WIDTH))
    x = b.op("ADD", [x, b.op("MEAN", [x, ints(1)], (1, 1, language.WIDTH), keep_dims=True)]) if looks_ahead else x
    return b.build(b.op("FULLY_CONNECTED", [x, table / 2, None], (1, 12, language.VOCABULARY), keep_num_dims=True))


def test_a_model_of_one_length_learns_plain_text_unless_it_looks_ahead():
    Path("tokenizer.json").write_bytes(language.tokenizer_json())
    Path("story.txt").write_text(" ".join(np.random.default_rng(0).choice(["a b c", "d e f g"], 400)))
    options = {"data": "story.txt", "output": "mine.tflite", "tokenizer": "tokenizer.json", "verbose": False}
    assert (result := ontrain.fine_tune(plain_model(False), **options)).perplexity < result.source_perplexity / 10
    with pytest.raises(ontrain.ModelError, match="earlier tokens alone"):
        ontrain.fine_tune(plain_model(True), **options)


@pytest.mark.parametrize("options", [{"dtype": "int8"}, {"length": 99}, {"length": 0}, {"target_column": 1}], ids=str)
def test_options_that_do_not_fit_are_refused(options):
    with pytest.raises(ontrain.OptionError):
        tuned(**options)


def test_train_takes_sequences_and_writes_an_adapter(capsys):
    ids = np.arange(16).reshape(2, 8)
    np.savez("ids.npz", x_train=ids, y_train=ids + 1)
    assert (
        main(["train", "model.litertlm", "--inputs", "ids.npz", "--length", "8", "--lora", "2", "--adapter", "a.npz"])
        == 0
    )
    trainer = ontrain.Trainer(
        ontrain.load("model.litertlm").for_sequences(8).with_lora(2), loss="categorical_crossentropy"
    )
    before = trainer.evaluate(ids, ids + 1)["loss"]
    trainer.load_adapter("a.npz")
    assert trainer.evaluate(ids, ids + 1)["loss"] < before
    assert main(["inspect", "model.litertlm", "--signature", "decode"]) == 0
    assert "signatures: prefill_4, decode; this is decode" in capsys.readouterr().out


def test_chats_that_open_alike_are_not_all_held_out():
    turns = [("user", "a"), ("assistant", "b"), ("user", None), ("assistant", "q")]
    chats = ({"messages": [{"role": role, "content": said or each} for role, said in turns]} for each in PROMPTS)
    Path("chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    assert tuned(time=1e-3).held_out == 7


@pytest.mark.parametrize("option", ["--loss mse", "--confusion-matrix matrix.png", "--sample-rate 8000"])
def test_evaluate_refuses_what_does_not_apply_to_chats(option, capsys):
    assert main(f"evaluate model.litertlm --inputs chats.jsonl --length 12 {option}".split()) == 2
    assert f"{option.split()[0]} does not apply to a language model" in capsys.readouterr().err


def test_train_and_evaluate_take_chats(figures):
    before = figures("evaluate model.litertlm --inputs chats.jsonl --length 12")["perplexity"]
    figures("train model.litertlm --inputs chats.jsonl --length 12 --lora 4 --learning-rate 0.01 -o mine.litertlm")
    assert figures("evaluate mine.litertlm --inputs chats.jsonl --length 12")["perplexity"] < before / 2
