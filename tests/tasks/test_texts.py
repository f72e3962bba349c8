import json
from pathlib import Path

import numpy as np
import pytest

import ontrain
from examples.tasks import text
from examples.tasks.common import Net
from ontrain.model.adapting.shortening import Shortened
from tests.support import litert

ROWS = [("my card, please", "card"), ("where is cash", "cash"), ("the\npin", "card")]
IDS = [[2, 5, 11, 4, 9, 3], [2, 7, 8, 13, 3, 0], [2, 6, 12, 3, 0, 0]]


@pytest.fixture(autouse=True)
def vocabulary(data):
    Path("vocab.txt").write_text("\n".join(text.VOCABULARY))


def read(path, length=6, **options):
    return ontrain.read_text(
        path, ontrain.load(text.model(length)), **{"tokenizer": "vocab.txt", "classes": "data", **options}
    )


def test_the_written_file_sorts_texts_in_litert_and_packs_its_vocabulary(data, figures):
    text.write_data(data)
    result = figures("fine-tune model.tflite data -o mine.tflite --tokenizer vocab.txt", text.model())
    assert result["task"] == "text" and any("on 8 of the file's 24 tokens" in line for line in result["choices"])
    texts = ontrain.read_text(data / "train.csv", ontrain.load("mine.tflite"))
    accuracy = np.mean(litert.run("mine.tflite", [each[:] for each in texts.x]).argmax(1) == texts.y)
    assert accuracy > 0.95 and figures("evaluate mine.tflite --inputs data")["accuracy"] == accuracy
    assert figures("train mine.tflite --inputs data/train.csv --epochs 1 -o b.tflite")["samples"] == 180


def test_fewer_tokens_give_the_same_answers_and_gradients(data):
    text.write_data(data)
    x, model = [each[:4] for each in read(data / "train.csv", 24).x], ontrain.load(text.model())
    whole, short = (
        ontrain.Trainer(each, loss="mse", trainable="all") for each in (model, model.rewritten(Shortened(8)))
    )
    wanted, got = whole.gradients(x, np.ones((4, 16))), short.gradients([each[:, :8] for each in x], np.ones((4, 16)))
    assert wanted.keys() == got.keys()
    for name in wanted:
        np.testing.assert_allclose(got[name], wanted[name], atol=1e-3)


def test_a_model_as_wide_as_it_is_long_keeps_its_length(data, figures):
    text.write_data(data)
    result = figures("fine-tune model.tflite data -o mine.tflite --tokenizer vocab.txt --time 0.01", text.model(16, 16))
    assert not any("of the file's" in line for line in result["choices"]) and result["accuracy"] > 0.8


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", 'text,label\n"my card, please",card\nwhere is cash,cash\n"the\npin",card\n'),
        (
            "a.csv",
            '\ufeffId;Category;Sentence\r\n1;card;My card, please\r\n2;cash;where is cash\r\n3;card ;"the\r\npin"\r\n',
        ),
        ("a.tsv", "card\tmy card, please\ncash\twhere is cash\ncard\tthe pin\n"),
        ("a.jsonl", "\n".join(json.dumps({"label": label, "text": words}) for words, label in ROWS)),
    ],
)
def test_files_as_people_save_them(name, content):
    Path(name).write_bytes(content.encode())
    found = read(name)
    mask, ids, segments = (each[:] for each in found.x)
    assert ids.tolist() == IDS and (mask == (ids > 0)).all() and not segments.any()
    assert found.classes == ("card", "cash") and found.y.tolist() == [0, 1, 0]


def test_a_folder_for_each_class_and_a_text_that_is_too_long(data):
    for number, (words, label) in enumerate(ROWS):
        (data / label).mkdir(exist_ok=True)
        (data / label / f"{number}.txt").write_text(words)
    assert read(data, 4).x[1][:].tolist() == [[2, 5, 11, 3], [2, 6, 12, 3], [2, 7, 8, 3]]


def test_an_average_of_words_packs_a_list_of_them():
    def describe(metadata):
        options = {"delimiter": r"[^\w']+", "vocabulary": [{"name": "words", "type": 5}]}
        metadata.main["inputs"][0]["units"] = [{"options": ("Regex", options)}]
        metadata.files["words"] = b"<PAD> 0\n<START> 1\n<UNKNOWN> 2\nmy 3\ncard 4\n"

    net = Net()
    model = ontrain.load(net.classifier(net.op("GATHER", [np.eye(5), net.input((1, 6), dtype="int32")], (1, 6, 5))))
    Path("a.csv").write_text('text,label\n"My card, please",a\ncard,b')
    assert ontrain.read_text("a.csv", model.described(describe), classes="data").x[0].tolist() == [1, 3, 4, 2, 0, 0]
    with pytest.raises(ontrain.OptionError, match="--tokenizer"):
        ontrain.read_text("a.csv", model)


@pytest.mark.parametrize(
    "content, cause",
    [
        ("text,label\nmy card,a\n,b", "line 3: the text is empty"),
        ("text,label\nmy card,a\npin,", "line 3: the class is empty"),
        ("text,label\npin,a\nmy card, please,a\ncash,b", "line 3: it has 3 cells"),
        ("text,mood,topic\npin,a,b", "--target-column"),
        ("text,label\n", "no texts"),
    ],
)
def test_bad_tables_are_refused_with_the_place(content, cause):
    Path("a.csv").write_text(content)
    with pytest.raises(ontrain.Error, match=cause):
        read("a.csv")
