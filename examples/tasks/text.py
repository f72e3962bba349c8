"""python -m examples.tasks.text: an encoder with BERT's three inputs gets a head for three topics."""

import csv
import tempfile
from pathlib import Path

import numpy as np

from examples.tasks.common import Net, run

TOPICS = {"card": ("card", "pin"), "cash": ("cash", "coins"), "loan": ("loan", "credit")}
FILLERS = ("my", "the", "where", "is", "please", "help")
VOCABULARY = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", ",", *FILLERS, *(word for own in TOPICS.values() for word in own))


def model(length: int = 24, width: int = 16) -> bytes:
    net, rows, square = Net(), (1, length, width), (1, length, length)
    mask, ids, segments = (
        net.input((1, length), name, "int32") for name in ("input_mask", "input_word_ids", "input_type_ids")
    )
    tables = (
        net.op("GATHER", [net.random.normal(0, 1, (count, width)), x], rows)
        for count, x in ((len(VOCABULARY), ids), (2, segments))
    )
    x = net.op("ADD", [net.op("ADD", list(tables), rows), net.random.normal(0, 0.1, rows)], rows)
    is_token = net.reshape(net.op("CAST", [mask], (1, length)), 1, 1, length)
    hidden = net.op("MUL", [net.op("SUB", [is_token, np.array(1.0)], (1, 1, length)), np.array(1e4)], (1, 1, length))
    scores = net.op("BATCH_MATMUL", [net.dense(x, width), net.dense(x, width)], square, adjoint_rhs=True)
    odds = net.op("SOFTMAX", [net.op("ADD", [scores, hidden], square)], square)
    x = net.op("ADD", [x, net.dense(net.op("BATCH_MATMUL", [odds, net.dense(x, width)], rows), width)], rows)
    x = net.op("MUL", [x, net.reshape(is_token, 1, length, 1)], rows)
    return net.build(net.op("SUM", [x, np.array([1], np.int32)], (1, width)))


def texts() -> list[tuple[str, str]]:
    random = np.random.default_rng(0)
    return [
        (f"{' '.join(random.choice(FILLERS, 12 if n == 7 else 3))}, {random.choice(words)}", topic)
        for topic, words in TOPICS.items()
        for n in range(60)
    ]


def write_data(folder: Path) -> None:
    with (folder / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *texts()])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        (vocabulary := Path(place, "vocab.txt")).write_text("\n".join(VOCABULARY))
        run(model(), write_data, tokenizer=vocabulary)
