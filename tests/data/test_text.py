"""Chats, pairs and plain text, as a language model takes them."""

import gzip
import io
import json

import numpy as np
import pytest
import sentencepiece

import ontrain
from tests.support import language
from tests.support.language import field

USER, MODEL = ({"role": role, "content": text} for role, text in (("user", "a b"), ("assistant", "c")))
CHAT = "<s> <user> a b </s> <model> C </S>"


@pytest.fixture
def read(tmp_path):
    """Gives each sequence as words, with those that are scored in upper case."""

    def words(content, name="data.jsonl", length=18, bundle=None, **options):
        lines = content if isinstance(content, bytes) else "\n".join(map(json.dumps, content)).encode()
        (tmp_path / name).write_bytes(lines)
        model = ontrain.load(bundle or language.litertlm(language.model_file())).for_sequences(length)
        data, rows = ontrain.read_text(tmp_path / name, model, **options), []
        for x, y in zip(data.x[:], data.y[:], strict=True):
            end = np.flatnonzero(y >= 0)[-1] + 1
            assert ((y[: end - 1] == x[1:end]) | (y[: end - 1] == -100)).all()
            pairs = zip([*x[:end], y[end - 1]], [-100, *y], strict=False)
            rows.append(
                " ".join(language.WORDS[n].upper() if target >= 0 else language.WORDS[n] for n, target in pairs)
            )
        return rows

    return words


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [USER, MODEL]},
        {"messages": [USER, MODEL, USER]},
        {"prompt": "a b", "completion": "c"},
        {"prompt": [USER], "completion": [MODEL]},
        {"conversations": [{"from": "human", "value": "a b"}, {"from": "gpt", "value": "c"}]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "a b"}]}, MODEL], "id": 7},
    ],
)
def test_only_the_answer_and_its_end_are_scored(record, read):
    assert read([record]) == [CHAT]


def test_every_answer_of_a_chat_is_scored(read):
    assert read([{"messages": [USER, MODEL] * 2}]) == [f"{CHAT} <user> a b </s> <model> C </S>"]


def test_answers_that_the_template_later_shows_otherwise_are_sequences_of_their_own(read):
    template = language.TEMPLATE.replace("{{ m.content }}", "{{ m.content if loop.last or m.role == 'user' else 'q' }}")
    bundle = language.litertlm(language.model_file(), language.SETTINGS + field(7, template))
    second = "<s> <user> a b </s> <model> q </s> <user> a b </s> <model> C </S>"
    assert read([{"messages": [USER, MODEL] * 2}], bundle=bundle) == [CHAT, second]


def test_a_bundle_may_have_affixes_instead_of_a_template(read):
    roles = [field(n, field(1, f"{word} ") + field(2, " </s> ")) for n, word in ((1, "<user>"), (2, "<model>"))]
    settings = field(1, field(1, field(1, b"\0"))) + field(2, field(2, "</s>")) + field(3, b"".join(roles))
    assert read([{"messages": [USER, MODEL]}], bundle=language.litertlm(language.model_file(), settings)) == [CHAT]


LINE = json.dumps({"prompt": "a b", "completion": "c"})


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{LINE}\r\n\r\n{LINE}\r\n".encode(),
        f"{LINE}\n{LINE}".encode("utf-16"),
        json.dumps([json.loads(LINE)] * 2, indent=2).encode(),
        gzip.compress(f"{LINE}\n{LINE}\n".encode()),
    ],
    ids=["windows", "utf-16", "a list", "gzip"],
)
def test_files_as_people_save_them(content, read):
    assert read(content) == [CHAT, CHAT]


def test_every_token_of_plain_text_is_scored_once(read):
    assert read(b"a b c\nd e f g", "story.txt", length=3) == ["<s> A B C", "<s> D E F", "<s> G </S>"]
    assert read([{"text": "a b"}, {"text": " "}, {"text": "c"}]) == ["<s> A B </S>", "<s> C </S>"]


def test_what_is_too_long_is_named(read, caplog):
    records = [{"prompt": "a", "completion": "c d e f"}, {"prompt": "a " * 9, "completion": "c"}]
    assert read(records, length=6) == ["<s> <user> a </s> <model> C D"]
    assert "lose the end of their answers; first line 1" in caplog.text and "prompts; first line 2" in caplog.text


