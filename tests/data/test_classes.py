import numpy as np
import pytest

import ontrain
from ontrain.data.classes import matched, numbered, read_labels
from ontrain.data.dataset import Dataset
from ontrain.graph import Port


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


@pytest.mark.parametrize("content", [b"cat\n7 up\n", b"\xef\xbb\xbf0 cat\r\n1 7 up\r\n\r\n", b"1 7 up\n0 cat\n"])
def test_label_files(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content)
    assert read_labels(tmp_path / "labels.txt") == ["cat", "7 up"]
