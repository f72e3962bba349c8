import numpy as np
import pytest

import ontrain
from ontrain.data.classes import matched, numbered
from ontrain.data.dataset import Dataset
from ontrain.data.readers.labels import read_labels
from ontrain.graph import Port
from tests.support.linear import linear


def numbers(names, labels, count):
    data = Dataset(np.zeros(len(names)), *numbered(names))
    return matched(data, labels, Port("y", (count,), "float32"), lambda: [0, 1]).y.tolist()


@pytest.mark.parametrize(
    ("names", "labels", "count", "expected"),
    [
        (["dog", "cat"], ["dog", "fox", "cat"], 3, [0, 2]),
        (["Great_Dane", "tabby"], ["tabby, tabby cat", "great dane"], 2, [1, 0]),
        (["a", "A"], ["a", "A"], 2, [0, 1]),
        (["10", "2"], None, 12, [10, 2]),
        (["2", "0"], ["dog", "fox", "cat"], 3, [2, 0]),
        (["1", "2"], ["2", "1", "0"], 3, [1, 0]),
        (["10", "2"], None, 2, [1, 0]),
        (["yes", "no"], None, 1, [1, 0]),
    ],
)
def test_names_find_the_models_classes(names, labels, count, expected):
    assert numbers(names, labels, count) == expected


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [
        (["cat", "owl"], ["dog", "fox", "cat"], "no class called 'owl'.*--new-head"),
        (["0", "1"], ["1", "2", "3"], "no class called '0'"),
        (["cat", "dog"], None, "2 classes .* but the model has 3 and no labels"),
        (["crane"], ["crane", "fox", "crane"], r"classes \[0, 2\]"),
        (["cat"], ["cat"], "1 labels, but output 'y' has 3"),
    ],
)
def test_names_that_do_not_fit_are_refused(names, labels, message):
    with pytest.raises(ontrain.DataError, match=message):
        numbers(names, labels, 3)


@pytest.mark.parametrize(
    "content", [b"cat\n7 up\n", b"\xef\xbb\xbf0 cat\r\n1 7 up\r\n\r\n", b"1 7 up\n0 cat\n", b"1 cat\n2 7 up"]
)
def test_label_files(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content)
    assert read_labels(tmp_path / "labels.txt") == ["cat", "7 up"]


def test_counts_stay_in_their_labels(write):
    assert read_labels(write("l.txt", "1 star", "2 stars", "3 stars")) == ["1 star", "2 stars", "3 stars"]


@pytest.mark.parametrize("encoding", ["cp1250", "utf-8"])
def test_a_label_file_in_a_stated_code_page(write, command, encoding):
    names = ["kůň", "žába", "ještěr"]
    write("m.tflite", linear()), write("l.txt", "\n".join(names).encode(encoding))
    np.savez("d.npz", x=np.eye(3, 4), y=np.arange(3))
    result = command("evaluate m.tflite --inputs d.npz --labels l.txt --encoding cp1250")
    assert [row["name"] for row in result["classes"]] == names


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        ([2, 1], "1 2 3", [1, 0]),
        ([2.0, 3.0, 255], "1 2 3", [1, 2, 255]),
        ([0, 1, 2], "1 2 3", [0, 1, 2]),
        ([1, -1], "-1 0 1", [2, 0]),
        (np.float32([0.1, 0.3]), "0.1 0.2 0.30", [0, 2]),
        ([2, 1], "cat dog fox", [2, 1]),
    ],
)
def test_numbers_find_the_labels_that_have_their_value(values, labels, expected):
    data = Dataset(np.zeros(len(values)), np.array(values))
    assert matched(data, labels.split(), Port("y", (3,), "float32"), list).y.tolist() == expected


@pytest.mark.parametrize("names", [("1", "2", "3"), ("0", "10", "20")])
def test_a_new_head_has_an_output_for_each_number_that_is_used(write, command, names):
    write("m.tflite", linear()), write("t.csv", "a,b,c,d,kind", *(f"{n / 7},0,1,0,{names[n % 3]}.0" for n in range(9)))
    command("train m.tflite --inputs t.csv --target-column kind --new-head --epochs 1 -o out.tflite")
    model = ontrain.load("out.tflite")
    assert (model.labels, model.outputs[0].shape) == (names, (3,))
    assert ontrain.read_table("t.csv", model, target_column="kind").y.tolist() == [0, 1, 2] * 3