def test_a_bare_file_takes_its_tokenizer_and_template_from_a_folder(read, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(language.tokenizer_json())
    bare, pair, chat = language.model_file(), [json.loads(LINE)], [{"messages": [USER, MODEL]}]
    with pytest.raises(ontrain.OptionError, match="--tokenizer"):
        read(pair, bundle=bare)
    assert read(pair, bundle=bare, tokenizer=tmp_path) == ["a b C"]
    with pytest.raises(ontrain.DataError, match="need a chat template"):
        read(chat, bundle=bare, tokenizer=tmp_path)
    config = {"bos_token": "<s>", "add_bos_token": True, "eos_token": {"content": "</s>"}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": language.TEMPLATE}))
    assert read(chat, bundle=bare, tokenizer=tmp_path / "tokenizer.json") == [CHAT]


def test_a_task_bundle_has_a_sentencepiece_model(tmp_path):
    options = {"vocab_size": 9, "model_type": "word", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["ask a b say c d"] * 9), model_writer=(pieces := io.BytesIO()), **options
    )
    settings = field(6, "<s>") + field(5, "</s>") + field(8, field(2, "ask ") + field(3, " say"))
    model = ontrain.load(language.task(language.model_file(), pieces.getvalue(), settings)).for_sequences(6)
    (tmp_path / "data.jsonl").write_text(LINE)
    data, own = (
        ontrain.read_text(tmp_path / "data.jsonl", model),
        sentencepiece.SentencePieceProcessor(model_proto=pieces.getvalue()),
    )
    assert data.x[0].tolist() == [own.bos_id(), *own.encode("ask a b say c")]
    assert data.y[0].tolist() == [-100] * 4 + [*own.encode("c"), own.eos_id()]


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "holds no text"),
        (bytes(range(256)) * 4, "not a text file|not JSON"),
        (f"{LINE}\n{LINE[:-3]}".encode(), "line 2: this is not JSON"),
        (b"[" * 10**5, "nested too deeply"),
        (b'{"prompt": "\\ud83d", "completion": "c"}', "half of a character"),
        ([json.loads(LINE), {"prompt": "a"}], "line 2: the completion is missing"),
        ([{"question": "a"}], "there is .'question'"),
        ([{"messages": [USER]}], "nothing to learn"),
        ([{"messages": "a"}], "a list of objects"),
        ([7], "expected an object"),
        ([{"prompt": "a " * 30, "completion": "c"}], "every prompt is longer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_place(content, cause, read):
    with pytest.raises(ontrain.DataError, match=cause):
        read(content)


def test_a_template_cannot_reach_python_and_a_foreign_tokenizer_is_refused(read, tmp_path):
    bundle = language.litertlm(language.model_file(), field(7, "{{ messages.__class__.__mro__ }}"))
    with pytest.raises(ontrain.DataError, match="unsafe"):
        read([json.loads(LINE)], bundle=bundle)
    (tmp_path / "other.json").write_bytes(language.tokenizer_json().replace(b'"c":9', b'"c":900'))
    with pytest.raises(ontrain.DataError, match="gives the id 900"):
        read([json.loads(LINE)], tokenizer=tmp_path / "other.json")
    with pytest.raises(ontrain.DataError, match="neither a tokenizer"):
        read([json.loads(LINE)], tokenizer=tmp_path / "data.jsonl")


def test_what_is_marked_or_given_is_not_scored_and_a_system_prompt_is_kept(read):
    given = "<s> <user> a b </s> <model> c </s> <user> a b </s> <model> C </S>"
    marked = {"messages": [USER, MODEL | {"weight": 0}, USER, MODEL]}
    assert read([marked, {"prompt": [USER, MODEL, USER], "completion": [MODEL]}]) == [given, given]
    assert read([{"system": "q", "prompt": "a", "completion": "c"}]) == [
        "<s> <user> q </s> <user> a </s> <model> C </S>"
    ]
    for answer, cause in (({"content": "", "tool_calls": [{}]}, "calls a tool"), ({"role": "parrot"}, "unknown role")):
        with pytest.raises(ontrain.DataError, match=cause):
            read([{"messages": [USER, MODEL, USER, MODEL | answer]}])


def test_a_template_that_marks_answers_and_prompts_with_more_than_it_keeps(read):
    template = language.TEMPLATE.replace("{{ m.content }}", "{% generation %}{{ m.content }}{% endgeneration +%}")
    settings = language.SETTINGS + field(
        7, template.replace("<model> {% endif", "<model> [ {% endif").replace("{{ eos_token }}", "{{ eos_token }} c")
    )
    assert read([{"messages": [USER, MODEL]}], "a.txt", bundle=language.litertlm(language.model_file(), settings)) == [
        "<s> <user> a b </s> c <model> [ C </S>"
    ]
